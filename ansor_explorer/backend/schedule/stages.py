"""The first half of a schedule: one block for each stage of the final nest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...errors import StepError
from ...ir.bounds import Bounds
from ...ir.expr import Var, variables
from ...ir.graph import Graph
from ...ir.hardware import Hardware
from ...ir.layout import stored_shape
from ...ir.nest import Nest, Stage
from ...ir.steps import CacheRead, CacheWrite, Pack, Rfactor, Steps
from .script import Script

SPARE = ""


@dataclass
class Block:
    """A stage's block, and the orders in which TVM keeps its axes.

    TVM may keep variables of extent 1 that the stage does not have. They are named `SPARE`.
    """

    handle: Any
    variables: list[str]  # its iteration variables; `compute_at` makes its loops in this order
    root_loops: list[str]  # its loops, as long as it has not been moved
    dimensions: list[str]  # those of its buffer

    @classmethod
    def of(cls, handle: Any, stage: Stage) -> Block:
        space = [axis.name for axis in stage.node.axes]
        axes = space + [axis.name for axis in stage.node.reduce_axes]
        return cls(handle, axes, axes, space)

    def loops(self, script: Script, attached: bool = False) -> dict[str, Any]:
        axes = self.variables if attached else self.root_loops
        if not axes:
            return {}
        loops = script.call("get_loops", self.handle, to=[axis or "unit" for axis in axes])
        groups: dict[str, list[Any]] = {}
        for at, loop in enumerate(loops):  # a spare loop is fused with a real one beside it
            owner = next(filter(None, [*axes[at:], *reversed(axes)]))
            groups.setdefault(owner, []).append(loop)
        return {
            axis: script.call("fuse", *group, to=axis) if len(group) > 1 else group[0]
            for axis, group in groups.items()
        }


def add_stages(
    script: Script, graph: Graph, bounds: Bounds, steps: Steps, hardware: Hardware
) -> dict[str, Block]:
    stages = _Stages(script, Nest.naive(graph))
    script.comment("Add, pad and inline stages")
    if any(isinstance(step, Rfactor) for step in steps):  # it fails beside a block with no loop
        for block in stages.blocks.values():
            if not block.variables:
                script.call("add_unit_loop", block.handle)
    for step in steps:
        if isinstance(step, CacheWrite | CacheRead | Pack | Rfactor):
            stages.add(step)
    final = [stage for stage in bounds.nest.stages if not stage.node.is_input]
    for stage in final:
        if stage.name not in stages.nest or stages.nest[stage.name].node != stage.node:
            raise StepError(f"A TVM schedule cannot say the step that makes {stage.name}.")
        if stage.padded:
            stages.pad(stage, stored_shape(bounds, stage))
    for stage in reversed(final):
        if stage.inlined:
            script.call("compute_inline", stages.blocks.pop(stage.name).handle)
    # On a CPU all stay "global": only those does TVM put on the stack, if they are small.
    for stage in final if hardware.kind == "gpu" else ():
        scope = "local" if stage.site and stage.scope == "global" else stage.scope
        if stage.has_loops and scope != "global":
            script.call("set_scope", stages.blocks[stage.name].handle, 0, scope)
    return stages.blocks


class _Stages:
    def __init__(self, script: Script, nest: Nest) -> None:
        self.call, self.script, self.nest = script.call, script, nest
        self.blocks = {
            stage.name: Block.of(self.call("get_sblock", stage.name, to=stage.name), stage)
            for stage in nest.computed
        }

    def add(self, step: CacheWrite | CacheRead | Pack | Rfactor) -> None:
        before = self.nest
        self.nest = step.apply(before)
        added = next(stage for stage in self.nest.stages if stage.name not in before)
        blocks = self.blocks
        match step:
            case CacheWrite(name):
                copy = self.call("cache_write", blocks[name].handle, 0, "global", to=f"{name}_out")
                blocks[added.name], blocks[name] = blocks[name], Block.of(copy, self.nest[name])
            case CacheRead(name, _, readers):
                handles = [blocks[reader].handle for reader in readers]
                at = self._read_index(readers[0], name)
                copy = self.call("cache_read", handles[0], at, "global", handles, to=added.name)
                blocks[added.name] = Block.of(copy, added)
            case Pack(name, tensor):
                at = self._read_index(name, tensor)
                copy = self._reindex(name, tensor, added.name)
                known = self._variable_names(blocks[name])
                region = self.script.schedule.get(blocks[name].handle).reads[at].region
                own = {axis.name for axis in added.node.axes}
                found = [known[index.min.name] for index in region]
                axes = [axis if axis in own else SPARE for axis in found]
                blocks[added.name] = Block(copy, axes, axes, axes)
            case Rfactor():
                self._rfactor(step, added)

    def pad(self, stage: Stage, shape: dict[str, int]) -> None:
        """TVM pads only a block that indexes by plain variables, so make it one for a moment."""
        grown = {axis.name for axis in stage.node.axes if shape[axis.name] > axis.extent}
        if not grown:
            return
        block, reads = self.blocks[stage.name], dict.fromkeys(stage.node.reads)
        passing = {
            read.tensor: self._reindex(stage.name, read.tensor, "plain")
            for read in reads
            if self.nest[read.tensor].role != "pack"
            and len({index for index in read.args if isinstance(index, Var)}) < len(read.args)
        }
        places = {
            read.tensor: self._read_index(stage.name, passing.get(read.tensor, read.tensor))
            for read in reads
        }
        self.call("pad_einsum", block.handle, [shape.get(axis, 1) for axis in block.variables])
        for read in reads:
            temporary = [passing[read.tensor]] if read.tensor in passing else []
            if grown & variables(read):
                padded = self._producer(block, places[read.tensor], read.tensor)
                if self.nest[read.tensor].role == "pack":
                    pack = self.blocks[read.tensor]
                    temporary, pack.handle = [pack.handle], padded
                else:
                    temporary.append(padded)
            for handle in temporary:
                self.call("compute_inline", handle)
        (crop,) = self.call("get_consumers", block.handle, to=["crop"])
        self.call("compute_inline", crop)

    def _rfactor(self, step: Rfactor, partial: Stage) -> None:
        block, final = self.blocks[step.stage], self.nest[step.stage]
        loops, known = block.loops(self.script), self._variable_names(block)
        source = [loops[axis] for axis in step.axes]
        fused = self.call("fuse", *source, to="fused") if len(source) > 1 else source[0]
        outer, inner = self.call("split", fused, [None, step.factor], to=["outer", "inner"])
        space, kept = block.dimensions, partial.node.axes[-1].name
        loop = outer if step.keep == "outer" else inner
        handle = self.call("rfactor", loop, len(space), to=partial.name)

        reduced = partial.node.reduce_axes[
            [a for a in block.root_loops if a not in space].index(step.axes[0])
        ].name

        def split(axes: list[str], pieces: list[str]) -> list[str]:
            at = axes.index(step.axes[0])
            return axes[:at] + pieces + [axis for axis in axes[at:] if axis not in step.axes]

        pieces = [kept, reduced] if step.keep == "outer" else [reduced, kept]
        root_loops = split(block.root_loops, pieces)
        _, *others = (
            known.get(v.var.name, reduced) for v in self.script.schedule.get(handle).iter_vars
        )
        variables_ = [kept, *(SPARE if axis in step.axes else axis for axis in others)]
        self.blocks[partial.name] = Block(handle, variables_, root_loops, [*space, kept])
        self.blocks[final.name] = Block(
            block.handle,
            [kept, *(axis for axis in block.variables if axis in space)],
            [axis for axis in root_loops if axis in (*space, kept)],
            space,
        )

    def _variable_names(self, block: Block) -> dict[str, str]:
        """From TVM's name for each iteration variable to ours."""
        theirs = self.script.schedule.get(block.handle).iter_vars
        return dict(zip((variable.var.name for variable in theirs), block.variables))

    def _reindex(self, reader: str, tensor: str, name: str) -> Any:
        at = self._read_index(reader, tensor)
        return self.call("reindex", self.blocks[reader].handle, ("read", at), to=name)

    def _read_index(self, reader: str, tensor: Any) -> int:
        """The place among a block's reads of a tensor, given by its name or its producer."""
        get = self.script.schedule.get
        producer = self.blocks[tensor].handle if tensor in list(self.blocks) else tensor
        name = tensor if isinstance(producer, str) else get(producer).writes[0].source.name
        return [read.source.name for read in get(self.blocks[reader].handle).reads].index(name)

    def _producer(self, block: Block, read: int, name: str) -> Any:
        get = self.script.schedule.get
        buffer = get(block.handle).reads[read].source
        count = len(self.script.schedule.get_producers(block.handle))
        found = self.call("get_producers", block.handle, to=[f"{name}_source"] * count)
        return next(each for each in found if get(each).writes[0].source.same_as(buffer))
