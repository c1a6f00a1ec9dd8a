"""Reading a PrimFunc whose every buffer is filled by one store, or by one reduction."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import msgspec
from tvm import s_tir, tirx

from ...errors import DefinitionError
from ...ir.expr import Const, Expr, Op, Read, Var, reads, variables, walk
from ...ir.graph import ACCUMULATOR, VALUE, Graph, Reducer
from .builder import GraphBuilder, NodeBuilder, is_true, refuse_paired
from .expressions import dtype_of


@dataclass(frozen=True)
class _Place:
    """What surrounds a statement."""

    block: str = "main"
    ranges: dict[Any, tuple[Any, Any]] = field(default_factory=dict)  # start and length
    bound: dict[Any, Any] = field(default_factory=dict)  # variables that stand for expressions
    attrs: Any = field(default_factory=dict)
    init: Any = None


def read_prim_func(function: tirx.PrimFunc) -> Graph:
    for param in function.params:
        if not tirx.is_buffer_var(param):
            raise DefinitionError(
                f"The argument {param.name} is a symbolic scalar. Give {param.name} a concrete "
                "value with PrimFunc.specialize, or pass it as a buffer with no dimensions."
            )
    builder = GraphBuilder(list(function.params))
    for param in function.params:
        builder.nodes[builder.name(param)] = builder.declare(param)
    for store, place in _stores(function.body, _Place()):
        _read_store(builder, store, place)
    return builder.graph()


def _opaque(place: _Place, why: str) -> DefinitionError:
    return DefinitionError(
        f"The block {place.block} is opaque, and cannot be tuned: {why}. Each stage must give "
        "every element of one buffer a value, or a reduction, from earlier buffers."
    )


def _stores(statement: Any, place: _Place) -> Iterator[tuple[Any, _Place]]:
    if isinstance(statement, tirx.BufferStore):
        yield statement, place
    elif isinstance(statement, tirx.For):
        if statement.step is not None and int(statement.step) != 1:
            raise _opaque(place, f"its loop {statement.loop_var.name} has a step")
        ranges = {**place.ranges, statement.loop_var: (statement.min, statement.extent)}
        yield from _stores(statement.body, replace(place, ranges=ranges))
    elif isinstance(statement, tirx.SeqStmt):
        for part in statement.seq:
            if isinstance(part, tirx.Bind):
                place = replace(place, bound={**place.bound, part.var: part.value})
            else:
                yield from _stores(part, place)
    elif isinstance(statement, s_tir.SBlockRealize):
        yield from _stores(statement.block.body, _inside(statement, place))
    elif not isinstance(statement, tirx.AllocBuffer):
        raise _opaque(place, f"it holds a statement of the kind {type(statement).__name__}")


def _inside(realize: Any, place: _Place) -> _Place:
    block = realize.block
    place = replace(place, block=str(block.name_hint), attrs=block.annotations, init=block.init)
    if isinstance(block.init, tirx.SeqStmt):
        raise refuse_paired(place.block)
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


def _read_store(builder: GraphBuilder, store: Any, place: _Place) -> None:
    stage = NodeBuilder(builder, store.buffer)
    others = dict(place.ranges)
    for index, extent in zip(store.indices, stage.shape):
        while isinstance(index, tirx.Var) and index in place.bound:
            index = place.bound[index]
        if isinstance(index, tirx.IntImm) and (index.value, extent) == (0, 1):
            stage.add_axis(None)
        elif index in others and _numbers(others.pop(index)) == [0, extent]:
            stage.add_axis(index)
        else:
            raise _opaque(place, f"it does not write each element of {stage.name} once")

    earlier = builder.nodes.get(stage.name)
    start = earlier.body if earlier and not earlier.reduce_axes else None
    reduces = place.init is not None or start is not None
    pending = dict(place.bound)
    for var, (first, length) in others.items():
        _bind(stage, pending)
        if reduces:
            stage.add_reduce_axis(var, first, length)
        elif _numbers((first, length)) == [0, 1]:
            stage.scope[var] = Const(0, dtype_of(var))
    _bind(stage, pending)
    value = stage.convert(store.value)
    own = Read(stage.name, tuple(map(stage.convert, store.indices)), stage.dtype)

    accumulates = own in reads(value)
    if any(read.tensor == stage.name and read != own for read in reads(value)):
        raise _opaque(place, f"an element of {stage.name} depends on others of {stage.name}")
    if accumulates != reduces or (earlier and earlier.reduce_axes) or (reduces and not others):
        raise _opaque(place, f"it updates {stage.name} in place")
    if any(read.tensor == stage.name for n in builder.nodes.values() for read in n.reads):
        raise _opaque(place, f"it writes {stage.name}, which an earlier stage has read")
    for read in reads(value):
        if read.tensor not in (stage.name, *builder.nodes):
            raise _opaque(place, f"it reads {read.tensor} before anything has written it")
    if not reduces:
        return stage.finish(value, None, place.attrs)

    identity = stage.convert(place.init.value) if place.init is not None else start
    if identity is None or variables(identity):
        raise _opaque(place, "its reduction does not start from a constant")
    combine, term = _split_update(value, own, place)
    return stage.finish(term, Reducer(combine, identity), place.attrs)


def _numbers(values: tuple[Any, Any]) -> list[int | None]:
    return [value.value if isinstance(value, tirx.IntImm) else None for value in values]


def _bind(stage: NodeBuilder, pending: dict[Any, Any]) -> None:
    """Bring into scope the variables whose values can be expressed by now."""
    for var, value in list(pending.items()):
        try:
            stage.scope[var] = stage.convert(value)
        except DefinitionError:
            continue
        del pending[var]


def _split_update(update: Expr, own: Read, place: _Place) -> tuple[Expr, Expr]:
    """`C[i] + A[i, k]` as the reducer `acc + value` and the term `A[i, k]`."""
    terms: list[Expr] = []

    def abstract(expr: Expr) -> Expr:
        if expr == own:
            return Var(ACCUMULATOR, own.dtype)
        if isinstance(expr, Const):
            return expr
        if isinstance(expr, Var) or own not in walk(expr):
            terms.append(expr)
            return Var(VALUE, expr.dtype)
        return msgspec.structs.replace(expr, args=tuple(map(abstract, expr.args)))

    def summands(expr: Expr) -> list[Expr]:
        if isinstance(expr, Op) and expr.op == "+" and own in walk(expr):
            return [part for arg in expr.args for part in summands(arg)]
        return [expr]

    rest = [part for part in summands(update) if part != own]
    if len(rest) == len(summands(update)) - 1 and not any(own in walk(part) for part in rest):
        total = Op("+", (Var(ACCUMULATOR, own.dtype), Var(VALUE, own.dtype)), own.dtype)
        return total, reduce(lambda a, b: Op("+", (a, b), own.dtype), rest)
    combine = abstract(update)
    if len(set(terms)) != 1 or terms[0].dtype != own.dtype:
        raise _opaque(place, f"its update of {own.tensor} does not fold in one term at a time")
    return combine, terms[0]
