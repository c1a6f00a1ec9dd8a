"""Stencils, from image processing and physics. Each leaves out the border that it cannot reach."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import DefinitionError
from .entry import Tensors, operator, te
from .libraries import numpy_call

_SENSITIVITY = 0.04  # Harris's k
_RATE = 0.1  # diffusivity × time step / spacing²


def _inside(shape: tuple[int, ...], span: int) -> tuple[int, ...]:
    if span > min(shape):
        raise DefinitionError(
            f"A stencil that spans {span} does not fit a grid of {'×'.join(map(str, shape))}."
        )
    return tuple(size - span + 1 for size in shape)


def _numpy_harris(image: np.ndarray, out: Any) -> np.ndarray:
    def box(p: np.ndarray) -> np.ndarray:
        rows = p[:-2] + p[1:-1] + p[2:]
        return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

    def sobel(p: np.ndarray) -> np.ndarray:
        step = p[:, 2:] - p[:, :-2]
        return (step[:-2] + 2 * step[1:-1] + step[2:]) * 0.125

    dx, dy = sobel(image), sobel(image.T).T
    xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
    return np.subtract(xx * yy - xy * xy, _SENSITIVITY * (xx + yy) ** 2, out=out)


@operator(small=(12, 36), typical=(720, 1280), library=numpy_call(_numpy_harris))
def harris_corners(height: int, width: int) -> Tensors:
    """Harris's corner response of a grey image: Sobel gradients, and 3×3 sums of their products."""
    shape, inner = _inside((height, width), 5), _inside((height, width), 3)
    image = te.placeholder((height, width), name="X")

    def sobel(step: Callable[[Any, Any, int], Any], name: str) -> Any:
        return te.compute(
            inner, lambda y, x: (step(y, x, 0) + 2 * step(y, x, 1) + step(y, x, 2)) * 0.125, name
        )

    def box(a: Any, b: Any, name: str) -> Any:
        product = te.compute(inner, lambda y, x: a[y, x] * b[y, x], name)
        r, s = te.reduce_axis((0, 3), "ry"), te.reduce_axis((0, 3), "rx")
        return te.compute(shape, lambda y, x: te.sum(product[y + r, x + s], [r, s]), f"sum_{name}")

    dx = sobel(lambda y, x, n: image[y + n, x + 2] - image[y + n, x], "dx")
    dy = sobel(lambda y, x, n: image[y + 2, x + n] - image[y, x + n], "dy")
    xx, yy, xy = box(dx, dx, "xx"), box(dy, dy, "yy"), box(dx, dy, "xy")

    def response(y: Any, x: Any) -> Any:
        trace = xx[y, x] + yy[y, x]
        return xx[y, x] * yy[y, x] - xy[y, x] * xy[y, x] - _SENSITIVITY * trace * trace

    return [image, te.compute(shape, response, "response")]


def _numpy_heat(u: np.ndarray, out: Any) -> np.ndarray:
    m = slice(1, -1)
    around = u[:-2, m, m] + u[2:, m, m] + u[m, :-2, m] + u[m, 2:, m] + u[m, m, :-2] + u[m, m, 2:]
    return np.add((1 - 6 * _RATE) * u[m, m, m], _RATE * around, out=out)


@operator(small=(6, 10, 34), typical=(128, 128, 128), library=numpy_call(_numpy_heat))
def heat3d(depth: int, height: int, width: int) -> Tensors:
    """One explicit step of the heat equation: each inner point and its six neighbours."""
    shape = _inside((depth, height, width), 3)
    u = te.placeholder((depth, height, width), name="U")

    def step(z: Any, y: Any, x: Any) -> Any:
        z, y, x = z + 1, y + 1, x + 1
        around = u[z - 1, y, x] + u[z + 1, y, x] + u[z, y - 1, x] + u[z, y + 1, x]
        return (1 - 6 * _RATE) * u[z, y, x] + _RATE * (around + u[z, y, x - 1] + u[z, y, x + 1])

    return [u, te.compute(shape, step, "heat")]
