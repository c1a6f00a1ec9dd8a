"""Starting JupyterLab on the tour, with the other lessons beside it."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import FileError

_PACKAGE = Path(__file__).resolve().parent.parent
_COPY_NAME = "ansor-explorer-lessons"


def place_tour(folder: Path) -> Path:
    """The tour under this folder, in a copy of the lessons unless the originals lie there.

    A file of an earlier copy is left as it is, since the user may have worked in it.
    """
    homes = _PACKAGE / "notebooks", _PACKAGE.parent / "notebooks"  # in a wheel, in a checkout
    tour = next((path for home in homes for path in sorted(home.glob("*tour*.ipynb"))), None)
    if tour is None:
        raise FileError("This installation has no tour notebook.")
    home, here = tour.parent, folder.resolve()
    if home.parent != _PACKAGE and here in (home, home.parent):
        return folder / tour.relative_to(here)
    copy = folder if (folder / tour.name).exists() else folder / _COPY_NAME
    try:
        for source in [*home.glob("*.ipynb"), *home.glob("*.py"), *home.glob("recorded/*.*")]:
            if not (target := copy / source.relative_to(home)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
    except OSError as error:
        raise FileError(f"Cannot copy the lessons to {folder}: {error.strerror}.") from None
    return copy / tour.name


def launch(extra_args: Sequence[str] = ()) -> None:
    """Become JupyterLab, serving the working folder."""
    tour = place_tour(Path.cwd()).relative_to(Path.cwd())
    opening = f"--LabApp.default_url=/lab/tree/{tour.as_posix()}"
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", opening, *extra_args])
