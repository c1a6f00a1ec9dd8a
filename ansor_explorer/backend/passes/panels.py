"""Fetching a panel into the L1 cache just before a register tile reads it.

A panel lies in the L2 cache or beyond, and a tile reads it from end to end. Where one vector is a
whole cache line, it does so faster than the core fetches ahead by itself.
"""

from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ...ir.expr import dtype_bytes
from ...ir.hardware import Hardware
from ..definitions.expressions import dtype_of
from .statements import found_in, indices_of, like, substituted, with_llvm

_LINES_AHEAD = 16
_STRAIGHT = tirx.ForKind.UNROLLED, tirx.ForKind.VECTORIZED

# LLVM fears that a plain prefetch reads the tile, and would store all of it in every step. The
# distance is added to an address because, in an index, it would make TVM enlarge the buffer.
_FETCH = """
define linkonce_odr i32 @ax_fetch(ptr %element, i32 %ahead) {
  %place = getelementptr i8, ptr %element, i32 %ahead
  call void @llvm.prefetch.p0(ptr %place, i32 0, i32 3, i32 1) memory(inaccessiblemem: readwrite)
  ret i32 0
}
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
"""


def with_panels_ahead(function: tirx.PrimFunc, hardware: Hardware) -> tirx.PrimFunc:
    if not hardware.fetches_panels:
        return function
    line = hardware.cache_line_bytes

    def fetching(step: Any) -> Any:
        loops, update = _tile(step)
        hints = [
            tirx.Evaluate(tirx.call_extern("int32", "ax_fetch", tirx.address_of(start), ahead))
            for start, size in (_panels(step, loops, update, hardware) if update else ())
            for ahead in range(_LINES_AHEAD * line, _LINES_AHEAD * line + size, line)
        ]
        return like(step, with_llvm(_FETCH, [*hints, step.body])) if hints else step

    return tvm_ffi.structural_map(function, (tirx.For, fetching))


def _tile(step: Any) -> tuple[list[Any], Any]:
    """A register tile's loops and its update, if this is the innermost loop of its reduction."""
    loops: list[Any] = []
    inner = step.body
    while isinstance(inner, tirx.For) and int(inner.kind) in _STRAIGHT:
        loops, inner = [*loops, inner], inner.body
    if not (loops and isinstance(inner, s_tir.SBlockRealize)):
        return [], None
    axes = zip(inner.block.iter_vars, inner.iter_values)
    reducing = _variables([at for axis, at in axes if axis.iter_type == axis.CommReduce])
    innermost = step.loop_var in reducing and not any(x.loop_var in reducing for x in loops)
    # Terms under a condition may vanish once they are unrolled, but their hints would stay.
    plain = not found_in(inner.block.body, tirx.EQ)
    vectors = int(loops[-1].kind) == tirx.ForKind.VECTORIZED
    return (loops, inner) if innermost and plain and vectors else ([], None)


def _panels(step: Any, loops: list[Any], update: Any, hardware: Hardware) -> list[tuple[Any, int]]:
    """The first element and the bytes that one step reads of each operand that is a large panel."""
    found, corner = [], {loop.loop_var: loop.min for loop in loops}
    for load in found_in(update.block.body, tvm.ir.TensorLoad):
        tensor, indices = load.source, substituted([*load.indices], indices_of(update))
        element, used = dtype_bytes(str(tensor.dtype)), _variables(indices)
        width = prod(int(loop.extent) for loop in loops if loop.loop_var in used)
        shared = width < prod(int(loop.extent) for loop in loops)
        large = prod(map(int, tensor.shape)) * element > hardware.l1_bytes
        if not (shared and large and loops[-1].loop_var in used):
            continue
        if _stride(tensor, indices, step.loop_var) == width:
            found.append((tensor[tuple(substituted(indices, corner))], width * element))
    return found


def _stride(tensor: Any, indices: Any, var: Any) -> int | None:
    """How many elements further the second turn of a loop reads than its first."""
    flat = indices[0]
    for index, extent in zip(indices[1:], tensor.shape[1:]):
        flat = flat * extent + index
    zeros = {each: tirx.const(0, dtype_of(each)) for each in _variables(flat)}
    second = substituted(flat, zeros | {var: tirx.const(1, dtype_of(var))})
    stride = tvm.sym.Analyzer().simplify(second - substituted(flat, zeros))
    return int(stride) if isinstance(stride, tirx.IntImm) else None


def _variables(root: Any) -> set[Any]:
    return set(found_in(root, tirx.Var))
