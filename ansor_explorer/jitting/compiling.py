"""From a trace to a checked kernel, by the cheapest way: the cache, refitting, or a search."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import api
from ..backend.runtime.tasks import Loaded, compiled_task, side_by_side
from ..backend.targets.target import Machine, resolve
from ..errors import FileError
from ..ir.graph import Graph
from ..ir.steps import Steps
from ..journal.file import is_being_written
from ..measure import pool
from ..measure.sources import recorded_machine
from ..networks.checking import output_error
from ..networks.direct import Direct
from ..networks.model import Network
from ..networks.open_direct import direct
from ..networks.tracing.recording import Recording
from ..run.fitting import checked_programs
from ..run.options import Options
from ..run.run import Run
from ..run.setting import Setting
from ..search.guesses import refitted
from ..workloads.tasks import Definition
from .cache import Cache
from .libraries import keep_library, kept_library

Kernel = Callable[[list[Any]], list[Any]]
"""From the framework's contiguous tensors to others."""

_POLL_S = 0.1


class Compilation:
    def __init__(self, recording: Recording, title: str, options: Mapping[str, Any]) -> None:
        self._parts, self._given, self._options = recording.parts, options, Options.checked(options)
        self._network = Network(self._parts)
        self._cache = Cache(self._options.target, self._options.threads)
        self._history = [*recording.history, *(str(tuple(x.shape)) for x in recording.captured)]
        graphs = [*self._parts.tasks.values()]
        self._path = self._options.path or self._cache.run_path(title, graphs)
        self._programs: dict[str, tuple[Graph, Steps]] = {}
        self._built: Mapping[str, Loaded] = {}
        self._run: Run | Path | None = None
        self._searched: Run | None = None  # here, and not by another process

    @property
    def run(self) -> Run | None:
        """The search that its programs come from."""
        if isinstance(self._run, Path):
            state = self._cache.state(self._run)
            searched = {task.graph for task in state.tasks.values()} if state else set()
            ours = self._parts.tasks and searched.issuperset(self._parts.tasks.values())
            self._run = api.load(self._run, self._network if ours else None)
        return self._run

    def explore(self) -> Any:
        """The search, or more of it, in the background. The cache has its programs as they come."""
        self._remove_if_damaged()
        explorer = api.explore(self._network, **{**self._given, "path": self._path})
        self._run = self._searched = explorer.run
        self._keep_searched()
        return explorer

    def kernel(self) -> Kernel:
        while self._searched and self._searched.state == "running":
            self._searched.wait(_POLL_S)
        self._look_up()
        if len(self._programs) < len(self._parts.tasks) and not self._searched:
            pool.warm_up()
            if earlier := self._cache.earlier(self._history):
                self._refit(earlier)
            else:
                self._search()
        if self._searched:
            self._take_compiled(self._searched)
        return self._loaded()

    def _look_up(self) -> None:
        for name, graph in self._parts.tasks.items():
            if found := self._cache.program(graph):
                self._programs[name], self._run = found[:2], self._run or found[2]

    def _search(self) -> None:
        """Another process may be at it, and then its result is ours too."""
        while not self._searched:
            while is_being_written(self._path):
                time.sleep(_POLL_S)
            self._remove_if_damaged()
            state = self._cache.state(self._path)
            if state and state.state == "finished" and not self._options.path:
                self._keep_searched()
                self._look_up()
                return self._refit(self._path)
            try:
                self._searched = api.tune(self._network, **{**self._given, "path": self._path})
            except FileError:
                if not is_being_written(self._path):
                    raise
        self._run = self._searched
        return self._keep_searched()

    def _take_compiled(self, run: Run) -> None:
        """The run builds its network for the race, with guesses for tasks that it did not reach."""
        programs, executable = run._whole(self._network).raced()
        self._built = executable.tasks if isinstance(executable, Direct) else {}
        self._cache.forget(self._path)
        for name, graph in self._parts.tasks.items():
            self._programs[name] = graph, programs[name]
            if not self._cache.program(graph):
                self._cache.keep_program(graph, self._path, programs[name])

    def _remove_if_damaged(self) -> None:
        self._cache.forget(self._path)
        sound = self._cache.state(self._path) or is_being_written(self._path)
        if not (sound or self._options.path):
            self._path.unlink(missing_ok=True)

    def _keep_searched(self) -> None:
        for graph in self._parts.tasks.values():
            self._cache.keep_program(graph, self._path)
        self._cache.keep_function(self._history, self._path)
        self._cache.forget(self._path)

    def _refit(self, earlier: Path) -> None:
        """Each task that has no program gets one from the most similar task of that run."""
        missing = [each for each in self._network._definitions() if each.name not in self._programs]
        if not missing:
            return
        machine, state = self._machine(), self._cache.state(earlier)

        def guesses(task: Definition) -> list[Steps]:
            return refitted(task.graph, machine.hardware, state, self._options.policy)

        setting = Setting(measure=self._options.measure, progress=self._options.progress)
        for task, (steps, _) in checked_programs(missing, guesses, setting, machine).items():
            self._programs[task] = self._parts.tasks[task], steps
            self._cache.keep_program(self._parts.tasks[task], earlier, steps)
        self._run = self._run or earlier

    def _machine(self) -> Machine:
        return resolve(self._options.target, self._options.threads)

    def _loaded(self) -> Kernel:
        parts, cache, programs = self._parts, self._cache, self._programs
        kept = {name: kept_library(cache, *program) for name, program in programs.items()}
        tasks = {name: loaded for name, loaded in kept.items() if loaded}
        path = self._run.path if isinstance(self._run, Run) else self._run
        if len(tasks) == len(programs) and path and (state := cache.state(path)):
            machine = recorded_machine(state.searches[-1])
        else:
            machine = self._machine()
        if machine.config["kind"] != "llvm":
            return self._on_a_device(machine)

        def built(name: str) -> Loaded:
            loaded = self._built.get(name) or compiled_task(*programs[name], machine)
            keep_library(cache, *programs[name], loaded, machine)
            return kept_library(cache, *programs[name]) or loaded

        tasks |= side_by_side(built, programs.keys() - tasks.keys(), self._options.progress)
        kernel = direct(parts, machine, tasks)
        output_error(kernel.on_arrays, parts)
        return kernel

    def _on_a_device(self, machine: Machine) -> Kernel:
        from ..networks.assembly import assemble
        from ..networks.kernel import NetworkKernel

        parts = replace(self._parts, tasks={n: graph for n, (graph, _) in self._programs.items()})
        programs = {name: steps for name, (_, steps) in self._programs.items()}
        kernel = NetworkKernel(parts, assemble(parts, programs, machine), machine)
        kernel._check()
        several = len(parts.example.outputs) > 1
        return lambda inputs: [*kernel(*inputs)] if several else [kernel(*inputs)]
