"""Timing several calls against each other, on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping
from statistics import median


def race(calls: Mapping[str, Callable[[], object]], rounds: int = 11) -> dict[str, list[float]]:
    """The seconds of each call in each round. A round times every call, one by one."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            _wait_until_idle()
            times[name].append(_typical(call))
    return times


def sprint(calls: Mapping[str, Callable[[], object]], rounds: int = 60) -> dict[str, list[float]]:
    """`race` for TVM's kernels alone. They share their threads, so rounds can be far shorter."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(_typical(call, 0.003))
    return times


def speedup(ours: list[float], theirs: list[float]) -> float:
    return median(b / a for a, b in zip(ours, theirs))


def _wait_until_idle() -> None:
    """Idle threads of TVM, OpenBLAS and ONNX Runtime spin, and would slow whoever is timed next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.03)
        if time.process_time() - before < 0.003:
            return


def _typical(call: Callable[[], object], seconds: float = 0.12) -> float:
    """The median of the later calls: threads that have slept take a while to find their cores."""
    samples, end = [], time.perf_counter() + seconds
    while len(samples) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return median(samples[len(samples) // 2 :])
