"""An objective over several networks (table 2 of the paper)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..errors import Error
from ..ir.graph import Graph


@dataclass(frozen=True, eq=False)
class NetworkObjective:
    """A function of the networks' latencies, each a weighted sum of tasks' latencies."""

    networks: Sequence[Mapping[Graph, int]]  # how often each calls each task
    combine: Callable[[list[float]], float]
    patience: int | None = None  # rounds without a gain, after which a task counts as finished

    def over(self, graphs: Sequence[Graph]) -> Callable[[Sequence[float]], float]:
        """The objective as a function of these tasks' latencies."""
        if any(graph not in graphs for network in self.networks for graph in network):
            raise Error("The objective names a network that is not part of the workload.")
        rows = [[network.get(graph, 0) for graph in graphs] for network in self.networks]
        return lambda latencies: self.combine(
            [sum(weight * latency for weight, latency in zip(row, latencies)) for row in rows]
        )


Objective = Callable[[Sequence[float]], float] | NetworkObjective
"""From the best latency of each task, in the order of `run.tasks`, to what should be minimised."""
