"""The default policy's reductions on the GPU. Not in the paper.

Ansor gives each result one warp. A long row wants more threads than that, and a few very long rows
want more blocks than there are results.
"""

from dataclasses import replace

from ...ir.hardware import Hardware
from ...ir.nest import Stage
from ...ir.sizes import Blank, Length
from ...ir.steps import Rfactor
from ..ansor import analysis
from ..ansor.gpu_rules import CrossThreadReduction
from ..ansor.rules import reduction_sizes, splitting_obstacle
from ..choices import Choice, divisors
from ..rule import Apply, ApplyAndStop, Draft, Rule, Skip, Verdict
from .annotation import BUSY_THREADS, block_sizes, size_near

_TERMS_PER_THREAD = 8
_BLOCKS_PER_CORE = 4


class BlockReduction(CrossThreadReduction):
    """The cross-thread rule, with the number of threads left to the search."""

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if stage.role == "rfactor":
            return ApplyAndStop(f"each partial result in {stage.name} is the work of one block.")
        return super().condition(draft, stage)

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        return super().apply(replace(draft, promise=draft.promise + 1), stage)

    def threads(self, draft: Draft, stage: Stage) -> tuple[Draft, Length]:
        name, terms = f"{stage.name}.threads", stage.node.reduce_size
        sizes = block_sizes(terms, draft.hardware)
        ideal = min(BUSY_THREADS, terms // _TERMS_PER_THREAD)
        choice = Choice(
            name, stage.name, "tile", sizes, construct=lambda c: size_near(sizes, ideal, c.variant)
        )
        return draft.choosing(choice), Blank.of(name)


class ReductionAcrossBlocks(Rule):
    """One kernel reduces pieces of each row on every multiprocessor, and a second joins them."""

    name = "rfactor"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        node, nest = stage.node, draft.nest
        if obstacle := splitting_obstacle(stage):
            return obstacle
        if stage.role == "rfactor" or any(nest[r.tensor].role == "rfactor" for r in node.reads):
            return Skip(f"{stage.name} is one of two passes already.")
        sizes = reduction_sizes(stage)
        pieces = _pieces(stage, draft.hardware)
        if pieces == 1 or analysis.has_data_reuse(stage):
            return Skip(f"{sizes}: a second kernel would not pay.")
        return Apply(
            f"{sizes}, too few for {draft.hardware.cores} multiprocessors, so {pieces} blocks can "
            "share each of them."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        axes = tuple(axis.name for axis in stage.node.reduce_axes)
        length = stage.node.reduce_size // _pieces(stage, draft.hardware)
        split = draft.then(Rfactor(stage.name, axes, length, "outer"))
        return [replace(split, revisit=stage.name, promise=draft.promise + 1)]


def _pieces(stage: Stage, hardware: Hardware) -> int:
    node = stage.node
    if node.size >= hardware.cores:
        return 1
    most = min(
        _BLOCKS_PER_CORE * hardware.cores // node.size,
        node.reduce_size // (BUSY_THREADS * _TERMS_PER_THREAD),
    )
    return max(count for count in divisors(node.reduce_size) if count <= max(1, most))
