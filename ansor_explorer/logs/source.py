"""Opening anything that holds a run: our own files, Ansor logs and MetaSchedule databases."""

import os
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import msgspec

from ..errors import Error, FileError
from ..ir.graph import Graph
from ..journal import events as ev
from ..journal.file import UNREADABLE, Reader, is_being_written
from ..journal.joining import Sequel
from ..journal.lines import damage, read_lines
from ..journal.state import RunState
from . import ansor_log, metaschedule

Format = Literal["run", "ansor", "metaschedule"]


class Source:
    """A file and the state that it adds up to, which `refresh` keeps up to date.

    `definitions` supplies, by name, the graphs that another tool's log lacks.
    """

    def __init__(self, path: Path, definitions: Mapping[str, Graph] | None = None) -> None:
        self.path = path
        self._definitions = definitions or {}
        self._lock = threading.Lock()
        self._open()

    @property
    def joined(self) -> bool:
        """Whether it is several run files, one after another."""
        return self.format == "run" and self._sequel is not None

    def refresh(self) -> bool:
        """Take in what has been appended, and say whether anything changed.

        If the file was replaced, `state` is a new object. If it is gone, the state stays.
        """
        with self._lock:
            if not self.path.exists() or (self.path.is_file() and not self.path.stat().st_size):
                return False
            if self.format == "run" and not self._reader.replaced():
                return self._follow()
            if self.format != "run" and self._stamp == _stamp(self.path):
                return False
            self._open()
            return True

    def _open(self) -> None:
        self.format = format_of(self.path)
        stamp = _stamp(self.path)
        if self.format == "run":
            self.state = RunState()
            self._reader = Reader(self.path)
            self._sequel: Sequel | None = None
            self._follow()
        else:
            reader = ansor_log if self.format == "ansor" else metaschedule
            self.state = reader.read(self.path, self._definitions)
        self._stamp = stamp

    def _follow(self) -> bool:
        state = self.state
        before = len(state.events), state.state, state.notes
        written = is_being_written(self.path)  # asked first, so that no last event is missed
        for number, event in self._reader.read():
            if type(event) is ev.RunCreated and state.events:
                self._sequel = Sequel(state)
                continue
            try:
                for each in self._sequel.continued(event) if self._sequel else (event,):
                    state.apply(each)
            except Error as error:
                raise damage(self.path, number, error) from None
        if state.is_live and not written:
            state.change_state("stopped", why="Its process ended while it was searching.")
        if not written or not before[0]:
            cut = self._reader.cut_lines
            state.notes = [f"Line {number} was cut short and is left out." for number in cut]
        return before != (len(state.events), state.state, state.notes)


def format_of(path: Path) -> Format:
    """What a file or folder holds, going by its content."""
    if os.path.isdir(path):
        return "metaschedule"
    with suppress(OSError):
        if path.is_file() and _starts_as_a_library(path):
            raise FileError(
                f"{path} is a library, and opening one runs its code. If you trust it: "
                f"ax.load_kernel({str(path)!r})."
            )
    with closing(read_lines(path)) as lines:
        first = next(lines, None)
    if first is None:
        raise FileError(f"{path} is empty.")
    with suppress(*UNREADABLE):
        match msgspec.json.decode(first.text):
            case {"event": "run_created"} | {"format": ev.FORMAT}:
                return "run"
            case {"i": _, "r": _}:
                return "ansor"
            case {"input": _, "config": _}:
                raise FileError(f"{path} is an AutoTVM log, which holds no Ansor programs.")
            case [int() | str(), list() | str()]:
                return "metaschedule"
    if first.text.replace(b" ", b"").startswith(b'{"i":'):
        return "ansor"  # its reader says what is wrong with the line
    expected = "a run file, an Ansor log or a MetaSchedule database"
    if first.text.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise damage(path, first.number, f"it is UTF-16 text; {expected} is UTF-8")
    raise damage(path, first.number, f"this is not the start of {expected}")


def _starts_as_a_library(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # on Linux, and on macOS


def _stamp(path: Path) -> list[tuple[int, int]]:
    """Changes when another tool's log, or any file of its database, does."""
    try:
        files = sorted(path.glob("*.json*")) if path.is_dir() else [path]
        return [(each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    except OSError:
        return []
