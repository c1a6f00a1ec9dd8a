"""The register-tile rule: the loop nest of a BLAS library, for any reduction. Not in the paper.

    parallel j.0 i.0                  blocks, sized to the L2 cache
      B.pack = B[:, block]            panels, laid out as the loops below read them
      for i.1, j.1                    the tiles of the block
        for k: unroll i: vectorize j  accumulate one tile in registers
        C = the tile                  with the fused consumer's work, if there is one

A second form moves part of the reduction out, above the tiles, for panels too deep for the cache.
A third, for a vector times a large matrix, gives each thread a stretch of the reduction.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.expr import dtype_bytes
from ...ir.graph import Axis
from ...ir.nest import Stage
from ...ir.sizes import Blank, ceil_div
from ...ir.steps import (
    Annotate,
    CacheWrite,
    ComputeAt,
    Pad,
    Relayout,
    Reorder,
    Rfactor,
    Split,
    Steps,
)
from ..ansor import analysis
from ..ansor.rules import splitting_obstacle
from ..choices import Choice, Context, divisors
from ..rule import Apply, Draft, Rule, Skip, Verdict
from .microkernel import USUAL_UNROLL, block_sizes, microkernels, plan_blocks, tiles
from .packing import packing
from .tile_plan import TilePlan

VARIANTS = (0, 0.45), (1, 0.45), (0, 2.0), (2, 0.45), (3, 0.45), (1, 2.0), (4, 0.45), (5, 0.45)
"""What is constructed, in turn: the rank of the tile, and a block's size in L2 caches.

Where the L3 cache is quick, a block does best to spill into it.
"""

_USUAL_DEPTHS = 4, 8, 128, 256
_PARTIAL_RESULTS = 8  # a row of them costs about as much as so many rows of the matrix


class RegisterTile(Rule):
    name = "register tile"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not stage.node.reduce_axes:
            return Skip(f"{stage.name} has no reduction, so nothing to accumulate in registers.")
        if stage.role == "cache_write":
            return Skip(f"{stage.name} is a write cache made for the paper's tiling.")
        kernels = microkernels(draft.nest, stage, draft.hardware)
        if not kernels:
            return Skip(f"no space axis of {stage.name} lets its operands be read as vectors.")
        kernel = kernels[0]
        return Apply(
            f"{stage.name} can run {kernel.vector.name} along {kernel.lanes} vector lanes and keep "
            f"a tile of results in the {draft.hardware.vector_registers} vector registers for the "
            "whole reduction, so that few loads feed many operations."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        draft = replace(draft, promise=draft.promise + 1)
        cached, tilers = _forms(draft, stage)
        return [*(tiler.tile(cached) for tiler in tilers), *_in_threads(draft, stage, tilers[0])]


def _forms(draft: Draft, stage: Stage) -> tuple[Draft, list[_Tiler]]:
    """The draft with a consumer to take the outer loops, and each way to tile the stage in it."""
    if not analysis.fusible_consumer(draft.nest, stage):
        at = draft.nest.index(stage.name)
        draft = draft.then(CacheWrite(stage.name))
        stage = draft.nest.stages[at]
    host = analysis.fusible_consumer(draft.nest, stage)
    assert host is not None and stage.node.reducer is not None
    reduction = stage.node.reduce_axes
    deep = max(reduction if stage.node.reducer.operator else reduction[:1], key=_extent)
    return draft, [
        _Tiler(kernel, host, axis)
        for kernel in microkernels(draft.nest, stage, draft.hardware)
        for axis in ([None, deep] if deep.extent >= 64 else [None])
    ]


def _in_threads(draft: Draft, stage: Stage, plain: TilePlan) -> list[Draft]:
    """For a vector times a large matrix: each thread reads whole rows, in one stretch of memory."""
    node, cores = stage.node, draft.hardware.cores
    kernel, axis = plain.kernel, node.reduce_axes[0]
    streamed = any(o.vector and not (o.reused or o.constant) for o in kernel.operands)
    large = node.size * node.reduce_size * dtype_bytes(node.dtype) > cores * draft.hardware.l2_bytes
    if not (streamed and large and node.size == kernel.vector.extent) or splitting_obstacle(stage):
        return []
    counts = [n for n in divisors(axis.extent) if cores <= n <= axis.extent // 32]
    if cores == 1 or not counts:
        return []
    count = min(counts, key=lambda n: ceil_div(n, cores) * (axis.extent // n + _PARTIAL_RESULTS))
    at = draft.nest.index(stage.name)
    draft = draft.then(Rfactor(stage.name, (axis.name,), axis.extent // count, "outer"))
    partial, (kept,) = draft.nest.stages[at], draft.nest[stage.name].node.reduce_axes
    fold = Reorder(stage.name, (kept.name, kernel.vector.name))
    draft, tilers = _forms(draft, partial)
    return [
        each.then(Relayout(partial.name, partial.name), fold).labelled(f"{each.label}, in threads")
        for each in (tiler.tile(draft) for tiler in tilers[-1:])
    ]


class _Tiler(TilePlan):
    def tile(self, draft: Draft) -> Draft:
        kernel = self.kernel
        draft = draft.choosing(*self._size_choices()).then(
            *self._outer_loops(), *self._inner_loops()
        )
        if kernel.padded:
            draft = draft.then(Pad(self.stage, (kernel.vector.name,)))
        if self.blocked or kernel.vector != [a for a in kernel.node.axes if a.extent > 1][-1]:
            draft = draft.then(Relayout(self.stage, self.stage))
        for operand in kernel.operands:
            if operand.packable:
                draft = draft.choosing(packing(self, operand, draft))
        passes = f", {self.blocked.name} blocked" if self.blocked else ""
        return draft.labelled(f"{kernel.vector.name} in lanes{passes}")

    # Decisions

    def _size_choices(self) -> list[Choice]:
        kernel, registers = self.kernel, self.decision("registers")
        options = tiles(kernel)
        choices = [
            Choice(
                registers,
                self.stage,
                "tile",
                options,
                draw=lambda c: options[int(len(options) * c.rng.random() ** 2)],
                construct=lambda c: options[_variant(c)[0] % len(options)],
            )
        ]
        if self.blocked:
            depths = _depths(self.blocked)
            name = self.decision("depth")
            choices.append(Choice(name, self.stage, "tile", depths, construct=self._best_depth))
        choices += [self._block_choice(axis) for axis in kernel.node.axes if axis.extent > 1]
        unroll = Choice(
            self.decision("unroll"),
            self.stage,
            "unroll",
            self._unroll_options,
            construct=lambda c: max(
                n for n in self._unroll_options(c.decided) if n <= USUAL_UNROLL
            ),
        )
        return [*choices, unroll]

    def _block_choice(self, axis: Axis) -> Choice:
        kernel, registers = self.kernel, self.decision("registers")

        def construct(context: Context) -> int:
            depth = kernel.node.reduce_size
            if self.blocked:
                depth = depth // self.blocked.extent * context.decided[self.decision("depth")]
            tile, room = context.decided[registers], _variant(context)[1]
            return plan_blocks(kernel, tile, depth, bool(self.blocked), room)[axis.name]

        return Choice(
            self.decision(f"{axis.name}.tiles"),
            self.stage,
            "tile",
            lambda decided: block_sizes(kernel, decided[registers], axis),
            construct=construct,
        )

    def _best_depth(self, context: Context) -> int:
        """One tile's operands should fit the L1 cache; operands read once, a few streams."""
        kernel, axis = self.kernel, self.blocked
        assert axis is not None
        *rows, width = context.decided[self.decision("registers")]
        each = (sum(rows) + width) * dtype_bytes(kernel.node.dtype)
        ideal = kernel.hardware.l1_bytes / each / (kernel.node.reduce_size // axis.extent)
        if kernel.streams:
            ideal = 4 << context.variant % 2
        return min(_depths(axis), key=lambda depth: max(depth / ideal, ideal / depth))

    def _unroll_options(self, decided: dict[str, Any]) -> list[int]:
        last = self.kernel.node.reduce_axes[-1]
        extent = decided[self.decision("depth")] if last == self.blocked else last.extent
        return [n for n in divisors(extent) if n <= (1 if self.kernel.phases else 4)]

    # Loops

    def _outer_loops(self) -> Steps:
        axes, host = self.kernel.node.axes, self.host.name
        steps: Steps = ()
        for axis, loop in zip(axes, self.host.node.axes):
            block = Blank.of(self.decision(f"{axis.name}.tiles")) if axis.extent > 1 else 1
            steps += (Split(host, loop.name, (block, self.tile_size(axis))),)
        blocks = [self.hosts(axis, 0) for axis in self.block_order()]
        tiles_ = [self.hosts(axis, 1) for axis in self.tile_order()]
        within = [self.hosts(axis, 2) for axis in sorted(axes, key=lambda a: a.extent > 1)]
        steps += (
            Reorder(host, (*blocks, *tiles_, *within)),
            ComputeAt(self.stage, host, blocks[-1] if self.blocked else tiles_[-1]),
        )
        if within[-1] == self.hosts(self.kernel.vector, 2):
            steps += (Annotate(host, within[-1], "vectorize"),)
        return steps

    def _inner_loops(self) -> Steps:
        kernel, stage = self.kernel, self.stage
        steps: Steps = tuple(Split(stage, a.name, (self.tile_size(a),)) for a in kernel.tiled)
        tiles_ = [f"{a.name}.0" if a in kernel.tiled else a.name for a in self.tile_order()]
        passes, reduction = [], [axis.name for axis in kernel.node.reduce_axes]
        if self.blocked:
            name = self.blocked.name
            steps += (Split(stage, name, (Blank.of(self.decision("depth")),)),)
            passes, reduction[reduction.index(name)] = [f"{name}.0"], f"{name}.1"
        last = reduction.pop()
        steps += (Split(stage, last, (Blank.of(self.decision("unroll")),)),)
        rows = [f"{axis.name}.1" for axis in kernel.rows]
        phases: list[str] = []
        for at, axis in enumerate(kernel.rows):
            if kernel.period(axis) > 1:
                steps += (Split(stage, rows[at], (kernel.period(axis),)),)
                rows[at], phases = f"{rows[at]}.0", [*phases, f"{rows[at]}.1"]
        unrolled = [
            *phases,
            *(x for x in reduction if x in dict(kernel.phases)),
            f"{last}.1",
            *rows,
        ]
        lanes = f"{kernel.vector.name}.1"
        inner = (*reduction, f"{last}.0", f"{last}.1", *rows, lanes)
        return (
            *steps,
            Reorder(stage, (*passes, *tiles_, *phases, *inner)),
            *(Annotate(stage, loop, "unroll") for loop in unrolled),
            Annotate(stage, lanes, "vectorize"),
        )


def _variant(context: Context) -> tuple[int, float]:
    return VARIANTS[context.variant % len(VARIANTS)]


def _depths(axis: Axis) -> list[int]:
    """The divisors and, where none is near, depths that leave a shorter last pass."""
    even = [depth for depth in divisors(axis.extent) if 4 <= depth < axis.extent]
    far = [n for n in _USUAL_DEPTHS if not any(n / 2 <= depth <= 2 * n for depth in even)]
    return sorted([*even, *(depth for depth in far if 2 * depth <= axis.extent)])


def _extent(axis: Axis) -> int:
    return axis.extent
