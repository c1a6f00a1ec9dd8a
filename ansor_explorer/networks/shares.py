"""Where the time of a compiled network goes, call by call."""

from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any

from .assembly import TASK_PREFIX
from .hosted import APPLY
from .reading import operator_name

_LONGEST_S, _RUNS = 0.2, 5


def untuned_shares(
    machine: Any, run: Callable[[], object], synchronize: Callable[[], None]
) -> dict[str, float]:
    """Each operator that is in no task, with its share of the time, the largest first.

    `run` calls the virtual `machine`, which keeps a stopwatch on its calls from now on.
    """
    seconds = call_seconds(machine, run, synchronize)
    shares: defaultdict[str, float] = defaultdict(float)
    for symbol, spent in seconds.items():
        if not symbol.startswith((TASK_PREFIX, APPLY)):
            shares[operator_name(symbol)] += spent / sum(seconds.values())
    return dict(sorted(shares.items(), key=lambda each: -each[1]))


def call_seconds(
    machine: Any, run: Callable[[], object], synchronize: Callable[[], None]
) -> dict[str, float]:
    """The seconds of each function in one run, at its best. The machine's own are left out."""
    runs: list[defaultdict[str, float]] = []

    def stopwatch(function: Any, symbol: str, before: bool, *_: Any) -> int:
        if not symbol.startswith("vm.builtin."):
            synchronize()
            runs[-1][symbol] += -perf_counter() if before else perf_counter()
        return 0

    machine.set_instrument(stopwatch)
    end = perf_counter() + _LONGEST_S
    while not runs or (len(runs) < _RUNS and perf_counter() < end):
        runs.append(defaultdict(float))
        run()
    return {symbol: min(each[symbol] for each in runs) for symbol in runs[0]}
