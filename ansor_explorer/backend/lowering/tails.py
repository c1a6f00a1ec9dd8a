"""The one way to handle a tail: cut a loop where the tests inside it change their answers.

An overhanging tile's guard, a padded border, an uneven last vector and a triangular mask are all
tests such as `6 * i0 + i1 < 509`. The real loops give such a test a sum of terms, here `i0`, and
the straight code adds a little. For most values of the sum the test has one answer, and vanishes.
A value at which it straddles the edge gets code of its own, in which the test is one of the
straight loops alone. Those are then cut in the same way, into a shorter tile or a narrower vector.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from math import gcd

from ...ir.expr import SIZE_MARK, Expr, Op, Var, variables
from ...ir.indices import Terms, affine, index_op, linear, number
from ...ir.simplify import FALSE, TRUE, Ranges, open_tests
from .statements import (
    STRAIGHT,
    Allocate,
    Body,
    Cases,
    Fetch,
    For,
    Statement,
    Store,
    is_straight,
    size,
    within,
)

MOST_STORES = 2048
"""A loop is not cut if its copies would make more straight code than this. Its tests then stay."""

_MOST_STRADDLING = 2  # values of a sum that get code of their own
_MOST_HEIGHTS = 16  # or so many, if they are the heights that an open size leaves a microkernel


def peeled(body: Body, ranges: Ranges, room: int = MOST_STORES) -> Body:
    """The body, which has been simplified for these ranges, with every loop in it cut."""
    found: list[Statement] = []
    for statement in body:
        if isinstance(statement, For):
            found += _cut(statement, ranges, room)
        elif isinstance(statement, Cases):
            share = room // max(1, sum(bool(inner) for *_, inner in statement.cases))
            cases = tuple(
                (low, high, peeled(inner, ranges.knowing(statement.terms, low, high), share))
                for low, high, inner in statement.cases
            )
            found.append(replace(statement, cases=cases))
        else:
            found.append(statement)
    return tuple(found)


def _cut(loop: For, ranges: Ranges, room: int) -> Body:
    ranges, body = ranges.counting(loop.var, loop.extent), loop.body
    (cuts, heights), copies = _cuts(loop, ranges), 1
    for terms, points in cuts.items():
        low, high = ranges.interval(terms)
        if heights[terms] and size(loop.body) * copies * len(heights[terms]) <= 2 * room:
            points, room = points | heights[terms], 3 * room  # such a copy is half as large
        edges = [low, *sorted(point for point in points if low < point <= high), high + 1]
        tested = [at for at, each in enumerate(body) if any(_tests((each,), loop))]
        if tested and len(edges) > 2 and _fits(loop, ranges, room // (copies * (len(edges) - 1))):
            first, end = tested[0], tested[-1] + 1
            # What follows the cases may read a buffer that they fill, so it is made before them.
            buffers = [each for each in body[first:end] if isinstance(each, Allocate)]
            code = tuple(each for each in body[first:end] if not isinstance(each, Allocate))
            short = _rolled(code) if set() < heights[terms] <= points else code
            codes = ((a, b - 1, short if a in heights[terms] else code) for a, b in pairwise(edges))
            cases = Cases(terms, tuple(codes))
            body = (*body[:first], *buffers, *simplified((cases,), ranges), *body[end:])
            copies *= len(cases.cases)
    return _partitioned(replace(loop, body=peeled(body, ranges, room)), ranges)


def _rolled(body: Body) -> Body:
    """With no step of a reduction unrolled. There are many short tiles, and each runs seldom."""

    def rolled(loop: For) -> For:
        stores = [each for each in within(loop.body) if isinstance(each, Store)]
        steps = all(x.reducer and loop.var not in variables(x.target) for x in stores)
        plain = loop.kind == "unroll" and steps and size((loop,)) > 1
        return replace(loop, kind="" if plain else loop.kind, body=_rolled(loop.body))

    return tuple(rolled(each) if isinstance(each, For) else each for each in body)


def _fits(loop: For, ranges: Ranges, room: int) -> bool:
    """Whether there is room for a copy of its body, less the terms that unrolling will drop."""
    if loop.kind in STRAIGHT or size(loop.body) <= room:
        return True
    return size(peeled(loop.body, ranges, room=0)) <= room


def _cuts(loop: For, ranges: Ranges) -> tuple[dict[Terms, set[int]], dict[Terms, set[int]]]:
    """For each sum of terms that the loop moves, the values at which a test may change.

    Apart from those, the values between them at which the last rows of a microkernel end.
    """
    inner = {each.var: each for each in within(loop.body) if isinstance(each, For)}
    for each in inner.values():
        ranges = ranges.counting(each.var, each.extent)
    own, cuts = ((Var(loop.var), 1),), defaultdict[Terms, set[int]](set)
    straight = {var for var, each in (inner | {loop.var: loop}).items() if each.kind in STRAIGHT}
    heights = defaultdict[Terms, set[int]](set)
    tiles = cache(lambda: _rows_of_microkernels(inner))  # only open sizes ask
    for test in dict.fromkeys(_tests(loop.body, loop)):
        terms, limit = affine(test.args[0])[0], affine(test.args[1])[1]
        outer = tuple(item for item in terms if inner.keys().isdisjoint(variables(item[0])))
        if loop.kind in STRAIGHT:
            outer = tuple(item for item in terms if item[0] == Var(loop.var))
        elif not straight >= variables(test) & inner.keys():
            continue  # it is left to a real loop further in
        rest = tuple(item for item in terms if item not in outer)
        unrolled = loop.kind == "unroll" and straight >= variables(test)
        if test.op != "<" or loop.var in variables(linear(rest)):
            cuts[own].update(range(loop.extent * unrolled))
            continue
        forwards = next(c for term, c in outer if loop.var in variables(term)) > 0
        step = gcd(*(c for _, c in outer)) * (1 if forwards else -1)
        first, end = sorted((limit - forwards - x) // step + 1 for x in ranges.interval(rest))
        if loop.kind == "vectorize" and first < end:
            continue  # the edge may fall in any lane, so the vector stays whole
        few = unrolled or (loop.kind not in STRAIGHT and end - first <= _MOST_STRADDLING)
        moved = tuple((t, c // step) for t, c in outer)
        cuts[moved].update(range(first, end) if few else (), (first, end))
        is_open = any(name.startswith(SIZE_MARK) for name in variables(test))
        if is_open and end - first <= _MOST_HEIGHTS and rest and variables(linear(rest)) <= tiles():
            heights[moved].update(range(first, end))
    return cuts, heights


def _rows_of_microkernels(loops: dict[str, For]) -> set[str]:
    """The unrolled loops of reductions that keep their results in registers over a real loop."""
    return {
        each.var
        for real in loops.values()
        if real.kind not in STRAIGHT and is_straight(real.body)
        for each in within(real.body)
        if isinstance(each, For) and each.kind == "unroll"
        for store in within(each.body)
        if isinstance(store, Store) and store.reducer and real.var not in variables(store.target)
    }


def _tests(body: Body, loop: For) -> Iterator[Op]:
    """Those that depend on a loop and may be peeled. Unrolling decides whichever it can."""
    for store in within(body):
        if isinstance(store, Store) and (loop.var in store.peeled or loop.kind == "unroll"):
            for expr in (*store.guards, store.value):
                yield from (test for test in open_tests(expr) if loop.var in variables(test))


def simplified(body: Body, ranges: Ranges) -> Body:
    """The body less the tests that these ranges decide, and less all that then does nothing."""
    return tuple(each for statement in body for each in _simplified(statement, ranges))


def _simplified(statement: Statement, ranges: Ranges) -> Body:
    match statement:
        case For(var, _, extent, body):
            body = simplified(body, ranges.counting(var, extent))
            works = any(isinstance(each, Store) for each in within(body))
            return (replace(statement, body=body),) if works else ()
        case Cases(terms, cases):
            (least, most), kept = ranges.interval(terms), []
            for low, high, body in cases:
                if (low := max(low, least)) <= (high := min(high, most)):
                    kept.append((low, high, simplified(body, ranges.knowing(terms, low, high))))
                    if kept[1:] and kept[-1][2] == kept[-2][2]:
                        kept[-2:] = [(kept[-2][0], *kept[-1][1:])]
            return (Cases(terms, tuple(kept)),) if kept[1:] else kept[0][2] if kept else ()
        case Store(target, value, reducer, guards):
            guards = tuple(guard for guard in map(ranges.value, guards) if guard != TRUE)
            value, target = ranges.value(value), ranges.read(target)
            neutral = reducer and reducer.is_splittable and value == reducer.start
            if FALSE in guards or neutral:
                return ()
            return (replace(statement, target=target, value=value, guards=guards),)
        case Fetch(element):
            return (replace(statement, element=ranges.read(element)),)
    return (statement,)


def _partitioned(loop: For, ranges: Ranges) -> Body:
    """A loop that does nothing but choose a case becomes one loop for each case."""
    if not loop.body:
        return ()
    before, cases = loop.body[:-1], loop.body[-1]
    if loop.kind == "parallel" or not isinstance(cases, Cases) or size(before):
        return (loop,)
    step = dict(cases.terms).get(Var(loop.var), 0)
    rest = [(term, -c) for term, c in cases.terms if term != Var(loop.var)]
    if step < 1 or loop.var in variables(linear(rest)):
        return (loop,)

    def reaching(value: int) -> Expr:
        """The first iteration at which the sum has reached a value."""
        return ranges.index(index_op("//", linear(rest, value + step - 1), step))

    found: list[Statement] = []
    for low, high, body in cases.cases:
        start = _extreme("max", loop.start, reaching(low), ranges)
        stop = _extreme("min", loop.stop or number(loop.extent), reaching(high + 1), ranges)
        part = replace(loop, start=start, stop=stop, body=(*before, *body))
        part = replace(part, at_most_once=True) if high - low < step else part
        found += _partitioned(part, ranges) if body else ()
    return tuple(found)


def _extreme(op: str, a: Expr, b: Expr, ranges: Ranges) -> Expr:
    low, high = ranges.interval(*affine(index_op("-", a, b)))
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (op == "max") else b
    return index_op("max" if op == "max" else "min", a, b)
