"""Which choices matter? The decisions of one sketch's working trials, the most telling first."""

from collections import defaultdict

import numpy as np

from ...journal.events import TrialMeasured
from . import Json, Scene, view


@view
def decisions(scene: Scene, task: int, sketch: int) -> Json:
    track = scene.track(task)
    names = scene.sketch_names(track)
    trials = [
        trial
        for trial in track.trials
        if trial.status == "ok" and names.get(scene.sketch_name(track, trial)) == sketch
    ]
    columns: dict[str, list[int | str]] = defaultdict(lambda: ["–"] * len(trials))
    for row, trial in enumerate(trials):
        for name, value in _choices(trial).items():
            columns[name][row] = value
    slowness = np.log([trial.latency_s or 1 for trial in trials])
    axes = []
    for name, column in columns.items():
        ticks = sorted(set(column), key=lambda value: (isinstance(value, str), value))
        if len(ticks) > 1:
            positions = {value: position for position, value in enumerate(ticks)}
            placed = np.array([positions[value] for value in column])
            axes.append((_explained(placed, slowness), name, ticks, placed))
    axes.sort(key=lambda axis: -axis[0])
    numbers = np.array([trial.trial for trial in trials], dtype=int)
    return {
        "axes": [{"name": name, "ticks": list(map(str, ticks))} for _, name, ticks, _ in axes],
        "rows": np.column_stack([numbers, *(placed for *_, placed in axes)]).tolist(),
    }


def _choices(trial: TrialMeasured) -> dict[str, int | str]:
    """A tiling counts as one choice for each of its levels."""
    choices: dict[str, int | str] = {}
    for name, value in trial.decisions.items():
        levels = value if isinstance(value, tuple) else (value,)
        for level, size in enumerate(levels):
            choices[name if len(levels) == 1 else f"{name}.{level}"] = size
    return choices


def _explained(groups: np.ndarray, values: np.ndarray) -> float:
    """The variance left within groups, negated: unbiased, so many small groups gain nothing."""
    means = np.bincount(groups, values) / np.bincount(groups)
    freedom = len(values) - len(means)
    return -float(((values - means[groups]) ** 2).sum() / freedom) if freedom else -np.inf
