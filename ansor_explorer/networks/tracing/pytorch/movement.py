"""PyTorch's operators that copy, join and gather."""

from collections.abc import Sequence
from typing import Any

from .. import operators as ops
from ..arrays import Array, full
from ..builder import Builder
from ..values import Unsupported
from .lowerings import LOWERINGS, Result, lowers, operand_of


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
    return operand_of(value, out.dtype).broadcast(out.shape)


LOWERINGS |= {
    "zero": lambda b, out, x: full(out.shape, 0, out.dtype),
    "flip": lambda b, out, x, dims: ops.flipped(x, dims),
    "tril": lambda b, out, x, diagonal=0: ops.triangle(x, diagonal, upper=False),
    "triu": lambda b, out, x, diagonal=0: ops.triangle(x, diagonal, upper=True),
    "embedding": lambda b, out, table, picks, *_: ops.gathered(b, table, [picks], wraps=False),
}


@lowers("cat")
def _cat(b: Builder, out: Result, parts: Sequence[Array], dim: int = 0) -> Array:
    return ops.concatenated([part.to(out.dtype) for part in parts if part.size], dim)


@lowers("stack")
def _stack(b: Builder, out: Result, parts: Sequence[Array], dim: int = 0) -> Array:
    return ops.stacked([part.to(out.dtype) for part in parts], dim)


@lowers("repeat")
def _repeat(b: Builder, out: Result, x: Array, times: Sequence[int]) -> Array:
    return ops.tiled(x, out.shape)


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
