"""Simplifying one program's indices and tests, given the ranges of its loops."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from math import gcd, inf
from typing import Any

from msgspec.structs import replace

from .expr import BRANCHES, COMPARISONS, Cast, Const, Expr, Op, Read, Var, reads, variables, walk
from .formulas import Open, ends, is_formula, opened
from .graph import Axis
from .indices import INDEX_DTYPES, Terms, affine, division, index_op, linear, number, summed

Interval = tuple[Any, Any]
"""The lowest and the highest value. Both are infinite for an index that depends on data."""

TRUE, FALSE = Const(True, "bool"), Const(False, "bool")


def below(index: Expr, limit: Expr | int) -> Expr:
    return Op("<", (index, number(limit) if isinstance(limit, int) else limit), "bool")


@lru_cache(maxsize=4096)
def open_tests(expr: Expr) -> tuple[Op, ...]:
    """The tests of indices that `Ranges.value` has left in an expression."""
    return tuple(
        test
        for test in walk(expr)
        if isinstance(test, Op) and test.op in ("<", "==", "!=") and isinstance(test.args[1], Const)
        if all(isinstance(x, Var | Const | Op) and x.dtype == "int32" for x in walk(test.args[0]))
    )


class Ranges:
    """What is known at one place of a program: the intervals of some sums of terms."""

    def __init__(self, known: Mapping[Terms, Interval], wide: bool = False) -> None:
        """Indices are `wide` where sizes are open: they have 64 bits, and never overflow."""
        self._known, self._wide = known, wide
        self._sums = [(t, known[t]) for t in known if len(t) > 1 or known[t][0] == known[t][1]]

    @classmethod
    def of(cls, axes: Iterable[Axis], wide: bool = False) -> Ranges:
        axes = list(axes)
        ranges = cls({((Var(axis.name), 1),): (0, int(axis.extent) - 1) for axis in axes}, wide)
        for axis in axes:
            if isinstance(axis.extent, Open):
                ranges = ranges.counting(axis.name, axis.extent)
        return ranges

    def knowing(self, terms: Terms, low: int, high: int) -> Ranges:
        return Ranges({**self._known, terms: (low, high)}, self._wide)

    def counting(self, var: str, extent: int) -> Ranges:
        ranges = self.knowing(((Var(var), 1),), 0, int(extent) - 1)
        if not isinstance(extent, Open):
            return ranges
        ranges._wide, tests = True, [below(Var(var), extent)]
        if (divided := division(extent.expr)) and divided[0] == "//":  # of tiles: each has a start
            _, x, n = divided
            tests.append(below(linear([(Var(var), n)], n - 1), x))
        for test in tests:
            ranges = ranges.assuming(ranges.value(test))
        return ranges

    def assuming(self, test: Expr) -> Ranges:
        """These ranges, where a test holds that `value` has left open."""
        match test:
            case Op("<", (index, Const(int(limit)))):
                terms = affine(index)[0]
                ranges = self.knowing(terms, self.interval(terms)[0], limit - 1)
                sizes = tuple(item for item in terms if _is_of_sizes(item[0]))
                if sizes and (loops := _without(terms, sizes)):
                    low, high = self.interval(loops)
                    high = min(high, limit - 1 - self.interval(sizes)[0])
                    return ranges.knowing(loops, low, high)
                return ranges
        return self

    def interval(self, terms: Terms, constant: int = 0) -> Interval:
        low = high = constant
        for term, coefficient in terms:
            ends = [coefficient * end for end in self._interval_of(term)]
            low, high = low + min(ends), high + max(ends)
        for part, (first, last) in self._sums:
            if len(part) > 1 and (times := _multiple(terms, part)):
                rest = self.interval(_without(terms, part), constant)
                low = max(low, rest[0] + min(times * first, times * last))
                high = min(high, rest[1] + max(times * first, times * last))
        return low, high

    def index(self, index: Expr) -> Expr:
        return linear(*self.affine(index))

    def read(self, read: Read) -> Read:
        return replace(read, args=tuple(map(self.index, read.args)))

    def affine(self, index: Expr) -> tuple[Terms, int]:
        """The index with what is known put in, and no division that can be done without."""
        given, constant = affine(index)
        found: list[tuple[Expr, int]] = []
        for term, coefficient in given:
            parts, offset = affine(self._term(term))
            found += [(part, coefficient * c) for part, c in parts]
            constant += coefficient * offset
        terms = summed(found)
        for term, coefficient in terms:  # x // n * n + x % n is x
            op, x, n = division(term) or ("", term, 0)
            if op == "floormod" and (quotient := (index_op("//", x, n), coefficient * n)) in terms:
                rest = _without(terms, ((term, coefficient), quotient))
                return self.affine(linear([*rest, (x, coefficient)], constant))
        for part, (first, last) in self._sums:
            if first == last and (times := _multiple(terms, part)):
                terms, constant = _without(terms, part), constant + times * first
        return terms, constant

    def value(self, expr: Expr) -> Expr:
        """Any expression, with its indices simplified and its decided branches taken.

        A test of indices that stays open becomes `terms < limit`, or `terms == value`.
        """
        match expr:
            case Const():
                return expr
            case Var():
                return self.index(expr)
            case Read():
                return self.read(expr)
            case Cast((inner,), "bool") if "int" in inner.dtype:
                return self.value(Op("!=", (inner, Const(0, inner.dtype)), "bool"))
            case Cast((inner,), dtype) if self._is_small(inner):
                return Cast((self.index(inner),), dtype)
            case Op(op, (condition, then, otherwise)) if op in BRANCHES:
                if isinstance(condition := self.value(condition), Const):
                    return self.value(then if condition.value else otherwise)
                return replace(expr, args=(condition, self.value(then), self.value(otherwise)))
            case Op(op, (a, b)) if op in COMPARISONS and self._is_small(a) and self._is_small(b):
                return self._test(op, a, b)
        args = tuple(map(self.value, expr.args))
        match expr, args:
            case Op("not"), (Const(holds),):
                return Const(not holds, "bool")
            case Op("and" | "or" as op), (Const(holds), other) | (other, Const(holds)):
                return other if bool(holds) == (op == "and") else Const(op == "or", "bool")
            case Op("*"), (Const(0 | 1 as factor), other) | (other, Const(0 | 1 as factor)):
                if not any(isinstance(arg, Const) for arg in expr.args):  # a branch gave it
                    return other if factor else Const(factor, expr.dtype)
        return replace(expr, args=args)

    def _test(self, op: str, a: Expr, b: Expr) -> Expr:
        difference = index_op("-", b, a) if op in (">", ">=") else index_op("-", a, b)
        terms, constant = self.affine(difference)
        if op in ("==", "!="):
            low, high = self.interval(terms, constant)
            if low == high or not low <= 0 <= high:
                return Const((low == 0) == (op == "=="), "bool")
            return Op("==" if op == "==" else "!=", (linear(terms), number(-constant)), "bool")
        constant -= op in ("<=", ">=")
        low, high = self.interval(terms, constant)
        if high < 0 or low >= 0:
            return Const(high < 0, "bool")
        _, (terms, constant), _ = self._coarsened(terms, constant, 0)
        return below(linear(terms), -constant)

    def _term(self, term: Expr) -> Expr:
        if isinstance(term, Var):
            return term
        if isinstance(term, Op) and term.op == "*" and self._wide and not is_formula(term):
            index, pitch = sorted(term.args, key=_is_of_sizes)
            if _is_of_sizes(pitch) and not reads(index):  # each loop then has a stride of its own
                (terms, constant), pitch = self.affine(index), self.index(pitch)
                strided = [(index_op("*", each, pitch), c) for each, c in terms]
                return linear([*strided, (pitch, constant)])
        op, x, n = division(term) or ("", term, 0)
        if not (op and self._is_small(x)):
            return self.value(term) if not op else replace(term, args=(self.value(x), number(n)))
        grain, (terms, constant), fine = self._coarsened(*self.affine(x), n)
        n //= grain
        left = linear([item for item in terms if item[1] % n], constant % n)
        rest = index_op(op, left, n) if n > 1 else Const(0)
        if op == "floormod":
            return index_op("+", index_op("*", rest, grain), fine)
        return index_op(
            "+", linear([(t, c // n) for t, c in terms if not c % n], constant // n), rest
        )

    def _coarsened(
        self, terms: Terms, constant: int, n: int
    ) -> tuple[int, tuple[Terms, int], Expr]:
        """The largest g that divides n with which x is `g * coarse + fine`, and 0 ≤ fine < g.

        Then `x // g` is `coarse`: the small steps of x never carry into it.
        """
        steps = sorted((abs(coefficient) for _, coefficient in terms), reverse=True)
        for grain in filter(None, dict.fromkeys([*accumulate([n, *steps], gcd), 1])):
            fine = tuple(item for item in terms if item[1] % grain)
            low, high = self.interval(fine, constant)
            if low // grain == high // grain:
                break
        coarse = tuple((term, c // grain) for term, c in terms if not c % grain)
        return grain, (coarse, low // grain), linear(fine, constant - low // grain * grain)

    def _is_small(self, expr: Expr) -> bool:
        """Whether it is a number of loops and constants alone that cannot have overflowed."""
        if expr.dtype not in INDEX_DTYPES:
            return False
        limit = inf if self._wide else 1 << 31
        return all(abs(end) < limit for end in self.interval(*affine(expr)))

    def _interval_of(self, term: Expr) -> Interval:
        if known := self._known.get(((term, 1),)):
            return known
        if (divided := division(term)) and self._is_small(divided[1]):
            op, x, n = divided
            low, high = self.interval(*affine(x))
            return (low // n, high // n) if op == "//" else (0, n - 1)
        return ends(opened(term)) if _is_of_sizes(term) else (-inf, inf)


def _is_of_sizes(term: Expr) -> bool:
    return bool(variables(term)) and is_formula(term)


def _multiple(terms: Terms, part: Terms) -> int:
    """How many times the terms hold this part of them; 0 if they do not."""
    coefficients = dict(terms)
    times = coefficients.get(part[0][0], 0) // part[0][1]
    return times * all(coefficients.get(term) == times * c for term, c in part)


def _without(terms: Terms, part: Terms) -> Terms:
    gone = dict(part)
    return tuple(item for item in terms if item[0] not in gone)
