"""Interval arithmetic on indices: which elements does a read touch while some loops run?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .expr import Expr, Var, show, variables
from .formulas import Open, is_formula, opened
from .indices import affine, division
from .sizes import Size, greatest, least, where

Key = tuple[str, str]
"""A loop part: (stage, part). With no stage, a quotient or remainder that moves with some."""


@dataclass(frozen=True, slots=True)
class Span:
    """The indices from `low` to `high`, shifted by `coefficient × iteration` for each fixed loop.

    A fixed loop of extent 1 has the coefficient 0. A span is `ragged` if its true width varies from
    one iteration of the fixed loops to the next, or cannot be told; it is then an upper bound.
    """

    shifts: Mapping[Key, Size]
    low: Size
    high: Size
    ragged: Any = False

    @property
    def width(self) -> Size:
        return self.high - self.low + 1

    @property
    def moves(self) -> Any:
        moves: Any = False
        for coefficient in self.shifts.values():
            moves = moves | (coefficient != 0)
        return moves

    def plus(self, other: Span) -> Span:
        shifts = dict(self.shifts)
        for key, coefficient in other.shifts.items():
            shifts[key] = shifts[key] + coefficient if key in shifts else coefficient
        low, high = self.low + other.low, self.high + other.high
        return Span(shifts, low, high, self.ragged | other.ragged)

    def times(self, factor: int) -> Span:
        if factor == 1:
            return self
        low, high = (self.low, self.high) if factor > 0 else (self.high, self.low)
        shifts = {key: coefficient * factor for key, coefficient in self.shifts.items()}
        return Span(shifts, low * factor, high * factor, self.ragged)

    def union(self, other: Span, extent: int) -> Span:
        """Both spans, or all `extent` indices if they move differently."""
        apart: Any = False
        for key in self.shifts.keys() | other.shifts.keys():
            apart = apart | (self.shifts.get(key, 0) != other.shifts.get(key, 0))
        if isinstance(self.low - other.low, Open) or isinstance(self.high - other.high, Open):
            return Span({}, 0, extent - 1, self.ragged | other.ragged | self.moves | other.moves)
        return Span(
            {key: where(apart, 0, coefficient) for key, coefficient in self.shifts.items()},
            where(apart, 0, least(self.low, other.low)),
            where(apart, extent - 1, greatest(self.high, other.high)),
            self.ragged | other.ragged | apart,
        )

    def clipped(self, extent: int) -> Span:
        """A span that stays put ends with its tensor. One that moves keeps its width."""
        moves = self.moves
        if moves is True:
            return self
        low = where(moves, self.low, greatest(self.low, 0))
        high = where(moves, self.high, least(self.high, extent - 1))
        return Span(self.shifts, low, greatest(low, high), self.ragged | (high < low))


def span_of(index: Expr, axes: Mapping[str, Span], extent: int) -> Span:
    """The span of an index into a dimension of this extent, given the spans of the axes."""
    return _span(index, axes) or Span({}, 0, extent - 1, ragged=True)


def _span(index: Expr, axes: Mapping[str, Span]) -> Span | None:
    terms, constant = affine(index)
    total = Span({}, constant, constant) if constant or not terms else None
    for term, coefficient in terms:
        span = axes.get(term.name) if isinstance(term, Var) else _divided(term, axes)
        if span is None and variables(term) and is_formula(term):
            span = Span({}, opened(term), opened(term))
        if span is None:
            return None
        total = span.times(coefficient) if total is None else total.plus(span.times(coefficient))
    return total


def _divided(term: Expr, axes: Mapping[str, Span]) -> Span | None:
    """The span of `x // n` or `x % n`."""
    if not (divided := division(term)) or not (x := _span(divided[1], axes)):
        return None
    op, _, n = divided
    if isinstance(x.high, Open) and op == "//" and not x.moves:
        return Span({}, x.low // n, x.high // n, x.ragged)
    if isinstance(x.low, Open):
        return None
    grain: Size = n  # every shift is a multiple of this divisor of n
    for coefficient in x.shifts.values():
        grain = np.gcd(grain, coefficient)
    grain = grain if isinstance(grain, np.ndarray) else int(grain)
    aligned, unbroken = grain == n, x.low // grain == x.high // grain
    ragged = x.ragged | where(aligned | unbroken, False, True)
    key = ("", f"{show(term)} at {sorted(x.shifts)}")
    if op == "//":
        low = x.low // n
        high = where(aligned | unbroken, x.high // n, low + (x.width + n - 2) // n)
        return Span({key: where(x.moves, 1, 0)}, low, high, ragged)
    shift = where(aligned, 0, where(unbroken, 1, 0))
    return Span(
        {key: shift}, where(unbroken, x.low % n, 0), where(unbroken, x.high % n, n - 1), ragged
    )
