"""Recurrences as nodes: `te.scan`, and a fold that has to take its terms in order."""

from collections.abc import Callable
from math import prod
from typing import Any

from msgspec.structs import replace

from ...errors import DefinitionError
from ...ir.expr import Const, Expr, Op, Read, Var, rewrite, substitute, variables
from ...ir.graph import Axis, Hints, Node, Recurrence
from ...ir.indices import element, index_op, unfused
from ...ir.recurrence import lag
from ...ir.simplify import below
from .builder import GraphBuilder, guarded
from .folds import Fold, so_far
from .names import identifier


def as_state(node: Node, recurrence: str, time: str) -> Node:
    return replace(node, recurrence=Recurrence(recurrence, time, True), hints=Hints(stored=True))


def starting(time: str, steps: int, start: Expr, later: Expr) -> Expr:
    """`start` for the first steps, and `later` from then on."""
    return Op("if_then_else", (below(Var(time), steps), start, later), start.dtype)


def add_in_order(builder: GraphBuilder, fold: Fold) -> None:
    """Each result is the last step of a state, which takes in one term at each step."""
    first = fold.results[0].node
    taken = [axis.name for axis in first.axes + first.reduce_axes]
    time = Axis.derived(identifier("step", taken), lambda *ns: prod(ns) + 1, *first.reduce_axes)
    end = Axis.derived("", lambda n: n - 1, time).end
    before, own = index_op("-", Var(time.name), 1), element(first).args
    states = {so_far(r.node): builder.fresh(f"{r.node.name}_so_far") for r in fold.results}

    def previous(part: Expr) -> Expr:
        if isinstance(part, Read) and part in states:
            return Read(states[part], (before, *own), part.dtype)
        return part

    for result in fold.results:
        node, name = result.node, states[so_far(result.node)]
        update = guarded(result.update, fold.conditions, so_far(node))
        update = rewrite(substitute(update, unfused(before, node.reduce_axes)), previous)
        body = starting(time.name, 1, result.start, update)
        builder.add(
            as_state(Node(name, node.dtype, (time, *node.axes), body), first.name, time.name)
        )
    for node in (result.node for result in fold.results):
        last = Read(states[so_far(node)], (end, *own), node.dtype)
        builder.add(Node(node.name, node.dtype, node.axes, last))


def add_scan(builder: GraphBuilder, op: Any, visit: Callable[[Any], None]) -> None:
    """A `te.scan`. `visit` adds the nodes of a tensor and of all that it reads."""
    results = [builder.declare(op.output(n)) for n in range(op.num_outputs)]
    for tensor in op.init:
        visit(tensor)
    for placeholder, result in zip(op.state_placeholder, results):
        if builder.name(placeholder, result.name) != result.name:
            raise DefinitionError(
                f"{placeholder.name} stands for the state of the scan {op.name}, and has values "
                "only inside it. Use the scan's result instead."
            )
    known = set(builder.nodes)
    builder.add(*results)
    for tensor in op.update:
        visit(tensor)

    members = {result.name: result for result in results}
    for node in (node for name, node in builder.nodes.items() if name not in {*known, *members}):
        if any(read.tensor in members for read in node.reads):
            if node.is_recurrent or not node.axes:
                cause = "is a recurrence itself" if node.axes else "has no time axis"
                raise DefinitionError(f"{node.name}, a stage of the scan {op.name}, {cause}.")
            members[node.name] = node
    updates = [builder.nodes[builder.name(tensor)] for tensor in op.update]
    names, steps = [axis.name for axis in updates[0].axes], int(op.scan_axis.dom.min)
    read = {read.tensor for node in members.values() for read in node.reads}

    for name, node in members.items():
        members[name] = replace(
            _renamed(node, names), recurrence=Recurrence(results[0].name, names[0])
        )
    for result, init, update in zip(results, op.init, updates):
        state = members[result.name]
        own = element(state).args
        later: Expr | None = Read(update.name, own, update.dtype)
        if update.name in members and not (update.reducer or update.name in read):
            later = members[update.name].body
        assert later is not None
        body = starting(names[0], steps, Read(builder.name(init), own, state.dtype), later)
        members[state.name] = as_state(replace(state, body=body), results[0].name, names[0])
    for node in _in_order([members[result.name] for result in results], members):
        del builder.nodes[node.name]
        builder.add(node if node.is_state else _idle_at_first(node, steps))


def _renamed(node: Node, names: list[str]) -> Node:
    """The stages of a scan call their axes alike, so that they can share loops."""
    axes: list[Axis] = []
    for at, axis in enumerate(node.axes + node.reduce_axes):
        shared = at < min(len(node.axes), len(names))
        name = names[at] if shared else identifier(axis.name, [*names, *(a.name for a in axes)])
        axes.append(axis.named(name))
    values = {old.name: Var(new.name) for old, new in zip(node.axes + node.reduce_axes, axes)}
    return replace(
        node,
        axes=tuple(axes[: len(node.axes)]),
        reduce_axes=tuple(axes[len(node.axes) :]),
        body=None if node.body is None else substitute(node.body, values),
        hints=Hints(stored=node.hints.stored),
    )


def _in_order(states: list[Node], members: dict[str, Node]) -> list[Node]:
    """The stages that the states need, each after those that it reads at the same step."""
    ordered: list[Node] = []
    seen: set[str] = set()

    def visit(node: Node) -> None:
        if node.name not in seen:
            seen.add(node.name)
            for read in node.reads:
                source = members.get(read.tensor)
                if source and not (source.is_state and lag(read, source)):
                    visit(source)
            ordered.append(node)

    for state in states:
        visit(state)
    return ordered


def _idle_at_first(cell: Node, steps: int) -> Node:
    """While the states take their first values, the other stages have nothing to read."""
    time = cell.axes[0].name

    def idle(expr: Expr) -> Expr:
        if isinstance(expr, Op) and expr.op == "*":  # a weight stays free to be packed
            return replace(expr, args=tuple(map(idle, expr.args)))
        return (
            starting(time, steps, Const(0, expr.dtype), expr) if time in variables(expr) else expr
        )

    assert cell.body is not None
    return replace(cell, body=idle(cell.body))
