"""The paper's objectives for tuning several networks under one budget.

    policy = ax.Policy(objective=ax.objectives.deadlines({detector: 0.020, classifier: 0.005}))
    run = ax.tune([detector, classifier], policy=policy)

Without an objective, a search minimises the sum of the networks' latencies.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import geometric_mean
from typing import Any

from .errors import Error
from .ir.graph import Graph
from .run.options import duration, whole_number
from .search.scheduler import NetworkObjective
from .workloads.tasks import define

__all__ = ["deadlines", "early_stopping", "speedup"]


def deadlines(seconds: Mapping[Any, float]) -> NetworkObjective:
    """A network that has met its deadline gets no more time while another still misses its own."""
    limits = _seconds(seconds)
    return NetworkObjective(_calls(seconds), lambda latencies: sum(map(max, latencies, limits)))


def speedup(reference_seconds: Mapping[Any, float]) -> NetworkObjective:
    """Maximise the geometric mean of the speed-ups, so that a small network counts like a large."""
    references = _seconds(reference_seconds)

    def combine(latencies: list[float]) -> float:
        return -geometric_mean(ref / now for ref, now in zip(references, latencies) if now)

    return NetworkObjective(_calls(reference_seconds), combine)


def early_stopping(networks: Iterable[Any], rounds: int = 3) -> NetworkObjective:
    """The sum of the latencies, in which a task that has not gained for `rounds` is held fixed."""
    if not isinstance(networks, list | tuple) or not networks:
        raise Error(f"early_stopping takes a list of networks, not {networks!r}.")
    return NetworkObjective(_calls(networks), sum, whole_number("rounds", rounds))


def _seconds(given: Mapping[Any, float]) -> list[float]:
    if not isinstance(given, Mapping) or not given:
        raise Error(f"This objective takes a dict from networks to seconds, not {given!r}.")
    return [duration("A network's time", seconds) for seconds in given.values()]


def _calls(networks: Iterable[Any]) -> list[Counter[Graph]]:
    return [Counter({task.graph: task.weight for task in define(each)}) for each in networks]
