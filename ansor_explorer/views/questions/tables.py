"""Tabs of the Program panel that are written in Python alone: a table about the selected trial."""

from collections.abc import Callable, Iterable, Mapping

from ...errors import Error
from ...journal.events import TrialMeasured
from . import Json, Scene, view

Table = Callable[[Scene, TrialMeasured], Iterable[Mapping[str, str]]]
"""Gives the rows, each from the columns' headings to its cells. The docstring is the caption."""

TABS: dict[str, Table] = {}


def tab(function: Table) -> Table:
    """Show a table as a tab, under the function's name, wherever the explorer is shown."""
    TABS[function.__name__.replace("_", " ").capitalize()] = function
    return function


@view
def table(scene: Scene, trial: int, name: str) -> Json:
    if name not in TABS:
        raise Error(f"There is no tab called {name}.")
    rows = list(TABS[name](scene, scene.trial(trial)))
    return {
        "caption": TABS[name].__doc__ or "",
        "columns": list(rows[0]) if rows else [],
        "rows": [list(row.values()) for row in rows],
    }
