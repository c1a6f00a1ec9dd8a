"""PyTorch's attention, norms, convolutions, pooling and padding."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....ir.expr import is_float
from .. import operators as ops
from .. import windows as ws
from ..arrays import Array, pointwise
from ..builder import Builder
from ..values import Unsupported, Value, call, constant, where
from .lowerings import LOWERINGS, Result, lowers, operand_of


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
    factors = operand_of(weight or 1, dtype), operand_of(bias or 0, dtype)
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
