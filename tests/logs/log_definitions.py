"""The computations that the logs in the tests were tuned for, with NumPy's answers."""

import numpy as np
from tvm import te, tirx


def matmul(n, depth, m, add=False):
    a, b = te.placeholder((n, depth), name="A"), te.placeholder((depth, m), name="B")
    k = te.reduce_axis((0, depth), "k")
    product = te.compute((n, m), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="matmul")
    if not add:
        return [a, b, product]
    c = te.placeholder((n, m), name="C")
    return [a, b, c, te.compute((n, m), lambda i, j: product[i, j] + c[i, j], name="out")]


def conv2d(batch, channels, size, filters, bias_relu=False):
    a = te.placeholder((batch, channels, size, size), name="A")
    w = te.placeholder((filters, channels, 3, 3), name="W")

    def padded(n, c, y, x):
        inside = tirx.all(y >= 1, y <= size, x >= 1, x <= size)
        return tirx.if_then_else(inside, a[n, c, y - 1, x - 1], tirx.const(0, "float32"))

    p = te.compute((batch, channels, size + 2, size + 2), padded, name="P")
    c, r, s = (te.reduce_axis((0, n), name) for n, name in zip((channels, 3, 3), "crs"))
    shape = batch, filters, size, size
    conv = te.compute(
        shape, lambda n, f, y, x: te.sum(p[n, c, y + r, x + s] * w[f, c, r, s], [c, r, s]), "conv"
    )
    if not bias_relu:
        return [a, w, conv]
    bias = te.placeholder((1, filters, 1, 1), name="bias")
    biased = te.compute(shape, lambda n, f, y, x: conv[n, f, y, x] + bias[0, f, 0, 0], "biased")
    return [a, w, bias, te.compute(shape, lambda *i: te.max(biased(*i), 0.0), "out")]


def numpy_conv2d(a, w):
    padded = np.pad(a, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxrs,fcrs->nfyx", windows, w, optimize=True)


def relu(n):
    a = te.placeholder((n, n), name="A")
    return [a, te.compute((n, n), lambda i, j: te.max(a[i, j], 0.0), name="out")]


def last_axis(reducer, *shape):
    data, k = te.placeholder(shape, name="data"), te.reduce_axis((0, shape[-1]), "k")
    return [data, te.compute(shape[:-1], lambda *i: reducer(data(*i, k), k), name="data_red")]


def softmax(rows, n):
    a = te.placeholder((rows, n), name="A")
    r, q = te.reduce_axis((0, n), "r"), te.reduce_axis((0, n), "q")
    top = te.compute((rows,), lambda i: te.max(a[i, r], r), name="top")
    e = te.compute((rows, n), lambda i, j: te.exp(a[i, j] - top[i]), name="e")
    total = te.compute((rows,), lambda i: te.sum(e[i, q], q), name="total")
    return [a, te.compute((rows, n), lambda i, j: e[i, j] / total[i], name="Y")]
