"""The rule that begins a fused sketch: dissolve the stages that need no loops. Not in the paper.

People write a stage for every line of the formula. A sum of three terms, or a value that is read
once, costs less inside its reader than in a buffer. What is left is then fused by `fusion.py`.
"""

from dataclasses import replace

from ...ir.expr import BRANCHES, Call, Expr, Op, is_float, reads, variables, walk
from ...ir.hardware import Hardware
from ...ir.instructions import instruction_of
from ...ir.narrow import as_one_read
from ...ir.nest import Nest, Stage
from ...ir.steps import Expand, Inline, Steps, Tensorize
from ...ir.steps.fusion import MOST_TERMS
from ..ansor import analysis
from ..rule import Apply, ApplyAndStop, Draft, Rule, Skip, Verdict
from ..space import MANY_STAGES, stage_count
from .groups import group_of

FUSED = "fused"
FEW = 4  # iterations that are always unrolled, and so share what they have in common
_FUNCTION, _STORE = 12, 3  # in operations, and in loads


class Dissolve(Rule):
    name = "dissolve"
    begins_family = True

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if draft.family and stage.inlined:
            return ApplyAndStop(f"{stage.name} has been written out where it is read.")
        scheduled = not all(isinstance(step, Tensorize) for step in draft.steps)
        if scheduled or draft.family or stage != draft.nest.stages[-1]:
            return Skip("It is asked once, for the whole graph.")
        if stage_count(draft.nest.graph) > MANY_STAGES:
            return Skip(f"Over {MANY_STAGES} stages are too many to weigh against one another.")
        steps, fused = _dissolving(draft.nest, draft.hardware), self.apply(draft, stage)[0].nest
        gone = [s.stage for s in steps if isinstance(s, Expand) or _is_costly(draft.nest[s.stage])]
        if gone:
            return Apply(
                f"{', '.join(dict.fromkeys(gone))} can be written out where it is read: it is a "
                "short reduction, or no element of it would be computed much more than once."
            )
        if any(not isinstance(group_of(fused, s, draft.hardware), str) for s in fused.computed):
            return Apply("Some stages can be computed tile by tile, once the cheap ones are gone.")
        return Skip("No stage would gain from being written out, or from a shared loop over tiles.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        if draft.family:
            return [draft]
        steps = _dissolving(draft.nest, draft.hardware)
        promise = draft.promise + sum(isinstance(step, Expand) for step in steps)
        return [replace(draft.then(*steps), family=FUSED, promise=promise, revisit=stage.name)]


def _dissolving(nest: Nest, hardware: Hardware) -> Steps:
    steps: Steps = ()
    for stage in nest.computed:
        node = stage.node
        contracts = len(analysis.reused_inputs(stage)) > 1
        short = node.reduce_size <= (FEW if contracts else MOST_TERMS) and node.size > MOST_TERMS
        linear = node.reducer and node.reducer.operator  # it names its accumulator once
        short = short and all(a.length < 2 * hardware.lanes(node.dtype) for a in node.reduce_axes)
        if (
            linear
            and short
            and not instruction_of(node)
            and not (node.hints.const_tensor or node.is_recurrent)
        ):
            steps += (Expand(stage.name),)
            nest = steps[-1].apply(nest)
    for name in reversed([stage.name for stage in nest.computed]):
        stage, consumers = nest[name], [nest[each].node for each in nest.consumers(name)]
        if (
            may_inline(nest, stage)
            and not stage.role
            and not any(map(_is_border, stage.node.walk()))
        ):
            feeds_reduction = any(consumer.reduce_axes for consumer in consumers)
            if uses(nest, stage) <= 1.05 or (feeds_reduction and is_cheaper_inline(nest, stage)):
                steps += (Inline(name),)
                nest = steps[-1].apply(nest)
    return steps


def may_inline(nest: Nest, stage: Stage) -> bool:
    node = stage.node
    if (
        node.reduce_axes
        or node.hints.stored
        or node.is_recurrent
        or stage.name in (*nest.graph.params, *nest.precomputed)
    ):
        return False
    return not (analysis.bloats(nest, stage) or nest.holds_any(stage))


def uses(nest: Nest, stage: Stage) -> float:
    """How often each element would be computed, if the stage were inlined."""
    count = 0
    for consumer in (nest[name].node for name in nest.consumers(stage.name)):
        for read in {read for read in nest.reads(consumer.name) if read.tensor == stage.name}:
            times = consumer.size * consumer.reduce_size
            for axis in consumer.axes if consumer.reduce_axes else ():
                if axis.extent <= FEW and axis.name not in variables(read):
                    times //= axis.extent
            count += times
    return count / stage.node.size


def is_cheaper_inline(nest: Nest, stage: Stage) -> bool:
    """Loads cost more than arithmetic, and those of a tensor that has other readers are shared."""
    body, times = nest.body(stage.name), uses(nest, stage)
    if as_one_read(body):
        return True
    loads = sum(1 / len(nest.readers(read.tensor)) for read in set(reads(body)))
    cost = loads + (operations(body) - len(set(reads(body)))) / 3
    return times * cost <= cost + _STORE + times


def operations(body: Expr) -> float:
    """Loads and arithmetic, with what is written twice counted once."""
    parts = set(walk(body))
    arithmetic = sum(isinstance(part, Op) and is_float(part.dtype) for part in parts)
    return len(set(reads(body))) + arithmetic + _FUNCTION * sum(isinstance(p, Call) for p in parts)


def _is_border(part: Expr) -> bool:
    return isinstance(part, Op) and part.op in BRANCHES and not reads(part.args[0])


def _is_costly(stage: Stage) -> bool:
    return analysis.inlining_obstacle(stage) is not None
