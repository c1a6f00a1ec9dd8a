"""GEMMs: plain, batched, and with an epilogue."""

from typing import Any

import numpy as np

from .entry import Float, Tensors, operator, te
from .libraries import Library, numpy_call

_GMM = [(128, 128, 128), (512, 32, 512), (512, 512, 512), (1024, 1024, 1024)]


@operator(small=(32, 48, 24), paper=("GMM", _GMM), weights=("B",), library=numpy_call(np.matmul))
def matmul(m: int, n: int, k: int, dtype: Float = "float32") -> Tensors:
    """A (m, k) times B (k, n)."""
    a, b = te.placeholder((m, k), dtype, "A"), te.placeholder((k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    return [a, b, te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], r), "C")]


@operator(small=(3, 16, 24, 20), typical=(12, 128, 128, 64), library=numpy_call(np.matmul))
def batch_matmul(batch: int, m: int, n: int, k: int, dtype: Float = "float32") -> Tensors:
    """A (batch, m, k) times B (batch, k, n), one product for each of the batch."""
    x, y = te.placeholder((batch, m, k), dtype, "A"), te.placeholder((batch, k, n), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    shape = (batch, m, n)
    return [x, y, te.compute(shape, lambda b, i, j: te.sum(x[b, i, r] * y[b, r, j], r), "C")]


def _numpy_dense(relu: bool, **_: Any) -> Library:
    def call(x: np.ndarray, w: np.ndarray, *bias: np.ndarray, out: Any) -> np.ndarray:
        out = np.matmul(x, w.T, out=out)
        if bias:
            out += bias[0]
        return np.maximum(out, 0, out=out) if relu else out

    return numpy_call(call)


@operator(small=(8, 48, 32), typical=(128, 3072, 768), weights=("W", "bias"), library=_numpy_dense)
def dense(
    m: int, n: int, k: int, bias: bool = True, relu: bool = True, dtype: Float = "float32"
) -> Tensors:
    """X (m, k) times the transpose of W (n, k), then a bias (n,) and a ReLU."""
    x, w = te.placeholder((m, k), dtype, "X"), te.placeholder((n, k), dtype, "W")
    offset = te.placeholder((n,), dtype, "bias")
    r = te.reduce_axis((0, k), "k")
    product = te.compute((m, n), lambda i, j: te.sum(x[i, r] * w[j, r], r), "dense")
    total = te.compute((m, n), lambda i, j: product[i, j] + offset[j], "add") if bias else product
    zero = te.const(0, dtype)
    y = te.compute((m, n), lambda i, j: te.max(total[i, j], zero), "relu") if relu else total
    return [x, w, offset, y] if bias else [x, w, y]
