"""The functions that everything starts from, such as `tune`, `explore` and `load`."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .backend.definitions.names import identifier
from .backend.targets.target import resolve
from .errors import DefinitionError, Error, FileError
from .journal.events import SketchesDerived
from .journal.state import RunState
from .logs.source import Source
from .measure import pool
from .networks.model import Network
from .run.driver import take_over_cell
from .run.files import as_path
from .run.options import Options
from .run.program import Program
from .run.run import Run
from .run.setting import Setting
from .run.sketch import Sketch, Sketches
from .run.start import checked_definitions, search_started, start, task_defined
from .search.history import tree_nodes
from .search.policy import Policy
from .views.scene import Scene
from .workloads.tasks import Definition, networks_in

if TYPE_CHECKING:
    from .backend.runtime.kernel import Kernel
    from .jupyter.widget import Explorer
    from .networks.kernel import NetworkKernel
    from .run.comparison import Comparison


def tune(workload: Any, **options: Any) -> Run:
    """Search for the fastest program of a workload, until the first budget is spent.

    >>> run = ax.tune("matmul:512,512,512", seconds=20, path="mm.ansor")
    >>> c = run.best.compile()(a, b)

    A workload is a list of TE tensors (inputs, then outputs), a `PrimFunc`, an `IRModule` that
    holds one, an entry of `ax.workloads` or its text, an `ax.Network`, or a list of workloads. A
    PyTorch or NumPy function is one too, with its arguments in `inputs`.

    Options:
        trials, seconds: the budget; 60 seconds if neither is given.
        target: "cpu", "cuda", "opencl", a TVM `Target` or its dict.
        policy: "default", "ansor", "random" or an `ax.Policy`.
        constants: {name: array} of inputs that are fixed now, such as weights.
        inputs: {name: array} of real data to measure with.
        sizes: {name: typical values} of each `te.var` in the shapes. The kernel takes any size.
        path: the run file. If it exists, the search goes on from it.
        measure: an `ax.Measure`, with time limits and the state of the cache.
        baseline: a library call to race, which takes the inputs as NumPy arrays.
        warm_start: an earlier `Run`, or its path, whose best programs are tried first.
        rules: derivation rules of your own.
        seed, threads, progress: as usual.
    """
    workload, options = _traced(workload, options)
    checked, _, called = Options.checked(options), take_over_cell(), time.monotonic()
    run = start(workload, checked, called, _widget, at_once=False)
    driver = run._controls()
    try:
        if checked.progress:
            from .run.progress import show_progress

            show_progress(driver)
        driver.wait()
    except BaseException as interruption:
        run.stop()
        interruption.add_note(f"The finished trials are in {run.path}.")
        raise
    if driver.failure:
        driver.failure.add_note(f"The run is in {run.path}.")
        raise driver.failure
    return run


def explore(workload: Any = None, **options: Any) -> Explorer:
    """Start the search of `tune` in the background, and return the explorer that shows it.

    With no workload, the explorer begins with a form to pick one. Running the same
    notebook cell again stops the search that it began before.
    """
    workload, options = _traced(workload, options)
    checked, cell, called = Options.checked(options), take_over_cell(), time.monotonic()
    pool.warm_up()  # also behind the form, so that the workers are ready when it is filled in
    from .jupyter.widget import open_explorer

    def begun(run: Run) -> Run:
        run._controls().cell = cell
        return run

    def start_picked(picked: Any, **changes: Any) -> Run:
        chosen = Options.checked(options | changes)
        return begun(start(picked, chosen, time.monotonic(), _widget, at_once=False))

    if workload is None:
        return open_explorer(None, start=start_picked, defaults=options)
    return open_explorer(begun(start(workload, checked, called, _widget, at_once=True)))


def load(
    path: str | os.PathLike[str], workload: Any = None, constants: Mapping[str, Any] | None = None
) -> Run:
    """Open a run file, an Ansor log or a MetaSchedule database. Nothing in it is executed.

    `workload` and `constants` supply what the file lacks: a log's definition, weights' values.
    """
    options = Options.checked({"constants": constants})
    given = [] if workload is None else _definitions_for(as_path(path), workload, options)
    source = Source(as_path(path), {definition.name: definition.graph for definition in given})
    by_graph = {definition.graph: definition for definition in given}
    tasks = source.state.tasks
    definitions = {
        name: replace(by_graph[task.graph], name=name)
        for name, task in tasks.items()
        if task.graph in by_graph
    }
    if given and source.format == "run" and not definitions:
        raise Error(
            f"{source.path} holds {', '.join(tasks)}, and the workload given is another "
            "definition. A run file needs no workload; if it was tuned with constants, give those."
        )
    fixed = {name for task in tasks.values() if task.graph for name in task.graph.constants}
    arrays = {identifier(name): array for name, array in (options.constants or {}).items()}
    if unknown := sorted(arrays.keys() - fixed):
        known = ", ".join(sorted(fixed)) or "none"
        raise Error(f"The run has no constant {unknown[0]}. Its constants are: {known}.")
    return Run(source, Setting(definitions, arrays, networks=networks_in(workload)), _widget)


def load_kernel(path: str | os.PathLike[str]) -> Kernel | NetworkKernel:
    """The kernel or the network in a library that `export` wrote, ready to call.

    Loading a library runs its code, so load only what you trust.
    """
    file = as_path(path)
    try:
        if file.exists() and not file.is_file():
            raise FileError(f"{file} is not a file.")
        code = file.read_bytes()
    except OSError as error:
        raise FileError(f"Cannot read {file}: {error.strerror}.") from None
    from .networks.libraries import load_library

    return load_library(code, file)


def compare(*runs: Run | str | os.PathLike[str]) -> Comparison:
    """Runs, or their paths, side by side: `.table` races their best programs afresh.

    >>> ax.compare("ansor.ansor", "default.ansor").figure(x="trials")
    """
    from .run.comparison import Comparison

    for run in runs or [None]:
        if not isinstance(run, Run | str | os.PathLike):
            raise Error(f"compare takes runs or their paths, as in ax.compare(a, b), not {run!r}.")
    return Comparison([run if isinstance(run, Run) else load(run) for run in runs])


def sketches(
    workload: Any,
    *,
    target: Any = "cpu",
    policy: Any = "default",
    rules: Sequence[Any] = (),
    constants: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Sequence[int]] | None = None,
) -> Sketches:
    """The leaves of a workload's sketch tree. Nothing is measured, and no device is needed.

    >>> programs = ax.sketches("matmul:512,512,512", policy="ansor")[0].sample(3)
    """
    from .search.parts import space_of

    options = Options.checked(
        {"target": target, "policy": policy, "rules": rules, "constants": constants, "sizes": sizes}
    )
    chosen, machine = Policy.named(options.policy), resolve(options.target)
    definitions = checked_definitions(workload, options)
    setting = Setting({each.name: each for each in definitions}, machine=machine)
    state = RunState([search_started(machine, chosen, 0, options, 0.0)])
    scene, leaves = Scene(state, actions=("sample",), searched=False), []
    for definition in definitions:
        task = definition.name
        space = space_of(definition.graph, machine.hardware, chosen, options.rules)
        state.apply(task_defined(definition))
        state.apply(SketchesDerived(task=task, target=machine.label, nodes=tree_nodes(space)))
        leaves += [Sketch(task, sketch, scene, setting) for sketch in space.sketches]
    state.change_state("finished")
    return Sketches(leaves, scene, _widget)


def naive(
    workload: Any,
    *,
    target: Any = "cpu",
    constants: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Sequence[int]] | None = None,
) -> Program:
    """A workload's plain loops, to schedule by hand.

    >>> ax.naive("matmul:512,512,512").then(ax.steps.Reorder("C", ["k", "j"])).measure()
    """
    options = Options.checked({"target": target, "constants": constants, "sizes": sizes})
    machine, definitions = resolve(options.target), checked_definitions(workload, options)
    if len(definitions) != 1:
        raise Error(f"A program computes one task, and this workload has {len(definitions)}.")
    [definition] = definitions
    return Program(definition.name, Setting({definition.name: definition}, machine=machine))


def _definitions_for(path: Path, workload: Any, options: Options) -> list[Definition]:
    """A definition with open sizes takes their typical values from its run."""
    try:
        return checked_definitions(workload, options)
    except DefinitionError:
        graphs = (task.graph for task in Source(path).state.tasks.values())
        sizes = {size.name: size.typical for graph in graphs if graph for size in graph.sizes}
        return checked_definitions(workload, replace(options, sizes=sizes))


def _traced(workload: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A function becomes a network, and takes the options that hold its arguments with it."""
    is_tvms = any(kind.__module__.startswith("tvm") for kind in type(workload).__mro__)
    if (
        not callable(workload)
        or is_tvms
        or getattr(workload, "__module__", "").startswith(f"{__package__}.workloads")
    ):
        return workload, options
    rest = dict(options)
    inputs, constants = rest.pop("inputs", None), rest.pop("constants", None)
    Options.checked(rest | {"constants": constants})
    if inputs is None:
        raise Error(
            "A function is tuned for example arguments. Give them as inputs=(a, b), or by name "
            'as inputs={"x": x}. Or wrap it in ax.jit, and just call it.'
        )
    pool.warm_up()
    return Network._traced(partial(workload, **constants) if constants else workload, inputs), rest


def _widget(run: Run | None = None, scene: Scene | None = None) -> Explorer:
    """What a run or a sketch tree displays as. They are handed this: the widget depends on them."""
    from .jupyter.widget import Explorer

    explorer = Explorer(run)
    explorer._scene = scene
    return explorer
