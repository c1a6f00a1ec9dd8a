"""The register-tile rule: the loop nest of a BLIS GEMM, for any reduction. Not in the paper.

    parallel j.0 i.0                  blocks, sized to the L2 cache
      B.pack = B[:, block]            panels, laid out as the loops below read them
      for i.1, j.1                    the tiles of the block
        for k: unroll i: vectorize j  the microkernel: one tile, accumulated in registers
        C = the tile                  the epilogue: the fused consumer's work, if there is any

A second form moves part of the reduction out, above the tiles, for panels too deep for the cache.
A third, for few results or a vector times a large matrix, splits the reduction among threads.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...ir.expr import dtype_bytes
from ...ir.graph import Axis, Node
from ...ir.nest import Stage
from ...ir.sizes import ceil_div
from ...ir.steps import Relayout, Reorder, Rfactor
from ..ansor.rules import splitting_obstacle
from ..choices import Choice, Context, divisors
from ..consumer import with_consumer
from ..rule import Apply, Draft, Rule, Skip, Verdict
from .macrokernel import Macrokernel
from .microkernel import USUAL_UNROLL, Microkernel, Ranking, legal_blocks, microkernels
from .packing import packing

# For each of eight constructed variants: the rank of its tile, and its block's size in L2 caches.
# Where the L3 cache is quick, a block does best to spill into it.
_RANKS, _ROOMS = (0, 1, 0, 2, 3, 1, 4, 5), (0.45, 0.45, 2, 0.45, 0.45, 2, 0.45, 0.45)
_USUAL_DEPTHS = 4, 8, 128, 256
_LONG = 64
_PARTIAL_RESULTS = 8  # a row of them costs about as much as so many rows of the matrix


@dataclass(frozen=True)
class RegisterTile(Rule):
    ranking: Ranking
    name = "register tile"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not stage.node.reduce_axes:
            return Skip(f"{stage.name} has no reduction, so nothing to accumulate in registers.")
        if stage.role == "cache_write":
            return Skip(f"{stage.name} is a write cache made for the paper's tiling.")
        if not (kernels := microkernels(draft.nest, stage, draft.hardware)):
            return Skip(f"no space axis of {stage.name} lets its operands be read as SIMD vectors.")
        return Apply(
            f"{stage.name} can have a GEMM's microkernel: {kernels[0].vector.name} runs along "
            f"{kernels[0].lanes} SIMD lanes, and a tile of results stays in the "
            f"{draft.hardware.vector_registers} registers, so that few loads feed many operations."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        draft = replace(draft, promise=draft.promise + 1)
        cached, forms = self._forms(draft, stage)
        tiled = [self._tiled(cached, form) for form in forms]
        return tiled + self._in_threads(draft, stage, forms[-1].kernel)

    def _forms(
        self, draft: Draft, stage: Stage, vector: Axis | None = None
    ) -> tuple[Draft, list[Macrokernel]]:
        """The draft with a consumer to take the outer loops, and each way to tile the stage."""
        draft, stage, consumer = with_consumer(draft, stage)
        deep = deepest(stage.node)
        kernels = microkernels(draft.nest, stage, draft.hardware)
        wanted = [kernel for kernel in kernels if kernel.vector == vector]
        return draft, [
            Macrokernel(kernel, consumer, axis)
            for kernel in (wanted if vector else self.ranking.worth_trying(kernels))
            for axis in dict.fromkeys([None, deep])
        ]

    def _in_threads(self, draft: Draft, stage: Stage, kernel: Microkernel) -> list[Draft]:
        """Each thread takes a stretch of the reduction: of a large matrix, or into few results."""
        node, cores, axis = stage.node, draft.hardware.cores, stage.node.reduce_axes[0]
        streamed = any(o.vector and not (o.reused or o.constant) for o in kernel.operands)
        matrix = node.size * node.reduce_size * dtype_bytes(node.dtype)
        large = node.size == kernel.vector.extent and matrix > cores * draft.hardware.l2_bytes
        counts = [n for n in divisors(axis.extent) if 1 < cores <= n <= axis.extent // 32]
        few = kernel.panels and node.size <= _LONG**2 and node.reduce_size >= node.size * cores
        if (
            not (counts and ((streamed and large) or few))
            or axis.formula
            or splitting_obstacle(stage)
        ):
            return []
        n = min(counts, key=lambda n: ceil_div(n, cores) * (axis.extent // n + _PARTIAL_RESULTS))
        at = draft.nest.index(stage.name)
        draft = draft.then(Rfactor(stage.name, (axis.name,), axis.extent // n, "outer"))
        sums, (kept,) = draft.nest.stages[at], draft.nest[stage.name].node.reduce_axes
        fold = Reorder(stage.name, (kept.name, [a.name for a in node.axes if a.extent > 1][-1]))
        draft, forms = self._forms(draft, sums, kernel.vector)
        if not forms:
            return []
        draft = self._tiled(draft, forms[-1]).then(Relayout(sums.name, sums.name), fold)
        return [draft.labelled(f"{draft.label}, in threads")]

    def _tiled(self, draft: Draft, macro: Macrokernel) -> Draft:
        draft = draft.choosing(*sizes(macro, self.ranking)).then(*macro.steps())
        for operand in macro.kernel.operands:
            if operand.packable:
                draft = draft.choosing(packing(macro, operand, draft))
        passes = f", {macro.blocked.name} blocked" if macro.blocked else ""
        return draft.labelled(f"{macro.kernel.vector.name} in lanes{passes}")


def deepest(node: Node) -> Axis | None:
    """The axis to do in passes: a long one, or the first of several that are long together."""
    assert node.reducer is not None
    axes = [axis for axis in node.reduce_axes if axis.extent > 1][
        : None if node.reducer.operator else 1
    ]
    if long := [axis for axis in axes if axis.extent >= _LONG]:
        return max(long, key=lambda axis: axis.extent)
    return axes[0] if node.reduce_size >= _LONG**2 // 2 else None


def sizes(macro: Macrokernel, ranking: Ranking) -> Iterator[Choice]:
    """The decisions that fill a macrokernel's blanks: its tile, depth, blocks and unrolling."""
    kernel, blocked, stage = macro.kernel, macro.blocked, macro.stage
    registers, depth, unroll = map(macro.decision, ("registers", "depth", "unroll"))
    tiles, last = ranking.best_tiles(kernel), kernel.node.reduce_axes[-1]

    words = kernel.matrix.words if kernel.matrix else 1
    depths = _depths(blocked) if blocked else []
    if blocked == last:  # a matrix instruction takes several steps at once
        depths = [n for n in depths if n % words == 0] or [words]

    def best_depth(axis: Axis, context: Context) -> int:
        ideal = ranking.best_depth(kernel, context.decided[registers], axis)
        if kernel.streams:  # operands that are read once do best as a few streams
            ideal = 4 << context.variant % 2
        return min(depths, key=lambda n: max(n / ideal, ideal / n))

    def blocks(axis: Axis, decided: dict[str, Any]) -> tuple[int, ...]:
        return legal_blocks(kernel, decided[registers], axis)

    def best_block(axis: Axis, context: Context) -> int:
        decided, steps, room = context.decided, kernel.node.reduce_size, _ROOMS[context.variant % 8]
        steps = steps // blocked.extent * decided[depth] if blocked else steps
        return ranking.best_blocks(kernel, decided[registers], steps, room)[axis]

    def unrolls(decided: dict[str, Any], most: int = 4) -> list[int]:
        extent = decided[depth] if last == blocked else last.extent
        usual = [n for n in divisors(extent) if n <= (1 if kernel.phases else most)]
        return [words] if kernel.matrix else usual

    size = partial(Choice, stage=stage, kind="tile")
    yield size(
        registers,
        values=tiles,
        draw=lambda c: tiles[int(len(tiles) * c.rng.random() ** 2)],
        construct=lambda c: tiles[_RANKS[c.variant % 8] % len(tiles)],
    )
    if blocked:
        yield size(depth, values=depths, construct=partial(best_depth, blocked))
    for axis in (axis for axis in kernel.node.axes if axis.extent > 1 and not macro.is_fused):
        name = macro.decision(f"{axis.name}.tiles")
        yield size(name, values=partial(blocks, axis), construct=partial(best_block, axis))
    yield Choice(
        unroll, stage, "unroll", unrolls, construct=lambda c: unrolls(c.decided, USUAL_UNROLL)[-1]
    )


def _depths(axis: Axis) -> list[int]:
    """The divisors and, where none is near, depths that leave a tail."""
    if axis.extent < _LONG:
        return list(divisors(axis.extent)[:-1])
    even = [depth for depth in divisors(axis.extent) if 4 <= depth < axis.extent]
    far = [n for n in _USUAL_DEPTHS if not any(n / 2 <= depth <= 2 * n for depth in even)]
    return sorted([*even, *(depth for depth in far if 2 * depth <= axis.extent)])
