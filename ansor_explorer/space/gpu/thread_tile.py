"""The thread-tile rule: the loop nest of a GPU library, for any reduction. Not in the paper.

    blockIdx.x, vthread, threadIdx.x     as in Ansor's tiling
      for k.0
        A.shared, B.shared = one slice   zeros where a tile overhangs its tensor
        for k.1: unroll i, j             accumulate a tile in registers
      C = the tile

Its sizes are few and all near the device's limits, and they need not divide an awkward extent.
"""

from dataclasses import replace
from math import prod

from ...ir.expr import variables
from ...ir.graph import Axis, Node
from ...ir.hardware import Hardware
from ...ir.nest import Stage
from ...ir.sizes import Blank
from ...ir.steps import Annotate, ComputeAt, Pack, Pad, Reorder, Split, Steps
from ..ansor import analysis
from ..ansor.gpu_annotation import bind_levels
from ..choices import Choice, Context
from ..consumer import with_consumer
from ..rule import Apply, Draft, Rule, Skip, Verdict
from .tile_sizes import MAX_ACCUMULATORS, Tile, depths, is_awkward, plan, tiles


class ThreadTile(Rule):
    name = "thread tile"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        node = stage.node
        if node.reducer is None or not analysis.has_data_reuse(stage):
            return Skip(f"{stage.name} is not a reduction that reuses its operands.")
        if stage.role == "cache_write":
            return Skip(f"{stage.name} is a write cache made for the paper's tiling.")
        if node.reducer.operator is None:
            return Skip(f"the reducer of {stage.name} must meet its terms in order.")
        return Apply(
            f"each thread can keep a tile of {stage.name} in registers, in blocks sized to the "
            f"warp of {draft.hardware.warp_size} and the {draft.hardware.cores} multiprocessors."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        draft, stage, consumer = with_consumer(replace(draft, promise=draft.promise + 1), stage)
        node = stage.node
        draft = draft.choosing(*_choices(node, draft.hardware))
        draft = draft.then(*outer_loops(node, consumer.node), *inner_loops(node))
        awkward = [axis.name for axis in node.axes if is_awkward(axis.extent)]
        if not awkward or Pad.obstacle(node):
            return [draft]
        # The cache-read rule serves the other operands, when the derivation gets to them.
        draft = draft.then(Pad(node.name))
        for read in dict.fromkeys(node.reads):
            if variables(read).intersection(awkward):
                name = draft.nest.unused_name(f"{read.tensor}.shared")
                draft = draft.then(
                    Pack(node.name, read.tensor, name, "shared"),
                    ComputeAt(name, node.name, f"{node.reduce_axes[-1].name}.0"),
                )
        return [draft.labelled("padded to whole tiles")]


def decision(node: Node, axis: Axis) -> str:
    return f"{node.name}.{axis.name}"


def _choices(node: Node, hardware: Hardware) -> list[Choice]:
    def choice(axis: Axis) -> Choice:
        def construct(context: Context) -> object:
            return plan(node, hardware, context.variant)[axis.name]

        def draw(context: Context) -> Tile:
            return context.rng.choice(_affordable(node, axis, hardware, context))

        name = decision(node, axis)
        if axis in node.reduce_axes:
            return Choice(name, node.name, "tile", depths(axis.extent), construct=construct)
        return Choice(name, node.name, "tile", tiles(axis.extent), draw=draw, construct=construct)

    return [choice(axis) for axis in node.axes + node.reduce_axes]


def _affordable(node: Node, axis: Axis, hardware: Hardware, context: Context) -> list[Tile]:
    """The axis's tiles that the earlier axes leave room for. The last axis fills up the warp."""
    earlier = [context.decided[decision(node, a)] for a in node.axes[: node.axes.index(axis)]]
    vthreads, threads, elements = (prod(tile[level] for tile in earlier) for level in range(3))
    later = prod(a.extent for a in node.axes[node.axes.index(axis) + 1 :])
    fitting = [
        (v, t, e)
        for v, t, e in tiles(axis.extent)
        if vthreads * v <= hardware.max_vthreads
        and threads * t <= hardware.max_threads_per_block // 2
        and vthreads * v * elements * e <= MAX_ACCUMULATORS
    ]
    full = [tile for tile in fitting if threads * tile[1] * later >= hardware.warp_size]
    return full or fitting or [(1, 1, 1)]


def outer_loops(node: Node, consumer: Node) -> Steps:
    splits = (
        Split(consumer.name, loop.name, tuple(Blank.of(decision(node, axis), n) for n in range(3)))
        for axis, loop in zip(node.axes, consumer.axes)
    )
    levels = [tuple(f"{axis.name}.{level}" for axis in consumer.axes) for level in range(4)]
    return (
        *splits,
        Reorder(consumer.name, tuple(loop for level in levels for loop in level)),
        ComputeAt(node.name, consumer.name, levels[2][-1]),
        *bind_levels(consumer.name, levels),
        *(Annotate(consumer.name, loop, "unroll") for loop in levels[3]),
    )


def inner_loops(node: Node) -> Steps:
    reduction, space = node.reduce_axes, [axis.name for axis in node.axes]
    order = [f"{axis.name}.{level}" for level in range(2) for axis in reduction]
    return (
        *(Split(node.name, a.name, (Blank.of(decision(node, a)),)) for a in reduction),
        Reorder(node.name, (*order, *space)),
        *(Annotate(node.name, loop, "unroll") for loop in space),
    )
