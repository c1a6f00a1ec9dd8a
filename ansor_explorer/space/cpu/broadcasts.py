"""A rule that spares a stage such as `x * scale + shift` the paper's tiling. Not in the paper.

The paper tiles any stage that reuses two of its inputs. Beside an operand that is read once, they
save nothing, and a tiled stage can no longer be the epilogue of the GEMM before it.
"""

from ...ir.nest import Stage
from ..ansor import analysis
from ..rule import ApplyAndStop, Draft, Rule, Skip, Verdict


class Broadcasts(Rule):
    name = "broadcasts"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if stage.node.reduce_axes or not analysis.has_data_reuse(stage):
            return Skip(f"{stage.name} is no elementwise stage with several broadcast operands.")
        reused = analysis.reused_inputs(stage)
        once = [read.tensor for read in stage.node.reads if read.tensor not in reused]
        if not once:
            return Skip(f"{stage.name} reuses all its operands, as an outer product does.")
        return ApplyAndStop(
            f"{stage.name} only broadcasts {' and '.join(reused)} over {once[0]}, which it reads "
            "once. It keeps its loops, and so can be the epilogue of its producer."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        return [draft]
