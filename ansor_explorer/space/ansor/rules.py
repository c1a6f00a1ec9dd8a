"""The derivation rules of the Ansor paper (table 1), with its rule for constant tensors."""

from dataclasses import replace

from ...ir.nest import Stage
from ...ir.sizes import Blank
from ...ir.steps import Annotate, CacheWrite, Inline, Reorder, Rfactor
from ..choices import tile_choice
from ..rule import Apply, ApplyAndStop, Draft, Rule, Skip, Verdict
from . import analysis, tiling

CPU_STRUCTURE = "SSRSRS"
GPU_STRUCTURE = "SSSRRSRS"


class SkipStage(Rule):
    """Rule 1: go on to the stage before."""

    name = "skip"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if stage.node.is_input:
            return Apply(f"{stage.name} is an input: there is nothing to schedule.")
        return Apply(f"{stage.name} can keep its loops as they are.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        return [draft]


class AlwaysInline(Rule):
    """Rule 2: a cheap elementwise stage disappears into its readers."""

    name = "inline"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not stage.has_loops:
            return Skip(f"{stage.name} has no loops.")
        if analysis.is_output(draft.nest, stage):
            return Skip(f"{stage.name} is an output, so it has to be stored.")
        if stage.node.reduce_axes:
            return Skip(f"{stage.name} has a reduction.")
        if stage.site or stage.tilings:
            return Skip(f"{stage.name} has been given its loops already.")
        strict = draft.hardware.kind == "cpu" or stage.node.hints.stored
        if strict and (obstacle := analysis.inlining_obstacle(stage)):
            return Skip(f"{stage.name} keeps its own loops: {obstacle}.")
        if analysis.bloats(draft.nest, stage):
            return Skip(f"{stage.name} would make the body of its reader too large.")
        return ApplyAndStop(f"{stage.name} is cheaper to compute where it is read than to store.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        return [draft.then(Inline(stage.name))]


class MultiLevelTiling(Rule):
    """Rule 3: tile a stage that reuses data."""

    name = "tile"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not analysis.has_data_reuse(stage):
            return no_reuse(stage)
        return ApplyAndStop(f"{reuse(stage)}, and {structure(draft)} tiles keep that data close.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        return [tiling.tile(draft, stage, structure(draft))]


class MultiLevelTilingWithFusion(Rule):
    """Rule 4: tile a stage, and hand each finished tile straight to its consumer."""

    name = "tile and fuse"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not analysis.has_data_reuse(stage):
            return no_reuse(stage)
        consumer = analysis.fusible_consumer(draft.nest, stage)
        if consumer is None:
            return Skip(f"{stage.name} has no single consumer that reads it element by element.")
        reason = f"{reuse(stage)}, and {consumer.name} can take each tile while it is in cache."
        must = stage.role == "cache_write" or draft.hardware.kind == "gpu"
        return ApplyAndStop(reason) if must else Apply(reason)

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        consumer = analysis.fusible_consumer(draft.nest, stage)
        assert consumer is not None
        tiled = tiling.tile(draft, stage, structure(draft))
        return [
            tiling.fuse_into(tiled, stage, consumer, level, structure(draft)).labelled(
                f"at level {level}"
            )
            for level in ((1, 2) if draft.hardware.kind == "cpu" else (3,))
        ]


class AddCacheStage(Rule):
    """Rule 5: accumulate a tile locally, then copy it out."""

    name = "cache write"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not analysis.has_data_reuse(stage):
            return no_reuse(stage)
        if consumer := analysis.fusible_consumer(draft.nest, stage):
            return Skip(f"{stage.name} can already be fused into {consumer.name}.")
        reason = f"{reuse(stage)}, but has no consumer to fuse its tiles into."
        return Apply(reason) if draft.hardware.kind == "cpu" else ApplyAndStop(reason)

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        cached = draft.then(CacheWrite(stage.name))
        return [replace(cached, revisit=cached.nest.stages[draft.nest.index(stage.name)].name)]


class ReductionFactorization(Rule):
    """Rule 6: make part of a reduction a space loop, which can run in parallel."""

    name = "rfactor"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if obstacle := splitting_obstacle(stage):
            return obstacle
        if any(axis.formula for axis in stage.node.reduce_axes):
            return Skip(
                f"the reduction of {stage.name} has an open length, which no factor divides."
            )
        sizes = reduction_sizes(stage)
        if not analysis.has_more_reduction_parallel(stage, draft.hardware):
            return Skip(f"{sizes}: its space loops can keep {draft.hardware.cores} cores busy.")
        return Apply(f"{sizes}, so there is parallel work to be had in the reduction.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        name, axes = f"{stage.name}.rfactor", tuple(axis.name for axis in stage.node.reduce_axes)
        draft = draft.choosing(tile_choice(name, stage.name, stage.node.reduce_size, 2, True))
        outer = draft.then(Rfactor(stage.name, axes, Blank.of(name, 1), "outer"))
        inner = draft.then(Rfactor(stage.name, axes, Blank.of(name, 1), "inner"))
        partial = inner.nest.stages[draft.nest.index(stage.name)]
        *_, kept, reduced = partial.loops
        inner = inner.then(Reorder(partial.name, (reduced.name, kept.name)))
        return [outer.labelled("for threads"), inner.labelled("for vectors")]


class SimplifyConstTensor(Rule):
    """Unroll the loops over a table of constants, so that its zeros and ones fold away."""

    name = "constant tensor"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not stage.node.hints.const_tensor:
            return Skip(f"{stage.name} is not marked as indexing a table of constants.")
        return ApplyAndStop(f"{stage.name} indexes a table of constants, which unrolling removes.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        unrolled = [x.name for x in stage.loops if x.name in stage.node.hints.const_tensor]
        tiled = [x.name for x in stage.loops if x.name not in unrolled]
        for loop in tiled:
            draft = draft.tile(stage.name, loop, 2)
        order = (*(f"{loop}.{level}" for level in (0, 1) for loop in tiled), *unrolled)
        marks = (Annotate(stage.name, loop, "unroll") for loop in unrolled)
        return [draft.then(*marks, Reorder(stage.name, order))]


SIMPLIFYING = (AlwaysInline(), SimplifyConstTensor())
TILING = (AddCacheStage(), MultiLevelTilingWithFusion(), MultiLevelTiling(), SkipStage())
"""The rules are asked in this order, with those for reductions between the two groups."""


def structure(draft: Draft) -> str:
    return CPU_STRUCTURE if draft.hardware.kind == "cpu" else GPU_STRUCTURE


def reuse(stage: Stage) -> str:
    return f"{stage.name} reads each element of {' and '.join(analysis.reused_inputs(stage))} often"


def reduction_sizes(stage: Stage) -> str:
    return f"{stage.name} has {stage.node.size:,} results of {stage.node.reduce_size:,} terms each"


def no_reuse(stage: Stage) -> Skip:
    if stage.node.is_input:
        return Skip(f"{stage.name} is an input.")
    return Skip(f"{stage.name} reuses too little data for tiles to save any memory traffic.")


def splitting_obstacle(stage: Stage) -> Skip | None:
    """Why the stage's reduction cannot be done in parts, if it cannot."""
    if stage.node.reducer is None:
        return Skip(f"{stage.name} has no reduction.")
    if stage.role == "cache_write":
        return Skip(f"{stage.name} is a write cache, made to be tiled.")
    if not stage.node.reducer.is_splittable:
        return Skip(
            f"the reducer of {stage.name} is not a plain sum, product, minimum or maximum, "
            "so partial results could change the answer."
        )
    return None
