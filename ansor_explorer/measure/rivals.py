"""Calls of different libraries, timed in turns in this process."""

from collections.abc import Callable, Mapping
from time import perf_counter, process_time, sleep

from .timing import Turn, repeat, typical, watch_crowding

Call = Callable[[], object]

_ROUNDS, _TURN_S = 3, 0.12
_ENOUGH_S = 1.0  # a call that has had this much gets no more turns
_GLANCE_S, _GLANCES = 0.02, 50


def race(calls: Mapping[str, Call], halt: Callable[[], bool] = bool) -> dict[str, Turn]:
    """The latency of each. They have all been called before, so none has anything to set up."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    spent = dict.fromkeys(calls, 0.0)
    disturbed = dict.fromkeys(calls, True)  # in every one of its turns
    idle = True
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            if spent[name] < _ENOUGH_S:
                idle = idle and _wait_until_idle()  # if the process has other work, it never is
                start, crowded = perf_counter(), watch_crowding()
                samples[name] += _turn(call)
                disturbed[name] &= crowded() or not idle
                spent[name] += perf_counter() - start
        if halt():
            break
    return {name: Turn(typical(samples[name]), disturbed[name]) for name in calls}


def race_s(latency_s: float, calls: int) -> float:
    """About how long a race of so many calls takes."""
    turn_s = max(_TURN_S, 4 * latency_s) + latency_s + 11 * _GLANCE_S
    return calls * min(_ROUNDS * turn_s, max(_ENOUGH_S, latency_s))


def _wait_until_idle() -> bool:
    """Idle threads of TVM, OpenMP and ONNX Runtime spin, and would slow whoever is timed next."""
    for _ in range(_GLANCES):
        before = process_time()
        sleep(_GLANCE_S)
        if process_time() - before < _GLANCE_S / 10:
            return True
    return False


def _turn(call: Call) -> list[float]:
    def sample(number: int) -> float:
        start = perf_counter()
        for _ in range(number):
            call()
        return (perf_counter() - start) / number

    if (first_s := sample(1)) > _ENOUGH_S / 2:
        return [first_s]
    samples = repeat(sample, _TURN_S, first_s, fewest=4 if first_s < _TURN_S else 1)
    return samples[len(samples) // 2 :]  # threads that have slept take a while to find their cores
