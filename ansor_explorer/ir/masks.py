"""What a mask of indices, such as causal attention's `j <= i`, lets a program leave out.

Where the mask fails, its stage is a constant. That is followed forwards, through `exp(-inf) = 0`
and `0 * x = 0`, to the reductions to which it adds nothing. Those skip the terms. Then, backwards,
every stage skips the elements that only skipped work would read.

As in FlashAttention, an infinity or NaN in what is skipped has no effect on the result.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

import numpy as np

from .expr import (
    BRANCHES,
    Call,
    Cast,
    Const,
    Expr,
    Op,
    Read,
    Size,
    Var,
    reads,
    substitute,
    variables,
    walk,
)
from .graph import Node
from .indices import affine, division, index_op, linear
from .numeric import evaluate, mesh, spread_points
from .simplify import below

MINUS_INFINITY = -1e9
"""People mask scores with this number or a lower one, and mean minus infinity."""

_OPEN_EXTENT = 1024  # how much of an open axis a mask is tried on

Facts = dict[str, dict[Expr, float]]
"""For each stage, its value where a test of its axes fails. In a reduction, that of its term."""

Needs = dict[Expr, bool]
"""Tests of a stage's axes: where one fails, its statement need not run.

With each, whether nothing then reads the element. If something does, a reduction must still start.
"""


def mask_obstacle(node: Node, axis: str) -> str | None:
    """Why the node has no mask that follows this space axis, if it has none."""
    if axis not in (each.name for each in node.axes) or not any(_tests(node, axis)):
        return f"it has no condition that compares {axis} with one other axis"
    return None


def needed(
    nodes: Sequence[Node], outputs: Sequence[str], grains: Mapping[str, tuple[str, int]]
) -> dict[str, Needs]:
    facts: Facts = {node.name: {} for node in nodes}
    dropped: dict[tuple[str, Expr], set[Read]] = {}  # what a stage's own branch keeps it from
    for node in (node for node in nodes if not node.is_recurrent):
        cases: dict[Expr, Expr | None] = {}
        for read in node.reads:
            source = next(each for each in nodes if each.name == read.tensor)
            at = dict(zip((axis.name for axis in source.axes), read.args))
            cases |= {_normal(t, at): None for t in facts[source.name] if not source.reducer}
        if node.name in grains:
            axis, grain = grains[node.name]
            cases |= {_widened(test, axis, grain): test for test in _tests(node, axis)}
        for test, own in cases.items():
            assert node.body is not None
            body = node.body if own is None else _where_false(node.body, own)
            dropped[node.name, test] = {*node.reads} - {*reads(body)}
            if (value := _constant(body, test, facts, nodes)) is not None:
                facts[node.name][test] = value

    found: dict[str, Needs] = {}
    for node in reversed(nodes):
        found[node.name] = {t: False for t, v in facts[node.name].items() if _adds_nothing(node, v)}
        uses = [(n.name, read) for n in nodes for read in n.reads if read.tensor == node.name]
        if node.name in outputs or node.is_input or node.is_recurrent or not uses:
            continue
        names = [axis.name for axis in node.axes]
        unread = [
            [*found[reader], *(t for (n, t), r in dropped.items() if n == reader and read in r)]
            for reader, read in uses
        ]
        own_tests = [test for test in facts[node.name] if not node.reducer]
        for test in dict.fromkeys([*own_tests, *_renamed(unread[0], uses[0][1], names)]):
            seen = (_normal(test, dict(zip(names, read.args))) for _, read in uses)
            if all(each in tests for each, tests in zip(seen, unread)):
                found[node.name][test] = True
    return found


def _tests(node: Node, axis: str) -> Iterator[Expr]:
    """The comparisons that must all hold for some branch to be taken."""
    axes = node.axes + node.reduce_axes
    extents = {each.name: _OPEN_EXTENT if each.formula else each.extent for each in axes}
    for part in node.walk():
        if isinstance(part, Op) and part.op in BRANCHES and not reads(part.args[0]):
            names = variables(part.args[0])
            if len(names) != 2 or axis not in names or not names <= extents.keys():
                continue
            if any(isinstance(each, Size) for each in walk(part.args[0])):
                continue
            (other,) = names - {axis}
            rows = spread_points(extents[axis], 16)
            holds = evaluate(part.args[0], mesh({axis: rows, other: np.arange(extents[other])}))
            for taken, fill in (True, part.args[2]), (False, part.args[1]):
                # A softmax over a row that is all masked depends on how many terms it has.
                if isinstance(fill, Const) and (not fill.number or (holds == taken).any(1).all()):
                    yield from (t for t in _required(part.args[0], taken) if variables(t) == names)


def _required(condition: Expr, holds: bool) -> Iterator[Expr]:
    """Tests `terms < limit`, each of which is true wherever the condition has this value."""
    match condition:
        case Op("and" | "or" as op, (a, b)) if (op == "and") == holds:
            yield from (*_required(a, holds), *_required(b, holds))
        case Op("not", (inner,)):
            yield from _required(inner, not holds)
        case Op("<" | "<=" | ">" | ">=" as op, (a, b)):
            a, b = (a, b) if (op[0] == "<") == holds else (b, a)
            terms, constant = affine(index_op("-", a, b))
            if all(isinstance(term, Var) for term, _ in terms):
                yield _normal(below(linear(terms), ((op[-1] == "=") == holds) - constant), {})


def _widened(test: Expr, axis: str, grain: int) -> Expr:
    """A test that holds in every block of `grain` along the axis in which this one ever does."""
    assert isinstance(test, Op)
    terms, limit = dict(affine(test.args[0])[0]), affine(test.args[1])[1]
    step = terms.pop(Var(axis))
    limit -= min(step, 0) * (grain - 1)
    terms[index_op("//", Var(axis), grain)] = step * grain
    # The edge then falls between two blocks of the other axis too.
    backwards = next(iter(terms.values())) < 0
    return _normal(
        below(linear(terms.items()), -((backwards - limit) // grain) * grain + backwards), {}
    )


def _normal(test: Expr, axes: Mapping[str, Expr]) -> Expr:
    """The test with these values for its axes, in a form that can be compared."""

    def plain(index: Expr) -> Expr:
        terms, constant = affine(index)
        parts = [
            (index_op(d[0], plain(d[1]), d[2]) if (d := division(t)) else t, c) for t, c in terms
        ]
        return linear(sorted(parts, key=repr), constant)

    assert isinstance(test, Op)
    return Op("<", (plain(substitute(test.args[0], axes)), test.args[1]), "bool")


def _renamed(tests: list[Expr], read: Read, names: list[str]) -> list[Expr]:
    """A reader's tests as tests of the tensor's own axes, where the read is by plain axes."""
    own = {at.name: Var(name) for at, name in zip(read.args, names) if isinstance(at, Var)}
    return [_normal(test, own) for test in tests if variables(test) <= own.keys()]


def _where_false(expr: Expr, test: Expr) -> Expr:
    if isinstance(expr, Op) and expr.op in BRANCHES:
        for taken, other in (True, expr.args[2]), (False, expr.args[1]):
            if not reads(expr.args[0]) and test in _required(expr.args[0], taken):
                low = isinstance(other, Const) and other.number <= MINUS_INFINITY
                return Const("-inf", other.dtype) if low else _where_false(other, test)
    if isinstance(expr, Op):
        return Op(expr.op, tuple(_where_false(arg, test) for arg in expr.args), expr.dtype)
    return expr


def _constant(expr: Expr, test: Expr, facts: Facts, nodes: Sequence[Node]) -> float | None:
    """0 or minus infinity, if that is the value wherever the test fails."""
    match expr:
        case Const():
            return expr.number if expr.number in (0, -inf) else None
        case Read(tensor, args):
            source = next(node for node in nodes if node.name == tensor)
            at = dict(zip((axis.name for axis in source.axes), args))
            known = {} if source.reducer else facts[tensor]
            return next((value for t, value in known.items() if _normal(t, at) == test), None)
        case Var() | Cast():
            return None
    values = [_constant(arg, test, facts, nodes) for arg in expr.args]
    match expr, values:
        case Op("+"), _ if -inf in values:
            return -inf
        case Op("-"), (first, None | 0) if first == -inf:
            return -inf
        case Op("*" | "/", (_, Const(float(factor)))), (first, None) if first == -inf:
            return -inf if 1e-3 < factor < 1e3 else None
        case (Op("*"), (0, None | 0) | (None, 0)) | (Op("/"), (0, None)):
            return 0
        case Call("exp" | "exp2"), (first,) if first == -inf:
            return 0
    return None


def _adds_nothing(node: Node, term: float) -> bool:
    operator = node.reducer.operator if node.reducer else None
    return operator == ("max" if term else "+")
