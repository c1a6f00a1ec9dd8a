"""Vectors for a stage that does not read along memory: transposes in registers. Not in the paper.

One axis runs along the SIMD lanes, and another, along which a strided tensor is contiguous, is
unrolled around it. The step `Transpose` then turns that block over by shuffles.
"""

from ...ir.expr import Var, dtype_bytes, walk
from ...ir.graph import Axis
from ...ir.hardware import Hardware
from ...ir.indices import affine, division, pitch
from ...ir.nest import Nest, Stage
from ...ir.steps import Annotate, Reorder, Split, Steps, Transpose
from ..ansor import annotation
from ..choices import Choice


def transposing(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    axes = [axis for axis in stage.node.axes if axis.extent > 1]
    marked = any(loop.annotation for loop in stage.loops) or stage.name in nest.precomputed
    if stage.node.reduce_axes or marked or not axes or stage.laid_out_for:
        return ()
    steps = _steps(nest, stage, axes, hardware.lanes(stage.node.dtype))
    name = f"{stage.name}.transpose"
    choice = Choice(
        name, stage.name, "option", (0, 1), lambda on: steps * on, construct=lambda _: 1
    )
    return choice if steps else ()


def _steps(nest: Nest, stage: Stage, axes: list[Axis], lanes: int) -> Steps:
    reads, last, name = dict.fromkeys(nest.reads(stage.name)), axes[-1], stage.name
    loops = [loop.name for loop in stage.loops]
    inner = {a: x for x in stage.loops for a in axes if a.name in stage.axes_of(x.parts)}

    def step(axis: Axis) -> dict:
        return {r: pitch(nest[r.tensor].node, r, axis.name) // dtype_bytes(r.dtype) for r in reads}

    def free_from(axis: Axis) -> bool:
        rest = stage.loops[stage.loops.index(inner[axis]) :]
        return all(annotation.is_free(nest, stage, loop) for loop in rest)

    strided = [read for read, elements in step(last).items() if elements > 1]
    quotients = filter(None, (division(part) for read in reads for part in walk(read)))
    periods = [
        n for _, x, n in quotients if affine(x)[0] == ((Var(last.name), 1),) and 1 < n < lanes
    ]
    across = [a for a in axes[:-1] if free_from(a) and any(step(a)[r] == 1 for r in strided)]
    if not free_from(last):
        return ()
    if periods and last.extent >= 4 * max(periods):  # as in upsampling: each phase is a vector
        loop = inner[last].name
        split = Split(name, loop, (lanes, max(periods)))
        return (split, *_turned(name, loops, {loop: [f"{loop}.0"]}, f"{loop}.2", f"{loop}.1"))
    if len(axes) > 1 and 2 * last.extent <= lanes <= axes[-2].extent and free_from(axes[-2]):
        return block(name, loops, inner[last].name, inner[axes[-2]].name, lanes)
    if across and last.extent >= 4:
        return block(name, loops, inner[across[-1]].name, inner[last].name, lanes)
    return (Transpose(name),) * bool(strided)


def block(stage: str, loops: list[str], rows: str, vector: str, lanes: int) -> Steps:
    """Make a square of these two of a stage's loops its innermost, and transpose it."""
    outer = {loop: [f"{loop}.0"] for loop in (rows, vector)}
    splits = (Split(stage, loop, (lanes,)) for loop in outer)
    return (*splits, *_turned(stage, loops, outer, f"{rows}.1", f"{vector}.1"))


def _turned(
    stage: str, loops: list[str], outer: dict[str, list[str]], rows: str, lanes: str
) -> Steps:
    order = (*(piece for loop in loops for piece in outer.get(loop, [loop])), rows, lanes)
    marks = Annotate(stage, rows, "unroll"), Annotate(stage, lanes, "vectorize")
    return (Reorder(stage, order), *marks, Transpose(stage))
