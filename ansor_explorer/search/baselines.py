"""When to time what a task's programs are compared with: the library and the untuned program."""

from collections.abc import Callable

from ..journal.events import Event
from .budget import Budget
from .measurer import Halt, Measurer

FEW_TASKS = 4
SHARE = 0.03
"""With more than a few tasks, a baseline waits while they have had this share of the time."""


class Baselines:
    def __init__(self, measurer: Measurer, emit: Callable[[Event], None], budget: Budget) -> None:
        self.measurer, self.emit, self.budget = measurer, emit, budget
        self._timed: set[str] = set()
        self._spent_s = 0.0

    def time(self, task: str, tasks: int, halt: Halt, again: bool = False) -> None:
        """Once for each of the `tasks`, unless asked `again`."""
        start, first = self.budget.clock(), not self._timed
        crowded = tasks > FEW_TASKS and self._spent_s > SHARE * start
        if (task in self._timed and not again) or crowded or halt():
            return
        self._timed.add(task)
        if first and (roofline := self.measurer.roofline(halt)):
            self.emit(roofline)
        seconds = 0.4 if again else min(1.0, 0.06 * (self.budget.seconds or 20)) / tasks
        for baseline in self.measurer.baselines(task, seconds, halt):
            self.emit(baseline)
        self._spent_s += self.budget.clock() - start
