"""The thread-tile rule for a product on tensor cores. Not in the paper.

The instruction wants the threads of a warp as 8 rows of 4, each with an even tile of sums. A block
stacks its warps along the rows. Both operands go through shared memory, padded to whole tiles.
"""

from dataclasses import replace
from functools import partial
from math import prod

from ...ir.expr import variables
from ...ir.graph import Axis, Node
from ...ir.instructions import Dot
from ...ir.nest import Stage
from ...ir.sizes import ceil_div
from ...ir.steps import Annotate, ComputeAt, Pack, Pad, Split
from ..choices import Choice, Context, divisors
from ..consumer import with_consumer
from ..rule import ApplyAndStop, Draft, Rule, Skip, Verdict
from .thread_tile import decision, inner_loops, outer_loops

_ROWS, _LANES = 8, 4  # of a warp's threads
_AIMS = (4, 4, 16), (4, 2, 16), (2, 4, 16), (4, 2, 8), (2, 2, 8), (1, 2, 8), (1, 2, 4), (1, 2, 2)
"""Warps in a block, and a thread's rows and columns: from the most reuse to the most blocks."""

_DEEPEST = 32  # words between two barriers


class WarpTile(Rule):
    name = "warp tile"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        dot = stage.node.body
        if not (isinstance(dot, Dot) and dot.instruction.shape) or stage.role:
            return Skip(f"{stage.name} is not computed by a tensor core's instruction.")
        return ApplyAndStop(
            f"the threads of a warp multiply tiles of {stage.name} together, with {dot.function}."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        draft, stage, consumer = with_consumer(replace(draft, promise=draft.promise + 1), stage)
        node, dot = stage.node, stage.node.body
        assert isinstance(dot, Dot)
        words, last = dot.instruction.words, node.reduce_axes[-1].name
        draft = draft.choosing(*_choices(node, dot, words, draft.hardware.cores)).then(
            *outer_loops(node, consumer.node),
            *inner_loops(node),
            Split(node.name, f"{last}.1", (words,)),
            Annotate(node.name, f"{last}.1.1", "unroll"),
            Pad(node.name),
        )
        for read in node.reads:
            name = draft.nest.unused_name(f"{read.tensor}.shared")
            packing = Pack(node.name, read.tensor, name, "shared")
            draft = draft.then(packing, ComputeAt(name, node.name, f"{last}.0"))
        return [draft]


def _choices(node: Node, dot: Dot, words: int, cores: int) -> list[Choice]:
    a, b = map(variables, dot.args)
    rows, lanes = ([x for x in node.axes if x.name in own][-1] for own in (a - b, b - a))

    def tile(axis: Axis, aim: tuple[int, int, int]) -> tuple[int, int, int]:
        warps, height, width = aim
        return {rows: (1, _ROWS * warps, height), lanes: (1, _LANES, width)}.get(axis, (1, 1, 1))

    def suits(aim: tuple[int, int, int]) -> bool:
        counts = [ceil_div(axis.extent, prod(tile(axis, aim))) for axis in node.axes]
        computed = prod(counts) * prod(tile(rows, aim)) * prod(tile(lanes, aim))
        return prod(counts) >= cores and computed <= 1.3 * node.size

    aims = [*filter(suits, _AIMS)] or _AIMS[::-1]

    def constructed(axis: Axis, context: Context) -> tuple[int, int, int]:
        return tile(axis, aims[context.variant % len(aims)])

    choice, found = partial(Choice, stage=node.name, kind="tile"), list[Choice]()
    for axis in node.axes:
        tiles = sorted({tile(axis, aim) for aim in _AIMS})
        found.append(
            choice(decision(node, axis), values=tiles, construct=partial(constructed, axis))
        )
    *outer, last = node.reduce_axes
    found += [choice(decision(node, axis), values=[1]) for axis in outer]
    depths = [n for n in divisors(last.extent) if n % words == 0 and n <= _DEEPEST]
    usual = max(n for n in depths if n <= _DEEPEST // 2)
    return [*found, choice(decision(node, last), values=depths, construct=lambda _: usual)]
