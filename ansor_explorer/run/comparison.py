"""Runs side by side: what `ax.compare` gives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any

import pandas as pd

from ..errors import Error
from ..journal.state import RunState, Track
from ..measure.lock import machine_lock
from ..search.policy import Policy, restored, stored
from ..views.units import counted, digits, printable, seconds, titled
from ..views.verdict import SIDE_BY_SIDE_NOISE, is_tie
from .program import Program
from .run import Run

_RACE_SECONDS = 0.5, 5.0  # the least and the most, for each task
_COLUMNS = [
    "run", "policy", "seed", "task", "target", "trials", "seconds", "best_s", "raced_s", "verdict",
    "note", "best",
]  # fmt: skip


@dataclass(eq=False)
class _Entrant:
    """One task of one run."""

    name: str
    state: RunState
    track: Track
    best: Program | None
    raced_s: float = nan
    verdict: str = ""
    note: str = ""

    @property
    def workload(self) -> object:
        return self.state.tasks[self.track.task].graph or self.track.task

    @property
    def policy(self) -> str:
        """Another tool's log has none, and goes by its file's name."""
        searches = [each for each in self.state.searches if each.target == self.track.target]
        names = dict.fromkeys(_policy_name(each.policy) for each in searches if each.policy)
        return ", then ".join(names) or self.name


class Comparison:
    """`table` has a row for each task of each run, and `figure` draws how the searches went."""

    def __init__(self, runs: Sequence[Run]) -> None:
        names = [run.path.name for run in runs]
        self._entrants = []
        for run, name in zip(runs, names):
            live = run._state
            state = RunState(list(live.events))  # a search goes on while we work
            name = name if names.count(name) == 1 else str(run.path)
            for track in state.tracks.values():
                best = run.program(track.best.trial) if track.best else None
                self._entrants.append(_Entrant(name, state, track, best))
            if not state.tracks:
                raise Error(f"{run.path} has no trials to compare yet.")

    @cached_property
    def table(self) -> pd.DataFrame:
        """`best_s` is as each run timed it. `raced_s` is from timing them together, now."""
        races: dict[object, list[_Entrant]] = defaultdict(list)
        for each in self._entrants:
            try:
                if each.best is None:
                    raise Error("No trial has worked.")
                each.best._setting.definition(each.best.task, each.best._nest.graph)
                races[each.workload, each.best._here.hardware].append(each)
            except Error as error:
                each.note = f"Not raced. {error}"
        for entrants in races.values():
            _race(entrants)
        table = pd.DataFrame(map(self._row, self._entrants), columns=_COLUMNS)
        return table.astype({"seed": "Int64"})

    def figure(self, x: str = "seconds") -> Any:
        """The best so far by "seconds" or "trials", in Plotly. Runs of one policy make one band."""
        from ..views import progress

        if not isinstance(x, str) or x not in progress.AXES:
            raise Error(f'x is "seconds" or "trials", not {x!r}.')
        searches: dict[object, list[_Entrant]] = defaultdict(list)
        for each in self._entrants:
            searches[each.state.id, each.track.target].append(each)
        timed = [tasks for tasks in searches.values() if all(each.best for each in tasks)]
        if not timed:
            raise Error("There is nothing to plot: no program has been timed.")
        mixed = len({frozenset(each.workload for each in tasks) for tasks in timed}) > 1
        groups = defaultdict(list)
        for tasks in timed:
            first, name = tasks[0], tasks[0].policy
            if x == "seconds" and not first.state.elapsed_s:
                raise Error(f'{first.name} records no search time. Use figure(x="trials").')
            if mixed:
                name += f" · {titled([each.track.task for each in tasks])}"
            if len({other[0].track.target for other in timed}) > 1:
                name += f" on {first.track.target}"
            weights = {each.track: each.state.tasks[each.track.task].weight for each in tasks}
            groups[name].append(progress.total(weights, x))
        twins = (self._twin(each) for each in self._entrants)
        return progress.figure(groups, x, list(dict.fromkeys(filter(None, twins))))

    def __repr__(self) -> str:
        return printable(self._readable().to_string(index=False))

    def _repr_html_(self) -> str:
        return self._readable().to_html(index=False)

    def _readable(self) -> pd.DataFrame:
        """The table with units on its times, and without the columns that are empty."""
        table = self.table.drop(columns="best")
        for name in "seconds", "best_s", "raced_s":
            table[name] = [seconds(each) if each > 0 else "" for each in table[name]]
        return table.loc[:, table.astype(str).ne("").any()]

    def _row(self, each: _Entrant) -> list:
        state, track = each.state, each.track
        search = state.search_on(track.target)
        return [
            each.name, each.policy, search.seed if search and search.policy else None, track.task,
            track.target, len(track.trials), state.elapsed_s or nan,
            track.best.latency_s if track.best else nan, each.raced_s, each.verdict,
            f"{each.note} {self._twin(each)}".strip(), each.best,
        ]  # fmt: skip

    def _twin(self, each: _Entrant) -> str:
        """Says so if another policy tried the same programs, so that only chance differs."""
        for other in self._entrants:
            count = min(len(each.track.trials), len(other.track.trials))
            if count and other.policy != each.policy and other.workload == each.workload:
                ours, theirs = (
                    {bytes(t.steps) for t in e.track.trials[:count]} for e in (each, other)
                )
                if ours == theirs:
                    names = " and ".join(sorted([each.policy, other.policy]))
                    span = counted(count, "trial")
                    return f"{names} measured the same programs in the first {span}."
        return ""


def _race(entrants: list[_Entrant]) -> None:
    """Check the best programs of one task, and time those that pass interleaved."""
    programs = {each: each.best for each in entrants if each.best}
    host = next(iter(programs.values()))
    task, definition = host.task, host._setting.definition(host.task, host._graph)
    least, most = _RACE_SECONDS
    try:
        with closing(host._setting.measurer([definition], host._here)) as measurer, machine_lock():
            steps = list(dict.fromkeys(program.steps for program in programs.values()))
            outcomes = dict(zip(steps, measurer.measure(task, steps, None, bool)))
            passed = {each: done.latency_s for each, done in outcomes.items() if done.latency_s}
            length = min(max(least, 100 * sum(passed.values())), most)
            raced = dict(zip(passed, measurer.retime(task, list(passed), length, bool)))
    except Error as error:
        for each in entrants:
            each.note = f"Not raced. {error}"
        return
    fastest = min(filter(None, raced.values()), default=0)
    for each, program in programs.items():
        each.raced_s = raced.get(program.steps) or nan
        if not raced.get(program.steps):
            each.note = f"Not raced. {outcomes[program.steps].error or 'It failed when timed.'}"
    finishers = [each for each in entrants if not each.note]
    front = [each for each in finishers if is_tie(each.raced_s, fastest, SIDE_BY_SIDE_NOISE)]
    for each in finishers if len(finishers) > 1 else ():
        ahead = "tie" if len(front) > 1 else "fastest"
        each.verdict = ahead if each in front else f"{digits(each.raced_s / fastest)}× slower"


def _policy_name(record: Mapping[str, Any]) -> str:
    """The nearest named policy, and the switches that differ from it."""
    ours = stored(restored(record))
    changes = {
        name: [f"{k}={ours[k]!r}" for k, v in stored(Policy.named(name)).items() if ours[k] != v]
        for name in ("default", "ansor", "random")
    }
    nearest = min(changes, key=lambda name: len(changes[name]))
    return ", ".join([nearest, *changes[nearest]])
