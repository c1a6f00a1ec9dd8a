"""The main plots as Plotly figures, to restyle and save for a paper."""

from collections.abc import Callable
from functools import partial
from html import escape
from operator import attrgetter

import numpy as np
import plotly.graph_objects as go

from ..errors import Error
from ..journal.events import TrialMeasured
from .listing import Json
from .questions.compare import curve
from .questions.decisions import decisions
from .questions.roofline import roofline
from .questions.rounds import rounds
from .questions.update import update
from .scene import Scene, colour

_INK = "#1f2328"
_plain = partial(escape, quote=False)  # Plotly reads some tags in its labels


def figure(scene: Scene, kind: str = "latency", task: str | None = None) -> go.Figure:
    """One of the plots in `_KINDS`. All but "tasks" are of one task, named if there are several."""
    if kind not in _KINDS:
        raise Error(f"There is no {kind!r} figure. The kinds are: {', '.join(_KINDS)}.")
    if not any(track.best for track in scene.tracks):
        raise Error("There is nothing to plot: no program has been timed.")
    drawn = go.Figure(layout={"template": "simple_white", "height": 400})
    _KINDS[kind](drawn, scene, 0 if kind == "tasks" else _choose(scene, task))
    return drawn


def _choose(scene: Scene, task: str | None) -> int:
    labels = [f"{track.task} on {track.target}" for track in scene.tracks]
    timed = [number for number, track in enumerate(scene.tracks) if track.best]
    matching = [n for n in timed if task in (None, scene.track(n).task, labels[n])]
    if len(matching) != 1:
        raise Error(f"Choose one timed task with task=. This run has: {'; '.join(labels)}.")
    return matching[0]


def _points(
    drawn: go.Figure, scene: Scene, task: int, place: Callable[[TrialMeasured], tuple]
) -> None:
    """A trace for each sketch."""
    track = scene.track(task)
    names = scene.sketch_names(track)
    groups: dict[str, list[TrialMeasured]] = {}
    for trial in track.trials:
        if trial.status == "ok" and None not in place(trial):
            groups.setdefault(scene.sketch_name(track, trial), []).append(trial)
    for name in sorted(groups, key=lambda name: names.setdefault(name, len(names))):
        x, y = zip(*map(place, groups[name]))
        text = [f"trial {trial.trial}" for trial in groups[name]]
        marker = {"color": colour(names[name])}
        drawn.add_scatter(x=x, y=y, text=text, name=_plain(name), mode="markers", marker=marker)


def _line(drawn: go.Figure, name: str, x: object, y: object, **style: str) -> None:
    drawn.add_scatter(x=x, y=y, name=_plain(name), mode="lines", line=style)


def _ms(scene: Scene, trial: TrialMeasured) -> float:
    return 1e3 * (scene.state.latency_of(trial) or 0)


def _summary(scene: Scene) -> list[Json]:
    return update(scene, len(scene.state.trials))["run"]["tasks"]


def _latency(drawn: go.Figure, scene: Scene, task: int) -> None:
    timed, across = scene.timed, attrgetter("elapsed_s" if scene.timed else "trial")
    _points(drawn, scene, task, lambda trial: (across(trial), _ms(scene, trial)))
    steps = curve(scene.track(task))
    along = [step["at" if timed else "count"] for step in steps]
    best = [1e3 * step["seconds"] for step in steps]
    _line(drawn, "best so far", along, best, shape="hv", color=_INK)
    for each, dash in zip(scene.track(task).timed_baselines, ("dash", "dot")):
        level = [1e3 * (each.latency_s or 0)] * 2
        _line(drawn, each.name, [0, along[-1]], level, dash=dash, color="grey")
    drawn.update_xaxes(title="search time (s)" if timed else "trial number")
    drawn.update_yaxes(title="latency (ms)", type="log", tickformat=".3~r")


def _model(drawn: go.Figure, scene: Scene, task: int) -> None:
    best = 1e3 * scene.track(task).course[-1].latency_s
    _points(drawn, scene, task, lambda trial: (trial.predicted, 100 * best / _ms(scene, trial)))
    drawn.update_xaxes(title="predicted score (higher is faster)")
    drawn.update_yaxes(title="measured speed (% of best)")


def _accuracy(drawn: go.Figure, scene: Scene, task: int) -> None:
    judged = [each for each in rounds(scene, task) if each["pairwise"] is not None]
    for key, name in ("pairwise", "pairs in order"), ("recall", "recall of the fastest quarter"):
        shares = [100 * each[key] for each in judged]
        drawn.add_scatter(x=[each["round"] for each in judged], y=shares, name=name)
    drawn.update_xaxes(title="round", dtick=1 + len(judged) // 12)
    drawn.update_yaxes(title="correct (%)", range=[0, 102])


def _roofline(drawn: go.Figure, scene: Scene, task: int) -> None:
    roof, summary = roofline(scene, task), _summary(scene)[task]
    intensity, ridge = roof["intensity"], roof["peak"] / roof["bandwidth"]
    x = np.array([min(ridge, intensity) / 10, ridge, max(ridge, intensity) * 10])
    y = np.minimum(roof["peak"], x * roof["bandwidth"])
    _line(drawn, "roof", x, y, color=_INK)
    baselines = [(each.name, each.latency_s) for each in scene.track(task).timed_baselines]
    for name, latency_s in [("best", summary["bests"][-1]["seconds"]), *baselines]:
        gflops = summary["flops"] / latency_s / 1e9
        drawn.add_scatter(x=[intensity], y=[gflops], name=_plain(name), mode="markers")
    drawn.update_xaxes(title="arithmetic intensity (FLOP/byte)", type="log")
    drawn.update_yaxes(title="GFLOP/s", type="log")


def _decisions(drawn: go.Figure, scene: Scene, task: int) -> None:
    """Of the best program's sketch."""
    track = scene.track(task)
    name = scene.sketch_name(track, scene.trial(track.leads[-1].trial))
    names = scene.sketch_names(track)
    found = decisions(scene, task, names.setdefault(name, len(names)))
    numbers, *columns = zip(*found["rows"])
    latencies = [_ms(scene, scene.trial(number)) for number in numbers]
    dimensions = [
        {
            "label": _plain(axis["name"]),
            "values": column,
            "tickvals": list(range(len(axis["ticks"]))),
            "ticktext": [_plain(tick) for tick in axis["ticks"]],
        }
        for axis, column in zip(found["axes"], columns)
    ]
    drawn.add_parcoords(
        dimensions=[{"label": "latency (ms)", "values": latencies}, *dimensions],
        line={"color": -np.log(latencies), "colorscale": "Viridis"},
        labelangle=-20,
    )


def _tasks(drawn: go.Figure, scene: Scene, _: int) -> None:
    costs = sorted(
        (1e3 * task["weight"] * task["bests"][-1]["seconds"], f"{task['name']} ({task['target']})")
        for task in _summary(scene)
        if task["bests"]
    )
    drawn.add_bar(x=[ms for ms, _ in costs], y=[_plain(name) for _, name in costs], orientation="h")
    drawn.update_xaxes(title="best latency × uses (ms)")
    drawn.update_layout(height=max(400, 22 * len(costs) + 120))


_KINDS = {
    draw.__name__.removeprefix("_"): draw
    for draw in (_latency, _model, _accuracy, _roofline, _decisions, _tasks)
}
