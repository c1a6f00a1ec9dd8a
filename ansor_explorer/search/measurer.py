"""What the search needs from whoever builds and times its programs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..ir.steps import Steps
from ..journal.events import BaselineMeasured, RooflineMeasured, Status

RIVAL = 1.25
"""The machine drifts, so a program that was timed up to this much slower may still be the best."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one program fared. A failure has its whole error and no latency."""

    status: Status
    latency_s: float | None = None
    spread: float | None = None
    disturbed: bool = False
    output_error: float | None = None
    build_s: float | None = None
    error: str = ""
    special_difference: str = ""

    def best_with(self, best_s: float | None) -> float | None:
        """The best latency so far, now that this one is known too."""
        return min(filter(None, (best_s, self.latency_s)), default=None)


Halt = Callable[[], bool]
"""Polled while work goes on. Once it is true, the work is dropped within a fraction of a second."""


class Measurer(Protocol):
    """Nothing is built or timed between calls, nor while `measure` waits at a yield."""

    def measure(
        self, task: str, programs: Sequence[Steps], best_s: float | None, halt: Halt
    ) -> Iterator[Outcome]:
        """Build, check and time the programs, yielding one outcome for each, in order.

        A program several times slower than `best_s`, or than an earlier one of this call, is cut
        short after one run. If `halt` becomes true, the iterator ends early.
        """

    def retime(
        self, task: str, programs: Sequence[Steps], seconds: float, halt: Halt
    ) -> list[float | None]:
        """Time programs that have passed their check again, interleaved, for about `seconds`.

        An entry is None if that program failed this time or the work was halted.
        """

    def baselines(self, task: str, seconds: float, halt: Halt) -> list[BaselineMeasured]:
        """Time the library call, if there is one, and the untuned program, within `seconds`.

        The untuned program is left out if it has been timed before.
        """

    def roofline(self, halt: Halt) -> RooflineMeasured | None:
        """The machine's peak arithmetic and bandwidth, where they can be measured."""
