"""Packing for the register-tile rule: copying an operand into the order in which tiles read it."""

from functools import partial
from typing import Any

from ...ir.expr import variables
from ...ir.graph import Node
from ...ir.steps import Annotate, ComputeAt, Pack, Relayout, Reorder, Split, Steps
from ..choices import Choice, Context
from ..rule import Draft
from .macrokernel import BLOCKS, TILES, Macrokernel
from .microkernel import Operand
from .transposing import block

IN_PLACE, WHOLE, PER_BLOCK, PER_TILE = "no copy", "whole", "for each block", "for each tile"


def packing(macro: Macrokernel, operand: Operand, draft: Draft) -> Choice:
    """Whether to copy an operand, and where."""
    kernel = macro.kernel
    pack = pack_name(draft, operand)
    axes = {axis.name for axis in Pack.axes(kernel.node, operand.read)}
    im2col = any(len(axes & variables(index)) > 1 for index in operand.read.args)

    def options(decided: dict[str, Any]) -> list[str]:
        tiles = decided[macro.decision(f"{kernel.vector.name}.tiles")]
        tail = kernel.vector.length % (tiles * decided[macro.decision("registers")][-1])
        must = not operand.direct or (kernel.padded and operand.vector and tail)
        copies = [WHOLE] if operand.constant else []
        if not operand.constant and (must or (operand.reused and kernel.free)):
            copies = [PER_BLOCK, WHOLE] if operand.vector else [PER_TILE, WHOLE]
        return copies if must else [*copies, IN_PLACE]

    def construct(context: Context) -> str:
        wanted = operand.vector and not im2col and context.variant % 4 != 3
        return options(context.decided)[0 if operand.constant or wanted else -1]

    steps = partial(_pack, macro, operand, pack)
    return Choice(pack, macro.stage, "option", options, steps=steps, construct=construct)


def pack_name(draft: Draft, operand: Operand) -> str:
    pack = draft.nest.unused_name(f"{operand.read.tensor}.pack")
    while any(choice.name == pack for choice in draft.choices):  # another reader's
        pack += "'"
    return pack


def pack_steps(macro: Macrokernel, operand: Operand, pack: str, node: Node) -> Steps:
    """The copy of one of the node's operands, at the root."""
    kernel, vector = macro.kernel, macro.kernel.vector.name
    steps: Steps = (Pack(macro.stage, operand.read.tensor, pack),)
    if operand.vector or operand.constant:
        steps += (Relayout(pack, macro.stage),)
    if not operand.vector:
        return steps
    axes, lanes = [axis.name for axis in Pack.axes(node, operand.read)], f"{vector}.1"
    steps += (Split(pack, vector, (macro.tile_size(kernel.vector),)),)
    if after := axes[axes.index(vector) + 1 :]:
        steps += (Reorder(pack, (*after, lanes)),)
    if operand.along in after and not operand.constant:
        return steps + block(pack, [*after, lanes], operand.along, lanes, kernel.lanes)
    return (*steps, Annotate(pack, lanes, "vectorize"))


def _pack(macro: Macrokernel, operand: Operand, pack: str, where: str) -> Steps:
    if where == IN_PLACE:
        return ()
    steps = pack_steps(macro, operand, pack, macro.kernel.node)
    if where == WHOLE:
        return steps
    if macro.blocked:
        stage, whole, tiles = macro.stage, f"{macro.blocked.name}.0", macro.tile_loops()
    else:
        stage, whole, tiles = macro.consumer.name, macro.outer(BLOCKS)[-1], macro.outer(TILES)
    return (*steps, ComputeAt(pack, stage, whole if where == PER_BLOCK else tiles[-2:][0]))
