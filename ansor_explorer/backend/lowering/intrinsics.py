"""Two things that TIR cannot say on a CPU, as small LLVM functions that are inlined."""

from collections.abc import Callable, Iterable
from typing import Any

import tvm
from tvm import tirx

from ...ir.sizes import ceil_div
from .statements import For

_STARTS_A_CORE = 4  # more than one, so that an exported kernel can use a larger machine

# LLVM fears that a plain prefetch reads the tile, and would store all of it in every iteration.
PREFETCH = """
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
""" + "".join(
    f"""define linkonce_odr i32 @ax_prefetch_{written}(ptr %element, i32 %ahead) {{
  %place = getelementptr i8, ptr %element, i32 %ahead
  call void @llvm.prefetch.p0(ptr %place, i32 {written}, i32 3, i32 1)
    memory(inaccessiblemem: readwrite)
  ret i32 0
}}
"""
    for written in (0, 1)
)

# In its first lap, a thread leaves out the chunks before its own. The end of the parallel loop
# orders the chunks' results, so the flags need not.
CHUNKS = """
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


def imported(code: Any, sources: Iterable[str]) -> Any:
    """The sources go on one line, since TVMScript prints no longer text."""
    line = " ".join(" ".join(sources).split())
    return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(line), code) if line else code


def prefetch(element: Any, ahead: int, written: bool) -> Any:
    name = f"ax_prefetch_{int(written)}"
    return tirx.Evaluate(tirx.call_extern("int32", name, tirx.address_of(element), ahead))


def chunked(loop: For, body_at: Callable[[Any], Any], cores: int, dtype: str) -> Any:
    """A thread starts at its own part, which may still be in its cache, and takes what is free."""
    count, starts = loop.chunks, _STARTS_A_CORE * cores
    start, lap, chunk, step = (
        tirx.Var(name, "int32") for name in ("start", "lap", "chunk", "step")
    )
    if (length := ceil_div(loop.extent, count)) == 1 and count == loop.extent:
        body = body_at(chunk.astype(dtype))
    else:
        index = chunk.astype(dtype) * length + step
        body = body_at(index)
        body = tirx.IfThenElse(index < loop.extent, body, None) if loop.extent % count else body
        body = tirx.For(step, 0, length, tirx.ForKind.SERIAL, body)
    memory = tirx.tvm_stack_alloca("shape", count)
    flags = tirx.Var("taken", memory.ty)
    first = (1 - lap) * (start * count // starts)
    body = tirx.IfThenElse(
        tirx.call_extern("int32", "ax_take", flags, chunk, first) != 0, body, None
    )
    for var, extent in (chunk, count), (lap, 2):
        body = tirx.For(var, 0, extent, tirx.ForKind.SERIAL, body)
    cleared = tirx.Evaluate(tirx.call_extern("int32", "ax_clear", flags, count))
    threads = tirx.For(start, 0, starts, tirx.ForKind.PARALLEL, body)
    return tirx.SeqStmt([tirx.Bind(flags, memory), cleared, threads])
