"""A rule for reductions that run along memory, such as row sums and dot products. Not in the paper.

It is rfactor with the hardware's sizes: whole vectors of partial results, kept in registers and
folded at the end of each row.
"""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from ...ir.expr import Read, dtype_bytes, variables
from ...ir.graph import Axis
from ...ir.indices import is_contiguous, pitch
from ...ir.nest import Stage
from ...ir.sizes import Blank
from ...ir.steps import Annotate, ComputeAt, Reorder, Rfactor, Split, Transpose
from ..ansor import analysis
from ..ansor.rules import splitting_obstacle
from ..choices import MAX_INNERMOST, Choice, divisors
from ..rule import Apply, Draft, Rule, Skip, Verdict
from ..space import MANY_STAGES, stage_count

SHARED_WORK = 1 << 14  # terms below which waking other threads costs more than it saves


class VectorReduction(Rule):
    name = "vector reduction"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if obstacle := lanes_obstacle(draft, stage, analysis.has_data_reuse(stage)):
            return obstacle
        axis, lanes = stage.node.reduce_axes[-1], draft.hardware.lanes(stage.node.dtype)
        return Apply(
            f"{axis.name} runs along memory, so {stage.name} can keep a partial result in each of "
            f"{lanes} SIMD lanes and fold them at the end."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        draft = replace(draft, promise=draft.promise + 1)
        return [in_lanes(draft, stage, None).labelled("in lanes"), *_in_threads(draft, stage)]


def lanes_obstacle(draft: Draft, stage: Stage, rows: bool) -> Skip | None:
    """With `rows`, several results are to be computed at once, and there can be no tail."""
    if obstacle := splitting_obstacle(stage):
        return obstacle
    axis, lanes = stage.node.reduce_axes[-1], draft.hardware.lanes(stage.node.dtype)
    for read in draft.nest.reads(stage.name):
        tensor, moves = draft.nest[read.tensor].node, axis.name in variables(read)
        if moves and not (
            is_contiguous(tensor, read, axis.name) or _interleaves(draft, read, axis)
        ):
            return Skip(f"{axis.name} does not run along the memory of {read.tensor}.")
    if not (axis.formula or _widths(axis.extent, lanes, not rows)):
        return Skip(f"the {axis.extent} steps of {axis.name} make no whole vectors.")
    return None


def _interleaves(draft: Draft, read: Read, axis: Axis) -> bool:
    """True of the coordinates of points, which a fused sketch can take apart in registers."""
    step = pitch(draft.nest[read.tensor].node, read, axis.name) // dtype_bytes(read.dtype)
    return bool(draft.family) and 1 < step <= 4


def _in_threads(draft: Draft, stage: Stage) -> list[Draft]:
    """Too few results to share out: give each thread a stretch of the reduction."""
    node, cores = stage.node, draft.hardware.cores
    if cores == 1 or node.size >= 4 * cores or node.reduce_size < SHARED_WORK:
        return []
    axis = next(axis for axis in node.reduce_axes if axis.extent > 1)
    lanes, is_last = draft.hardware.lanes(node.dtype), axis == node.reduce_axes[-1]
    stretches = [
        axis.extent // count
        for count in divisors(axis.extent)
        if 1 < count <= 64 * cores and (not is_last or _widths(axis.extent // count, lanes, False))
    ]
    if not stretches:
        return []
    name, at = f"{stage.name}.stretch", draft.nest.index(stage.name)
    even = min(stretches, key=lambda n: (axis.extent // n % cores > 0, n % lanes > 0, -n))
    choice = Choice(name, stage.name, "tile", stretches, construct=lambda _: even, reshapes=True)
    draft = draft.choosing(choice).then(Rfactor(stage.name, (axis.name,), Blank.of(name), "outer"))
    draft = in_lanes(draft, draft.nest.stages[at], name if is_last else None)
    return [draft.labelled("in threads and lanes")]


def in_lanes(draft: Draft, stage: Stage, length: str | None, tiles_rows: bool = True) -> Draft:
    """`length` names the decision that sets the extent of the last axis, if one does."""
    node, at = stage.node, draft.nest.index(stage.name)
    axis, lanes, name = node.reduce_axes[-1], draft.hardware.lanes(node.dtype), f"{node.name}.lanes"
    shares = tiles_rows and analysis.has_data_reuse(stage)
    rows = [axis for axis in node.axes if axis.extent > 1 and shares][-2:]

    def widths(decided: dict[str, Any]) -> list[int]:
        if axis.formula:
            return [lanes, 2 * lanes, 4 * lanes]
        extent = decided[length] if length else axis.extent
        whole = node.reduce_size > axis.extent == extent and extent in (lanes, 2 * lanes)
        return [*_widths(extent, lanes, not rows), *[extent] * whole]

    def good(decided: dict[str, Any], variant: int) -> int:
        ideal = lanes * (1 if rows else 4 if axis.extent >= 64 * lanes or length else 2)
        best = sorted(widths(decided), key=lambda n: max(n / ideal, ideal / n))
        return best[variant % min(3, len(best))]

    interleaved = any(_interleaves(draft, read, axis) for read in draft.nest.reads(node.name))
    if length or stage_count(draft.nest.graph) <= MANY_STAGES:
        choice = Choice(
            name,
            node.name,
            "tile",
            widths,
            construct=lambda c: good(c.decided, c.variant),
            reshapes=True,
        )
        draft = draft.choosing(choice).then(
            Rfactor(node.name, (axis.name,), Blank.of(name), "inner")
        )
    else:  # each such decision makes the whole nest anew
        draft = draft.then(Rfactor(node.name, (axis.name,), good({}, 0), "inner"))
    partial = draft.nest.stages[at]
    kept = partial.node.axes[-1].name
    inner = (*(row.name for row in rows), kept)
    outer = (loop.name for loop in partial.loops if loop.name not in inner)
    draft = draft.then(
        Reorder(partial.name, (*outer, *inner)),
        *(Annotate(partial.name, row.name, "unroll") for row in rows),
        Annotate(partial.name, kept, "vectorize"),
        *[Transpose(partial.name)] * interleaved,
    )
    if rows:
        return _with_row_tile(draft, stage, partial.name, rows)
    return draft.then(*(ComputeAt(partial.name, node.name, last.name) for last in node.axes[-1:]))


def _with_row_tile(draft: Draft, stage: Stage, partial: str, rows: list[Axis]) -> Draft:
    """Run several dot products at once, so that they share their loads."""
    name, most = f"{stage.name}.rows", draft.hardware.vector_registers * 3 // 4
    options = [t for t in product(*(divisors(row.extent) for row in rows)) if prod(t) <= most]
    best = max(options, key=lambda tile: (min(prod(tile), 8), -sum(tile)))
    draft = draft.choosing(Choice(name, stage.name, "tile", options, construct=lambda _: best))
    tiled = [row.name for row in rows]
    outer = [f"{a.name}.0" if a.name in tiled else a.name for a in stage.node.axes]
    return draft.then(
        *(Split(stage.name, row, (Blank.of(name, level),)) for level, row in enumerate(tiled)),
        Reorder(stage.name, (*outer, *(f"{row}.1" for row in tiled))),
        ComputeAt(partial, stage.name, outer[-1]),
    )


def _widths(extent: int, lanes: int, may_have_tail: bool) -> list[int]:
    """Numbers of partial results: whole vectors if at all possible, even with a tail."""
    fitting = [n for n in divisors(extent)[:-1] if 4 <= n <= max(MAX_INNERMOST, 8 * lanes)]
    whole = [n for n in fitting if n % lanes == 0]
    uneven = [n * lanes for n in (1, 2, 4) if may_have_tail and 2 * n * lanes <= extent]
    return sorted({*whole, *uneven}) or fitting
