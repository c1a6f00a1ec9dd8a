"""What the search needs from whoever builds and times its programs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..ir.steps import Steps
from ..journal.events import BaselineMeasured, RooflineMeasured, Status

RIVAL = 1.25
"""A first timing is short, so a program that was up to this much slower may still be the best."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one program fared. A failure has its whole error and no latency.

    The machine drifts, so a fixed reference kernel is timed in the same moments. The `pace` is its
    time then over its usual time, and a latency over its pace is *steady*: fit to be compared.
    """

    status: Status
    latency_s: float | None = None
    spread: float | None = None
    disturbed: bool = False
    pace: float = 1.0
    output_error: float | None = None
    build_s: float | None = None
    error: str = ""
    special_difference: str = ""
    by_size_s: tuple[float, ...] = ()

    @property
    def steady_s(self) -> float | None:
        return self.latency_s and self.latency_s / self.pace

    def best_with(self, best_s: float | None) -> float | None:
        """The best steady latency so far, now that this one is known too."""
        return min(filter(None, (best_s, self.steady_s)), default=None)


@dataclass(frozen=True, slots=True)
class Race:
    """Programs timed side by side. A latency is None if its program failed or was halted."""

    latencies_s: Sequence[float | None]
    pace: float | None = None  # if a reference kernel ran too
    disturbed: bool = False


Halt = Callable[[], bool]
"""Polled while work goes on. Once it is true, the work is dropped within a fraction of a second."""


class Measurer(Protocol):
    """Nothing is built or timed between calls, nor while `measure` waits at a yield."""

    def expect(self, task: str) -> None:
        """Its trials are about to be planned: begin on the answers that they will be checked by."""

    def resume(self, task: str, best: Steps, steady_s: float) -> None:
        """Keep to the scale of an earlier search, in which this program had this latency."""

    def measure(
        self,
        task: str,
        programs: Sequence[Steps],
        best_s: float | None,
        halt: Halt,
        cuts: bool = False,
    ) -> Iterator[Outcome]:
        """Build, check and time the programs, yielding one outcome for each, in order.

        A program several times slower than `best_s`, or than an earlier one of this call, is run
        only once. With `cuts`, one whose build or first run takes far longer than the others' is
        given up. If `halt` becomes true, the iterator ends early.
        """

    def race(
        self, task: str, programs: Sequence[Steps], seconds: float, halt: Halt, wait_s: float = 0
    ) -> Race:
        """Time checked programs again until the fastest is known, for about `seconds` at most.

        Up to `wait_s` more are spent on waiting for other work to leave the machine.
        """

    def baselines(self, task: str, seconds: float, halt: Halt) -> list[BaselineMeasured]:
        """Time the library call, if there is one, and the untuned program, within `seconds`.

        The untuned program is left out if it has been timed before. What is halted says so.
        """

    def roofline(self, halt: Halt) -> RooflineMeasured | None:
        """The machine's peak arithmetic and bandwidth, where they can be measured."""
