"""Writing a whole run in another form."""

from collections.abc import Callable
from pathlib import Path

from ..backend.schedule.obstacles import obstacles
from ..errors import Error
from ..ir.bounds import Bounds
from ..ir.steps import Rewriting
from ..journal.events import RunCreated, TrialMeasured
from ..journal.file import HEADER, encode
from ..journal.state import RunState, Track
from ..views.scene import Scene
from .program import Program
from .setting import Setting


def _run_file(state: RunState, setting: Setting, path: Path) -> None:
    """One clean run file, whatever the run was read from."""
    events = [event for event in list(state.events) if not isinstance(event, RunCreated)]
    with path.open("wb") as file:
        file.writelines(map(encode, [HEADER, *events]))


def _page(state: RunState, setting: Setting, path: Path) -> None:
    from ..views.export import page

    path.write_text(page(Scene(state)), encoding="utf-8")


def _csv(state: RunState, setting: Setting, path: Path) -> None:
    from .tables import trials_table

    table = trials_table(state, setting)
    table["parents"] = [" ".join(map(str, parents)) for parents in table["parents"]]
    table["program"] = ["; ".join(map(str, program.steps)) for program in table["program"]]
    for column in "task", "target", "sketch", "error", "replay_error", "program":
        table[column] = [_as_text(cell) for cell in table[column]]
    table.to_csv(path, lineterminator="\r\n")  # which also has a lone carriage return quoted


def write_database(state: RunState, setting: Setting, folder: Path) -> None:
    """The best program of each task on each target, for stock TVM to apply."""
    from ..backend.schedule.database import export_database

    tracks = [track for track in list(state.tracks.values()) if track.best]
    tuned = []
    for trial in (_best_schedule(state, track) for track in tracks):
        program, latency_s = Program(trial.task, setting, state, trial), state.latency_of(trial)
        tuned.append((program._nest.graph, program.steps, program._machine, latency_s or 0.0))
    export_database(tuned, folder)


def _best_schedule(state: RunState, track: Track) -> TrialMeasured:
    """A database holds schedules of the definition, and some programs are more than that."""
    assert track.best
    timed = sorted((t for t in track.trials if t.latency_s), key=lambda t: state.latency_of(t) or 0)
    for trial in (state.trials[track.best.trial], *timed):
        if any(isinstance(step, Rewriting) for step in state.steps_of(trial)):
            off = "winograd=False, fusion=False, instructions=False"
            why = f"it rewrites the definition. Search with ax.Policy({off})"
        elif not (why := next(obstacles(Bounds(state.nest_of(trial))), "")):
            return trial
    raise Error(f"A MetaSchedule database can hold no program of {track.task}: {why}.")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return "'" + cell if formula else cell


WRITERS: dict[str, Callable[[RunState, Setting, Path], None]] = {
    ".ansor": _run_file,
    ".html": _page,
    ".csv": _csv,
}
