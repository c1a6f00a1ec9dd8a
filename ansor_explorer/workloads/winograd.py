"""Winograd's F(4×4, 3×3): a 4×4 tile of a convolution from 36 products instead of 144.

The matrices are those of the interpolation points 0, ±1, ±2 and infinity (Lavin and Gray, 2016).
"""

from typing import Any

import numpy as np

from ..errors import DefinitionError
from .entry import Tensors, operator, te
from .libraries import Library
from .windows import Image, onnx_window, sliding

_TILE, _KERNEL, _SPAN = 4, 3, 6
_INPUT = np.array([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
]).T  # fmt: skip
_WEIGHT = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = np.array([
    [1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1],
]).T  # fmt: skip


def winograd_weights(weights: np.ndarray) -> np.ndarray:
    """Weights (3, 3, in_channels, out_channels) as `winograd_conv2d` takes them."""
    if np.ndim(weights) != 4 or np.shape(weights)[:2] != (_KERNEL, _KERNEL):
        raise DefinitionError(f"Winograd takes weights (3, 3, in, out), not {np.shape(weights)}.")
    transformed = np.einsum("ar,bs,rsio->aboi", _WEIGHT, _WEIGHT, weights, optimize=True)
    return np.ascontiguousarray(transformed, "float32")


def _table(matrix: np.ndarray, name: str) -> Any:
    """A constant stage, which folds to a number wherever its indices are unrolled."""

    def element(i: Any, j: Any) -> Any:
        from tvm.tirx import Select

        value = te.const(0, "float32")
        for row, column in np.argwhere(matrix).tolist():
            entry = te.const(float(matrix[row, column]), "float32")
            value = Select(te.all(i == row, j == column), entry, value)
        return value

    return te.compute(matrix.shape, element, name)


def _onnx_conv(padding: int, **_: Any) -> Library:
    def plain(u: np.ndarray) -> dict[str, np.ndarray]:
        back = np.linalg.pinv(_WEIGHT)
        return {"w": np.einsum("ra,sb,aboi->oirs", back, back, u, optimize=True).astype("float32")}

    return onnx_window([("Conv", "x w", sliding(1, padding))], "nhwc", plain)


@operator(small=(1, 8, 8, 8, 16), typical=(1, 28, 28, 128, 128), weights=("U",), library=_onnx_conv)
def winograd_conv2d(
    batch: int, height: int, width: int, in_channels: int, out_channels: int, padding: int = 1
) -> Tensors:
    """A 3×3 convolution by Winograd's method; U comes from `winograd_weights`."""
    image = Image(batch, (height, width), in_channels)
    result = image.slid(out_channels, _KERNEL, 1, padding)
    rows, columns = (-(-length // _TILE) for length in result.size)
    tiles = batch * rows * columns
    x = te.placeholder(image.shape, name="X")
    u = te.placeholder((_SPAN, _SPAN, out_channels, in_channels), name="U")
    padded = image.padded(x, padding, [padding + -length % _TILE for length in result.size])

    def gathered(a: Any, b: Any, p: Any, c: Any) -> Any:
        row, column = p // columns % rows, p % columns
        return padded[p // (rows * columns), row * _TILE + a, column * _TILE + b, c]

    def transformed(source: Any, matrix: np.ndarray, table_name: str, name: str) -> Any:
        table, side = _table(matrix, table_name), matrix.shape[1]
        ra, rb = te.reduce_axis((0, _SPAN), "ra"), te.reduce_axis((0, _SPAN), "rb")
        return te.compute(
            (side, side, *list(source.shape)[2:]),
            lambda a, b, p, c: te.sum(source[ra, rb, p, c] * table[ra, a] * table[rb, b], [ra, rb]),
            name,
            attrs={"auto_scheduler_simplify_const_tensor_indices": ["a", "b", "ra", "rb"]},
        )

    tile = te.compute((_SPAN, _SPAN, tiles, in_channels), gathered, "tile")
    v = transformed(tile, _INPUT, "B", "transform")
    rc = te.reduce_axis((0, in_channels), "rc")
    product = te.compute(
        (_SPAN, _SPAN, tiles, out_channels),
        lambda a, b, p, c: te.sum(v[a, b, p, rc] * u[a, b, c, rc], rc),
        "product",
    )
    inverse = transformed(product, _OUTPUT, "A", "inverse")

    def scattered(n: Any, at: Any, c: Any) -> Any:
        h, w = at
        return inverse[h % _TILE, w % _TILE, (n * rows + h // _TILE) * columns + w // _TILE, c]

    return [x, u, result.compute("conv", scattered)]
