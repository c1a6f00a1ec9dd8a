"""A run as pandas tables."""

from math import nan

import pandas as pd

from ..ir.open_sizes import flops as flops_of
from ..journal.state import RunState, Track
from .program import Program, Setting

_TRIAL_NUMBERS = ["predicted", "latency_s", "spread", "confirmed_s", "gflops", "elapsed_s"]


def trials_table(state: RunState, setting: Setting) -> pd.DataFrame:
    trials = list(state.trials)  # a live search goes on appending
    flops = {name: _flops(state, name) for name in list(state.tasks)}
    latencies = [trial.latency_s if trial.status == "ok" else None for trial in trials]

    def column(name: str) -> list:
        return [getattr(trial, name) for trial in trials]

    first = "task", "target", "round", "sketch", "origin", "parents", "predicted", "status", "error"
    columns = {name: column(name) for name in first} | {
        "latency_s": latencies,
        "spread": column("spread"),
        "confirmed_s": [
            state.latency_of(t) if t.trial in state.confirmed else None for t in trials
        ],
        "gflops": [s and flops[trial.task] / s / 1e9 for trial, s in zip(trials, latencies)],
        "elapsed_s": column("elapsed_s"),
        "search": [max(0, state.search_number(trial)) for trial in trials],
        "disturbed": column("disturbed"),
        "steady_s": [s and s / t.pace * state.track_of(t).pace for t, s in zip(trials, latencies)],
        "output_error": column("output_error"),
        "replay_error": column("replay_error"),
        "program": [Program(trial.task, setting, state, trial) for trial in trials],
    }
    table = pd.DataFrame(columns, index=pd.RangeIndex(len(trials), name="trial"))
    kinds = dict.fromkeys([*_TRIAL_NUMBERS, "steady_s", "output_error"], "float64")
    kinds |= dict.fromkeys(["task", "target", "sketch", "origin", "status", "error"], "str")
    return table.astype(kinds | {"round": "int64", "search": "int64", "disturbed": "bool"})


def tasks_table(state: RunState, setting: Setting) -> pd.DataFrame:
    """One row for each task on each target."""
    tracks = list(state.tracks.values())
    started = {track.task for track in tracks}
    target = state.searches[-1].target if state.searches else ""
    tracks += [Track(name, target) for name in list(state.tasks) if name not in started]
    order = list(state.tasks)
    tracks.sort(key=lambda track: order.index(track.task))
    table = pd.DataFrame([_task_row(state, t, setting) for t in tracks], columns=_TASK_COLUMNS)
    return table.astype({"best_trial": "Int64"})


_TASK_COLUMNS = [
    "task", "target", "weight", "trials", "failed", "best_trial", "best_s", "gflops", "untuned_s",
    "library", "library_s", "best",
]  # fmt: skip


def _task_row(state: RunState, track: Track, setting: Setting) -> list:
    best, trials = track.best, list(track.trials)
    untuned, library = track.baselines.get("untuned"), track.baselines.get("library")
    return [
        track.task,
        track.target,
        state.tasks[track.task].weight,
        len(trials),
        sum(trial.status != "ok" for trial in trials),
        best and best.trial,
        best.latency_s if best else nan,
        _flops(state, track.task) / best.latency_s / 1e9 if best else nan,
        (untuned and untuned.latency_s) or nan,
        library.name if library else "",
        (library and library.latency_s) or nan,
        best and Program(track.task, setting, state, state.trials[best.trial]),
    ]


def _flops(state: RunState, task: str) -> float:
    graph = state.tasks[task].graph
    return nan if graph is None else flops_of(graph)
