"""For open sizes: programs made for single sizes, and a dispatch among the best. Not in the paper.

As in DietCode, every program takes any size, and is timed at all the typical ones. What is best on
average may still be far from the best for a single row.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, combinations, pairwise, zip_longest
from math import isqrt
from typing import NamedTuple

import numpy as np

from ..errors import Error
from ..ir.formulas import value_of
from ..ir.graph import Axis, Graph
from ..ir.open_sizes import centred_on, points
from ..ir.steps import Dispatch, Steps
from ..journal.state import Track
from ..space.sketch import Candidate
from ..space.space import Space
from .construction import Construction
from .guided import GuidedRanker
from .history import fixed
from .plan import Plan, Proposer
from .task import TaskSearch

MOST_PROGRAMS = 3
GAIN = 0.03
"""What each further program in a kernel, or a new dispatch, must take off the mean latency."""
SPECIALISTS = 6  # for each size, in all
_PATIENCE_S = 0.4
SPECIALIST, DISPATCH = "sized", "mixed"  # in the place of a sketch's name


class Specialists(Proposer):
    """For the smallest and the largest typical size, what a search of that alone begins with."""

    def propose(self, plan: Plan) -> list[Candidate]:
        task, every = plan.task, points(plan.task.graph)
        if len(every) < 2 or not task.measured:
            return []
        if task.specialists is None:
            ends = (centred_on(task.graph, sizes) for sizes in (every[0], every[-1]))
            lists = [_constructed(graph, plan) for graph in ends]
            in_turn = filter(None, chain(*zip_longest(*lists)))
            task.specialists = [c for steps in in_turn for c in _fixed(task, SPECIALIST, steps)]
        return task.specialists

    def places(self, plan: Plan) -> int:
        return max(1, plan.free // 3)


class Dispatching(Proposer):
    """The measured programs that are fastest in ranges of one open extent, as one kernel."""

    def propose(self, plan: Plan) -> list[Candidate]:
        task = plan.task
        timed = [t for t in task.track.trials if t.by_size_s and t.trial in task.latencies]
        single = [t for t in timed if not task.measured[t.trial].nest.others]
        if len(single) < 2:
            return []
        # The mean may have been timed again since, which the single sizes were not.
        logs = np.log([trial.by_size_s for trial in single])
        logs += np.log([task.latencies[t.trial] for t in single])[:, None] - logs.mean(1)[:, None]
        best = min(_splits(task.graph, logs), key=lambda split: split.cost, default=None)
        if not best or best.cost + GAIN > np.log(task.best_s or 0) + GAIN * len(best.limits):
            return []
        *others, last = (task.measured[single[row].trial] for row in best.rows)
        steps = tuple(
            Dispatch(best.stage, best.axis.name, limit, other.steps)
            for limit, other in zip(best.limits, others)
        )
        found = _fixed(task, DISPATCH, (*last.steps, *steps))
        for candidate in found:
            candidate.origin, candidate.parents = "crossover", (last, *others)
        return found


class _Split(NamedTuple):
    cost: float  # the logarithm of the mean latency, with a charge for each further program
    limits: tuple[int, ...]
    rows: tuple[int, ...]
    stage: str
    axis: Axis


def _splits(graph: Graph, logs: np.ndarray) -> Iterator[_Split]:
    """`logs` has a row for each program, and a column for each typical size."""
    axes = {a.formula: (n.name, a) for n in graph.nodes for a in n.axes + n.reduce_axes}
    for formula, (stage, axis) in axes.items():
        extents = np.array([value_of(formula, sizes) for sizes in points(graph)] if formula else [])
        distinct = sorted({*extents.tolist()})
        between = [isqrt(a * b) for a, b in pairwise(distinct)]
        for count in range(1, MOST_PROGRAMS):
            for limits in combinations(between, count):
                part = np.searchsorted(limits, extents)
                totals = [logs[:, part == n].sum(1) for n in range(count + 1)]
                rows = tuple(int(each.argmin()) for each in totals)
                cost = sum(each.min() for each in totals) / len(extents) + GAIN * count
                if len({*rows}) == len(rows):
                    yield _Split(cost, limits, rows, stage, axis)


def _constructed(graph: Graph, plan: Plan) -> list[Steps]:
    space = Space(graph, plan.task.space.hardware, plan.task.space.recipe)
    task = TaskSearch("", graph, 1, space, Track("", ""), plan.rng)
    own = Plan(task, SPECIALISTS, GuidedRanker(space.hardware, 0), plan.halt, clock=plan.clock)
    own.patience_s = max(plan.patience_s, _PATIENCE_S)
    own.pick(own.ask(Construction(repairs=False)), SPECIALISTS)
    return [candidate.steps for candidate in own.picked.values()]


def _fixed(task: TaskSearch, name: str, steps: Steps) -> list[Candidate]:
    with suppress(Error):
        candidate = fixed(task.space, name, steps)
        candidate.origin, candidate.key = "constructed", (name, hash(steps))
        return [candidate]
    return []
