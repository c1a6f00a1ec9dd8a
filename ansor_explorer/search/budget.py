"""How much a search may still do."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf


@dataclass
class Budget:
    """Its totals may be raised while the search runs."""

    trials: int | None
    seconds: float | None
    clock: Callable[[], float]  # the seconds used so far, less pauses and waiting
    stopped: Callable[[], bool] = bool  # whether the user has asked to stop
    offset_s: float = 0.0  # the time that earlier searches on the same file took
    attend: Callable[[], object] = bool  # lets the driver carry out other threads' commands
    kept_s: Callable[[], float] = float  # what it leaves for the work that follows it

    @property
    def elapsed_s(self) -> float:
        return round(self.offset_s + self.clock(), 3)

    @property
    def seconds_left(self) -> float:
        return inf if self.seconds is None else self.seconds - self.clock() - self.kept_s()

    def trials_left(self, done: int) -> float:
        return inf if self.trials is None else self.trials - done

    def halted(self, reserve_s: float = 0.0) -> bool:
        """Whether to stop now, if `reserve_s` is to be left for the final timing."""
        return self.stopped() or self.seconds_left <= reserve_s

    def halt_when(self, condition: Callable[[], bool]) -> Callable[[], bool]:
        """What long work polls. Commands are carried out then too, so none waits for its end."""

        def halt() -> bool:
            self.attend()
            return condition()

        return halt
