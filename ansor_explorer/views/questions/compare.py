"""How do two runs compare? Another run's best-so-far curves, to draw over this one's."""

import os
from pathlib import Path

from ...errors import Error
from ...journal.state import RunState, Track
from ...logs.source import Source
from . import Json, Scene, view

_MOST_NEIGHBOURS = 200


@view
def neighbours(scene: Scene) -> list[str]:
    """The other run files in the folder, to offer for comparing."""
    own = scene.path and scene.path.resolve()
    files = (path for form in ("*.ansor", "*.ansor.gz") for path in _folder(scene).glob(form))
    others = (path.name for path in files if path.resolve() != own)
    return sorted(others)[:_MOST_NEIGHBOURS]


@view
def compare(scene: Scene, path: str) -> Json:
    other = _folder(scene) / path
    if scene.root and not Path(os.path.abspath(other)).is_relative_to(scene.root):
        raise Error(f"{path} is outside the folder that JupyterLab serves.")
    return rival(Source(other).state, other.name)


def rival(state: RunState, name: str) -> Json:
    tasks = [{"name": track.task, "curve": curve(track)} for track in state.tracks.values()]
    return {"name": name, "tasks": tasks}


def curve(track: Track) -> list[Json]:
    """The best so far, as timed again, by second and by trial number, up to the last trial."""
    steps: list[Json] = []
    count = 0
    for at, trial, latency in track.course:
        count = max(count, trial)
        steps.append({"at": at, "count": count, "seconds": latency})
    if steps:
        last = track.trials[-1]
        steps.append(steps[-1] | {"at": max(last.elapsed_s, steps[-1]["at"]), "count": last.trial})
    return steps


def _folder(scene: Scene) -> Path:
    """Where the user's paths start: beside an open file, or in a notebook's working folder."""
    return scene.path.parent if scene.root and scene.path else Path.cwd()
