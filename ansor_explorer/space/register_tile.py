"""The register-tile rule: the loop nest of a BLAS library, for any reduction. Not in the paper.

    parallel j.0 i.0                  blocks, sized to the L2 cache
      B.pack = B[:, block]            panels, laid out as the loops below read them
      for i.1, j.1                    the tiles of the block
        for k: unroll i: vectorize j  accumulate one tile in registers
        C = the tile                  with the fused consumer's work, if there is one

A second form moves part of the reduction out, above the tiles, for panels too deep for the cache.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ..ir.expr import dtype_bytes, variables
from ..ir.graph import Axis
from ..ir.nest import Stage
from ..ir.sizes import Blank
from ..ir.steps import (
    Annotate,
    CacheWrite,
    ComputeAt,
    Pack,
    Pad,
    Relayout,
    Reorder,
    Split,
    Steps,
)
from . import analysis
from .choices import Choice, Context, divisors
from .microkernel import Microkernel, Operand, block_sizes, microkernels, plan_blocks, tiles
from .rule import Apply, Draft, Rule, Skip, Verdict

IN_PLACE, WHOLE, PER_BLOCK, PER_TILE = "no copy", "whole", "for each block", "for each tile"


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
        if not analysis.fusible_consumer(draft.nest, stage):
            at = draft.nest.index(stage.name)
            draft = draft.then(CacheWrite(stage.name))
            stage = draft.nest.stages[at]
        host = analysis.fusible_consumer(draft.nest, stage)
        assert host is not None and stage.node.reducer is not None
        reduction = stage.node.reduce_axes
        deep = max(reduction if stage.node.reducer.operator else reduction[:1], key=_extent)
        return [
            _Tiler(kernel, host, axis).tile(draft)
            for kernel in microkernels(draft.nest, stage, draft.hardware)
            for axis in ([None, deep] if deep.extent >= 64 and _depths(deep) else [None])
        ]


@dataclass(frozen=True)
class _Tiler:
    kernel: Microkernel
    host: Stage  # the consumer, which takes over the outer loops
    blocked: Axis | None  # the reduction axis that is done in several passes, if one is

    @property
    def stage(self) -> str:
        return self.kernel.node.name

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
                draft = draft.choosing(self._packing(operand, draft))
        passes = f", {self.blocked.name} in blocks" if self.blocked else ""
        return draft.labelled(f"vectors along {kernel.vector.name}{passes}")

    # Decisions

    def _decision(self, what: str) -> str:
        return f"{self.stage}.{what}"

    def _tile_size(self, axis: Axis) -> int | Blank:
        tiled = self.kernel.tiled
        return Blank.of(self._decision("registers"), tiled.index(axis)) if axis in tiled else 1

    def _size_choices(self) -> list[Choice]:
        kernel, registers = self.kernel, self._decision("registers")
        options = tiles(kernel)
        choices = [
            Choice(
                registers,
                self.stage,
                "tile",
                options,
                draw=lambda c: options[int(len(options) * c.rng.random() ** 2)],
                construct=lambda c: options[c.variant % len(options)],
            )
        ]
        if self.blocked:
            depths = _depths(self.blocked)
            name = self._decision("depth")
            choices.append(Choice(name, self.stage, "tile", depths, construct=self._best_depth))
        choices += [self._block_choice(axis) for axis in kernel.node.axes if axis.extent > 1]
        unroll = Choice(
            self._decision("unroll"),
            self.stage,
            "unroll",
            self._unroll_options,
            construct=lambda c: max(n for n in self._unroll_options(c.decided) if n <= 2),
        )
        return [*choices, unroll]

    def _block_choice(self, axis: Axis) -> Choice:
        kernel, registers = self.kernel, self._decision("registers")

        def construct(context: Context) -> int:
            depth = kernel.node.reduce_size
            if self.blocked:
                depth = depth // self.blocked.extent * context.decided[self._decision("depth")]
            plan = plan_blocks(kernel, context.decided[registers], depth, bool(self.blocked))
            return plan[axis.name]

        return Choice(
            self._decision(f"{axis.name}.tiles"),
            self.stage,
            "tile",
            lambda decided: block_sizes(kernel, decided[registers], axis),
            construct=construct,
        )

    def _best_depth(self, context: Context) -> int:
        """One tile's operands should fit the L1 cache; operands read once, a few streams."""
        kernel, axis = self.kernel, self.blocked
        assert axis is not None
        *rows, width = context.decided[self._decision("registers")]
        each = (sum(rows) + width) * dtype_bytes(kernel.node.dtype)
        ideal = kernel.hardware.l1_bytes / each / (kernel.node.reduce_size // axis.extent)
        if any(operand.vector and not operand.reused for operand in kernel.operands):
            ideal = 4 << context.variant % 2
        return min(_depths(axis), key=lambda depth: max(depth / ideal, ideal / depth))

    def _unroll_options(self, decided: dict[str, Any]) -> list[int]:
        last = self.kernel.node.reduce_axes[-1]
        extent = decided[self._decision("depth")] if last == self.blocked else last.extent
        return [n for n in divisors(extent) if n <= (1 if self.kernel.phases else 4)]

    # Loops

    def _hosts(self, axis: Axis, level: int) -> str:
        """The host's loop over this axis: 0 blocks, 1 the tiles of a block, 2 within a tile."""
        return f"{self.host.node.axes[self.kernel.node.axes.index(axis)].name}.{level}"

    def _others(self) -> list[Axis]:
        kernel = self.kernel
        return [a for a in kernel.node.axes if a != kernel.vector and a not in kernel.batch]

    def _block_order(self) -> list[Axis]:
        return [*self.kernel.batch, self.kernel.vector, *self._others()]

    def _tile_order(self) -> list[Axis]:
        return [*self.kernel.batch, *self._others(), self.kernel.vector]

    def _outer_loops(self) -> Steps:
        axes, host = self.kernel.node.axes, self.host.name
        steps: Steps = ()
        for axis, loop in zip(axes, self.host.node.axes):
            block = Blank.of(self._decision(f"{axis.name}.tiles")) if axis.extent > 1 else 1
            steps += (Split(host, loop.name, (block, self._tile_size(axis))),)
        blocks = [self._hosts(axis, 0) for axis in self._block_order()]
        tiles_ = [self._hosts(axis, 1) for axis in self._tile_order()]
        within = [self._hosts(axis, 2) for axis in sorted(axes, key=lambda a: a.extent > 1)]
        steps += (
            Reorder(host, (*blocks, *tiles_, *within)),
            ComputeAt(self.stage, host, blocks[-1] if self.blocked else tiles_[-1]),
        )
        if within[-1] == self._hosts(self.kernel.vector, 2):
            steps += (Annotate(host, within[-1], "vectorize"),)
        return steps

    def _inner_loops(self) -> Steps:
        kernel, stage = self.kernel, self.stage
        steps: Steps = tuple(Split(stage, a.name, (self._tile_size(a),)) for a in kernel.tiled)
        tiles_ = [f"{a.name}.0" if a in kernel.tiled else a.name for a in self._tile_order()]
        passes, reduction = [], [axis.name for axis in kernel.node.reduce_axes]
        if self.blocked:
            name = self.blocked.name
            steps += (Split(stage, name, (Blank.of(self._decision("depth")),)),)
            passes, reduction[reduction.index(name)] = [f"{name}.0"], f"{name}.1"
        last = reduction.pop()
        steps += (Split(stage, last, (Blank.of(self._decision("unroll")),)),)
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

    # Packing

    def _needs_zeros(self, operand: Operand, decided: dict[str, Any]) -> bool:
        axis, width = self.kernel.vector, decided[self._decision("registers")][-1]
        block = width * decided[self._decision(f"{axis.name}.tiles")]
        return self.kernel.padded and operand.vector and axis.extent % block > 0

    def _packing(self, operand: Operand, draft: Draft) -> Choice:
        """Whether to copy an operand, and where."""
        kernel = self.kernel
        pack = draft.nest.unused_name(f"{operand.tensor}.pack")
        while any(choice.name == pack for choice in draft.choices):  # another reader's
            pack += "'"
        shared = operand.reused and self._others()

        def options(decided: dict[str, Any]) -> list[str]:
            must = not operand.direct or self._needs_zeros(operand, decided)
            copies = [WHOLE] if operand.constant else []
            if not operand.constant and (shared or must):
                copies = [PER_BLOCK, WHOLE] if operand.vector else [PER_TILE, WHOLE]
            return copies if must else [*copies, IN_PLACE]

        def construct(context: Context) -> str:
            legal = options(context.decided)
            wanted = operand.vector and _is_plain(kernel, operand) and context.variant % 4 != 3
            return legal[0] if operand.constant or wanted else legal[-1]

        def steps(where: str) -> Steps:
            return () if where == IN_PLACE else self._pack(operand, pack, where)

        return Choice(pack, self.stage, "option", options, steps=steps, construct=construct)

    def _pack(self, operand: Operand, pack: str, where: str) -> Steps:
        kernel = self.kernel
        steps: Steps = (Pack(self.stage, operand.tensor, pack),)
        if operand.vector or operand.constant:
            steps += (Relayout(pack, self.stage),)
        if operand.vector:
            read = next(read for read in kernel.node.reads if read.tensor == operand.tensor)
            axes = [axis.name for axis in Pack.axes(kernel.node, read)]
            vector = kernel.vector.name
            steps += (Split(pack, vector, (self._tile_size(kernel.vector),)),)
            if after := axes[axes.index(vector) + 1 :]:
                steps += (Reorder(pack, (*after, f"{vector}.1")),)
            steps += (Annotate(pack, f"{vector}.1", "vectorize"),)
        if where == WHOLE:
            return steps
        row = self._tile_order()[-2:][0]
        if not self.blocked:
            block = self._hosts(self._block_order()[-1], 0)
            loop = block if where == PER_BLOCK else self._hosts(row, 1)
            return (*steps, ComputeAt(pack, self.host.name, loop))
        tile = f"{row.name}.0" if row in kernel.tiled else row.name
        loop = f"{self.blocked.name}.0" if where == PER_BLOCK else tile
        return (*steps, ComputeAt(pack, self.stage, loop))


def _is_plain(kernel: Microkernel, operand: Operand) -> bool:
    """Whether a pack is no larger than its tensor, as im2col is."""
    read = next(read for read in kernel.node.reads if read.tensor == operand.tensor)
    real = {axis.name for axis in Pack.axes(kernel.node, read)}
    return all(len(real & variables(index)) <= 1 for index in read.args)


def _depths(axis: Axis) -> list[int]:
    return [depth for depth in divisors(axis.extent) if 4 <= depth < axis.extent]


def _extent(axis: Axis) -> int:
    return axis.extent
