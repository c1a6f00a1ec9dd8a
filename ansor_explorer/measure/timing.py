"""Timing anything that can be launched, on a machine that others use too."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median
from time import perf_counter, sleep
from typing import NamedTuple

Sampler = Callable[[int], float]
"""Launches this many times, and returns the mean seconds of one."""

SAMPLE_S = 0.001  # shorter launches are timed in batches of about this length
_LONGEST_PAUSE_S = 0.05  # a run that is shorter than this may be mostly an interruption
_PATIENCE, _WAIT_S = 6, 0.03
_were_disturbed = deque([False], maxlen=3)  # this worker's latest timings
_CROWDED = 0.1  # of the time, some thread of ours waited for a core


class Timing(NamedTuple):
    latency_s: float
    spread: float | None = None
    disturbed: bool = False


def typical(samples: Sequence[float]) -> float:
    """The mean of the faster half: interruptions only ever add time."""
    return fmean(sorted(samples)[: (len(samples) + 1) // 2])


def batch_size(latency_s: float) -> int:
    return max(1, int(SAMPLE_S / max(latency_s, 1e-7)))


def repeat(sample: Sampler, seconds: float, first_s: float, fewest: int = 1) -> list[float]:
    """Samples for about `seconds`, given a first idea of the latency."""
    end, samples = perf_counter() + seconds, [sample(batch_size(first_s))]
    while len(samples) < fewest or perf_counter() + samples[-1] / 2 < end:
        samples.append(sample(batch_size(min(samples))))
    return samples


def time_candidate(sample: Sampler, first_s: float, best_s: float | None) -> Timing:
    """Time a program, and wait out a short disturbance such as the explorer's own redrawing.

    `first_s` is the checked run, which also paid for cold caches, page faults and waking threads.
    """
    timings = [_time_once(sample, first_s, best_s)]
    lasting = all(_were_disturbed)  # then waiting would only slow the search
    for _ in range(0 if first_s > 0.1 else 1 if lasting else _PATIENCE):
        if timings[-1].disturbed:
            sleep(0 if lasting else _WAIT_S)
            timings.append(_time_once(sample, timings[-1].latency_s, best_s))
    _were_disturbed.append(timings[-1].disturbed)
    return min(timings, key=lambda timing: (timing.disturbed, timing.latency_s))


def _time_once(sample: Sampler, first_s: float, best_s: float | None) -> Timing:
    """Spend time where it matters: one run on a loser, and the most on a rival to the best."""
    crowded = _watch_crowding()
    if first_s > 1.0 or (best_s is not None and first_s > 4 * best_s + 0.004):
        if first_s > _LONGEST_PAUSE_S:
            return Timing(first_s)
        second_s = sample(1)
        if second_s > first_s / 2:
            return Timing(min(first_s, second_s), disturbed=crowded())
        first_s = second_s
    samples = repeat(sample, 0.004, first_s)
    if best_s is not None and min(samples) > 2 * best_s:
        return _timing(samples, crowded())
    samples += repeat(sample, 0.006, min(samples))
    if min(samples) < 0.01 and (best_s is None or min(samples) < 1.2 * best_s):
        samples += repeat(sample, 0.012, min(samples), fewest=2)
    return _timing(samples, crowded())


def _timing(samples: Sequence[float], disturbed: bool) -> Timing:
    spread = (max(samples) - min(samples)) / median(samples) if len(samples) > 1 else None
    return Timing(typical(samples), spread, disturbed)


def _watch_crowding() -> Callable[[], bool]:
    start, waited = perf_counter(), _waiting_s()
    return lambda: _waiting_s() - waited > _CROWDED * (perf_counter() - start)


def _waiting_s() -> float:
    """Linux counts how long each thread was ready to run while another had its core."""
    with suppress(OSError, ValueError, IndexError):
        files = [Path("/proc/self/task", t, "schedstat") for t in os.listdir("/proc/self/task")]
        return sum(int(file.read_bytes().split()[1]) for file in files) / 1e9
    return 0.0
