"""A rule that trades multiplications for additions in a 3×3 convolution. Not in the paper.

It only rewrites the stage. The other rules then schedule the matrix products that come of it.
"""

from dataclasses import replace

from ...ir.nest import Stage
from ...ir.steps import Inline, Reorder, Winograd
from ..ansor import analysis
from ..rule import Apply, Draft, Rule, Skip, Verdict

TRANSFORMING = 12
"""What it costs to take one element through a transform, in multiply-adds of a good kernel."""


class FewerProducts(Rule):
    name = "Winograd"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        node, conv = stage.node, Winograd.match(draft.nest, stage)
        if isinstance(conv, str):
            return Skip(f"{stage.name} {conv}.")
        if conv.weight.tensor not in draft.nest.fixed:
            return Skip(f"{conv.weight.tensor} is no constant, so every call would transform it.")
        channels, filters = conv.channel.extent, conv.filter.extent
        products, direct = 16 * conv.tiles * channels * filters, node.size * node.reduce_size
        if products + 16 * conv.tiles * TRANSFORMING * (channels + filters) > 0.9 * direct:
            return Skip(f"{stage.name} has too few channels or pixels to pay for the transforms.")
        return Apply(
            f"Neighbouring results of {stage.name} share work: in tiles of 2×2, with the weights "
            f"transformed ahead of time, it needs {products / direct:.0%} of the multiplications."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        before, draft = draft.nest, draft.then(Winograd(stage.name))
        added = {s.name.rpartition("_")[2]: s for s in draft.nest.stages if s.name not in before}
        a, b, *tiles, _ = (axis.name for axis in added["inputs"].node.axes)
        draft = draft.then(Reorder(added["inputs"].name, (*tiles, a, b)))  # read each pixel once
        if "image" in added:  # it copies anyway, so it can also do the padding
            source = draft.nest[added["image"].node.reads[0].tensor]
            alone = len(before.readers(source.name)) == 1 and not analysis.is_output(before, source)
            if source.has_loops and alone and not source.node.reduce_axes:
                draft = draft.then(Inline(source.name))
        return [replace(draft, revisit=added["products"].name)]
