"""A race: programs take turns, lap after lap, until their order is sure or they tie."""

from collections.abc import Callable, Hashable, Sequence
from math import exp, inf, log
from statistics import median
from time import perf_counter
from typing import Generic, TypeVar

from .timing import Turn, typical

Program = TypeVar("Program", bound=Hashable)

TIE = 0.01
"""Programs that are known to be this close are equally good."""

_FEWEST_LAPS = 5  # before any verdict
_SURE = 2.5  # standard errors


class Laps(Generic[Program]):
    """Each is compared with the first program, lap by lap, so that drift cancels out."""

    def __init__(self, programs: Sequence[Program]) -> None:
        self._turns: dict[Program, list[Turn]] = {program: [] for program in programs}
        self._first = programs[0]

    def run(
        self,
        turn: Callable[[Program], Turn],
        rivals: Sequence[Program],
        seconds: float,
        over: Callable[[], bool],
    ) -> None:
        """Lap for `seconds` of undisturbed time, or until `over` or the rivals are settled.

        A rival that is sure to lose drops out. The other programs run in every lap.
        """
        running, rivals, laps = list(self._turns), list(rivals), 0
        while laps < 2 or (seconds > 0 and not over()):
            start, laps = perf_counter(), laps + 1
            for program in running[:: 1 if laps % 2 else -1]:
                self._turns[program].append(turn(program))
            if not any(self._turns[program][-1].disturbed for program in running):
                seconds -= perf_counter() - start
            if rivals and laps >= _FEWEST_LAPS:
                leader = min(rivals, key=lambda program: median(self._gaps(program, self._first)))
                gaps = {each: self._gap(each, leader) for each in rivals if each != leader}
                beaten = {each for each, (gap, error) in gaps.items() if gap > TIE + _SURE * error}
                if all(each in beaten or error < TIE / 2 for each, (_, error) in gaps.items()):
                    return
                rivals = [each for each in rivals if each not in beaten]
                running = [each for each in running if each not in beaten or each == self._first]

    def latency_s(self, program: Program) -> float:
        if not self._calm(program, self._first):  # its luckiest turns are the nearest to the truth
            times = sorted(turn.seconds for turn in self._turns[program])
            return times[len(times) // 5]
        first_s = typical([turn.seconds for turn in self._turns[self._first] if not turn.disturbed])
        return first_s * exp(median(self._gaps(program, self._first)))

    @property
    def disturbed(self) -> bool:
        """Whether some program had too few undisturbed laps to be judged by those alone."""
        return not all(self._calm(program, self._first) for program in self._turns)

    def _calm(self, one: Program, other: Program) -> list[tuple[Turn, Turn]]:
        laps = list(zip(self._turns[one], self._turns[other]))
        calm = [(a, b) for a, b in laps if not (a.disturbed or b.disturbed)]
        return calm if len(calm) >= min(_FEWEST_LAPS, len(laps) / 2) else []

    def _gaps(self, one: Program, other: Program) -> list[float]:
        laps = self._calm(one, other) or zip(self._turns[one], self._turns[other])
        return [log(a.seconds / b.seconds) for a, b in laps]

    def _gap(self, one: Program, other: Program) -> tuple[float, float]:
        """By what share it is slower, and the standard error of that median."""
        gaps = self._gaps(one, other)
        middle = median(gaps)
        if len(self._calm(one, other)) < _FEWEST_LAPS:
            return middle, inf
        deviation = median(abs(gap - middle) for gap in gaps)
        return middle, 1.86 * deviation / (len(gaps) - 2) ** 0.5
