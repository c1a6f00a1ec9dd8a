"""Timing anything that can be launched, on a machine that drifts and that others use too."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import fmean, median
from time import perf_counter, sleep
from typing import NamedTuple

Sampler = Callable[[int], float]
"""Launches this many times, and returns the mean seconds of one."""

SAMPLE_S = 0.0005  # shorter launches are timed in batches of about this length
_WARMED_S = 0.001  # a launch that is shorter than this gains from the one before it
_COLD_S = 0.004  # what page faults and sleeping threads may add to a first run
_LONGEST_PAUSE_S = 0.05  # a run that is shorter than this may be mostly an interruption
_PATIENCE, _WAIT_S = 2, 0.02
_were_disturbed = deque([False], maxlen=2)  # this worker's latest timings
_CROWDED = 0.1  # of the time, some thread of ours waited for a core


class Timing(NamedTuple):
    latency_s: float
    spread: float | None = None
    disturbed: bool = False
    pace: float = 1.0


class Turn(NamedTuple):
    seconds: float
    disturbed: bool


@dataclass
class Runner:
    """A program that takes turns with others."""

    sample: Sampler
    known_s: float = inf
    calm_s: float = inf  # its latest undisturbed turn

    def turn(self) -> Turn:
        """Its first launch wakes the threads, and takes the caches back from the program before."""
        crowded, seconds = watch_crowding(), self.sample(1)
        if (least := min(seconds, self.known_s)) <= _WARMED_S:
            crowded, seconds = watch_crowding(), self.sample(batch_size(least))
        self.known_s, disturbed = seconds, crowded()
        self.calm_s = self.calm_s if disturbed else seconds
        return Turn(seconds, disturbed)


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


def time_candidate(
    sample: Sampler,
    first_s: float,
    best_s: float | None,
    reference: tuple[Runner, float] | None = None,
) -> Timing:
    """Time a program, and wait out a short disturbance such as the explorer's own redrawing.

    `first_s` is the checked run, which also paid for cold caches, page faults and waking threads.
    `reference` is the kernel that shows the machine's pace, with its seconds at a pace of 1.
    """
    runner, timings = Runner(sample, first_s), list[Timing]()
    lasting = any(_were_disturbed)  # then waiting would only slow the search
    for _ in range(1 if first_s > 0.1 or lasting else 1 + _PATIENCE):
        sleep(_WAIT_S * bool(timings))
        timings.append(_time_once(runner, best_s or inf, reference))
        if not timings[-1].disturbed:
            break
    _were_disturbed.append(timings[-1].disturbed)
    return min(timings, key=lambda timing: (timing.disturbed, timing.latency_s))


def _time_once(runner: Runner, best_s: float, reference: tuple[Runner, float] | None) -> Timing:
    """Spend time where it matters: one run on a loser, and the most on a rival to the best."""

    first_s, (pacer, usual_s) = runner.known_s, reference or (None, 1.0)
    if usual_s > 4 * first_s + _LONGEST_PAUSE_S:  # such a reference is about to be replaced
        pacer, usual_s = None, 1.0

    def known() -> float:
        return pacer.calm_s / usual_s if pacer and pacer.calm_s < inf else 1.0

    def pace() -> Turn:
        """An interruption of the reference says nothing of the program, and must not flatter it."""
        seconds, disturbed = pacer.turn() if pacer else (1.0, False)
        return Turn(min(seconds / usual_s, known()), disturbed)

    start, paces = perf_counter(), [pace()] if first_s < _LONGEST_PAUSE_S else []
    if first_s > 1.0 or first_s > 4 * best_s * max(1, known()) + _COLD_S:
        again = runner.turn() if first_s < _LONGEST_PAUSE_S else Turn(first_s, False)
        if again.seconds > first_s / 2:
            return Timing(min(first_s, again.seconds), None, again.disturbed, known())
    turns: list[Turn] = []
    while True:
        turns.append(runner.turn())
        paces.append(pace())
        times, calm = _calm(turns), _calm(paces)
        latency_s, slowness = typical(times), typical(calm)
        behind = latency_s / slowness / best_s
        wanted_s = 0 if behind > 1.3 else 0.004 if behind > 1.08 else 0.012 if pacer else 0.03
        enough = len(turns) > 1 or (behind > 1.08 and latency_s > _WARMED_S)
        if enough and perf_counter() - start >= wanted_s:
            break
        if latency_s > _LONGEST_PAUSE_S:
            break
    spread = (max(times) - min(times)) / median(times) if len(times) > 1 else None
    disturbed = any(2 * sum(turn.disturbed for turn in each) > len(each) for each in (turns, paces))
    return Timing(latency_s, spread, disturbed, slowness)


def _calm(turns: Sequence[Turn]) -> list[float]:
    """The seconds of the undisturbed turns, if there are any."""
    return [turn.seconds for turn in turns if not turn.disturbed] or [t.seconds for t in turns]


def watch_crowding() -> Callable[[], bool]:
    """Tells whether, since this call, other work has kept our threads from their cores."""
    waited, start = _waiting_s(), perf_counter()

    def crowded() -> bool:
        seconds = max(perf_counter() - start, SAMPLE_S)
        return _waiting_s() - waited > _CROWDED * seconds

    return crowded


def _waiting_s() -> float:
    """Linux counts how long each thread was ready to run while another had its core."""
    with suppress(OSError, ValueError, IndexError):
        files = [Path("/proc/self/task", t, "schedstat") for t in os.listdir("/proc/self/task")]
        return sum(int(file.read_bytes().split()[1]) for file in files) / 1e9
    return 0.0
