"""What makes a program invalid. A reason is short and general: rejections are counted by it."""

from functools import lru_cache
from math import prod

from ..ir.bounds import Bounds
from ..ir.expr import Expr, Op, variables, walk
from ..ir.hardware import Hardware
from ..ir.printing import listing
from ..ir.spans import Key, affine
from .rule import Rule
from .sketch import Check

MAX_RECOMPUTATION = 1000


def has_one_size(bounds: Bounds, hardware: Hardware) -> str | None:
    if bounds.ragged:
        return "an attached stage would change its size from one tile to the next"
    return None


def has_no_nested_parallelism(bounds: Bounds, hardware: Hardware) -> str | None:
    nest = bounds.nest
    for stage in nest.stages:
        if stage.has_loops:
            loops = [*(loop for _, loop in nest.loops_around(stage.name)), *stage.loops]
            if sum(loop.annotation == "parallel" for loop in loops) > 1:
                return "one parallel loop is inside another"
    return None


def reduces_whole_tiles(bounds: Bounds, hardware: Hardware) -> str | None:
    """TVM schedules an attached reduction only if the loops around it tile its result plainly."""
    for stage in bounds.nest.stages:
        if stage.site and stage.has_loops and stage.node.reduce_axes:
            used: set[Key] = set()
            for axis, strides in bounds.strides[stage.name].items():
                outer = {
                    key: (stride, bounds.extents.get(key, 0))
                    for key, stride in strides.items()
                    if key[0] != stage.name and stride and bounds.extents.get(key) != 1
                }
                tile = bounds.extents[stage.name, axis]
                for stride, extent in sorted(outer.values()):
                    tile = stride * extent if stride == tile else 0
                if not tile or used & outer.keys():
                    return "an attached reduction would have tiles that overlap or leave gaps"
                used |= outer.keys()
    return None


def keeps_uneven_sums_in_rows(bounds: Bounds, hardware: Hardware) -> str | None:
    """TVM cannot move an uneven rfactor, only merge its row loops with a root stage's."""
    nest = bounds.nest
    for stage in (stage for stage in nest.stages if stage.overhangs and stage.site):
        around = bounds.moving_loops_around(stage.name)
        extents = [bounds.extents[owner, part] for owner, loop in around for part in loop.parts]
        rows = list(stage.node.shape[:-1])
        alone = not any(nest.attached_at(*loop) for loop in around[:-1])
        plain = all(not (nest[owner].site or nest[owner].tilings) for owner, _ in around)
        if not (
            alone and plain and extents == rows[: len(extents)] and prod(extents) == prod(rows)
        ):
            return "a sum with an uneven last step would be moved out of its row"
    return None


def divides_forwards(bounds: Bounds, hardware: Hardware) -> str | None:
    """TVM 0.27 can be off by one in `(n - i) // 2`, so inlining and attaching must not make one."""
    for stage in (stage for stage in bounds.nest.stages if stage.has_loops):
        strides = bounds.strides[stage.name]
        backwards = {axis for axis in strides if min(strides[axis].values(), default=0) < 0}
        written = _divisions(stage.node.body)
        for part in _divisions(bounds.nest.body(stage.name)):
            falling = any(coefficient < 0 for _, coefficient in affine(part.args[0])[0])
            if backwards & variables(part) or (falling and part not in written):
                return "an index would be divided while it runs backwards"
    return None


@lru_cache(maxsize=256)
def _divisions(body: Expr | None) -> frozenset[Op]:
    parts = walk(body) if body else ()
    return frozenset(p for p in parts if isinstance(p, Op) and p.op in ("//", "floormod"))


def recomputes_within_reason(bounds: Bounds, hardware: Hardware) -> str | None:
    """Such a program could only run into the time limit."""
    nest = bounds.nest
    needed = sum(node.size * node.reduce_size for node in nest.graph.nodes)
    for stage in nest.stages:
        if stage.site and stage.has_loops and stage.scope != "shared":  # threads share those
            loops = [*nest.loops_around(stage.name), *((stage.name, x) for x in stage.loops)]
            if prod(bounds.extent(*loop) for loop in loops) > MAX_RECOMPUTATION * needed:
                return "an attached stage would be recomputed over and over"
    return None


def of_rule(rule: Rule) -> Check:
    """A user's rule may veto programs."""
    return lambda bounds, hardware: rule.rejects(listing(bounds.nest, bounds.decisions))


COMMON = (
    has_one_size,
    has_no_nested_parallelism,
    reduces_whole_tiles,
    keeps_uneven_sums_in_rows,
    divides_forwards,
    recomputes_within_reason,
)
