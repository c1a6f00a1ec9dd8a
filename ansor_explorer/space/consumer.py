"""A reduction that is tiled in registers needs a consumer to hold its outer loops."""

from ..ir.nest import Stage
from ..ir.steps import CacheWrite
from .ansor import analysis
from .rule import Draft


def with_consumer(draft: Draft, stage: Stage) -> tuple[Draft, Stage, Stage]:
    """The draft, the reduction, and the stage that takes its tiles, which may have to be added."""
    if consumer := analysis.fusible_consumer(draft.nest, stage):
        return draft, stage, consumer
    at, draft = draft.nest.index(stage.name), draft.then(CacheWrite(stage.name))
    return draft, draft.nest.stages[at], draft.nest.stages[at + 1]
