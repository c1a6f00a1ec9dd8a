"""Workloads over all pairs of points: distances and forces."""

from typing import Any

import numpy as np

from .entry import Tensors, operator, te
from .libraries import numpy_call

_SOFTENING = 0.01  # added to each squared distance, so that a body does not attract itself


def _squared_distances(x: Any, y: Any) -> Any:
    k, shape = te.reduce_axis((0, x.shape[1]), "k"), (x.shape[0], y.shape[0])
    return te.compute(
        shape, lambda i, j: te.sum((x[i, k] - y[j, k]) * (x[i, k] - y[j, k]), k), "squares"
    )


def _numpy_distances(x: np.ndarray, y: np.ndarray, out: Any) -> np.ndarray:
    """By a GEMM, which is far faster, though it loses digits for points that are close."""
    squares = np.vecdot(x, x)[:, None] + np.vecdot(y, y) - 2 * x @ y.T
    return np.sqrt(np.maximum(squares, 0), out=out)


@operator(small=(24, 32, 8), typical=(1000, 1000, 64), library=numpy_call(_numpy_distances))
def pairwise_distances(m: int, n: int, k: int) -> Tensors:
    """The Euclidean distance from each row of X (m, k) to each row of Y (n, k)."""
    x, y = te.placeholder((m, k), name="X"), te.placeholder((n, k), name="Y")
    squares = _squared_distances(x, y)
    return [x, y, te.compute((m, n), lambda i, j: te.sqrt(squares[i, j]), "distances")]


def _numpy_nearest(x: np.ndarray, centres: np.ndarray, out: Any) -> np.ndarray:
    """A point's own length is the same for every centre, which leaves a GEMM."""
    return np.argmin(np.vecdot(centres, centres) - x @ (2 * centres).T, axis=1, out=out)


@operator(
    small=(24, 16, 8), typical=(10000, 256, 64), weights=("C",), library=numpy_call(_numpy_nearest)
)
def nearest_centre(points: int, centres: int, k: int) -> Tensors:
    """For each row of X (points, k), the index of the nearest row of C (centres, k)."""
    from tvm import topi

    x, c = te.placeholder((points, k), name="X"), te.placeholder((centres, k), name="C")
    return [x, c, topi.argmin(_squared_distances(x, c), axis=1)]


def _numpy_forces(x: np.ndarray, mass: np.ndarray, out: Any) -> np.ndarray:
    apart = x.T[:, None] - x.T[:, :, None]
    squares = np.einsum("dij,dij->ij", apart, apart) + _SOFTENING
    return np.einsum("ij,dij->id", mass / (squares * np.sqrt(squares)), apart, out=out)


@operator(small=(32,), typical=(2048,), library=numpy_call(_numpy_forces))
def nbody_forces(bodies: int) -> Tensors:
    """The pull on a unit mass at each of the positions X (bodies, 3), from the masses M there."""
    x, mass = te.placeholder((bodies, 3), name="X"), te.placeholder((bodies,), name="M")
    squares, other = _squared_distances(x, x), te.reduce_axis((0, bodies), "j")
    pull = te.compute(
        squares.shape, lambda i, j: mass[j] * te.power(squares[i, j] + _SOFTENING, -1.5), "pull"
    )
    force = te.compute(
        x.shape, lambda i, d: te.sum(pull[i, other] * (x[other, d] - x[i, d]), other), "force"
    )
    return [x, mass, force]
