"""Several runs on one figure: the best so far, with a band for runs that differ only by chance."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from ..journal.state import Track
from .scene import colour
from .units import counted

AXES = {"seconds": "search time (s)", "trials": "trials"}


class Curve(NamedTuple):
    """A staircase, which is known from its first step to its last."""

    x: np.ndarray
    seconds: np.ndarray

    def at(self, x: np.ndarray) -> np.ndarray:
        return self.seconds[np.searchsorted(self.x, x, "right") - 1]


def total(tracks: Mapping[Track, int], axis: str) -> Curve:
    """The weighted sum of some tasks' best latencies, from the moment that each has one."""
    trials = sorted((each for track in tracks for each in track.trials), key=lambda t: t.trial)
    times, numbers = np.array([(each.elapsed_s, each.trial) for each in trials]).T
    parts = []
    for track, weight in tracks.items():
        at, best, latency_s = np.array(track.course).T
        if axis == "trials":  # a lead counts once it is confirmed; a log may have no clock
            found = np.searchsorted(numbers, best) + 1
            at = np.maximum(found, np.searchsorted(times, at, "right") if times[-1] else 0)
        parts.append(Curve(np.maximum.accumulate(at), weight * latency_s))
    end = len(trials) if axis == "trials" else times[-1]
    x = np.unique([end, *np.concatenate([part.x for part in parts])])
    x = x[x >= max(part.x[0] for part in parts)]
    return Curve(x, np.sum([part.at(x) for part in parts], axis=0))


def figure(groups: Mapping[str, Sequence[Curve]], axis: str, notes: Sequence[str]) -> go.Figure:
    """A group's line is its median, and its band goes from the fastest run to the slowest."""
    drawn = go.Figure(layout={"template": "simple_white", "height": 400, "showlegend": True})
    for number, (name, curves) in enumerate(groups.items()):
        x = np.unique(np.concatenate([each.x for each in curves]))
        x = x[x >= min(each.x[0] for each in curves)]
        known = [np.where((e.x[0] <= x) & (x <= e.x[-1]), e.at(x), np.nan) for e in curves]
        if (whole := np.isfinite(known).all(axis=0)).any():  # a run that ends would make a step
            x, known = x[whole], [each[whole] for each in known]
        ms, label = 1e3 * np.array(known), escape(name, quote=False)
        shared = {"x": x, "mode": "lines", "legendgroup": label}
        if len(curves) > 1:
            label += f" ({counted(len(curves), 'run')})"
            edge = shared | {"line": {"shape": "hv", "width": 0}, "showlegend": False}
            tint = "rgba({}, {}, {}, 0.2)".format(*hex_to_rgb(colour(number)))
            drawn.add_scatter(y=np.nanmax(ms, 0), name="slowest", **edge)
            drawn.add_scatter(
                y=np.nanmin(ms, 0), name="fastest", fill="tonexty", fillcolor=tint, **edge
            )
        line = {"shape": "hv", "color": colour(number)}
        shared["mode"] = "lines" if len(x) > 1 else "markers"
        drawn.add_scatter(y=np.nanmedian(ms, 0), name=label, line=line, **shared)
    drawn.update_xaxes(title=AXES[axis], rangemode="tozero")
    drawn.update_yaxes(title="best latency so far (ms)", type="log", tickformat=".3~r")
    drawn.update_layout(margin={"t": 30 + 20 * len(notes), "b": 50})
    if notes:
        text = "<br>".join(escape(note, quote=False) for note in notes)
        drawn.update_layout(title={"text": text, "font": {"size": 12}})
    return drawn
