"""One form of the register-tile rule's nest: the names of its loops and decisions."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.graph import Axis
from ...ir.nest import Stage
from ...ir.sizes import Blank
from .microkernel import Microkernel


@dataclass(frozen=True)
class TilePlan:
    kernel: Microkernel
    host: Stage  # the consumer, which takes over the outer loops
    blocked: Axis | None  # the reduction axis that is done in several passes, if one is

    @property
    def stage(self) -> str:
        return self.kernel.node.name

    def decision(self, what: str) -> str:
        return f"{self.stage}.{what}"

    def tile_size(self, axis: Axis) -> int | Blank:
        tiled = self.kernel.tiled
        return Blank.of(self.decision("registers"), tiled.index(axis)) if axis in tiled else 1

    def hosts(self, axis: Axis, level: int) -> str:
        """The host's loop over this axis: 0 blocks, 1 the tiles of a block, 2 within a tile."""
        return f"{self.host.node.axes[self.kernel.node.axes.index(axis)].name}.{level}"

    def others(self) -> list[Axis]:
        kernel = self.kernel
        return [a for a in kernel.node.axes if a != kernel.vector and a not in kernel.batch]

    def block_order(self) -> list[Axis]:
        return [*self.kernel.batch, self.kernel.vector, *self.others()]

    def tile_order(self) -> list[Axis]:
        return [*self.kernel.batch, *self.others(), self.kernel.vector]
