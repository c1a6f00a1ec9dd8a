"""How does its speed change with an open size, and which program serves which range?"""

from math import prod

from ...errors import Error
from ...ir.expr import show
from ...ir.formulas import value_of
from ...ir.open_sizes import at, described, points
from ...journal.events import TrialMeasured
from ...journal.state import RunState
from . import Json, Scene, view


@view
def sizes(scene: Scene, trial: int) -> Json:
    state, measured = scene.state, scene.trial(trial)
    if not measured.by_size_s:
        raise Error("This program has no time at any size.")
    nest, track = state.nest_of(measured), state.track_of(measured)
    every, extent = points(nest.graph), nest.others[0].extent if nest.others else None
    last, *others = (
        measured.parents if len(measured.parents) == 1 + len(nest.others) > 1 else [trial]
    )
    curves = [
        {"name": f"#{each.trial}", "trial": each.trial, "seconds": by_size(state, each)}
        for each in map(scene.trial, dict.fromkeys([trial, *others, last]))
    ]
    for each in track.timed_baselines:
        if each.by_size_s and (raw_s := track.raw_baselines[each.kind].latency_s):
            seconds = [s * (each.latency_s or 0) / raw_s for s in each.by_size_s]
            curves.append({"name": each.name, "trial": None, "seconds": seconds})
    return {
        "label": show(extent) if extent else " × ".join(size.name for size in nest.graph.sizes),
        "points": [
            {
                "name": described(each),
                "at": value_of(extent, each) if extent else prod(each.values()),
                "flops": at(nest.graph, each).flops,
            }
            for each in every
        ],
        "curves": [curve for curve in curves if curve["seconds"]],
        "ranges": [
            {"trial": number, "upTo": other and other.up_to}
            for number, other in zip([*others, last], [*nest.others[: len(others)], None])
        ],
    }


def by_size(state: RunState, trial: TrialMeasured) -> list[float]:
    """Their geometric mean is the one time that the trial has everywhere."""
    scale = (state.latency_of(trial) or 0) / (trial.latency_s or 1)
    return [seconds * scale for seconds in trial.by_size_s]
