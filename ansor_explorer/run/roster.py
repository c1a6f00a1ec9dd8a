"""The searches that this user has running on the machine, in any process, and a way to stop one.

Each has a small file in a private folder beside the machine's lock. A second file asks it to stop.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR

import msgspec

from ..journal.file import UNREADABLE, is_being_written
from ..measure.lock import lock_path


class Running(msgspec.Struct, frozen=True):
    title: str
    path: str  # of its run file
    process: int


class Entry:
    """One search's place on the roster. Where files cannot be had, it goes unlisted."""

    def __init__(self, path: Path) -> None:
        self._path, self._file, self._title = path, _file_of(str(path)), ""

    def keep(self, title: str) -> None:
        """List it under this title or, with none, take it off."""
        if self._file is None or title == self._title:
            return
        with suppress(OSError):
            if not (title and self._title):
                self._file.with_suffix(".stop").unlink(missing_ok=True)
            if title:
                running = Running(title, str(self._path), os.getpid())
                self._file.write_bytes(msgspec.json.encode(running))
            else:
                self._file.unlink(missing_ok=True)
        self._title = title

    @property
    def asked_to_stop(self) -> bool:
        return bool(self._title and self._file and os.path.exists(self._file.with_suffix(".stop")))


def others(own: Path | None = None) -> list[Running]:
    found, folder = [], _folder()
    for file in sorted(folder.glob("*.json")) if folder else ():
        with suppress(OSError, *UNREADABLE):
            running = msgspec.json.decode(file.read_bytes(), type=Running)
            if not is_being_written(Path(running.path)):
                file.unlink()  # its process was killed
            elif Path(running.path) != own:
                found.append(running)
    return found


def ask_to_stop(path: str) -> None:
    if (file := _file_of(path)) and file.exists():
        file.with_suffix(".stop").touch()


def _file_of(path: str) -> Path | None:
    folder = _folder()
    return folder and folder / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.json"


def _folder() -> Path | None:
    """It may lie in the shared temporary folder, so it counts only if it is ours alone."""
    if not hasattr(os, "getuid"):  # Windows
        return None
    folder = Path(f"{lock_path()}.searches-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
        if S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return folder
    return None
