"""Packing for the register-tile rule: copying an operand into the order in which tiles read it."""

from __future__ import annotations

from typing import Any

from ...ir.expr import variables
from ...ir.steps import Annotate, ComputeAt, Pack, Relayout, Reorder, Split, Steps
from ..choices import Choice, Context
from ..rule import Draft
from .microkernel import Microkernel, Operand
from .tile_plan import TilePlan

IN_PLACE, WHOLE, PER_BLOCK, PER_TILE = "no copy", "whole", "for each block", "for each tile"


def packing(plan: TilePlan, operand: Operand, draft: Draft) -> Choice:
    """Whether to copy an operand, and where."""
    kernel = plan.kernel
    pack = draft.nest.unused_name(f"{operand.tensor}.pack")
    while any(choice.name == pack for choice in draft.choices):  # another reader's
        pack += "'"
    shared = operand.reused and plan.others()

    def options(decided: dict[str, Any]) -> list[str]:
        must = not operand.direct or _needs_zeros(plan, operand, decided)
        copies = [WHOLE] if operand.constant else []
        if not operand.constant and (shared or must):
            copies = [PER_BLOCK, WHOLE] if operand.vector else [PER_TILE, WHOLE]
        return copies if must else [*copies, IN_PLACE]

    def construct(context: Context) -> str:
        legal = options(context.decided)
        wanted = operand.vector and _is_plain(kernel, operand) and context.variant % 4 != 3
        return legal[0] if operand.constant or wanted else legal[-1]

    def steps(where: str) -> Steps:
        return () if where == IN_PLACE else _pack(plan, operand, pack, where)

    return Choice(pack, plan.stage, "option", options, steps=steps, construct=construct)


def _pack(plan: TilePlan, operand: Operand, pack: str, where: str) -> Steps:
    kernel = plan.kernel
    steps: Steps = (Pack(plan.stage, operand.tensor, pack),)
    if operand.vector or operand.constant:
        steps += (Relayout(pack, plan.stage),)
    if operand.vector:
        read = next(read for read in kernel.node.reads if read.tensor == operand.tensor)
        axes = [axis.name for axis in Pack.axes(kernel.node, read)]
        vector = kernel.vector.name
        steps += (Split(pack, vector, (plan.tile_size(kernel.vector),)),)
        if after := axes[axes.index(vector) + 1 :]:
            steps += (Reorder(pack, (*after, f"{vector}.1")),)
        steps += (Annotate(pack, f"{vector}.1", "vectorize"),)
    if where == WHOLE:
        return steps
    row = plan.tile_order()[-2:][0]
    if not plan.blocked:
        block = plan.hosts(plan.block_order()[-1], 0)
        loop = block if where == PER_BLOCK else plan.hosts(row, 1)
        return (*steps, ComputeAt(pack, plan.host.name, loop))
    tile = f"{row.name}.0" if row in kernel.tiled else row.name
    loop = f"{plan.blocked.name}.0" if where == PER_BLOCK else tile
    return (*steps, ComputeAt(pack, plan.stage, loop))


def _needs_zeros(plan: TilePlan, operand: Operand, decided: dict[str, Any]) -> bool:
    axis, width = plan.kernel.vector, decided[plan.decision("registers")][-1]
    block = width * decided[plan.decision(f"{axis.name}.tiles")]
    return plan.kernel.padded and operand.vector and axis.extent % block > 0


def _is_plain(kernel: Microkernel, operand: Operand) -> bool:
    """Whether a pack is no larger than its tensor, as im2col is."""
    read = next(read for read in kernel.node.reads if read.tensor == operand.tensor)
    real = {axis.name for axis in Pack.axes(kernel.node, read)}
    return all(len(real & variables(index)) <= 1 for index in read.args)
