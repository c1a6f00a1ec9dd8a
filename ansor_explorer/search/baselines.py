"""When the library calls, the untuned programs and the machine's limits are timed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf

from ..journal.events import Event
from .budget import Budget
from .measurer import Halt, Measurer
from .task import TaskSearch

FEW_TASKS = 4
SHARE = 0.03
"""With more than a few tasks, a baseline waits while they have had this share of the time."""

FIRST_RESULTS = 12
"""They wait for so many trials, but no more: the paper's round may outlast the budget."""

RETRY_S = 5  # after a disturbed timing; later ones wait longer


@dataclass
class Baselines:
    tasks: Mapping[str, TaskSearch]
    measurer: Measurer
    emit: Callable[[Event], None]
    budget: Budget
    seconds: float = 0.0  # that they have taken
    _due: dict[str, float] = field(default_factory=dict)  # when each task's are to be timed again

    def in_turn(self, task: TaskSearch, halt: Halt) -> None:
        """Between trials: once the task has a result, and again if other work disturbed them."""
        now, budget_s = self.budget.clock(), self.budget.seconds
        early = len(task.measured) < FIRST_RESULTS and now < min(3, (budget_s or inf) / 6)
        waits = early or now < self._due.get(task.name, 0) or self._crowded()
        if not (task.best is None or waits or halt()):
            self._time(task.name, min(1.0, 0.06 * (budget_s or 20)), halt)

    def last_call(self, halt: Halt) -> None:
        """Those that have had no turn are timed now, or say that they were left out."""
        for task in self.tasks.values():
            if task.best is not None and task.name not in self._due:
                hurried = self.budget.stopped() or self._crowded()
                self._time(task.name, 0.4, (lambda: True) if hurried else halt)

    def _crowded(self) -> bool:
        return len(self.tasks) > FEW_TASKS and self.seconds > SHARE * self.budget.clock()

    def _time(self, task: str, seconds: float, halt: Halt) -> None:
        start = self.budget.clock()
        if not (self._due or halt()) and (roofline := self.measurer.roofline(halt)):
            self.emit(roofline)
        found = self.measurer.baselines(task, seconds / len(self.tasks), halt)
        for baseline in found:
            self.emit(baseline)
        now = self.budget.clock()
        self._due[task] = max(now + RETRY_S, 2 * now) if any(b.disturbed for b in found) else inf
        self.seconds += now - start
