"""What PyTorch's operators compute.

A lowering takes the builder, the result's shape and dtype, and the operator's own arguments with
arrays for tensors. Its result is cast and reshaped to PyTorch's. Of several results, one that is
None comes from PyTorch, if anything needs it. An operator that is not here is decomposed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...ir.expr import is_float
from . import formulas as fs
from . import operators as ops
from . import windows as ws
from .arrays import Array, Shape, full, pointwise
from .builder import Builder
from .values import Unsupported, Value, call, constant, maximum, minimum, where


class Result(NamedTuple):
    shape: Shape
    dtype: str
    promoted: str  # the dtype in which a comparison's operands meet


Lowering = Callable[..., Any]
LOWERINGS: dict[str, Lowering] = {}
"""By name, or by `name.overload`."""


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def elementwise(formula: fs.Formula, dtype: Callable[[Result], str] | None = None) -> Lowering:
    """Every tensor and number among its arguments becomes a value of one dtype."""

    def lowering(b: Builder, out: Result, *args: Any, **options: Any) -> Array:
        working = dtype(out) if dtype else fs.working_dtype(out.dtype)
        operands = [_operand(each, working) for each in args]
        named = {name: _operand(each, working) for name, each in options.items()}

        def applied(*values: Any) -> Value:
            return formula(*values[: len(args)], **dict(zip(named, values[len(args) :])))

        return pointwise(applied, *operands, *named.values())

    return lowering


def _operand(given: Any, dtype: str) -> Any:
    if isinstance(given, int | float):
        return full((), given, dtype)
    return given.to(dtype) if isinstance(given, Array) else given


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":  # 1 + tanh(y) is 2 sigmoid(2y)
        return x * call("sigmoid", x * (x * x * 0.044715 + 1) * (2 * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + call("erf", x * math.sqrt(0.5)))


def _softplus(x: Value, beta: Any = 1, threshold: Any = 20) -> Value:
    return where(x * beta > threshold, x, call("log1p", call("exp", x * beta)) / beta)


def _elu(x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Value:
    return where(x > 0, x, fs.ARITHMETIC["expm1"](x * input_scale) * alpha) * scale


def _divide(x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    modes = {"floor": fs.floor_divide, "trunc": fs.truncated_divide}
    return modes[rounding_mode](x, y) if rounding_mode else x / y


def _nan_to_num(x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    if not is_float(x.dtype):
        return x
    top = float(np.finfo(x.dtype).max)
    y = where(x.equals(math.inf), top if posinf is None else posinf, x)
    y = where(x.equals(-math.inf), -top if neginf is None else neginf, y)
    return where(fs.is_nan(x), 0 if nan is None else nan, y)


_ALIASES = {"mul": "multiply", "neg": "negative", "max.other": "maximum", "min.other": "minimum"}
_FORMULAS: dict[str, fs.Formula] = {
    **{name: formula for name, formula in fs.ARITHMETIC.items() if name != "round"},
    **{ours: fs.ARITHMETIC[shared] for ours, shared in _ALIASES.items()},
    "round.default": fs.ARITHMETIC["round"],
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "div": _divide,
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "addcdiv": lambda x, y, z, value=1: x + value * y / z,
    "lerp": lambda x, y, share: x + share * (y - x),
    "sign": fs.sign,
    "sgn": fs.sign,
    "clamp": fs.clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "hardtanh": lambda x, low=-1, high=1: fs.clamp(x, low, high),
    "relu": lambda x: maximum(x, 0),
    "threshold": lambda x, limit, value: where(x <= limit, value, x),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "hardsigmoid": lambda x: fs.clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * fs.clamp(x + 3, 0, 6) / 6,
    "silu": lambda x: x * call("sigmoid", x),
    "mish": lambda x: x * call("tanh", call("log1p", call("exp", x))),
    "gelu": _gelu,
    "softplus": _softplus,
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "xlogy": lambda x, y: where(x.equals(0) & ~fs.is_nan(y), 0, x * call("log", y)),
    "nan_to_num": _nan_to_num,
}
_COMPARISONS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "isnan": "isnan", "isinf": "isinf",
}  # fmt: skip
LOWERINGS |= {name: elementwise(formula) for name, formula in _FORMULAS.items()}
LOWERINGS |= {name: elementwise(formula, lambda _: "bool") for name, formula in fs.LOGIC.items()}
LOWERINGS |= {
    name: elementwise(fs.TESTS[shared], lambda out: fs.working_dtype(out.promoted))
    for name, shared in _COMPARISONS.items()
}


@lowers("bitwise_not")
def _invert(b: Builder, out: Result, x: Array) -> Array:
    return x.map(lambda v: ~v if x.dtype == "bool" else call("bitwise_not", v))


def _bitwise(op: str, b: Builder, out: Result, *args: Any) -> Array:
    if out.dtype == "bool":
        return LOWERINGS[f"logical_{op}"](b, out, *args)
    return elementwise(fs.ARITHMETIC[f"bitwise_{op}"])(b, out, *args)


LOWERINGS |= {f"bitwise_{op}": partial(_bitwise, op) for op in ("and", "or", "xor")}


@lowers("where")
def _where(b: Builder, out: Result, condition: Array, x: Any, y: Any) -> Array:
    return pointwise(where, condition.to("bool"), _operand(x, out.dtype), _operand(y, out.dtype))


@lowers("masked_fill")
def _masked_fill(b: Builder, out: Result, x: Array, mask: Array, value: Any) -> Array:
    return _where(b, out, mask, value, x)


@lowers("index_put", "_index_put_impl")
def _masked_put(
    b: Builder, out: Result, x: Array, picks: list, value: Array, adds: bool = False, *_: Any
) -> Array:
    mask = picks[0]
    if len(picks) > 1 or mask.dtype != "bool" or value.size > 1 or adds:
        raise Unsupported
    return ops.masked_put(x, mask, value)


@lowers("clone", "_to_copy", "alias_copy", "lift_fresh_copy")
def _copy(b: Builder, out: Result, x: Array, **placement: Any) -> Array:
    return x


@lowers("copy", "fill")
def _overwrite(b: Builder, out: Result, x: Array, value: Any, non_blocking: bool = False) -> Array:
    return _operand(value, out.dtype).broadcast(out.shape)


LOWERINGS |= {
    "zero": lambda b, out, x: full(out.shape, 0, out.dtype),
    "flip": lambda b, out, x, dims: ops.flipped(x, dims),
    "tril": lambda b, out, x, diagonal=0: ops.triangle(x, diagonal, upper=False),
    "triu": lambda b, out, x, diagonal=0: ops.triangle(x, diagonal, upper=True),
    "embedding": lambda b, out, table, picks, *_: ops.gathered(b, table, [picks], wraps=False),
    "_softmax": lambda b, out, x, dim, *_: ops.softmax(b, x, dim),
    "_safe_softmax": lambda b, out, x, dim, dtype=None: ops.softmax(b, x.to(out.dtype), dim, True),
    "_log_softmax": lambda b, out, x, dim, *_: ops.log_softmax(b, x, dim),
    "cumsum": lambda b, out, x, dim, dtype=None: ops.running(b, "+", x.to(out.dtype), dim),
    "cumprod": lambda b, out, x, dim, dtype=None: ops.running(b, "*", x.to(out.dtype), dim),
}


@lowers("cat")
def _cat(b: Builder, out: Result, parts: Sequence[Array], dim: int = 0) -> Array:
    return ops.concatenated([part.to(out.dtype) for part in parts if part.size], dim)


@lowers("stack")
def _stack(b: Builder, out: Result, parts: Sequence[Array], dim: int = 0) -> Array:
    shape = [1 if at == dim % len(out.shape) else n for at, n in enumerate(out.shape)]
    return _cat(b, out, [part.reshaped(shape) for part in parts], dim)


@lowers("repeat")
def _repeat(b: Builder, out: Result, x: Array, times: Sequence[int]) -> Array:
    return x.moved(out.shape, lambda i: [at % n for at, n in zip(i[len(i) - x.rank :], x.shape)])


@lowers("roll")
def _roll(b: Builder, out: Result, x: Array, shifts: list[int], dims: Sequence[int] = ()) -> Array:
    x = x if dims else x.reshaped([x.size])
    for shift, dim in zip(shifts, dims or [0]):
        x = ops.rolled(x, shift, dim)
    return x


@lowers("index.Tensor", "_unsafe_index.Tensor")
def _index(b: Builder, out: Result, x: Array, picks: Sequence[Array | None]) -> Array:
    if any(pick and pick.dtype in ("bool", "uint8") for pick in picks):
        raise Unsupported
    return ops.gathered(b, x, picks)


@lowers("index_select")
def _index_select(b: Builder, out: Result, x: Array, dim: int, picks: Array) -> Array:
    return ops.gathered(b, x, [*[None] * (dim % x.rank), picks], wraps=False) if x.rank else x


@lowers("gather")
def _gather(
    b: Builder, out: Result, x: Array, dim: int, picks: Array, sparse_grad: bool = False
) -> Array:
    return ops.taken_along(b, x.reshaped(x.shape or [1]), picks.reshaped(picks.shape or [1]), dim)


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


@lowers("addmm", "baddbmm", "addmv")
def _added_product(
    b: Builder, out: Result, bias: Array, x: Array, y: Array, beta: float = 1, alpha: float = 1
) -> Array:
    product = ops.matmul(b, x, y).map(lambda v: v * alpha)
    return pointwise(lambda v, c: v + c * beta, product, ops.widened(bias)) if beta else product


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    b: Builder, out: Result, q: Array, k: Array, v: Array, dropout: float = 0, causal: bool = False,
    attn_mask: Array | None = None, scale: float | None = None,
) -> tuple[Array, None]:  # fmt: skip
    k, v = _shared(q.shape[1], k, v)
    factor = q.shape[-1] ** -0.5 if scale is None else scale
    scores = plain = ops.matmul(b, q, k.permuted([0, 1, 3, 2])).map(lambda s: s * factor)
    if attn_mask:
        scores = plain = pointwise(lambda s, m: s + m.to(s.dtype), scores, attn_mask)
    if causal:
        scores = Array(
            plain.shape, plain.dtype, lambda i: where(i[3] <= i[2], plain.at(i), -math.inf)
        )
    peak, terms, total = ops.softmax_parts(b, b.store(scores, "scores"), -1)
    mixed = pointwise(lambda x, whole: x / whole, ops.matmul(b, terms, v), total)
    return ops.zero_if_masked(mixed, peak) if attn_mask else mixed, None


def _shared(heads: int, *arrays: Array) -> list[Array]:
    """Several heads of the queries may share their keys and values."""
    return [ops.along(x, 1, heads, lambda h, n=heads // x.shape[1]: h // n) for x in arrays]  # type: ignore[misc]


@lowers("native_layer_norm")
def _layer_norm(
    b: Builder, out: Result, x: Array, last: list[int], weight: Any, bias: Any, eps: float
) -> tuple[Array, ...]:
    centre, inverse = _statistics(b, x, range(-len(last), 0), eps)
    return _scaled(x, centre, inverse, weight, bias), centre, inverse


@lowers("native_batch_norm")
def _instance_norm(
    b: Builder, out: Result, x: Array, weight: Any, bias: Any, mean: Any, variance: Any,
    training: bool, momentum: float, eps: float,
) -> tuple[Array, ...]:  # fmt: skip
    """With fixed statistics a batch norm is decomposed, and its constants fold."""
    centre, inverse = _statistics(b, x, [0, *range(2, x.rank)], eps)
    weight, bias = (each and each.reshaped(centre.shape) for each in (weight, bias))
    return _scaled(x, centre, inverse, weight, bias), centre, inverse


@lowers("native_group_norm")
def _group_norm(
    b: Builder, out: Result, x: Array, weight: Any, bias: Any, batch: int, channels: int,
    pixels: int, groups: int, eps: float,
) -> tuple[Array, ...]:  # fmt: skip
    grouped = x.reshaped([batch, groups, channels // groups, *x.shape[2:]])
    if pixels == 1:
        centre, inverse = _statistics(b, grouped, range(2, grouped.rank), eps)
        weight, bias = (each and each.reshaped(grouped.shape[1:]) for each in (weight, bias))
        return _scaled(grouped, centre, inverse, weight, bias), centre, inverse
    # Each channel has its own moments first, so that no large stage needs the groups as an axis.
    own, spread = ops.moments(b, x, range(2, x.rank))
    means, spreads = (each.reshaped(grouped.shape[:3]) for each in (own, spread))
    centre = b.store(ops.mean(b, means, 2), "mean")
    variance = ops.mean(
        b, pointwise(lambda s, m, c: s + (m - c) * (m - c), spreads, means, centre), 2
    )
    inverse = variance.map(lambda v: call("rsqrt", v + eps))
    shift, factor = (each.broadcast(means.shape).reshaped(own.shape) for each in (centre, inverse))
    weight, bias = (each and each.reshaped(own.shape[1:]) for each in (weight, bias))
    factor = pointwise(lambda f, w: f * w.to(f.dtype), factor, weight) if weight else factor
    shift, factor = b.store(shift, "shift", exact=True), b.store(factor, "factor", exact=True)
    return _scaled(x, shift, factor, None, bias), centre, inverse


def _statistics(b: Builder, x: Array, dims: Any, eps: float) -> tuple[Array, Array]:
    centre, variance = ops.moments(b, x, dims)
    return centre, b.store(variance.map(lambda v: call("rsqrt", v + eps)), "rsqrt")


def _scaled(x: Array, centre: Array, inverse: Array, weight: Any, bias: Any) -> Array:
    def element(v: Value, m: Value, r: Value, w: Any, c: Any) -> Value:
        return (v - m) * r * w + c

    dtype = centre.dtype
    factors = _operand(weight or 1, dtype), _operand(bias or 0, dtype)
    return pointwise(element, x.to(dtype), centre, inverse, *factors)


def _windows(out: Result, rank: int, *settings: Any) -> list[ws.Window]:
    """From the sizes, strides, paddings and dilations, of which one may stand for all axes."""
    lists = ([each] if isinstance(each, int) else list(each) for each in settings)
    return [
        ws.Window(*each) for each in zip(*(x * (rank // len(x)) for x in lists), out.shape[-rank:])
    ]


@lowers("convolution")
def _convolution(
    b: Builder, out: Result, x: Array, weight: Array, bias: Array | None, stride: list[int],
    padding: list[int], dilation: list[int], transposed: bool, extra: list[int], groups: int,
) -> Array:  # fmt: skip
    windows = _windows(out, x.rank - 2, weight.shape[2:], stride, padding, dilation)
    y = (ws.transposed_convolution if transposed else ws.convolution)(b, x, weight, windows, groups)
    if not bias:
        return y
    return pointwise(
        lambda v, c: v + c.to(v.dtype), y, bias.reshaped([bias.size, *[1] * len(windows)])
    )


def _max_pool(
    rank: int, b: Builder, out: Result, x: Array, size: Any, stride: Any = (), padding: Any = 0,
    dilation: Any = 1, ceil_mode: bool = False,
) -> tuple[Array, None]:  # fmt: skip
    return ws.max_pool(b, x, _windows(out, rank, size, stride or size, padding, dilation)), None


def _average_pool(
    rank: int, b: Builder, out: Result, x: Array, size: Any, stride: Any = (), padding: Any = 0,
    ceil_mode: bool = False, counts_padding: bool = True, divisor: int | None = None,
) -> Array:  # fmt: skip
    if not is_float(x.dtype):
        raise Unsupported
    windows = _windows(out, rank, size, stride or size, padding, 1)
    return ws.average_pool(b, x, windows, counts_padding, divisor)


def _adaptive_max_pool(
    rank: int, b: Builder, out: Result, x: Array, size: Any
) -> tuple[Array, None]:
    if not (windows := ws.even_windows(x, out.shape[-rank:])):
        raise Unsupported
    return ws.max_pool(b, x, windows), None


def _adaptive_average_pool(rank: int, b: Builder, out: Result, x: Array, size: Any) -> Array:
    if windows := ws.even_windows(x, out.shape[-rank:]):
        return ws.average_pool(b, x, windows, True, None)
    matrices = []
    for extent, steps in zip(x.shape[-rank:], out.shape[-rank:]):
        step, place = np.ogrid[:steps, :extent]
        inside = (step * extent // steps <= place) & (place < -(-(step + 1) * extent // steps))
        matrices.append(inside / inside.sum(1, keepdims=True))
    return ws.resampled(b, x, matrices)


def _borders(pads: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(pads[::2], pads[1::2]))[::-1]


@lowers("constant_pad_nd")
def _pad(b: Builder, out: Result, x: Array, pads: Sequence[int], fill: Any = 0) -> Array:
    return ws.padded(x, _borders(pads), constant(fill, x.dtype))


def _mirror(slope: int, b: Builder, out: Result, x: Array, pads: Sequence[int]) -> Array:
    if min(pads) < 0:
        raise Unsupported
    return ws.mirrored(x, _borders(pads), slope)


for _n in 1, 2, 3:
    LOWERINGS |= {
        f"max_pool{_n}d_with_indices": partial(_max_pool, _n),
        f"avg_pool{_n}d": partial(_average_pool, _n),
        f"adaptive_max_pool{_n}d": partial(_adaptive_max_pool, _n),
        f"_adaptive_avg_pool{_n}d": partial(_adaptive_average_pool, _n),
        f"adaptive_avg_pool{_n}d": partial(_adaptive_average_pool, _n),
        f"reflection_pad{_n}d": partial(_mirror, 1),
        f"replication_pad{_n}d": partial(_mirror, 0),
    }
