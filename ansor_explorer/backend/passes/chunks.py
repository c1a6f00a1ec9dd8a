"""Sharing out the turns of a parallel loop.

TVM gives each thread an equal part of the turns. One core that is slower, or busy with something
else, then holds up the rest. So a loop with enough work is cut into chunks. A thread starts at its
own part, whose data it may still have in its cache, and then takes whatever nobody has taken.

TVM also takes a buffer of a KiB or more from its allocator in every turn of a parallel loop, which
can be a tenth of a short turn's time. Under a plain loop inside the parallel one, it does so once.
"""

from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from ...ir.sizes import ceil_div
from ..definitions.expressions import dtype_of
from ..edges import PARTITION
from .statements import substituted, with_llvm

_SHORT = 1 << 14  # updates in one turn
_CHUNK = 1 << 17  # updates that make it worth asking the other cores whether a chunk is free
_CHUNKS_A_CORE = 16
_STARTS_A_CORE = 4  # more than one, so that an exported kernel can use a larger machine

# TIR has no atomic operation on a CPU. In its first lap, a thread leaves out the chunks before its
# own. The end of the parallel loop orders the chunks' results, so the flags need not.
_FLAGS = """
define linkonce_odr i32 @ax_clear(ptr %flags, i32 %count) {
  %words = shl i32 %count, 3
  call void @llvm.memset.p0.i32(ptr %flags, i8 0, i32 %words, i1 false)
  ret i32 0
}
define linkonce_odr i32 @ax_take(ptr %flags, i32 %chunk, i32 %first) {
  %early = icmp slt i32 %chunk, %first
  br i1 %early, label %no, label %look
look:
  %flag = getelementptr i64, ptr %flags, i32 %chunk
  %seen = load atomic i32, ptr %flag monotonic, align 4
  %free = icmp eq i32 %seen, 0
  br i1 %free, label %take, label %no
take:
  %was = atomicrmw xchg ptr %flag, i32 1 monotonic
  %ours = xor i32 %was, 1
  ret i32 %ours
no:
  ret i32 0
}
declare void @llvm.memset.p0.i32(ptr, i8, i32, i1)
"""


def with_chunks(function: tirx.PrimFunc, cores: int) -> tirx.PrimFunc:
    def chunked(loop: Any) -> Any:
        if int(loop.kind) != tirx.ForKind.PARALLEL or loop.annotations.get(PARTITION):
            return loop
        turns, updates = int(loop.extent), _updates(loop.body)
        most = min(turns, turns * sum(updates) // _CHUNK, _CHUNKS_A_CORE * cores)
        if cores > 1 and most >= 3 * cores:
            return _taken_in_turn(loop, _even_count(turns, most, cores), cores)
        if len(updates) < 2 or sum(updates) > _SHORT or turns < 16 * cores:
            return loop
        count = _even_count(turns, 8 * cores, cores)
        chunk, body = _chunk(loop, count)
        return _loop(chunk, count, body, tirx.ForKind.PARALLEL, loop.annotations)

    return tvm_ffi.structural_map(function, (tirx.For, chunked))


def _even_count(turns: int, most: int, cores: int) -> int:
    """The most chunks with which equally fast cores finish together."""
    fair = 1.01 * ceil_div(turns, cores)
    counts = range(most, cores - 1, -1)
    return next(n for n in counts if ceil_div(n, cores) * ceil_div(turns, n) <= fair)


def _chunk(loop: Any, count: int) -> tuple[Any, Any]:
    """A variable for the number of a chunk, and the statement that does that chunk's turns."""
    turns = int(loop.extent)
    if count == turns:
        return loop.loop_var, loop.body
    chunk, turn = (tirx.Var(name, dtype_of(loop.loop_var)) for name in ("chunk", "turn"))
    length = ceil_div(turns, count)
    index = chunk * length + turn
    body = substituted(loop.body, {loop.loop_var: index})
    body = tirx.IfThenElse(index < loop.extent, body, None) if turns % count else body
    return chunk, _loop(turn, length, body)


def _taken_in_turn(loop: Any, count: int, cores: int) -> Any:
    chunk, body = _chunk(loop, count)
    starts = _STARTS_A_CORE * cores
    start, lap = tirx.Var("start", "int32"), tirx.Var("lap", "int32")
    memory = tirx.tvm_stack_alloca("shape", count)
    flags = tirx.Var("taken", memory.ty)
    first = (1 - lap) * (start * count // starts)
    taken = tirx.call_extern("int32", "ax_take", flags, tirx.Cast("int32", chunk), first)
    laps = _loop(lap, 2, _loop(chunk, count, tirx.IfThenElse(taken != 0, body, None)))
    statements = [
        tirx.Bind(flags, memory),
        tirx.Evaluate(tirx.call_extern("int32", "ax_clear", flags, count)),
        _loop(start, starts, laps, tirx.ForKind.PARALLEL, loop.annotations),
    ]
    return with_llvm(_FLAGS, statements)


def _loop(
    var: Any, extent: int, body: Any, kind: Any = tirx.ForKind.SERIAL, annotations: Any = None
) -> Any:
    zero, end = (tirx.const(n, dtype_of(var)) for n in (0, extent))
    return tirx.For(var, zero, end, kind, body, None, annotations)


def _updates(statement: Any) -> list[int]:
    """How often each block in the statement runs."""
    if isinstance(statement, tirx.For):
        return [int(statement.extent) * count for count in _updates(statement.body)]
    if isinstance(statement, tirx.SeqStmt):
        return [count for part in statement.seq for count in _updates(part)]
    if isinstance(statement, tirx.IfThenElse):
        return _updates(statement.then_case)
    return [1] if isinstance(statement, s_tir.SBlockRealize) else []
