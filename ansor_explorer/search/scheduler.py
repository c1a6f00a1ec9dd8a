"""The task scheduler (section 6 of the paper): which task gets the next round?"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import floor, log

from ..errors import Error
from ..ir.graph import Graph
from .task import Task

ALPHA, BETA, WINDOW = 0.2, 2, 3
GAIN = 0.99
"""A latency has improved once it is below this share of what it was."""


@dataclass(frozen=True, eq=False)
class NetworkObjective:
    """A function of the networks' latencies, each a weighted sum of tasks' latencies (table 2)."""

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


@dataclass
class Progress:
    task: Task
    history: list[float | None] = field(default_factory=list)  # its best latency after each round
    set_aside: str = ""  # why it gets no more rounds
    settled: str = ""  # why it needs none

    @property
    def best_s(self) -> float | None:
        return self.history[-1] if self.history else None


@dataclass(frozen=True)
class Allocation:
    task: str = ""
    why: str = ""
    gradients: dict[str, float] = field(default_factory=dict)


class Scheduler:
    def __init__(self, tasks: Sequence[Task], objective: Objective | None = None) -> None:
        self.progress = {task.name: Progress(task) for task in tasks}
        self._flops = {task.name: task.graph.flops for task in tasks}
        # Tasks are similar if their reductions have the same form and they do about as much work.
        self._groups = {t.name: (t.form, floor(log(self._flops[t.name] + 1, 1.618))) for t in tasks}
        self._patience = None
        if isinstance(objective, NetworkObjective):
            self._patience = objective.patience
            objective = objective.over([task.graph for task in tasks])
        self._objective = objective

    def live(self) -> dict[str, Progress]:
        return {
            n: each for n, each in self.progress.items() if not (each.set_aside or each.settled)
        }

    def next(self) -> Allocation | None:
        """None once no task wants another round."""
        if not (live := self.live()):
            return None
        if len(self.progress) == 1:
            return Allocation(next(iter(live)))
        if fresh := [name for name, each in live.items() if not each.history]:
            return Allocation(self.heaviest(fresh), "Warm-up: every task gets one round first.")
        return self._choose(live, min(live, key=lambda name: len(live[name].history)))

    def heaviest(self, names: Sequence[str] = ()) -> str:
        """The most work goes first, in case the budget ends before the warm-up does."""
        work = {name: self.progress[name].task.weight * self._flops[name] for name in self.progress}
        return max(names or work, key=work.__getitem__, default="")

    def _choose(self, live: dict[str, Progress], neediest: str) -> Allocation:
        if failing := [name for name, each in live.items() if each.best_s is None]:
            return Allocation(failing[0], "It has no working program yet.")
        gradients = {name: self.gradient(name) for name in live}
        name = min(live, key=lambda name: (gradients[name], len(live[name].history)))
        gain, most = -gradients[name], "One more round here should take the most off"
        if gain <= 0:
            name = neediest
            why = "No task can improve the objective, and this one has had the fewest rounds."
        elif self._objective:
            why = f"{most} the objective: {gain:.3g}."
        elif neglected := self._neglected(live, name):
            name, why = neglected, "It is a fair part of the total, and has waited long."
        else:
            why = f"{most} the total: {gain * 1e3:.3g} ms."
        return Allocation(name, why, gradients)

    def _neglected(self, live: dict[str, Progress], favourite: str) -> str | None:
        """The gradient is a guess, so no task that matters may fall far behind in rounds."""
        cost = {name: each.task.weight * (each.best_s or 0) for name, each in live.items()}
        mattering = [name for name in live if cost[name] >= 0.05 * sum(cost.values())]
        name = min(mattering, key=lambda name: len(live[name].history), default=favourite)
        return name if 4 * len(live[name].history) <= len(live[favourite].history) else None

    def gradient(self, name: str) -> float:
        """The expected change in the objective from one more round of this task."""
        history = self.progress[name].history
        now = history[-1]
        assert now is not None
        if self._patience and len(history) > self._patience:
            before = history[-1 - self._patience]
            if before and now > GAIN * before:
                return 0.0
        then = history[-1 - WINDOW] if len(history) > WINDOW else None
        backward = (now - then) / WINDOW if then else 0.0
        hoped = now - now / len(history)
        if speed := self._peer_speed(name):
            hoped = min(hoped, BETA * self._flops[name] / speed)
        return self._slope(name, now) * (ALPHA * backward + (1 - ALPHA) * (hoped - now))

    def _slope(self, name: str, now: float) -> float:
        if (objective := self._objective) is None:
            return self.progress[name].task.weight
        latencies = {other: each.best_s or 0.0 for other, each in self.progress.items()}
        step = 0.01 * now
        lower = latencies | {name: now - step}
        return (objective([*latencies.values()]) - objective([*lower.values()])) / step

    def _peer_speed(self, name: str) -> float | None:
        """The best FLOP/s among similar tasks, unless this one has long failed to approach it."""
        peers = [
            each
            for other, each in self.progress.items()
            if other != name and self._groups[other] == self._groups[name] and each.best_s
        ]
        if not peers or len(self.progress[name].history) > max(len(p.history) for p in peers) + 5:
            return None
        return max(self._flops[p.task.name] / (p.best_s or 1) for p in peers)


class RoundRobin(Scheduler):
    def _choose(self, live: dict[str, Progress], neediest: str) -> Allocation:
        return Allocation(neediest, "Round robin: it has had the fewest rounds.")
