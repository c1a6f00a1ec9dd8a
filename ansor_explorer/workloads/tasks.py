"""Any workload as a list of named tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from ..backend.definitions.names import identifier
from ..backend.runtime.arrays import named_arrays
from ..errors import DefinitionError, Error
from ..ir.graph import Graph, OpenSize
from ..ir.hardware import Hardware
from ..ir.open_sizes import declared
from .catalogue import parse
from .entry import Entry
from .libraries import Library, user_call


@dataclass(frozen=True, eq=False)
class Definition:
    """A task with all that measuring it takes."""

    name: str
    graph: Graph
    weight: int = 1  # how often the workload holds it
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # made up where missing
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)  # real data to measure with
    library: Library | None = None
    networks: tuple[Any, ...] = ()  # the `ax.Network`s that it is a task of


def define(
    workload: Any,
    constants: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    baseline: Callable[..., Any] | None = None,
    sizes: Mapping[str, Sequence[int]] | None = None,
) -> list[Definition]:
    """The tasks of a workload. An array goes to every task that has an input of its name."""
    tasks: dict[str, Definition] = {}
    for task in _tasks(workload, declared(sizes or {})):
        if same := tasks.get(task.name):
            networks = same.networks + task.networks
            task = replace(same, weight=same.weight + task.weight, networks=networks)
        tasks[task.name] = task

    opened = {
        size.name for task in tasks.values() if not task.networks for size in task.graph.sizes
    }
    if unknown := [name for name in sizes or () if name not in opened]:
        raise DefinitionError(
            f"`sizes` names {unknown[0]}, which is in no shape of the definition. Put "
            f"te.var({unknown[0]!r}) there. A network takes its lists in from_onnx(shapes=...)."
        )
    known = dict.fromkeys(name for task in tasks.values() for name in task.graph.inputs)
    for option, arrays in (("constants", constants), ("inputs", inputs)):
        if arrays is not None and not isinstance(arrays, Mapping):
            raise DefinitionError(f"`{option}` is a dict from an input's name to its array.")
        for name in arrays or {}:
            if identifier(str(name)) not in known:
                raise DefinitionError(
                    f"`{option}` names {name}, which is not an input. "
                    f"The inputs are: {', '.join(known)}."
                )
    found = [_with_data(task, constants or {}, inputs or {}) for task in tasks.values()]
    if baseline is not None and not callable(baseline):
        raise DefinitionError(f"`baseline` is a function of the inputs, not {baseline!r}.")
    whole = len(networks_in(workload)) == 1 and all(task.networks for task in found)
    return found if baseline is None or whole else [_with_baseline(found, baseline)]


def networks_in(workload: Any) -> list[Any]:
    """Its `ax.Network`s, each once."""
    if isinstance(workload, list | tuple):
        return list(dict.fromkeys(network for item in workload for network in networks_in(item)))
    return [workload] if hasattr(workload, "_definitions") else []


def task_name(graph: Graph) -> str:
    """The busiest stage's name and a hash, so that two definitions never share their records."""
    busiest = max(graph.nodes, key=lambda node: (not node.is_input, node.size * node.reduce_size))
    plain = msgspec.structs.replace(graph, constants=())
    return f"{busiest.name}-{plain.digest[:8]}"


def _tasks(workload: Any, sizes: Sequence[OpenSize]) -> list[Definition]:
    if isinstance(workload, str):
        workload = parse(workload)
    if hasattr(workload, "_definitions"):  # a network
        return workload._definitions()
    if isinstance(workload, list | tuple) and not workload:
        raise DefinitionError("The workload is an empty list.")

    import tvm

    from ..backend.definitions.importing import to_graph

    if isinstance(workload, Entry):
        graph = to_graph(workload.tensors())
        return [Definition(workload.text, graph, library=workload._library())]
    if isinstance(workload, list | tuple) and not any(
        isinstance(item, tvm.te.Tensor | tvm.tirx.Var) for item in workload
    ):
        return [task for item in workload for task in _tasks(item, sizes)]
    graph = to_graph(workload, sizes)
    return [Definition(task_name(graph), graph)]


def _with_data(
    task: Definition, constants: Mapping[str, Any], inputs: Mapping[str, Any]
) -> Definition:
    fixed = {**task.constants, **named_arrays(task.graph, constants, "constants")}
    names = tuple(name for name in task.graph.inputs if name in (*fixed, *task.graph.constants))
    graph = msgspec.structs.replace(task.graph, constants=names)
    given = {**task.inputs, **named_arrays(graph, inputs, "inputs")}
    return replace(task, graph=graph, constants=fixed, inputs=given)


def _with_baseline(tasks: list[Definition], baseline: Callable[..., Any]) -> Definition:
    if len(tasks) != 1:
        raise DefinitionError(
            f"`baseline` races one task or one network, and this workload has {len(tasks)} tasks."
        )
    graph = tasks[0].graph
    varying = [n for n, name in enumerate(graph.inputs) if name not in graph.constants]
    return replace(tasks[0], library=user_call(baseline, varying))


def check_open_sizes(tasks: Sequence[Definition], hardware: Hardware, tracker: str | None) -> None:
    if (hardware.kind != "cpu" or tracker) and any(task.graph.sizes for task in tasks):
        raise Error("Open sizes are for this machine's CPU. Give each size a single value.")
