"""What might a sketch become? One random way to fill in its blanks."""

from random import Random

from ...ir.steps import replay
from .. import listing
from . import Json, Scene, view


@view
def sample(scene: Scene, task: int, sketch: int, seed: int) -> list[Json]:
    track = scene.track(task)
    chosen = scene.space(track, track.tree).sketches[sketch]
    (candidate,) = chosen.sample(1, Random(seed))
    search = scene.state.search_on(track.target)
    nest = replay(chosen.nest.graph, candidate.steps)
    return listing.lines(nest, search.hardware if search else None, chosen.nest)
