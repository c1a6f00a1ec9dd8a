"""Our loops and statements as TVM's loop-level TIR, one for one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from math import prod
from typing import Any

import tvm
from msgspec.structs import replace as changed
from tvm import tirx

from ...ir.expr import Call, Const, Expr, Read, Var, dtype_bytes, substitute, walk
from ...ir.formulas import Open
from ...ir.graph import ACCUMULATOR, VALUE, Reducer
from ...ir.hardware import Hardware
from ...ir.indices import affine, index_op, linear, number
from ...ir.instructions import WORD, Dot
from ...ir.nest import BINDINGS
from ...ir.simplify import below
from ..definitions.expressions import cast
from ..definitions.te import to_reducer
from . import intrinsics, words
from .bfloat16 import BFLOAT16, held_as, stored
from .scope import Scope, identifier, sequence
from .sharing import shared
from .signature import Inference, Shapes, dimension
from .special_values import keeping_nan, with_exact_ties
from .statements import (
    Allocate,
    AllReduce,
    Body,
    Cases,
    Fence,
    Fetch,
    For,
    MaskedCopy,
    Origin,
    Routine,
    Statement,
    Store,
    Transposition,
    read_as,
    within,
)

_KINDS = {"": 0, "parallel": 1, "vectorize": 2, "unroll": 3}  # as TVM numbers them


def prim_func(
    params: Shapes,
    body: Body,
    hardware: Hardware,
    index_dtype: str,
    origins: list[Origin] | None = None,
    sizes: Sequence[str] = (),
    inference: Inference | None = None,
) -> Any:
    """With `origins`, each store is added there, and has its place from 1 as its span's line.

    The open `sizes` are the first parameters, unless they are inferred from the tensors.
    """
    dtypes = {s.dtype for s in within(body) if isinstance(s, Allocate)}
    narrow = min(map(dtype_bytes, dtypes | {dtype for _, dtype in params.values()})) < WORD
    in_words = read_as(body, "int32") if narrow else set()
    emitter, views = _Emitter(hardware, index_dtype, in_words, origins=origins), []
    numbers = [emitter.variable(name) for name in sizes]
    buffers = [] if inference else numbers
    for name, (shape, dtype) in params.items():
        # On a CPU, TVM would assume an alignment of 64 bytes, and crash on the 16 that NumPy gives.
        aligned = dtype_bytes(dtype) if hardware.kind == "cpu" else hardware.vector_bytes
        given = [
            dimension(name, at) if inference and isinstance(n, Open) else n
            for at, n in enumerate(shape)
        ]
        for free in (each for each in given if isinstance(each, Var)):
            emitter.variable(free.name)
        buffers.append(emitter.buffer(name, given, dtype, data_alignment=aligned))
        flat = emitter.buffer(name, (prod(shape),), held_as(dtype), data_alignment=aligned)
        declared = tirx.DeclBuffer(flat, data=buffers[-1].data)
        views.append(emitter.with_view(declared, name, prod(shape), dtype))
    views[:0] = emitter.inferring(inference) if inference else []
    code = intrinsics.imported(emitter.body(body), emitter.llvm)
    return tirx.PrimFunc(buffers, sequence([*views, code])).with_attr("tirx.noalias", True)


@dataclass
class _Emitter(Scope):
    origins: list[Origin] | None = None

    def inferring(self, inference: Inference) -> list[Any]:
        bound = [tirx.Bind(self.variables[n], self.index(x)) for n, x in inference.sizes.items()]
        text = tvm.ir.StringImm
        checks = (
            tirx.AssertStmt(self.expr(test), text("ValueError"), [text(problem)])
            for test, problem in inference.checks
        )
        return [*bound, *checks]

    def body(self, body: Body) -> Any:
        return sequence([self.statement(statement) for statement in body])

    def statement(self, statement: Statement) -> Any:
        on_cpu = self.hardware.kind == "cpu"
        match statement:
            case For(kind="vectorize", body=(Store(streams=True, guards=()) as store,)):
                return self._streamed(statement, store)
            case For():
                return self._loop(statement)
            case Transposition(target, _, source):
                return self._moved(intrinsics.transposition(statement), target, source)
            case MaskedCopy(memory, held, _, low, high):
                ends = (cast(self.expr(end), "int32") for end in (low, high))
                return self._moved(intrinsics.masked_copy(statement), memory, held, *ends)
            case Store():
                return self._store(statement)
            case Routine(name, sources, arguments, stage):
                given = [
                    tirx.address_of(self.expr(x))
                    if isinstance(x, Read)
                    else cast(self.expr(x), "int64" if on_cpu else x.dtype)
                    for x in map(self.viewed, arguments)
                ]
                if on_cpu:
                    self.llvm.update(dict.fromkeys(sources))
                    call = tirx.call_extern("int32", name, *given)
                else:
                    call = tirx.call_intrin("void", "tirx.cuda.func_call", name, *given, *sources)
                return tirx.Evaluate(call, self._span(Origin(stage, False)))
            case Cases(terms, cases):
                chain = self.body(cases[-1][2]) if cases[-1][2] else None
                for _, last, body in reversed(cases[:-1]):
                    test = self.expr(below(linear(terms), last + 1))
                    chain = tirx.IfThenElse(test, self.body(body), chain)
                return chain or self.body(())
            case Allocate():
                return self.allocated(statement)
            case Fetch(element, ahead, written, soon):
                self.llvm[intrinsics.PREFETCH] = None
                return intrinsics.prefetch(self.expr(self.viewed(element)), ahead, written, soon)
            case Fence():
                self.llvm[intrinsics.FENCE] = None
                return tirx.Evaluate(tirx.call_extern("int32", "ax_fence"))
            case AllReduce(total, part, reducer, threads):
                one, always = tirx.const(1, "uint32"), tirx.const(True)
                values, among = (self.expr(part), always, self.expr(total)), map(self.expr, threads)
                call = tirx.Evaluate(tirx.tvm_thread_allreduce(one, *values, *among))
                return tirx.AttrStmt(
                    to_reducer(
                        Reducer(keeping_nan(reducer.combine, on_cpu), reducer.start), part.dtype
                    ),
                    "reduce_scope",
                    0,
                    call,
                )

    def _store(self, statement: Store) -> Any:
        target, reducer, on_cpu = statement.target, statement.reducer, self.hardware.kind == "cpu"
        value = with_exact_ties(statement.value) if on_cpu else statement.value
        value = keeping_nan(value, on_cpu)
        if isinstance(value, Dot) and reducer:
            value = changed(value, args=(target, *value.args))
        elif reducer:
            combine = reducer.combine
            combine = combine if statement.drops_nan else keeping_nan(combine, on_cpu)
            value = substitute(combine, {ACCUMULATOR: target, VALUE: value})
        if self._is_narrow(statement):
            value = stored(self._in_words(value), target.dtype)
        code = cast(shared(value, self.expr), held_as(target.dtype))
        span = self._span(Origin(target.tensor, reducer is None))
        store = tirx.BufferStore(
            self.buffers[target.tensor], code, [self.expr(target.args[0])], span
        )
        if statement.guards:
            return tirx.IfThenElse(reduce(tirx.And, map(self.expr, statement.guards)), store, None)
        return store

    def _is_narrow(self, store: Store) -> bool:
        return any(
            part.dtype == BFLOAT16
            or isinstance(part, Dot)
            or getattr(part, "function", "") == "word"
            or self.viewed(part) is not part
            for part in (store.target, *walk(store.value))
        )

    def _in_words(self, value: Expr) -> Expr:
        @cache  # equal parts stay one object
        def lowered(expr: Expr) -> Expr:
            if isinstance(expr, Var | Const):
                return expr
            expr = changed(expr, args=tuple(map(lowered, expr.args)))
            if not isinstance(expr, Dot):
                return self.viewed(words.assembled(expr))
            entry, args = expr.instruction, (Const(0, expr.dtype), *expr.args)[-3:]
            if self.hardware.kind != "cpu":
                return lowered(words.term_by_term(entry, *args))
            self.dots[entry.name] = words.call(entry, self.hardware, self.widths, self.llvm)
            return Call(entry.name, args, expr.dtype)

        return lowered(value)

    def _moved(self, function: tuple[str, str], target: Read, source: Read, *more: Any) -> Any:
        name, self.llvm[function[1]] = function[0], None
        places = (tirx.address_of(self.expr(self.viewed(x))) for x in (target, source))
        span = self._span(Origin(target.tensor, False))
        return tirx.Evaluate(tirx.call_extern("int32", name, *places, *more), span)

    def _span(self, origin: Origin) -> Any:
        if self.origins is None:
            return None
        self.origins.append(origin)
        return tvm.ir.Span(tvm.ir.SourceName("nest"), len(self.origins), len(self.origins), 0, 0)

    def _streamed(self, loop: For, store: Store) -> Any:
        """A whole vector goes to a register, and from there past the caches."""
        (first, lanes), dtype = loop.span or (0, 0), store.target.dtype
        corner = substitute(store.target, {loop.var: number(first)})
        assert isinstance(corner, Read)
        lane = index_op("-", Var(loop.var), first)
        in_a_row = affine(index_op("-", store.target.args[0], corner.args[0])) == affine(lane)
        if not in_a_row or lanes != self.hardware.lanes(dtype) or dtype == "bool":
            return self._loop(loop)
        held = replace(store, target=Read("streamed", (lane,), dtype), streams=False)
        filling = self.body(
            (Allocate("streamed", lanes, dtype, "global"), replace(loop, body=(held,)))
        )
        function = intrinsics.streaming(self.hardware.vector_bytes)
        return sequence(
            [filling, self._moved(function, corner, Read("streamed", (Const(0),), dtype))]
        )

    def _loop(self, loop: For) -> Any:
        stop = loop.stop or number(loop.extent)
        count = linear(*affine(index_op("-", stop, loop.start)))
        if count == Const(1) and loop.kind not in BINDINGS:
            self.variables[loop.var] = start = self.index(loop.start)
            if all(getattr(part, "op", "") not in ("/", "%") for part in walk(loop.start)):
                return self.body(loop.body)
            bound = tirx.Bind(self.variable(loop.var), start)
            return sequence([bound, self.body(loop.body)])
        if loop.at_most_once and not (loop.kind or isinstance(count, Const)):
            start, runs = self.index(loop.start), self.index(count) > 0
            bound = tirx.Bind(self.variable(loop.var), start)
            return tirx.IfThenElse(runs, sequence([bound, self.body(loop.body)]), None)
        if loop.kind in BINDINGS:
            tag = loop.kind.replace("vthread", "vthread.x")
            var, extent = tirx.Var(identifier(tag), "int32"), tirx.const(loop.extent)
            self.variables[loop.var] = cast(var, self.index_dtype)
            index = tirx.IterVar(tvm.ir.Range(0, extent), var, tirx.IterVar.ThreadIndex, tag)
            key = "virtual_thread" if loop.kind == "vthread" else "thread_extent"
            return tirx.AttrStmt(index, key, extent, self.body(loop.body))

        def body_at(index: Any) -> Any:
            self.variables[loop.var] = index
            return self.body(loop.body)

        if loop.chunks:
            self.llvm[intrinsics.CHUNKS] = None
            return intrinsics.chunked(
                loop, body_at, self.index, self.hardware.cores, self.index_dtype
            )
        start, extent = self.index(loop.start), self.index(count)
        var = tirx.Var(identifier(re.split("[ /]", loop.var)[-1]), self.index_dtype)
        outside = self.widths
        if loop.kind == "vectorize" and isinstance(count, Const):
            self.widths += (int(count.number),)
        body = body_at(var if loop.start == Const(0) else tirx.Add(var, start))
        self.widths = outside
        return tirx.For(var, tirx.const(0, self.index_dtype), extent, _KINDS[loop.kind], body)
