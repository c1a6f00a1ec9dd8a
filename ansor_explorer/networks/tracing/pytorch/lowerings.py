"""The table of what PyTorch's operators compute.

A lowering takes the builder, the result's shape and dtype, and the operator's own arguments with
arrays for tensors. Its result is cast and reshaped to PyTorch's. Of several results, one that is
None comes from PyTorch, if anything needs it. An operator that is not here is decomposed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..arrays import Array, Shape, full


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


def operand_of(given: Any, dtype: str) -> Any:
    if isinstance(given, int | float):
        return full((), given, dtype)
    return given.to(dtype) if isinstance(given, Array) else given
