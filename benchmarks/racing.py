"""Timing several calls against each other, on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping
from statistics import median

PAUSE_S = 0.25
"""Idle threads of TVM, OpenBLAS and ONNX Runtime spin, and would slow whoever is timed next."""


def race(calls: Mapping[str, Callable[[], object]], rounds: int = 7) -> dict[str, list[float]]:
    """The seconds of each call in each round. The calls take turns within a round."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(PAUSE_S)
            times[name].append(_typical(call))
    return times


def speedup(ours: list[float], theirs: list[float]) -> float:
    return median(b / a for a, b in zip(ours, theirs))


def _typical(call: Callable[[], object]) -> float:
    call()
    samples, end = [], time.perf_counter() + 0.08
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return median(samples)
