"""A copy of a short row of vectors, with no guards, for the tiles that touch no edge.

Where only the last tile overhangs, TVM still gives every tile's row a length that is worked out as
it runs, and LLVM turns such a row into a call of `memcpy`. Where a row may touch a border of zeros,
or holds accumulators in a loop that cannot be peeled, it is done lane by lane. One test for the
whole tile spares the others all that.
"""

from functools import reduce
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..edges import PARTITION
from ..schedule.loops import MAX_UNROLLED_VECTORS
from .statements import found_in, indices_of, like, renewed, substituted

_SIGNS = {tirx.LT: 1, tirx.LE: 1, tirx.GT: -1, tirx.GE: -1}


def with_plain_interior(function: tirx.PrimFunc) -> tirx.PrimFunc:
    tests: set[Any] = set()

    def versioned(loop: Any) -> Any:
        body = loop.body
        if isinstance(body, tirx.IfThenElse) and body.condition in tests:
            needed = loop.loop_var in set(found_in(body.condition, tirx.Var))
            if needed or int(loop.kind) == tirx.ForKind.PARALLEL:
                return loop
            plain, guarded = like(loop, body.then_case), like(loop, body.else_case)
            own = {loop.loop_var: tirx.Var(loop.loop_var.name, loop.loop_var.ty)}
            return tirx.IfThenElse(body.condition, substituted(plain, own), guarded)
        if not (_is_short_row(loop) and (found := _unguarded(loop))):
            return loop
        test, plain = found
        tests.add(test)
        return tirx.IfThenElse(test, renewed(plain), loop)

    return tvm_ffi.structural_map(function, (tirx.For, versioned))


def _is_short_row(loop: Any) -> bool:
    lanes = loop.body
    if not (
        int(loop.extent) <= MAX_UNROLLED_VECTORS
        and isinstance(lanes, tirx.For)
        and int(lanes.kind) == tirx.ForKind.VECTORIZED
        and isinstance(lanes.body, s_tir.SBlockRealize)
    ):
        return False
    if PARTITION in loop.annotations:
        return True
    # An unrolled row of accumulators is in a loop that peels off its edge.
    elementwise = all(axis.iter_type == axis.DataPar for axis in lanes.body.block.iter_vars)
    return elementwise and int(loop.kind) == tirx.ForKind.UNROLLED


def _unguarded(row: Any) -> tuple[Any, Any] | None:
    """A test that the guards hold in every lane of the row, and the row without them."""
    lanes, indices = row.body, indices_of(row.body.body)
    tests = []

    def settled(guard: Any) -> Any:
        test = _at_its_worst(substituted(guard, indices), (row, lanes))
        if test is None:
            return guard
        tests.append(test)
        return tirx.const(True, "bool")

    plain = tvm_ffi.structural_map(lanes, (tuple(_SIGNS), settled))
    if not tests:
        return None
    unrolled = tirx.For(row.loop_var, row.min, row.extent, tirx.ForKind.UNROLLED, plain)
    return reduce(tirx.And, tests), unrolled


def _at_its_worst(guard: Any, loops: tuple[Any, Any]) -> Any:
    """The guard in the lane where it comes closest to failing, if the lanes move it evenly."""
    if found_in(guard, tvm.ir.TensorLoad) or "int" not in str(guard.a.ty):
        return None
    *slopes, rest = [
        *tvm.sym.detect_linear_equation(guard.a - guard.b, [loop.loop_var for loop in loops])
    ] or [None]
    if not slopes or not all(isinstance(slope, tirx.IntImm) for slope in slopes):
        return None
    if not int(slopes[-1]) or not found_in(rest, tirx.Var):  # then no tile differs from another
        return None
    worst = {
        loop.loop_var: loop.extent - 1 if _SIGNS[type(guard)] * int(slope) > 0 else loop.min
        for loop, slope in zip(loops, slopes)
    }
    return substituted(guard, worst)
