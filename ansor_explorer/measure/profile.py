"""What is measured of one program on demand: where its time goes, and what its steps bought."""

from collections import defaultdict
from math import prod
from typing import NamedTuple

from ..backend.lowering.statements import Origin
from ..errors import Error
from ..ir.bounds import Bounds
from ..ir.graph import Graph
from ..ir.nest import Nest
from ..ir.printing import text
from ..ir.steps import Annotate, Step, Steps
from ..journal.checks import checked_nest
from ..journal.events import RooflineMeasured

_MOST_SINGLY = 12
_MOST_UNROLLED = 256  # statements; a stage that has left its tile may have a million


class Samples(NamedTuple):
    """At each tick, the time since the last is split among the threads that are in a statement."""

    shares: dict[Origin, float]  # of the kernel's time; in the rest, no thread was in one
    threads: float  # how many were in one, on average
    ticks: int
    slowdown: float  # the time of a call while it was sampled, over that of the kernel alone
    disturbed: bool  # at many ticks, another process had a thread's core


class Profile(NamedTuple):
    latency_s: float
    cores: int
    peaks: RooflineMeasured | None
    samples: Samples | str  # or why there are none
    without: dict[Steps, float | str]  # the time without these steps over its own, or a failure


def ablations(graph: Graph, steps: Steps) -> dict[Steps, Steps]:
    """What is left without each step that the others can do without. Of many, a kind goes whole."""
    whole = checked_nest(graph, steps)
    shown, room = text(whole), max(_MOST_UNROLLED, _unrolled(whole))

    def rest(dropped: Steps) -> Steps | None:
        kept = tuple(step for step in steps if step not in dropped)
        try:
            nest = checked_nest(graph, kept)
            differs = text(nest) != shown or len(nest.stages) != len(whole.stages)
            differs |= any(
                a.vector_math != b.vector_math for a, b in zip(nest.stages, whole.stages)
            )
            return kept if differs and not Bounds(nest).ragged and _unrolled(nest) <= room else None
        except Error:
            return None

    singly = {(step,): kept for step in steps if (kept := rest((step,))) is not None}
    if len(singly) <= _MOST_SINGLY:
        return dict(singly.items())
    kinds = defaultdict[object, list[Step]](list)
    for (step,) in singly:
        kinds[step.annotation if isinstance(step, Annotate) else type(step)].append(step)
    groups = map(tuple, kinds.values())
    return {group: kept for group in groups if (kept := rest(group)) is not None}


def _unrolled(nest: Nest) -> int:
    bounds = Bounds(nest)
    return max(
        prod(bounds.extent(s, x) for s, x in nest.loops_of(stage.name) if x.annotation == "unroll")
        for stage in nest.computed
    )
