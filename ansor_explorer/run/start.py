"""From a workload and options to a search under way."""

from __future__ import annotations

import os
import secrets
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backend.targets.target import Machine, resolve
from ..errors import Error, FileError
from ..ir.graph import Graph
from ..ir.open_sizes import points
from ..ir.renaming import anonymous
from ..ir.valid_sizes import check_sizes
from ..journal import events as ev
from ..journal.checks import check_graph
from ..journal.file import HEADER, Writer
from ..journal.state import RunState
from ..logs.source import Source, format_of
from ..measure import pool
from ..search.budget import Budget
from ..search.policy import Policy, stored
from ..search.task import Task
from ..views.units import file_stem, titled
from ..workloads.catalogue import parse
from ..workloads.entry import Entry
from ..workloads.libraries import user_call
from ..workloads.tasks import Definition, check_open_sizes, define, networks_in
from .clock import Clock
from .driver import Driver, Emit, stop_searches
from .files import as_path
from .finale import Finale
from .options import Options
from .run import Run
from .setting import Setting

if TYPE_CHECKING:
    from ..measure.local import LocalMeasurer
    from ..search.search import Search

_LOADING = ev.StateChanged(state="running", phase="derive", message="Loading TVM.", elapsed_s=0)


def start(workload: Any, options: Options, called: float, widget: Callable, at_once: bool) -> Run:
    """Check all that can be checked, then search in the background. `called` starts the clock.

    With `at_once`, importing TVM is left to the background too, if no check is waiting for it.
    """
    pool.warm_up()  # the workers import TVM while this process does
    launch = _Launch(workload, options)
    deferred = at_once and "tvm" not in sys.modules and _is_plain(workload, options)
    if not deferred:
        launch.define()

    path = options.path or _temporary_path(
        getattr(workload, "text", workload) if deferred else launch.title
    )
    stop_searches(path)
    existed = options.path is not None and os.path.exists(path)
    writer = Writer(path)
    try:
        state = _earlier_state(writer)
        opening: list[ev.Event] = [] if state.events else [HEADER]
        for event in [*opening, *([_LOADING] if deferred else launch.open(state, path))]:
            writer.append(event, state.apply)
    except BaseException:
        if not (existed or writer.size):
            path.unlink(missing_ok=True)
        writer.close()
        raise

    def prepare(emit: Emit, budget: Budget) -> Search:
        if deferred:
            launch.define()
            for event in launch.open(RunState(), path):
                emit(event)
        from ..measure.local import timed_device

        search = launch.search(emit, budget)
        driver.device = timed_device(launch.machine, options.measure)
        return search

    driver = Driver(writer, state, options, Clock(called), prepare, launch.rest)
    if launch.setting.networks:
        driver.finale = finale = Finale(state, launch.setting, driver.budget)
        driver.budget.kept_s = finale.kept_s
    driver.start()
    return Run(driver, launch.setting, widget)


class _Launch:
    """The parts of a search, put together in three stages: `define`, `open`, `search`."""

    def __init__(self, workload: Any, options: Options) -> None:
        self.workload, self.options, self.policy = workload, options, Policy.named(options.policy)
        self.seed = secrets.randbits(31) if options.seed is None else options.seed
        self.setting = Setting(
            measure=options.measure, networks=networks_in(workload), progress=options.progress
        )
        self.measurer: LocalMeasurer | None = None

    def define(self) -> None:
        self.definitions = checked_definitions(self.workload, self.options)
        self.machine = resolve(self.options.target, self.options.threads)
        check_open_sizes(self.definitions, self.machine.hardware, self.options.measure.tracker)
        self.warm_start = _events_of(self.options.warm_start, self.definitions)
        if self.options.baseline and self.setting.networks:
            self.setting.baseline = user_call(self.options.baseline)

    @property
    def title(self) -> str:
        return titled([each.name for each in self.definitions])

    def open(self, earlier: RunState, path: Path) -> list[ev.Event]:
        """The events with which this search begins in its file."""

        self.definitions = definitions = _named_as_before(self.definitions, earlier, path)
        self.measurer = self.setting.measurer(definitions, self.machine, self.seed)
        self.setting.definitions = {each.name: each for each in definitions}
        self.setting.machine = self.machine
        opening: list[ev.Event] = [
            search_started(self.machine, self.policy, self.seed, self.options, earlier.elapsed_s),
            *(task_defined(each) for each in definitions if each.name not in earlier.tasks),
        ]
        self.history = (*earlier.events, *opening)
        return opening

    def search(self, emit: Emit, budget: Budget) -> Search:
        from ..search.search import Search

        assert self.measurer
        tasks = [Task(each.name, each.graph, each.weight) for each in self.definitions]
        return Search(
            tasks, self.machine.hardware, self.machine.label, self.policy, self.measurer, emit,
            budget, self.seed, self.options.rules, self.history, self.warm_start,
        )  # fmt: skip

    def rest(self) -> None:
        if self.measurer:
            self.measurer.close()


def _is_plain(workload: Any, options: Options) -> bool:
    """Whether it is an entry of the catalogue, for this CPU, on a new file and with no data."""
    extras = options.constants, options.inputs, options.baseline, options.warm_start, options.sizes
    return (
        isinstance(parse(workload) if isinstance(workload, str) else workload, Entry)
        and options.target in ("cpu", "llvm")
        and all(extra is None for extra in extras)
        and not (options.path and os.path.exists(options.path))
    )


def checked_definitions(workload: Any, options: Options) -> list[Definition]:
    definitions = define(
        workload, options.constants, options.inputs, options.baseline, options.sizes
    )
    for graph in (definition.graph for definition in definitions):
        check_graph(graph)
        for sizes in points(graph) if graph.sizes else ():
            check_sizes(graph, sizes)
    return definitions


def task_defined(definition: Definition) -> ev.TaskDefined:
    return ev.TaskDefined(task=definition.name, graph=definition.graph, weight=definition.weight)


def search_started(
    machine: Machine, policy: Policy, seed: int, options: Options, elapsed_s: float
) -> ev.SearchStarted:
    return ev.SearchStarted(
        target=machine.label,
        target_config=machine.config,
        hardware=machine.hardware,
        policy=stored(policy),
        seed=seed,
        version=ev.VERSION,
        trials=options.trials,
        seconds=options.seconds,
        unix_time=time.time(),
        elapsed_s=elapsed_s,
        cache=options.measure.cache,
    )


def _temporary_path(title: str) -> Path:
    """It outlives the process, so that a search that was not given a path is not lost either."""
    try:
        file, name = tempfile.mkstemp(prefix=f"{file_stem(title)}-", suffix=".ansor")
    except OSError as error:
        raise FileError(f"Cannot make a temporary run file ({error}). Give a path.") from None
    os.close(file)
    return as_path(name)


def _earlier_state(writer: Writer) -> RunState:
    path = writer.path
    if not writer.size:
        return RunState()
    if format_of(path) != "run":
        raise FileError(
            f"{path} is another tool's log, which is never written to. "
            "Pass it as warm_start, and choose another path."
        )
    source = Source(path)
    if source.joined:
        raise FileError(
            f"{path} is several run files joined together. "
            "Export it to a new .ansor file, and go on from that one."
        )
    for note in source.state.notes:
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return source.state


def _named_as_before(
    definitions: list[Definition], state: RunState, path: Path
) -> list[Definition]:
    """The definitions under their names in the file, which must hold the same ones."""
    names = {task.graph: name for name, task in state.tasks.items()}
    alike = {anonymous(graph): graph for graph in names if graph}
    definitions = [
        each if each.graph in names else _renamed(each, alike.get(anonymous(each.graph)))
        for each in definitions
    ]
    graphs = {definition.graph for definition in definitions}
    # A search that was killed as it started may not have listed all its tasks.
    if not (names.keys() == graphs or (names.keys() < graphs and not state.tracks)):
        raise Error(
            f"{path} holds a search for another definition: {', '.join(state.tasks)}, not "
            f"{', '.join(each.name for each in definitions)}. Choose another path. To start from "
            "its programs, pass it as warm_start."
        )
    return [replace(each, name=names.get(each.graph, each.name)) for each in definitions]


def _renamed(definition: Definition, graph: Graph | None) -> Definition:
    """Its tensors take the names that the file's programs know them by."""
    if graph is None:
        return definition
    names = dict(zip(definition.graph.params, graph.params))
    constants = {names[name]: array for name, array in definition.constants.items()}
    inputs = {names[name]: array for name, array in definition.inputs.items()}
    return replace(definition, graph=graph, constants=constants, inputs=inputs)


def _events_of(earlier: Any, definitions: list[Definition]) -> Sequence[ev.Event]:
    if earlier is None:
        return ()
    if isinstance(earlier, Run):
        return tuple(earlier._state.events)
    if not isinstance(earlier, str | os.PathLike):
        raise Error(f"warm_start must be a Run or the path of one, not {earlier!r}.")
    graphs = {definition.name: definition.graph for definition in definitions}
    return Source(as_path(earlier, "warm_start"), graphs).state.events
