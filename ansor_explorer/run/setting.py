"""What a program needs, beyond its graph and steps, to be built and run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..backend.runtime.arrays import named_arrays
from ..backend.targets.target import Machine, resolve
from ..errors import Error
from ..ir.graph import Graph
from ..ir.open_sizes import at, points
from ..ir.ranges import check_reads
from ..journal.events import SearchStarted
from ..measure.options import Measure
from ..measure.sources import recorded_machine
from ..workloads.libraries import Library
from ..workloads.tasks import Definition

if TYPE_CHECKING:
    from ..measure.local import LocalMeasurer


@dataclass
class Setting:
    """The things that a run file does not hold. A loaded run has only what `ax.load` was given."""

    definitions: Mapping[str, Definition] = field(default_factory=dict)  # by task
    constants: Mapping[str, Any] = field(default_factory=dict)  # for tasks with no definition
    machine: Machine | None = None  # the one that this process resolved
    measure: Measure = field(default_factory=Measure)
    networks: Sequence[Any] = ()  # the `ax.Network`s of the workload
    progress: bool = True  # whether long waits show a sign of life
    baseline: Library | None = None  # the user's rival of the whole network
    executables: dict[Any, Any] = field(default_factory=dict)  # the latest network's, to use again

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled program takes its task's data along, and no network or baseline."""
        definitions = {
            name: replace(self.definition(name, each.graph), library=None, networks=())
            for name, each in self.definitions.items()
        }
        return Setting, (definitions, self.constants, self.machine, self.measure)

    def definition(self, task: str, graph: Graph) -> Definition:
        if known := self.definitions.get(task):
            weights = known.networks[0]._weights(graph) if known.networks else {}
            return replace(known, constants={**weights, **known.constants})
        for sizes in points(graph):
            check_reads(at(graph, sizes))
        if missing := [name for name in graph.constants if name not in self.constants]:
            raise Error(
                f"A run file does not hold the values of constants, and {task} needs "
                f"{', '.join(missing)}. Supply them: ax.load(path, constants={{name: array}})."
            )
        fixed = {name: self.constants[name] for name in graph.constants}
        return Definition(task, graph, constants=named_arrays(graph, fixed, "constants"))

    def measurer(self, tasks: Sequence[Definition], on: Machine, seed: int = 0) -> LocalMeasurer:
        """This machine's, or that of a pool of devices."""
        if self.measure.tracker:
            from ..measure.remote import RemoteMeasurer

            return RemoteMeasurer(tasks, on, self.measure, seed)
        from ..measure.local import LocalMeasurer

        return LocalMeasurer(tasks, on, self.measure, seed)

    def measured_on(self, search: SearchStarted | None, target: str) -> Machine:
        """The machine as it was in that search, to show the code that ran there."""
        if self.machine and self.machine.label == target:
            return self.machine
        if search is None or "kind" not in search.target_config:
            return self.here(search, target)
        return recorded_machine(search)

    def here(self, search: SearchStarted | None, target: str) -> Machine:
        """This machine's device of that kind, whose instructions may differ from the recorded."""
        if self.machine and self.machine.label == target:
            return self.machine
        kind = str(search.target_config.get("kind", target)) if search else target
        local = resolve(kind.partition(" ")[0])
        if search and local.hardware.kind == "cpu" and search.hardware.cores < local.hardware.cores:
            return resolve(kind, search.hardware.cores)
        return local
