"""The kernel cache: run files, and small entries that say which of them knows a task or function.

    NAME-HASH.ansor       a search
    tasks/HASH.json       a task on this machine: its run, and its program if that was refitted
    functions/HASH.json   a function at any size: the run to refit from
    libraries/            machine code, so that a new process need not even load TVM's compiler

Every file but a run appears whole or not at all. One that is damaged counts as missing.
"""

import hashlib
import os
import platform
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs
from numpy._core._multiarray_umath import __cpu_features__

from ..backend.targets.processor import processor_name, usable_cores
from ..errors import Error, FileError
from ..ir.graph import Graph
from ..ir.renaming import anonymous
from ..ir.steps import Steps
from ..journal.checks import check_graph, checked_nest
from ..journal.events import decode_steps, encode_steps
from ..journal.file import UNREADABLE, is_being_written
from ..journal.state import RunState
from ..logs.source import Source
from ..run.files import replacing
from ..views.units import counted, file_stem

VARIABLE = "ANSOR_EXPLORER_CACHE"
_FOLDERS = "tasks", "functions", "libraries"
_RUN = re.compile(r".*-[0-9a-f]{16}\.ansor")
_Entry = TypeVar("_Entry")


class _Known(msgspec.Struct):
    run: str  # relative to the folder, unless the user chose it
    graph: Graph | None = None
    steps: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"null"))


def cache_folder() -> Path:
    chosen = os.environ.get(VARIABLE) or platformdirs.user_cache_dir("ansor-explorer")
    return Path(os.path.realpath(os.path.expanduser(chosen)))


def run_files() -> list[Path]:
    return sorted(path for path in cache_folder().glob("*.ansor") if _RUN.fullmatch(path.name))


def listing() -> str:
    lines, paths = [], run_files()
    for path in paths:
        try:
            state = Source(path).state
            facts = [
                counted(len(state.tasks), "task"),
                counted(len(state.trials), "trial"),
                state.state,
            ]
        except Error:
            facts = ["damaged"]
        lines.append(f"{path.name}: {', '.join(facts)}")
    files = [*paths, *(path for name in _FOLDERS for path in (cache_folder() / name).glob("*"))]
    size = f", {sum(path.stat().st_size for path in files) / 1e6:,.1f} MB" if paths else ""
    return "\n".join([*lines, f"{counted(len(paths), 'run')} in {cache_folder()}{size}."])


def clear() -> None:
    """Only what the cache itself made, in case its folder holds other things. A search under way
    keeps its file."""
    for path in run_files():
        if not is_being_written(path):
            path.unlink(missing_ok=True)
    for name in _FOLDERS:
        for path in (cache_folder() / name).glob("*"):
            if re.fullmatch(r"[0-9a-f]{32}\.(json|so)", path.name):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            (cache_folder() / name).rmdir()


def digest(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


class Cache:
    """What one machine has there. `target` and `threads` are as the user gave them."""

    def __init__(self, target: Any, threads: int | None) -> None:
        self.folder, self._states = cache_folder(), dict[Path, RunState | None]()
        device = str("cpu" if target == "llvm" else target)
        self.machine = digest(_processor(), device, threads or usable_cores())
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            problem = f"The kernel cache {self.folder} cannot be made: {error.strerror}."
            raise FileError(f"{problem} Set {VARIABLE} to another folder.") from None

    def run_path(self, title: str, graphs: list[Graph]) -> Path:
        key = digest(self.machine, [*map(anonymous, graphs)])
        return self.folder / f"{file_stem(title)}-{key[:16]}.ansor"

    def program(self, graph: Graph) -> tuple[Graph, Steps, Path] | None:
        """The task under the names that its steps know, the steps, and the run they are from."""
        known = self.read("tasks", anonymous(graph), _Known)
        if not (known and known.graph and (state := self.state(path := self.folder / known.run))):
            return None
        with suppress(Error, *UNREADABLE, LookupError, TypeError):
            check_graph(known.graph)
            steps = (
                best_steps(state, known.graph)
                if bytes(known.steps) == b"null"
                else decode_steps(known.steps)
            )
            if steps is not None and anonymous(known.graph) == anonymous(graph):
                checked_nest(known.graph, steps)
                return known.graph, steps, path
        return None

    def keep_program(self, graph: Graph, run: Path, refitted: Steps | None = None) -> None:
        """A searched task takes its run's best, also after that run has gone on."""
        steps = msgspec.Raw(b"null") if refitted is None else encode_steps(refitted)
        self.write("tasks", anonymous(graph), _Known(self._relative(run), graph, steps))

    def earlier(self, history: list[str]) -> Path | None:
        """The search of a function that ran the same operators."""
        known = self.read("functions", history, _Known)
        state = known and self.state(self.folder / known.run)
        return self.folder / known.run if known and state and state.trials else None

    def keep_function(self, history: list[str], run: Path) -> None:
        self.write("functions", history, _Known(self._relative(run)))

    def state(self, path: Path) -> RunState | None:
        if path not in self._states:
            try:
                source = Source(path)
                whole = source.format == "run" and source.state.searches and not source.state.notes
                self._states[path] = source.state if whole else None
            except (Error, OSError):
                self._states[path] = None
        return self._states[path]

    def forget(self, path: Path) -> None:
        self._states.pop(path, None)

    def read(self, kind: str, key: Any, form: type[_Entry]) -> _Entry | None:
        try:
            return msgspec.json.decode(self._entry(kind, key).read_bytes(), type=form)
        except (OSError, *UNREADABLE):
            return None

    def write(self, kind: str, key: Any, entry: Any) -> None:
        with replacing(self._entry(kind, key)) as partial:
            partial.write_bytes(msgspec.json.encode(entry))

    def _entry(self, kind: str, key: Any) -> Path:
        return self.folder / kind / f"{digest(self.machine, key)}.json"

    def _relative(self, run: Path) -> str:
        return run.name if run.parent == self.folder else str(run)


def best_steps(state: RunState, graph: Graph) -> Steps | None:
    names = {task.graph: name for name, task in state.tasks.items()}
    track = state.tracks.get((names.get(graph, ""), state.searches[-1].target))
    return state.steps_of(state.trials[track.best.trial]) if track and track.best else None


@cache
def _processor() -> tuple[Any, ...]:
    """A home folder may be shared by several machines."""
    instructions = sorted(name for name, present in __cpu_features__.items() if present)
    return platform.system(), processor_name(), instructions, version("apache-tvm")
