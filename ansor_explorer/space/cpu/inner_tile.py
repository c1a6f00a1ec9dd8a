"""The microkernel of a reduction that sits in a fused group's tile, which is then its block."""

from dataclasses import replace

from msgspec.structs import replace as changed

from ...ir.expr import dtype_bytes
from ...ir.graph import Axis
from ...ir.nest import Stage
from ...ir.steps import ComputeAt, Relayout, Steps
from ..choices import Choice
from ..rule import Draft
from .macrokernel import Macrokernel
from .microkernel import Microkernel, Operand, Ranking, legal_tiles, microkernels
from .packing import IN_PLACE, PER_BLOCK, WHOLE, pack_name, pack_steps
from .register_tile import deepest, sizes


def inner_kernel(draft: Draft, stage: Stage) -> Microkernel | None:
    """For a typical tile, along its last axis that allows one. The buffer has no room to pad."""
    extents = draft.members[stage.name].extents
    axes = tuple(Axis(axis.name, extent) for axis, extent in zip(stage.node.axes, extents))
    part = replace(stage, node=changed(stage.node, axes=axes))
    kernels = [replace(k, padded=False) for k in microkernels(draft.nest, part, draft.hardware)]
    return next((kernel for kernel in kernels if legal_tiles(kernel)), None)


def with_microkernel(draft: Draft, kernel: Microkernel, ranking: Ranking) -> Draft:
    stage, axis = draft.nest[kernel.node.name], deepest(kernel.node)
    panel = ranking.best_tiles(kernel)[0][-1] * kernel.node.reduce_size
    spills = panel * dtype_bytes(kernel.node.dtype) > draft.hardware.l1_bytes
    macro = Macrokernel(kernel, stage, axis if spills else None)
    draft = draft.choosing(*sizes(macro, ranking)).then(*macro.inner_loops())
    last = [axis.name for axis in stage.node.axes if axis.extent > 1][-1]
    if kernel.vector.name != last and stage.name not in draft.nest.graph.params:
        draft = draft.then(Relayout(stage.name, stage.name))
    for operand in kernel.operands:
        if operand.packable and operand.vector and (operand.reused or not operand.direct):
            draft = draft.choosing(_packing(draft, macro, operand))
    return draft


def _packing(draft: Draft, macro: Macrokernel, operand: Operand) -> Choice:
    kernel, node, member = macro.kernel, macro.consumer.node, draft.members[macro.stage]
    pack, source = pack_name(draft, operand), draft.nest[operand.read.tensor]
    cut = {axis.name for axis, n in zip(node.axes, member.extents) if n < axis.extent}
    computed = [source.name, *(read.tensor for read in draft.nest.reads(source.name))]
    places = [PER_BLOCK, WHOLE] if cut <= operand.axes else [WHOLE, PER_BLOCK]
    if operand.constant or not draft.members.keys().isdisjoint(computed):
        places = [WHOLE if operand.constant else PER_BLOCK]
    if operand.direct:  # rows that a tile reads whole are a panel already
        narrow = source.node.shape[-1] <= 8 * kernel.lanes
        places.insert(0 if narrow else len(places), IN_PLACE)

    def steps(place: str) -> Steps:
        copying = pack_steps(macro, operand, pack, node) * (place != IN_PLACE)
        site = ComputeAt(pack, member.root, member.placing.loop)  # type: ignore[attr-defined]
        return (*copying, site) if place == PER_BLOCK else copying

    return Choice(pack, macro.stage, "option", places, steps, construct=lambda _: places[0])
