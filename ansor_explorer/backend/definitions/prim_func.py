"""Reading a PrimFunc whose buffers are each filled by one store, reduction or running fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import msgspec
import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ...errors import DefinitionError
from ...ir.expr import Const, Expr, Read, Var, reads, rewrite, substitute, variables
from ...ir.graph import Graph, Node, OpenSize, Reducer
from ...ir.indices import affine
from .builder import GraphBuilder, NodeBuilder, is_true
from .expressions import dtype_of
from .folds import Fold, Result, so_far, split_update
from .reductions import add_fold
from .running import add_running, is_running
from .scans import as_state


@dataclass(frozen=True)
class _Place:
    """What surrounds a statement."""

    block: str = "main"
    ranges: dict[Any, tuple[Any, Any]] = field(default_factory=dict)  # start and length
    bound: dict[Any, Any] = field(default_factory=dict)  # variables that stand for expressions
    after: dict[Any, list[Any]] = field(default_factory=dict)  # the statements before each of those
    attrs: Any = field(default_factory=dict)
    init: Any = None


def read_prim_func(function: tirx.PrimFunc, sizes: Sequence[OpenSize]) -> Graph:
    builder = GraphBuilder(list(function.params), sizes)
    for param in function.params:
        builder.nodes[builder.name(param)] = builder.declare(param)
    for _, found in groupby(_stores(function.body, _Place()), _reduction_of):
        stores = list(found)
        if is_running(stores[0][0]):
            _check_unread(builder, stores[0][0].body.seq[0], stores[0][1])
            add_running(builder, stores[0][0])
        else:
            _read_stores(builder, stores)
    return builder.graph()


def _opaque(place: _Place, why: str) -> DefinitionError:
    return DefinitionError(
        f"The block {place.block} is opaque, and cannot be tuned: {why}. Each stage must give "
        "every element of one buffer a value, or a reduction, from earlier buffers."
    )


def _stores(statement: Any, place: _Place) -> Iterator[tuple[Any, _Place]]:
    if isinstance(statement, tirx.BufferStore) or (is_running(statement) and not place.ranges):
        yield statement, place
    elif isinstance(statement, tirx.For):
        if statement.step is not None and int(statement.step) != 1:
            raise _opaque(place, f"its loop {statement.loop_var.name} has a step")
        ranges = {**place.ranges, statement.loop_var: (statement.min, statement.extent)}
        yield from _stores(statement.body, replace(place, ranges=ranges))
    elif isinstance(statement, tirx.SeqStmt):
        for at, part in enumerate(statement.seq):
            if isinstance(part, tirx.Bind):
                after = {**place.after, part.var: list(statement.seq)[:at]}
                place = replace(place, bound={**place.bound, part.var: part.value}, after=after)
            else:
                yield from _stores(part, place)
    elif isinstance(statement, s_tir.SBlockRealize):
        yield from _stores(statement.block.body, _inside(statement, place))
    elif not isinstance(statement, tirx.AllocBuffer):
        raise _opaque(place, f"it holds a statement of the kind {type(statement).__name__}")


def _inside(realize: Any, place: _Place) -> _Place:
    block = realize.block
    place = replace(place, block=str(block.name_hint), attrs=block.annotations, init=block.init)
    if len(block.match_buffers):
        raise _opaque(place, "it works on views of its buffers")
    pairs = list(zip(block.iter_vars, realize.iter_values))
    if all(isinstance(value, tirx.Var | tirx.IntImm) for _, value in pairs):
        if not is_true(realize.predicate):
            raise _opaque(place, "it runs under a condition")
        return replace(place, bound={**place.bound, **{axis.var: value for axis, value in pairs}})
    # The loops have been scheduled already, and the block's own axes give the definition.
    ranges = {axis.var: (axis.dom.min, axis.dom.extent) for axis, _ in pairs}
    return replace(place, ranges=ranges, bound={})


def _reduction_of(found: tuple[Any, _Place]) -> Any:
    """The stores of a block that has an `init` make one reduction. Any other stands alone."""
    return object() if found[1].init is None else hash(found[1].init)


def _read_stores(builder: GraphBuilder, found: list[tuple[Any, _Place]]) -> None:
    stages = [_stage_of(builder, store, place) for store, place in found]
    stage, place = stages[0], found[0][1]
    values = [each.convert(store.value) for each, (store, _) in zip(stages, found)]
    owns = [
        Read(each.name, tuple(map(each.convert, store.indices)), each.dtype)
        for each, (store, _) in zip(stages, found)
    ]
    nodes = [_with_time(each, value, place) for each, value in zip(stages, values)]
    for at, (node, value) in enumerate(zip(nodes, values)):
        _check_unread(builder, found[at][0], place)
        _check_order(builder, node, value, owns, place)
        if not all(_precedes(found[at], store) for store, _ in found[:at]):
            raise _opaque(place, f"{node.name} reads a result that the block has just updated")
    if not nodes[0].reduce_axes:
        return builder.add(msgspec.structs.replace(nodes[0], body=values[0]))

    starts = [_start(builder, each, store, place) for each, (store, _) in zip(stages, found)]
    if any(read.tensor in (own.tensor for own in owns) for s in starts for read in reads(s)):
        raise _opaque(place, f"it updates {stage.name} in place")
    if len({(node.axes, node.reduce_axes) for node in nodes}) > 1 or len(set(owns)) < len(owns):
        raise _opaque(place, "its results do not each have one element for the same iterations")
    plain = len(found) == 1 and not (variables(starts[0]) or reads(starts[0]))
    if plain and (split := split_update(values[0], owns[0])):
        return stage.finish(split[1], Reducer(split[0], starts[0]), place.attrs)
    tokens: dict[Expr, Expr] = dict(zip(owns, map(so_far, nodes)))
    updates = (rewrite(value, lambda part: tokens.get(part, part)) for value in values)
    results = tuple(map(Result, nodes, starts, updates))
    return add_fold(builder, Fold(results, tuple(stage.conditions)))


def _stage_of(builder: GraphBuilder, store: Any, place: _Place) -> NodeBuilder:
    stage = NodeBuilder(builder, store.buffer)
    others = dict(place.ranges)
    for index, extent in zip(store.indices, stage.shape):
        while isinstance(index, tirx.Var) and index in place.bound:
            index = place.bound[index]
        if isinstance(index, tirx.IntImm) and (index.value, extent) == (0, 1):
            stage.add_axis(None)
        elif index in others and [*map(stage.length, others.pop(index))] == [0, extent]:
            stage.add_axis(index)
        else:
            raise _opaque(place, f"it does not write each element of {stage.name} once")

    earlier = builder.nodes.get(stage.name)
    reduces = place.init is not None or bool(earlier and not earlier.is_input)
    if reduces and (not others or (earlier and earlier.reduce_axes)):
        raise _opaque(place, f"it updates {stage.name} in place")
    pending = dict(place.bound)
    for var, (first, length) in others.items():
        _bind(stage, pending)
        if reduces:
            stage.add_reduce_axis(var, first, length)
        elif [*map(stage.length, (first, length))] == [0, 1]:
            stage.scope[var] = Const(0, dtype_of(var))
    _bind(stage, pending)
    return stage


def _check_order(
    builder: GraphBuilder, node: Node, value: Expr, owns: list[Read], place: _Place
) -> None:
    """Refuse a store that depends on when it happens. `owns` are the elements being written."""
    written = [own.tensor for own in owns]
    others = [read for read in reads(value) if read.tensor in written and read not in owns]
    if others and not node.is_recurrent:
        raise _opaque(place, f"an element of {node.name} depends on others of {node.name}")
    if any(own in reads(value) for own in owns) != bool(node.reduce_axes):
        raise _opaque(place, f"it updates {node.name} in place")
    for read in reads(value):
        if read.tensor not in (*written, *builder.nodes):
            raise _opaque(place, f"it reads {read.tensor} before anything has written it")


def _check_unread(builder: GraphBuilder, store: Any, place: _Place) -> None:
    name = builder.name(store.buffer)
    if any(read.tensor == name for node in builder.nodes.values() for read in node.reads):
        raise _opaque(place, f"it writes {name}, which an earlier stage has read")


def _with_time(stage: NodeBuilder, value: Expr, place: _Place) -> Node:
    """The stage's node. The outermost loop along which it reads itself, if any, is its time."""
    node = stage.outline(place.attrs)
    loops = [var.name for var in map(stage.scope.get, place.ranges) if isinstance(var, Var)]
    moved = {
        axis.name
        for read in reads(value)
        for axis, index in zip(node.axes, read.args if read.tensor == node.name else ())
        if axis.extent > 1 and affine(index) != affine(Var(axis.name))
    }
    time = next((name for name in loops if name in moved), None)
    return as_state(node, node.name, time) if time and not node.reduce_axes else node


def _precedes(later: tuple[Any, _Place], earlier: Any) -> bool:
    """Whether all that the later store reads of the earlier one's buffer was read before it."""
    store, place = later
    loads: list[Any] = []
    since = [value for var, value in place.bound.items() if earlier in place.after.get(var, ())]
    for value in (store.value, *since):
        tvm_ffi.structural_walk(value, (tvm.ir.TensorLoad, loads.append))
    return not any(load.source.same_as(earlier.buffer) for load in loads)


def _start(builder: GraphBuilder, stage: NodeBuilder, store: Any, place: _Place) -> Expr:
    """What the block's `init` or, without one, an earlier store has put in the element."""
    if place.init is None:
        earlier = builder.nodes[stage.name]
        assert earlier.body is not None
        own = map(stage.convert, store.indices)
        return substitute(earlier.body, {axis.name: at for axis, at in zip(earlier.axes, own)})
    for first in getattr(place.init, "seq", [place.init]):
        if isinstance(first, tirx.BufferStore) and first.buffer.same_as(store.buffer):
            start = stage.convert(first.value)
            over = {axis.name for axis in stage.outline({}).reduce_axes}
            if variables(start).isdisjoint(over) and all(
                read.tensor in builder.nodes for read in reads(start)
            ):
                return start
    raise _opaque(place, f"its `init` gives {stage.name} no start")


def _bind(stage: NodeBuilder, pending: dict[Any, Any]) -> None:
    """Bring into scope the variables whose values can be expressed by now."""
    for var, value in list(pending.items()):
        try:
            stage.scope[var] = stage.convert(value)
        except DefinitionError:
            continue
        del pending[var]
