"""Sizes that may be undecided, or decided for a whole population at once.

A sketch leaves its tile sizes `Blank`. Decisions fill them in: with integers for one program,
with NumPy arrays for many programs of one structure. The arithmetic here serves both, and is as
quick as plain Python on integers.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

Size = Any
"""An int, an `Open` one, or an integer array with one entry for each program."""

Value = int | str | tuple[int, ...]
"""What a decision decided: a number, a named option, or the sizes of a loop's tiles."""

Decisions = Mapping[str, Any]
"""Decision name to `Value`, or to an array of shape (levels, programs)."""


class Blank(msgspec.Struct, frozen=True, array_like=True):
    """A size still to be decided: the product of some (decision, level) pairs."""

    terms: tuple[tuple[str, int], ...]

    @classmethod
    def of(cls, decision: str, *levels: int) -> "Blank":
        return cls(tuple((decision, level) for level in levels or (0,)))

    def __mul__(self, other: "Blank") -> "Blank":
        return Blank(self.terms + other.terms)

    def __repr__(self) -> str:
        return "?"


Length = int | Blank


def resolve(length: Length, decisions: Decisions) -> Size:
    if isinstance(length, int):
        return length
    size = 1
    for name, level in length.terms:
        value = decisions[name]
        size = size * (value if isinstance(value, int) else value[level])
    return size


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def least(a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else np.minimum(a, b)


def greatest(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else np.maximum(a, b)


def where(condition: Any, a: Size, b: Size) -> Size:
    if isinstance(condition, np.ndarray):
        return np.where(condition, a, b)
    return a if condition else b
