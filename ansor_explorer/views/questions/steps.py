"""How was it made? The nest after each of its steps."""

from ...errors import Error, StepError
from ...ir.nest import Nest
from .. import listing
from . import Json, Scene, view


@view
def steps(scene: Scene, trial: int) -> list[Json]:
    measured = scene.trial(trial)
    taken = scene.state.steps_of(measured)
    try:
        nest = Nest.naive(scene.state.nest_of(measured).graph)
    except Error:  # a log without its definition
        return [{"step": str(step), "lines": []} for step in taken]
    frames: list[Json] = [{"step": "the naive nest, as defined", "lines": listing.lines(nest)}]
    for step in taken:
        nest = step.apply(nest)
        try:
            lines = listing.lines(nest)
        except StepError:  # it is a whole program again only after a later step
            lines = frames[-1]["lines"]
        frames.append({"step": str(step), "lines": lines})
    return frames
