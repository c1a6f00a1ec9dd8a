"""From a workload and options to a search under way."""

from __future__ import annotations

import os
import random
import tempfile
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import Error, FileError
from ..journal import events as ev
from ..journal.checks import check_graph
from ..journal.file import HEADER, Writer
from ..journal.source import Source, format_of
from ..journal.state import RunState
from .clock import Clock
from .driver import Driver, Emit, stop_searches
from .files import as_path
from .options import Options
from .run import Run
from .setting import Setting

if TYPE_CHECKING:
    from ..backend.target import Machine
    from ..search.budget import Budget
    from ..search.policy import Policy
    from ..search.search import Search
    from ..workloads.tasks import Definition


def start(workload: Any, options: Options, called: float) -> Run:
    """Check all that can be checked, then search in the background. `called` starts the clock."""
    from ..measure import pool

    pool.warm_up()  # the workers import TVM while this process does

    from ..backend.target import resolve
    from ..measure.local import LocalMeasurer
    from ..measure.options import Measure
    from ..search.policy import Policy

    policy, measure = Policy.named(options.policy), options.measure or Measure()
    definitions = checked_definitions(workload, options)
    machine = resolve(options.target, options.threads)
    warm_start = _events_of(options.warm_start, definitions)
    seed = random.SystemRandom().randrange(1 << 31) if options.seed is None else options.seed

    path = options.path or _temporary_path()
    stop_searches(path)
    existed = options.path is not None and os.path.exists(path)
    writer = Writer(path)
    try:
        state = _earlier_state(writer)
        definitions = _named_as_before(definitions, state, path)
        history = tuple(state.events)
        measurer = LocalMeasurer(definitions, machine, measure, seed)
        started = search_started(machine, policy, seed, options, state.elapsed_s)
        opening: list[ev.Event] = [started] if state.events else [HEADER, started]
        opening += [task_defined(each) for each in definitions if each.name not in state.tasks]
        for event in opening:
            writer.append(event, state.apply)
    except BaseException:
        if not (existed or writer.size):
            path.unlink(missing_ok=True)
        writer.close()
        raise

    def prepare(emit: Emit, budget: Budget) -> Search:
        from ..search.search import Search
        from ..search.task import Task

        tasks = [Task(each.name, each.graph, each.weight) for each in definitions]
        return Search(
            tasks, machine.hardware, machine.label, policy, measurer, emit, budget, seed=seed,
            rules=options.rules, history=history, warm_start=warm_start,
        )  # fmt: skip

    driver = Driver(writer, state, started, Clock(called), prepare, measurer.close)
    driver.start()
    return Run(driver, Setting({d.name: d for d in definitions}, machine=machine, measure=measure))


def checked_definitions(workload: Any, options: Options) -> list[Definition]:
    from ..workloads.tasks import define

    definitions = define(workload, options.constants, options.inputs, options.baseline)
    for definition in definitions:
        check_graph(definition.graph)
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
        policy=policy.as_dict(),
        seed=seed,
        trials=options.trials,
        seconds=options.seconds,
        unix_time=time.time(),
        elapsed_s=elapsed_s,
        cache=options.measure.cache if options.measure else "warm",
    )


def _temporary_path() -> Path:
    """It outlives the process, so that a search that was not given a path is not lost either."""
    try:
        file, name = tempfile.mkstemp(prefix="run-", suffix=".ansor")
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
    graphs = {definition.graph for definition in definitions}
    # A search that was killed as it started may not have listed all its tasks.
    if not (names.keys() == graphs or (names.keys() < graphs and not state.tracks)):
        raise Error(
            f"{path} holds a search for another definition: {', '.join(state.tasks)}, not "
            f"{', '.join(each.name for each in definitions)}. Choose another path. To start from "
            "its programs, pass it as warm_start."
        )
    return [replace(each, name=names.get(each.graph, each.name)) for each in definitions]


def _events_of(earlier: Any, definitions: list[Definition]) -> Sequence[ev.Event]:
    if earlier is None:
        return ()
    if isinstance(earlier, Run):
        return tuple(earlier._state.events)
    if not isinstance(earlier, str | os.PathLike):
        raise Error(f"warm_start must be a Run or the path of one, not {earlier!r}.")
    graphs = {definition.name: definition.graph for definition in definitions}
    return Source(as_path(earlier, "warm_start"), graphs).state.events
