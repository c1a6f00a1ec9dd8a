"""Multi-level tiling by a structure string, such as the paper's SSRSRS."""

from ...ir.nest import Stage
from ...ir.sizes import Blank
from ...ir.steps import Annotate, ComputeAt, Reorder, Split
from ..rule import Draft


def tile(draft: Draft, stage: Stage, structure: str) -> Draft:
    """Split each space loop once for every S and each reduction loop for every R, then interleave.

    A product under SSRSRS becomes `i.0 j.0 i.1 j.1 k.0 i.2 j.2 k.1 i.3 j.3`.
    """
    node = stage.node
    whole = set(node.hints.no_split)
    if node.reducer and node.reducer.operator is None:  # keep the order of an unknown reducer
        whole |= {axis.name for axis in node.reduce_axes[1:]}

    levels: dict[str, list[list[str]]] = {k: [[] for _ in range(structure.count(k))] for k in "SR"}
    unsplit: dict[str, list[str]] = {"S": [], "R": []}
    for loop in stage.loops:
        kind = "R" if loop.reduce else "S"
        if loop.name in whole:
            unsplit[kind].append(loop.name)
            continue
        draft = draft.tile(stage.name, loop.name, len(levels[kind]))
        for level, loops in enumerate(levels[kind]):
            loops.append(f"{loop.name}.{level}")
    levels["S"][-1][:0] = unsplit["S"]
    if node.reducer and node.reducer.operator is None:
        levels["R"][-1] += unsplit["R"]
    else:
        levels["R"][-1][:0] = unsplit["R"]

    innermost = levels["S"][-1] + levels["R"][-1]
    order = [loop for kind in structure for loop in levels[kind].pop(0)]
    unrolled = [loop for loop in innermost if loop.partition(".")[0] in node.hints.always_unroll]
    return draft.then(
        Reorder(stage.name, tuple(order)), *(Annotate(stage.name, x, "unroll") for x in unrolled)
    )


def fuse_into(draft: Draft, stage: Stage, consumer: Stage, levels: int, structure: str) -> Draft:
    """Give the consumer the outer `levels` of a tiled stage's space tiles, and move it in there."""
    if not stage.node.axes:
        return draft
    grid: list[list[str]] = [[] for _ in range(levels + 1)]
    for own, axis in zip(stage.node.axes, consumer.node.axes):
        decision = f"{stage.name}.{own.name}"
        lengths: list[int | Blank] = [Blank.of(decision, level) for level in range(1, levels)]
        lengths.append(Blank.of(decision, *range(levels, structure.count("S"))))
        if own.name in stage.node.hints.no_split:
            lengths = [*[1] * (levels - 1), own.extent]
        draft = draft.then(Split(consumer.name, axis.name, tuple(lengths)))
        for level, loops in enumerate(grid):
            loops.append(f"{axis.name}.{level}")
    return draft.then(
        Reorder(consumer.name, tuple(loop for loops in grid for loop in loops)),
        ComputeAt(stage.name, consumer.name, grid[levels - 1][-1]),
    )
