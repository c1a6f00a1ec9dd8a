"""The derivation rules that Ansor adds for GPUs. Its tiling rules serve both kinds of machine."""

from dataclasses import replace

from ...ir.expr import Var
from ...ir.indices import affine
from ...ir.nest import Nest, Stage
from ...ir.sizes import Length
from ...ir.spans import Span, span_of
from ...ir.steps import Annotate, CacheRead, ComputeAt, Split
from ..rule import Apply, ApplyAndStop, Draft, Rule, Skip, Verdict
from . import analysis
from .annotation import fused
from .gpu_kernels import THREAD, reduces_across_threads, root_of, thread_count
from .rules import reduction_sizes, splitting_obstacle


class AddSharedCache(Rule):
    """The threads of a block copy an operand's tile to shared memory, and all read it there."""

    name = "cache read"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if stage.scope == "shared":
            return Skip(f"{stage.name} is in shared memory already.")
        readers = _tiled_readers(draft.nest, stage)
        if not readers:
            return Skip(f"no tiled reduction reads {stage.name}.")
        obstacles = [sharing_obstacle(reader, stage) for reader in readers]
        if all(obstacles):
            return Skip(f"{stage.name} stays in global memory: {obstacles[0]}.")
        names = " and ".join(r.name for r, obstacle in zip(readers, obstacles) if not obstacle)
        return ApplyAndStop(
            f"the threads of {names} read one tile of {stage.name}, which a block fetches once."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        for reader in _tiled_readers(draft.nest, stage):
            if not sharing_obstacle(reader, stage):
                cache = draft.nest.unused_name(f"{stage.name}.shared")
                outer = [x for x in reader.loops if x.reduce and x.name.endswith(".0")]
                draft = draft.then(
                    CacheRead(stage.name, "shared", (reader.name,)),
                    ComputeAt(cache, reader.name, outer[-1].name),
                )
        return [replace(draft, revisit=stage.name)]


class SpecialComputeLocation(Rule):
    """Gather the operand of a Winograd transform into registers, just before its unrolled loops."""

    name = "special location"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        node, consumers = stage.node, draft.nest.consumers(stage.name)
        simple = stage.has_loops and node.reads and not (node.reduce_axes or stage.site)
        if not simple or analysis.is_output(draft.nest, stage):
            return Skip(f"{stage.name} is not a plain intermediate that reads other tensors.")
        if len(consumers) != 1 or not draft.nest[consumers[0]].node.hints.const_tensor:
            return Skip(f"{stage.name} does not feed just one transform by a table of constants.")
        if draft.nest[consumers[0]].loops[0].annotation:
            return Skip(f"every loop of {consumers[0]} is unrolled.")
        return ApplyAndStop(
            f"the unrolled loops of {consumers[0]} read each element of {stage.name} many times."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        consumer = draft.nest[draft.nest.consumers(stage.name)[0]]
        rolled = [loop for loop in consumer.loops if loop.annotation != "unroll"]
        return [draft.then(ComputeAt(stage.name, consumer.name, rolled[-1].name))]


class CrossThreadReduction(Rule):
    """The threads of a warp share one reduction, and then combine their partial results."""

    name = "cross-thread"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        node, hardware = stage.node, draft.hardware
        if obstacle := splitting_obstacle(stage):
            return obstacle
        sizes = reduction_sizes(stage)
        if analysis.has_data_reuse(stage):
            if node.size >= node.reduce_size or node.size > hardware.max_threads_per_block:
                return Skip(f"{sizes}: its results alone can keep the threads busy.")
        elif node.reduce_size <= max(1, hardware.warp_size):
            return Skip(f"{sizes}, too few to share among a warp of {hardware.warp_size}.")
        return Apply(f"{sizes}, so a block's threads can share the terms of one result.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        root, depth = _row_consumer(draft.nest, stage)
        threads = thread_count(draft.nest, root) if root and root.tilings else None
        if threads is None:
            draft, threads = self.threads(draft, stage)
        fuse, loop = fused(stage.name, [axis.name for axis in stage.node.reduce_axes])
        draft = draft.then(*fuse, *_among(threads, stage, loop))
        if root is None:
            return [draft]
        if not root.tilings:
            last = root.loops[-1].name
            if depth < len(root.loops):  # the same threads go on to finish the row
                draft = draft.then(*_among(threads, root, last))
            else:
                draft = draft.then(Split(root.name, last, (1,)))
        row = draft.nest[root.name].loops[depth - 1]
        return [draft.then(ComputeAt(stage.name, root.name, row.name))]

    def threads(self, draft: Draft, stage: Stage) -> tuple[Draft, Length]:
        """How many threads share the reduction."""
        return draft, draft.hardware.warp_size


def sharing_obstacle(reader: Stage, source: Stage) -> str | None:
    """Why one tile of the source cannot serve a block of the reader, if it cannot."""
    found = [read for read in reader.node.reads if read.tensor == source.name]
    if source.node.size == 1:
        return "it is a single number"
    whole = {a.name: Span({}, 0, a.extent - 1) for a in reader.node.axes + reader.node.reduce_axes}
    if any(span_of(index, whole, 1).ragged for read in found for index in read.args):
        return f"the part of it that a tile of {reader.name} reads cannot be told beforehand"
    if len({tuple(affine(index)[0] for index in read.args) for read in found}) > 1:
        return f"{reader.name} reads several parts of it at once"
    return None


def _among(threads: Length, stage: Stage, loop: str) -> tuple[Split, Annotate]:
    return Split(stage.name, loop, (threads,)), Annotate(stage.name, f"{loop}.1", THREAD)


def _tiled_readers(nest: Nest, stage: Stage) -> list[Stage]:
    readers = (nest[name] for name in nest.readers(stage.name))
    return [
        reader
        for reader in readers
        if analysis.has_data_reuse(reader)
        and any(loop.reduce and loop.name.endswith(".0") for loop in reader.loops)
        and not reduces_across_threads(reader)
    ]


def _row_consumer(nest: Nest, stage: Stage) -> tuple[Stage | None, int]:
    """The stage whose kernel can take this reduction in, and how many outer loops they share."""
    consumers = [nest[name] for name in nest.consumers(stage.name)]
    roots = {root_of(nest, consumer).name for consumer in consumers}
    if len(roots) != 1 or analysis.is_output(nest, stage) or stage.role == "rfactor":
        return None, 0
    root = nest[roots.pop()]
    attached = [s for s in nest.stages if s.site and s.site.stage == root.name]
    free = not root.tilings or (attached and all(map(reduces_across_threads, attached)))
    if root.node.reduce_axes or root.node.is_recurrent or analysis.has_data_reuse(root) or not free:
        return None, 0
    depth = min(_common_outer_loops(nest, stage, consumer) for consumer in consumers)
    if any(loop.annotation == THREAD for loop in root.loops):
        depth = min(depth, len(root.node.axes) - 1)
    return (root, depth) if depth else (None, 0)


def _common_outer_loops(nest: Nest, stage: Stage, consumer: Stage) -> int:
    """How many leading axes the consumer reads of the stage by its own axes of the same place."""
    limit = len(nest.loops_around(consumer.name)) if consumer.site else len(consumer.node.axes)
    found = [read for read in nest.reads(consumer.name) if read.tensor == stage.name]
    for at, (own, theirs) in enumerate(zip(stage.node.axes, consumer.node.axes[:limit])):
        same = all(affine(read.args[at]) == affine(Var(theirs.name)) for read in found)
        if own.extent != theirs.extent or not (same or own.extent == 1):
            return at
    return min(limit, len(stage.node.axes))
