"""Workloads that reduce along rows and then use the result: norms, softmax and attention."""

from functools import partial
from typing import Any

import numpy as np

from .entry import Float, Tensors, operator, te
from .libraries import Library, Step, numpy_call, onnx_call

_EPSILON = 1e-5
_NRM = [(1, size, size) for size in (256, 512, 1024, 4096)]
_TBS = [(1, 128, 12, 64), (1, 128, 16, 64), (1, 64, 12, 128), (1, 128, 12, 128)]

_ONNX_SOFTMAX = onnx_call([("Softmax", "x", {})], lambda x: ({"x": x}, {}))
_ONNX_NORM = onnx_call(
    [("LayerNormalization", "x g b", {"epsilon": _EPSILON})],
    lambda x, g, b: ({"x": x}, {"g": g, "b": b}),
)


def _softmax(x: Any, names: str) -> Any:
    """Over the last axis, in Ansor's four stages. `names` has a letter for each axis."""
    *rows, length = x.shape
    k, k2 = te.reduce_axis((0, length), "k"), te.reduce_axis((0, length), "k")
    row, every = {"varargs_names": list(names[:-1])}, {"varargs_names": list(names)}
    peak = te.compute(rows, lambda *i: te.max(x[(*i, k)], k), "max", **row)
    exp = te.compute(x.shape, lambda *i: te.exp(x[i] - peak[i[:-1]]), "exp", **every)
    total = te.compute(rows, lambda *i: te.sum(exp[(*i, k2)], k2), "sum", **row)
    return te.compute(x.shape, lambda *i: exp[i] / total[i[:-1]], "softmax", **every)


def _numpy_norm(a: np.ndarray, out: Any) -> np.ndarray:
    rows = a.reshape(len(a), -1)
    return np.sqrt(np.vecdot(rows, rows), out=out)


@operator(small=(1, 48, 64), paper=("NRM", _NRM), library=numpy_call(_numpy_norm))
def norm(batch: int, m: int, n: int) -> Tensors:
    """The root of the sum of squares of each (m, n) matrix."""
    a = te.placeholder((batch, m, n), name="A")
    i, j = te.reduce_axis((0, m), "i"), te.reduce_axis((0, n), "j")
    total = te.compute((batch,), lambda b: te.sum(a[b, i, j] * a[b, i, j], [i, j]), "squares")
    return [a, te.compute((batch,), lambda b: te.sqrt(total[b]), "norm")]


@operator(small=(12, 64), typical=(1024, 1024), library=_ONNX_SOFTMAX)
def softmax(rows: int, columns: int, dtype: Float = "float32") -> Tensors:
    """Softmax of each row."""
    x = te.placeholder((rows, columns), dtype, "X")
    return [x, _softmax(x, "ij")]


@operator(small=(12, 64), typical=(512, 768), weights=("gamma", "beta"), library=_ONNX_NORM)
def layer_norm(rows: int, columns: int, dtype: Float = "float32") -> Tensors:
    """Each row brought to mean 0 and variance 1, then scaled by gamma and shifted by beta."""
    x = te.placeholder((rows, columns), dtype, "X")
    gamma, beta = (te.placeholder((columns,), dtype, name) for name in ("gamma", "beta"))
    k, k2 = te.reduce_axis((0, columns), "k"), te.reduce_axis((0, columns), "k")
    share, epsilon = te.const(1 / columns, dtype), te.const(_EPSILON, dtype)
    total = te.compute((rows,), lambda i: te.sum(x[i, k], k), "sum")

    def centred(i: Any, j: Any) -> Any:
        return x[i, j] - total[i] * share

    squares = te.compute((rows,), lambda i: te.sum(centred(i, k2) * centred(i, k2), k2), "squares")
    scale = te.compute((rows,), lambda i: te.rsqrt(squares[i] * share + epsilon), "scale")
    y = te.compute(x.shape, lambda i, j: centred(i, j) * scale[i] * gamma[j] + beta[j], "norm")
    return [x, gamma, beta, y]


def _numpy_rms_norm(x: np.ndarray, residual: np.ndarray, gamma: np.ndarray, out: Any) -> np.ndarray:
    out = np.add(x, residual, out=out)
    out /= np.sqrt(np.vecdot(out, out) / len(gamma) + _EPSILON)[:, None]
    return np.multiply(out, gamma, out=out)


@operator(
    small=(12, 64), typical=(512, 2048), weights=("gamma",), library=numpy_call(_numpy_rms_norm)
)
def residual_rms_norm(rows: int, columns: int) -> Tensors:
    """Each row of X + R divided by its root mean square, then scaled by gamma."""
    x, residual = (te.placeholder((rows, columns), name=name) for name in "XR")
    gamma, k = te.placeholder((columns,), name="gamma"), te.reduce_axis((0, columns), "k")
    h = te.compute(x.shape, lambda i, j: x[i, j] + residual[i, j], "add")
    squares = te.compute((rows,), lambda i: te.sum(h[i, k] * h[i, k], k), "squares")
    scale = te.compute((rows,), lambda i: te.rsqrt(squares[i] / columns + _EPSILON), "scale")
    y = te.compute(x.shape, lambda i, j: h[i, j] * scale[i] * gamma[j], "norm")
    return [x, residual, gamma, y]


def _onnx_attention(sequence: int, head_size: int, causal: bool = False, **_: Any) -> Library:
    steps: list[Step] = [
        ("Transpose", "k", {"perm": [0, 1, 3, 2]}),
        ("MatMul", "q _", {}),
        ("Mul", "_ s", {}),
        ("Softmax", "_", {}),
        ("MatMul", "_ v", {}),
    ]
    if causal:
        steps.insert(3, ("Add", "_ m", {}))

    def arrange(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> Any:
        fixed = {"s": np.array(head_size**-0.5, "float32")}
        if causal:
            fixed["m"] = np.triu(np.full((sequence, sequence), -np.inf, "float32"), 1)
        return {"q": q, "k": k, "v": v}, fixed

    return onnx_call(steps, arrange)


def _attention(batch: int, heads: int, sequence: int, head_size: int, causal: bool) -> Tensors:
    shape, square = (batch, heads, sequence, head_size), (batch, heads, sequence, sequence)
    q, k, v = (te.placeholder(shape, name=name) for name in "QKV")
    r, s = te.reduce_axis((0, head_size), "d"), te.reduce_axis((0, sequence), "j")
    scores = te.compute(
        square, lambda b, h, i, j: te.sum(q[b, h, i, r] * k[b, h, j, r], r), "scores"
    )

    def scaled(b: Any, h: Any, i: Any, j: Any) -> Any:
        score = scores[b, h, i, j] * head_size**-0.5
        return te.if_then_else(j <= i, score, te.const(-np.inf, "float32")) if causal else score

    p = _softmax(te.compute(square, scaled, "masked" if causal else "scaled"), "bhij")
    y = te.compute(shape, lambda b, h, i, d: te.sum(p[b, h, i, s] * v[b, h, s, d], s), "attention")
    return [q, k, v, y]


@operator(small=(1, 2, 16, 16), typical=(1, 12, 128, 64), library=_onnx_attention)
def attention(batch: int, heads: int, sequence: int, head_size: int) -> Tensors:
    """Scaled dot-product attention; Q, K and V are (batch, heads, sequence, head_size)."""
    return _attention(batch, heads, sequence, head_size, causal=False)


@operator(
    small=(1, 2, 16, 16), typical=(1, 8, 512, 64), library=partial(_onnx_attention, causal=True)
)
def causal_attention(batch: int, heads: int, sequence: int, head_size: int) -> Tensors:
    """Attention in which a token sees only itself and those before it."""
    return _attention(batch, heads, sequence, head_size, causal=True)


def _onnx_scores(**_: Any) -> Library:
    steps: list[Step] = [
        ("Transpose", "q", {"perm": [0, 2, 1, 3]}),
        ("Transpose", "k", {"perm": [0, 2, 3, 1]}),
        ("MatMul", "t1 _", {}),
        ("Softmax", "_", {}),
    ]
    return onnx_call(steps, lambda q, k: ({"q": q, "k": k}, {}))


@operator(small=(1, 16, 2, 16), paper=("TBS", _TBS), library=_onnx_scores)
def transpose_matmul_softmax(batch: int, sequence: int, heads: int, head_size: int) -> Tensors:
    """Attention's weights from Q and K, which are (batch, sequence, heads, head_size)."""
    q, k = (te.placeholder((batch, sequence, heads, head_size), name=name) for name in "QK")
    qt = te.compute((batch, heads, sequence, head_size), lambda b, h, i, d: q[b, i, h, d], "Qt")
    kt = te.compute((batch, heads, head_size, sequence), lambda b, h, d, j: k[b, j, h, d], "Kt")
    r, square = te.reduce_axis((0, head_size), "d"), (batch, heads, sequence, sequence)
    scores = te.compute(
        square, lambda b, h, i, j: te.sum(qt[b, h, i, r] * kt[b, h, r, j], r), "scores"
    )
    return [q, k, _softmax(scores, "bhij")]
