"""Writing a whole run in another form."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..journal.events import RunCreated
from ..journal.file import HEADER, encode

if TYPE_CHECKING:
    from .run import Run


def _run_file(run: Run, path: Path) -> None:
    """One clean run file, whatever the run was read from."""
    events = [event for event in list(run._state.events) if not isinstance(event, RunCreated)]
    with path.open("wb") as file:
        file.writelines(map(encode, [HEADER, *events]))


def _page(run: Run, path: Path) -> None:
    from ..views.export import export_html

    export_html(run._state, path)


def _csv(run: Run, path: Path) -> None:
    table = run.trials
    table["parents"] = [" ".join(map(str, parents)) for parents in table["parents"]]
    table["program"] = ["; ".join(map(str, program.steps)) for program in table["program"]]
    for column in "task", "target", "sketch", "error", "replay_error", "program":
        table[column] = [_as_text(cell) for cell in table[column]]
    table.to_csv(path, lineterminator="\r\n")  # which also has a lone carriage return quoted


def write_database(run: Run, folder: Path) -> None:
    """The best program of each task on each target, for stock TVM to apply."""
    from ..backend.metaschedule import Tuned, export_database

    leads = [track.best for track in list(run._state.tracks.values()) if track.best]
    programs = [run.program(lead.trial) for lead in leads] or [run.best]  # which says why not
    export_database(
        [Tuned(p._nest.graph, p.steps, p._machine, x.latency_s) for p, x in zip(programs, leads)],
        folder,
    )


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return "'" + cell if formula else cell


WRITERS: dict[str, Callable[[Run, Path], None]] = {
    ".ansor": _run_file,
    ".html": _page,
    ".csv": _csv,
}
