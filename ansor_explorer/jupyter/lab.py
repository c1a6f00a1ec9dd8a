"""Starting JupyterLab on the tour."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import FileError

_PACKAGE = Path(__file__).resolve().parent.parent
_COPY_NAME = "ansor-explorer-tour.ipynb"


def place_tour(folder: Path) -> Path:
    """The tour notebook under this folder: a copy, made once, unless the original lies there."""
    homes = _PACKAGE / "notebooks", _PACKAGE.parent / "notebooks"  # in a wheel, in a checkout
    tour = next((path for home in homes for path in sorted(home.glob("*tour*.ipynb"))), None)
    if tour is None:
        raise FileError("This installation has no tour notebook.")
    if tour.parent.parent != _PACKAGE and folder.resolve() in (tour.parent, tour.parent.parent):
        return folder / tour.relative_to(folder.resolve())
    copy = folder / _COPY_NAME
    try:
        if not copy.exists():
            shutil.copyfile(tour, copy)
    except OSError as error:
        raise FileError(f"Cannot copy the tour to {folder}: {error.strerror}.") from None
    return copy


def launch(extra_args: Sequence[str] = ()) -> None:
    """Become JupyterLab, serving the working folder."""
    tour = place_tour(Path.cwd()).relative_to(Path.cwd())
    opening = f"--LabApp.default_url=/lab/tree/{tour.as_posix()}"
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", opening, *extra_args])
