"""PyTorch's reductions, running folds and products."""

from functools import partial
from typing import Any

from .. import operators as ops
from ..arrays import Array, pointwise
from ..builder import Builder
from ..values import call
from .lowerings import LOWERINGS, Lowering, Result, lowers


@lowers("_softmax")
def _softmax(b: Builder, out: Result, x: Array, dim: int, widens: bool) -> Array:
    return ops.softmax(b, x, dim)


@lowers("_safe_softmax")
def _safe_softmax(b: Builder, out: Result, x: Array, dim: int, dtype: Any = None) -> Array:
    return ops.softmax(b, x.to(out.dtype), dim, empty_rows_are_zero=True)


@lowers("_log_softmax")
def _log_softmax(b: Builder, out: Result, x: Array, dim: int, widens: bool) -> Array:
    return ops.log_softmax(b, x, dim)


def _running(op: str, b: Builder, out: Result, x: Array, dim: int, dtype: Any = None) -> Array:
    return ops.running(b, op, x.to(out.dtype), dim)


def _dims(dims: Any) -> Any:
    return None if dims in ([], ()) else dims


def _reduce(
    operator: str,
    b: Builder,
    out: Result,
    x: Array,
    dims: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Array:
    return ops.reduced(b, operator, x.to(out.dtype), _dims(dims))


def _holds(
    operator: str, b: Builder, out: Result, x: Array, dims: Any = None, keepdim: bool = False
) -> Array:
    return ops.reduced(b, operator, x.to("bool"), dims)


def _extreme(
    operator: str, b: Builder, out: Result, x: Array, dim: int | None = None, keepdim: bool = False
) -> tuple[Array, Array]:
    return ops.extreme(b, operator, x, dim)


def _variance(
    b: Builder,
    out: Result,
    x: Array,
    dims: Any = None,
    correction: Any = None,
    keepdim: bool = False,
) -> tuple[Array, Array]:
    return ops.moments(b, x, _dims(dims), 1 if correction is None else correction)[::-1]


def _deviation(*args: Any, **options: Any) -> tuple[Array, Array]:
    variance, centre = _variance(*args, **options)
    return variance.map(partial(call, "sqrt")), centre


def _only(at: int, lowering: Lowering) -> Lowering:
    return lambda *args, **options: lowering(*args, **options)[at]


for _op in "max", "min":
    LOWERINGS |= dict.fromkeys([f"a{_op}", f"{_op}.default"], partial(_reduce, _op))
    LOWERINGS |= {
        f"{_op}.dim": partial(_extreme, _op),
        f"arg{_op}": _only(1, partial(_extreme, _op)),
    }
LOWERINGS |= {
    "cumsum": partial(_running, "+"),
    "cumprod": partial(_running, "*"),
    "sum": partial(_reduce, "+"),
    "prod": partial(_reduce, "*"),
    "any": partial(_holds, "max"),
    "all": partial(_holds, "min"),
    "var_mean.correction": _variance,
    "std_mean.correction": _deviation,
    "var.correction": _only(0, _variance),
    "std.correction": _only(0, _deviation),
}


@lowers("mean")
def _mean(
    b: Builder, out: Result, x: Array, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Array:
    return ops.mean(b, x.to(out.dtype), _dims(dims))


@lowers("logsumexp")
def _logsumexp(b: Builder, out: Result, x: Array, dims: Any, keepdim: bool = False) -> Array:
    return ops.logsumexp(b, x.to(out.dtype), _dims(dims))


@lowers("linalg_vector_norm")
def _vector_norm(
    b: Builder,
    out: Result,
    x: Array,
    order: float = 2,
    dims: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Array:
    return ops.norm(b, x.to(out.dtype), order, _dims(dims))


@lowers("mm", "bmm", "mv", "dot", "vdot")
def _product(b: Builder, out: Result, x: Array, y: Array) -> Array:
    return ops.matmul(b, x, y)


@lowers("_int_mm")
def _integer_product(b: Builder, out: Result, x: Array, y: Array) -> Array:
    return ops.matmul(b, x.to(out.dtype), y.to(out.dtype))


@lowers("addmm", "baddbmm", "addmv")
def _added_product(
    b: Builder, out: Result, bias: Array, x: Array, y: Array, beta: float = 1, alpha: float = 1
) -> Array:
    product = ops.matmul(b, x, y).map(lambda v: v * alpha)
    return pointwise(lambda v, c: v + c * beta, product, ops.widened(bias)) if beta else product
