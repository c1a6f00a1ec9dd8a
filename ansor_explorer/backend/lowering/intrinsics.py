"""What TIR cannot say on a CPU, as small LLVM functions that are inlined."""

from collections.abc import Callable, Iterable
from typing import Any

import tvm
from tvm import tirx

from ...ir.expr import Expr, dtype_bytes
from ...ir.indices import number
from ...ir.sizes import ceil_div
from .statements import For, MaskedCopy, Transposition

_STARTS_A_CORE = 4  # more than one, so that an exported kernel can use a larger machine
NEAR = 4  # the largest pitch at which it pays to load everything between a vector's lanes

# LLVM fears that a plain prefetch reads the tile, and would store all of it in every iteration.
PREFETCH = """
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
""" + "".join(
    f"""define linkonce_odr i32 @ax_prefetch_{written}_{soon}(ptr %element, i32 %ahead) {{
  %place = getelementptr i8, ptr %element, i32 %ahead
  call void @llvm.prefetch.p0(ptr %place, i32 {written}, i32 {2 + soon}, i32 1)
    memory(inaccessiblemem: readwrite)
  ret i32 0
}}
"""
    for written, soon in ((0, 0), (0, 1), (1, 1))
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

# Streaming stores are not ordered with others, so a thread ends its part with a fence.
FENCE = """
define linkonce_odr i32 @ax_fence() {
  fence seq_cst
  ret i32 0
}
"""


def streaming(size: int) -> tuple[str, str]:
    """A function that copies a vector past the caches, if its target is aligned enough for that."""
    name, vector = f"ax_stream_{size}", f"<{size // 4} x i32>"
    text = f"""
define linkonce_odr i32 @{name}(ptr %target, ptr %source) alwaysinline {{
  %value = load {vector}, ptr %source, align 1
  %address = ptrtoint ptr %target to i64
  %low = and i64 %address, {size - 1}
  %aligned = icmp eq i64 %low, 0
  br i1 %aligned, label %past, label %through
past:
  store {vector} %value, ptr %target, align {size}, !nontemporal !{{i32 1}}
  ret i32 0
through:
  store {vector} %value, ptr %target, align 1
  ret i32 0
}}
"""
    return name, text


def masked_copy(copy: MaskedCopy) -> tuple[str, str]:
    """A function of the memory, the buffer and the range of lanes. It moves bits, of any type."""
    n, bits = copy.lanes, 8 * dtype_bytes(copy.memory.dtype)
    name = f"ax_{'store' if copy.stores else 'load'}_lanes_{n}x{bits}"
    vector, places, mask = f"<{n} x i{bits}>", f"<{n} x i32>", f"<{n} x i1>"
    lanes = ", ".join(f"i32 {lane}" for lane in range(n))
    tests = "".join(
        f"""%{end}.one = insertelement {places} poison, i32 %{end}, i32 0
  %{end}.all = shufflevector {places} %{end}.one, {places} poison, {places} zeroinitializer
  %{end}.test = icmp {test} {places} <{lanes}>, %{end}.all
  """
        for end, test in (("low", "sge"), ("high", "slt"))
    )
    moving = f"""%value = call {vector} @llvm.masked.load.v{n}i{bits}.p0(
    ptr %memory, i32 1, {mask} %mask, {vector} zeroinitializer)
  store {vector} %value, ptr %held, align 1"""
    declared = f"{vector} @llvm.masked.load.v{n}i{bits}.p0(ptr, i32, {mask}, {vector})"
    if copy.stores:
        moving = f"""%value = load {vector}, ptr %held, align 1
  call void @llvm.masked.store.v{n}i{bits}.p0({vector} %value, ptr %memory, i32 1, {mask} %mask)"""
        declared = f"void @llvm.masked.store.v{n}i{bits}.p0({vector}, ptr, i32, {mask})"
    text = f"""
declare {declared}
define linkonce_odr i32 @{name}(ptr %memory, ptr %held, i32 %low, i32 %high) alwaysinline {{
  {tests}%mask = and {mask} %low.test, %high.test
  {moving}
  ret i32 0
}}
"""
    return name, text


def imported(code: Any, sources: Iterable[str]) -> Any:
    """The sources go on one line, since TVMScript prints no longer text."""
    line = " ".join(" ".join(sources).split())
    return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(line), code) if line else code


def prefetch(element: Any, ahead: int, written: bool, soon: bool) -> Any:
    name = f"ax_prefetch_{written:d}_{soon:d}"
    return tirx.Evaluate(tirx.call_extern("int32", name, tirx.address_of(element), ahead))


def chunked(
    loop: For, body_at: Callable[[Any], Any], value: Callable[[Expr], Any], cores: int, dtype: str
) -> Any:
    """A thread starts at its own part, which may still be in its cache, and takes what is free."""
    count, starts = loop.chunks, _STARTS_A_CORE * cores
    start, lap, chunk, step = (
        tirx.Var(name, "int32") for name in ("start", "lap", "chunk", "step")
    )
    if (length := ceil_div(loop.extent, count)) == 1 and count == loop.extent:
        body = body_at(chunk.astype(dtype))
    else:
        steps, end = value(number(length)).astype("int32"), value(number(loop.extent))
        index = chunk.astype(dtype) * steps + step
        body = body_at(index)
        body = tirx.IfThenElse(index < end, body, None) if loop.extent % count else body
        body = tirx.For(step, 0, steps, tirx.ForKind.SERIAL, body)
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


def transposition(block: Transposition) -> tuple[str, str]:
    """The name and text of a function of a target and a source. It moves bits, of any type."""
    rows, columns, element = block.rows, block.columns, f"i{8 * dtype_bytes(block.source.dtype)}"
    name = f"ax_turn_{element}_{rows}x{columns}_{block.source_pitch}_{block.target_pitch}"
    lines: list[str] = []

    def emit(instruction: str) -> str:
        lines.append(f"%v{len(lines)} = {instruction}")
        return f"%v{len(lines) - 1}"

    def at(pointer: str, offset: int) -> str:
        return emit(f"getelementptr {element}, ptr %{pointer}, i64 {offset}")

    def load(offset: int, n: int) -> str:
        return emit(f"load <{n} x {element}>, ptr {at('source', offset)}, align 1")

    def store(offset: int, n: int, value: str) -> None:
        lines.append(f"store <{n} x {element}> {value}, ptr {at('target', offset)}, align 1")

    def shuffle(n: int, a: str, b: str, picks: list[int]) -> str:
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        vectors = f"<{n} x {element}> {a}, <{n} x {element}> {b}"
        return emit(f"shufflevector {vectors}, <{len(picks)} x i32> <{mask}>")

    if block.target_pitch == rows <= NEAR and block.source_pitch == columns:  # interleave
        picks = [r * columns + c for c in range(columns) for r in range(rows)]
        store(0, len(picks), shuffle(len(picks), load(0, len(picks)), "poison", picks))
    elif block.source_pitch <= NEAR:
        whole = load(0, span := (rows - 1) * block.source_pitch + columns)
        for c in range(columns):
            picks = [r * block.source_pitch + c for r in range(rows)]
            store(c * block.target_pitch, rows, shuffle(span, whole, "poison", picks))
    else:  # swap the off-diagonal blocks of a square, then those of each half, and so on
        n = 1 << (max(rows, columns) - 1).bit_length()
        widened = [min(c, columns) for c in range(n)]
        square = [
            shuffle(columns, load(r * block.source_pitch, columns), "poison", widened)
            if r < rows
            else "poison"
            for r in range(n)
        ]
        for half in (n >> shift for shift in range(1, n.bit_length())):
            for r in (r for r in range(n) if not r & half):
                pair = square[r], square[r + half]
                low = [c + (n - half) * bool(c & half) for c in range(n)]
                square[r] = shuffle(n, *pair, low)
                square[r + half] = shuffle(n, *pair, [c + half for c in low])
        for c in range(columns):
            store(c * block.target_pitch, rows, shuffle(n, square[c], "poison", [*range(rows)]))
    head = f"define linkonce_odr i32 @{name}(ptr %target, ptr %source) alwaysinline {{"
    return name, "\n".join([head, *lines, "ret i32 0", "}"])
