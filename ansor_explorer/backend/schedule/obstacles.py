"""Programs that TVM 0.27's schedules would refuse, or get wrong without a word."""

from collections.abc import Iterator
from math import prod

from ...ir.bounds import Bounds
from ...ir.expr import Expr, variables, walk
from ...ir.indices import affine, division
from ...ir.nest import Loop, Stage
from ...ir.spans import Key


class LooseBounds(Bounds):
    """As TVM infers them: a producer also covers the small tiles that overhang a large one."""

    def note_overhang(self, stage: Stage, axis: str, part: str, room: int, stride: int) -> None:
        pass


def obstacles(bounds: Bounds) -> Iterator[str]:
    nest, bounds = bounds.nest, LooseBounds(bounds.nest)
    if nest.graph.sizes:
        yield "its sizes are open"
    if any(stage.role == "operand" for stage in nest.stages):
        yield "it holds its operands in words"
    for stage in nest.computed:
        for read in nest.reads(stage.name):
            if nest[read.tensor].site and read not in nest.regions_read(stage.name):
                yield f"{stage.name} reads the tiles of {read.tensor} at a clamped index"
        if stage.beside:
            yield f"the output {stage.name} is computed beside the tiles of another"
        if stage.node.is_recurrent:
            yield f"{stage.name} is part of a recurrence, which its blocks cannot express"
        if stage.site and stage.node.reduce_axes and not _tiles_plainly(bounds, stage):
            yield f"the tiles of the reduction {stage.name} overlap or leave gaps"
        if stage.overhangs and (nest.holds_any(stage) or not _stays_in_its_row(bounds, stage)):
            yield f"{stage.name} has an uneven last step, and is not alone in its row"
        strides = bounds.strides[stage.name]
        backwards = {axis for axis in strides if min(strides[axis].values(), default=0) < 0}
        for x in _dividends(nest.body(stage.name)):  # TVM can be off by one in `(n - i) // 2`
            if backwards & variables(x) or any(c < 0 for _, c in affine(x)[0]):
                yield f"{stage.name} divides an index that runs backwards"
            if _dividends(x) and affine(x)[1] < 0:  # and wrong in `(i % n - 2) % n`
                yield f"{stage.name} divides a remainder from which something is taken"


def moving_loops_around(bounds: Bounds, stage: Stage) -> tuple[tuple[str, Loop], ...]:
    """The loops around a stage, down to the last that has several iterations."""
    around = bounds.nest.loops_around(stage.name)
    while around and bounds.extent(*around[-1]) == 1:
        around = around[:-1]
    return around


def _tiles_plainly(bounds: Bounds, stage: Stage) -> bool:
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
            return False
        used |= outer.keys()
    return True


def _stays_in_its_row(bounds: Bounds, stage: Stage) -> bool:
    """TVM cannot move an uneven rfactor, only merge its row loops with a root stage's."""
    nest, around = bounds.nest, moving_loops_around(bounds, stage)
    extents = [bounds.extents[owner, part] for owner, loop in around for part in loop.parts]
    rows = list(stage.node.shape[:-1])
    alone = not any(nest.attached_at(*loop) for loop in around[:-1])
    plain = all(not (nest[owner].site or nest[owner].tilings) for owner, _ in around)
    whole = extents == rows[: len(extents)] and prod(extents) == prod(rows)
    return not stage.site or (alone and plain and whole)


def _dividends(body: Expr) -> list[Expr]:
    return [divided[1] for part in walk(body) if (divided := division(part))]
