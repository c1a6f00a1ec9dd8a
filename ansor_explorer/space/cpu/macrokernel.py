"""The loops around a microkernel, which BLIS calls the macrokernel, as steps with blanks."""

from dataclasses import dataclass
from math import prod

from ...ir.graph import Axis
from ...ir.nest import Stage
from ...ir.sizes import Blank
from ...ir.steps import Annotate, ComputeAt, Pad, Relayout, Reorder, Split, Steps
from .microkernel import Microkernel

BLOCKS, TILES, ELEMENTS = range(3)


@dataclass(frozen=True)
class Macrokernel:
    kernel: Microkernel
    consumer: Stage  # it takes over the outer loops, and its statement is the epilogue
    # In a fused group the consumer is the stage itself, and the group's tile its only block.
    blocked: Axis | None  # the reduction axis that is done in several passes, if one is

    @property
    def stage(self) -> str:
        return self.kernel.node.name

    @property
    def is_fused(self) -> bool:
        return self.consumer.name == self.stage

    def decision(self, what: str) -> str:
        return f"{self.stage}.{what}"

    def tile_size(self, axis: Axis) -> int | Blank:
        tiled = self.kernel.tiled
        return Blank.of(self.decision("registers"), tiled.index(axis)) if axis in tiled else 1

    def outer(self, level: int) -> list[str]:
        """The consumer's loops over the blocks, over a block's tiles or over a tile's elements."""
        kernel, axes = self.kernel, self.kernel.node.axes
        order = {
            BLOCKS: [*kernel.batch, kernel.vector, *kernel.free],
            TILES: [*kernel.batch, *kernel.free, kernel.vector],
            ELEMENTS: sorted(axes, key=lambda axis: axis.extent > 1),
        }
        return [f"{self.consumer.node.axes[axes.index(a)].name}.{level}" for a in order[level]]

    def tile_loops(self) -> list[str]:
        """The stage's own loops over a block's tiles."""
        kernel = self.kernel
        order = [*kernel.batch, *kernel.free, kernel.vector]
        if self.is_fused and kernel.vector.extent > prod(axis.extent for axis in kernel.free):
            order = [*kernel.batch, kernel.vector, *kernel.free]  # the smaller operand is reread
        return [f"{axis.name}.0" if axis in self.kernel.tiled else axis.name for axis in order]

    def steps(self) -> Steps:
        kernel, consumer = self.kernel, self.consumer.name
        steps: Steps = ()
        for axis, loop in zip(kernel.node.axes, self.consumer.node.axes):
            block = Blank.of(self.decision(f"{axis.name}.tiles")) if axis.extent > 1 else 1
            steps += (Split(consumer, loop.name, (block, self.tile_size(axis))),)
        loops = (*self.outer(BLOCKS), *self.outer(TILES), *self.outer(ELEMENTS))
        site = self.outer(BLOCKS if self.blocked else TILES)[-1]
        steps += (Reorder(consumer, loops), ComputeAt(self.stage, consumer, site))
        contiguous = kernel.vector == [axis for axis in kernel.node.axes if axis.extent > 1][-1]
        if contiguous:
            steps += (Annotate(consumer, loops[-1], "vectorize"),)
        steps += self.inner_loops()
        if kernel.padded:
            steps += (Pad(self.stage, (kernel.vector.name,)),)
        if self.blocked or not contiguous:
            steps += (Relayout(self.stage, self.stage),)
        return steps

    def inner_loops(self) -> Steps:
        kernel, stage = self.kernel, self.stage
        steps: Steps = tuple(Split(stage, a.name, (self.tile_size(a),)) for a in kernel.tiled)
        passes, reduction = [], [axis.name for axis in kernel.node.reduce_axes]
        if self.blocked:
            name = self.blocked.name
            steps += (Split(stage, name, (Blank.of(self.decision("depth")),)),)
            passes, reduction[reduction.index(name)] = [f"{name}.0"], f"{name}.1"
        last, lanes = reduction.pop(), f"{kernel.vector.name}.1"
        steps += (Split(stage, last, (Blank.of(self.decision("unroll")),)),)
        phased = [axis for axis in kernel.rows if kernel.period(axis) > 1]
        steps += tuple(Split(stage, f"{a.name}.1", (kernel.period(a),)) for a in phased)
        phases = [f"{axis.name}.1.1" for axis in phased]
        tile = [f"{last}.1", *(a.name + (".1.0" if a in phased else ".1") for a in kernel.rows)]
        unrolled = [*phases, *(name for name in reduction if name in dict(kernel.phases)), *tile]
        order = (*passes, *self.tile_loops(), *phases, *reduction, f"{last}.0", *tile, lanes)
        steps += (Reorder(stage, order), *(Annotate(stage, loop, "unroll") for loop in unrolled))
        return (*steps, Annotate(stage, lanes, "vectorize"))
