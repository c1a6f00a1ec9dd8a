"""Sketches as the arms of a bandit: each family gets a fair first try, and results decide the rest.

Not in the paper, which draws from all sketches alike.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..space.sketch import Sketch
from .task import TaskSearch

FAVOUR = 6
"""How much likelier an untried sketch is for each stage that it fits to the hardware."""

GREED = 4


def merits(task: TaskSearch, sketches: Sequence[Sketch]) -> dict[Sketch, float]:
    """From 0 to 1: what a sketch may yet reach, as a share of the best speed, to a power.

    The fewer trials it has had, the more is hoped. Untried sketches share their family's merit.
    """
    trials, speeds = Counter[Sketch](), defaultdict[Sketch, float](float)
    for trial, candidate in task.measured.items():
        trials[candidate.sketch] += 1
        if (latency_s := task.latencies.get(trial)) and task.best_s:
            speeds[candidate.sketch] = max(speeds[candidate.sketch], task.best_s / latency_s)
    found = {s: min(1, speeds[s] * (1 + trials[s] ** -0.5)) ** GREED for s in sketches if trials[s]}
    for family in dict.fromkeys(sketch.family for sketch in sketches):
        members = [sketch for sketch in sketches if sketch.family == family]
        merit = max((found[sketch] for sketch in members if trials[sketch]), default=1.0)
        total = sum(FAVOUR**sketch.promise for sketch in members)
        found |= {s: merit * FAVOUR**s.promise / total for s in members if not trials[s]}
    return {sketch: max(found[sketch], 1e-9) for sketch in sketches}
