"""Run files that were joined end to end, read as one run."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from . import events as ev
from .state import RunState


class Sequel:
    """Renumbers a later run's events, as if it had gone on from those already in `state`.

    The two runs were never timed against each other, so between them the recorded times decide.
    """

    def __init__(self, state: RunState) -> None:
        self._trials, self._seconds = len(state.trials), state.elapsed_s
        self._to_beat = {key: each.leads[-1] for key, each in state.tracks.items() if each.leads}
        self._has_best: set[tuple[str, str]] = set()

    def continued(self, event: Any) -> Iterator[ev.Event]:
        if hasattr(event, "elapsed_s"):
            event = replace(event, elapsed_s=event.elapsed_s + self._seconds)
        if isinstance(event, ev.TrialMeasured):
            yield from self._trial(event)
        elif isinstance(event, ev.TrialsRetimed):
            latencies = {n + self._trials: s for n, s in event.latencies_s.items()}
            if earlier := self._to_beat.get((event.task, event.target)):
                latencies[earlier.trial] = earlier.latency_s * event.pace
            yield replace(event, latencies_s=latencies)
        else:
            yield event

    def _trial(self, trial: ev.TrialMeasured) -> Iterator[ev.Event]:
        number, key = trial.trial + self._trials, (trial.task, trial.target)
        yield replace(trial, trial=number, parents=tuple(n + self._trials for n in trial.parents))
        if trial.status == "ok" and trial.latency_s and key not in self._has_best:
            self._has_best.add(key)
            if key in self._to_beat and trial.latency_s / trial.pace < self._to_beat[key].latency_s:
                yield ev.TrialsRetimed(
                    task=trial.task,
                    target=trial.target,
                    latencies_s={number: trial.latency_s},
                    elapsed_s=trial.elapsed_s,
                    pace=trial.pace,
                )
