"""The state that the loop works on: the tasks, the budget's arithmetic and the user's commands.

One thread at a time owns a `Search`. Nothing in it takes a lock.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from random import Random
from typing import Any

from ..errors import Error
from ..ir.hardware import Hardware
from ..ir.steps import Steps
from ..journal import events
from ..journal.events import Event
from ..journal.state import RunState
from ..model.cost_model import CostModel
from ..space.halting import Halted, halting
from ..space.rule import Rule
from ..space.sketch import Candidate, summary
from ..space.space import Space
from .budget import Budget
from .by_hand import adopted
from .history import tree_nodes
from .measurer import Measurer
from .parts import parts_of
from .plan import Plan
from .policy import Policy
from .scheduler import Allocation
from .stopping import settled
from .task import Task, TaskSearch
from .trials import RESERVE_SHARE, Trials, failure

EMPTY_ROUNDS = 2
"""After this many rounds in a row with nothing new to measure, a task's space is used up."""

GRACE_S = 20
"""A late result is better than none: the first trial may overrun the budget by this much."""

PLANNING_SHARE, FIRST_PLAN_S = 0.015, 0.2
"""Of a round's time, what each proposer may take; and what it may take before the first trial."""

HOPELESS = 16
"""A task is set aside if its first so many trials all fail."""


class Search:
    def __init__(
        self,
        tasks: Sequence[Task],
        hardware: Hardware,
        target: str,
        policy: Policy,
        measurer: Measurer,
        emit: Callable[[Event], None],
        budget: Budget,
        seed: int = 0,
        rules: Sequence[Rule] = (),
        history: Iterable[Event] = (),
        warm_start: Iterable[Event] = (),
    ) -> None:
        self.hardware, self.target, self.budget = hardware, target, budget
        self.measurer, self._emit, self._seed, self._rules = measurer, emit, seed, rules
        self.parts = parts_of(policy, hardware, budget)
        self.ranker, self.scheduler = self.parts.ranker(seed), self.parts.scheduler(tasks)
        self.tasks: dict[str, TaskSearch] = {}  # once their sketches have been derived
        self.edits: deque[Plan] = deque()
        # The driver holds events back during a pause, so the search reads a journal of its own.
        self._journal, self._warm_start = RunState(history), RunState(warm_start)
        past = self._journal.trials
        self.trials = Trials(self.tasks, measurer, self.ranker, self.emit, budget, len(past))
        self._round = max((trial.round + 1 for trial in past), default=0)
        self._heaviest = self.scheduler.heaviest()
        self._opened, self._stops_early = False, self.parts.stops_early

    def emit(self, event: Event) -> None:
        self._journal.apply(event)
        self._emit(event)

    def derive(self) -> bool:
        """False if the search was halted first."""
        if self.ranker.learns:
            CostModel.check()
        graphs = {name: progress.task.graph for name, progress in self.scheduler.progress.items()}
        try:
            with halting(self._halted):
                recipe = self.parts.recipe
                spaces = {
                    n: Space(g, self.hardware, recipe, self._rules) for n, g in graphs.items()
                }
                trees = {name: tree_nodes(space) for name, space in spaces.items()}
        except Halted:
            return False
        for name, progress in self.scheduler.progress.items():
            graph, weight, space = graphs[name], progress.task.weight, spaces[name]
            if name not in self._journal.tasks:
                self.emit(events.TaskDefined(task=name, graph=graph, weight=weight))
            self.emit(events.SketchesDerived(task=name, target=self.target, nodes=trees[name]))
            track = self._journal.tracks[name, self.target]
            rng = Random(f"{self._seed} {name} {self.trials.first}")
            self.tasks[name] = TaskSearch(name, graph, weight, space, track, rng, self._warm_start)
            self.trials.resume(self.tasks[name], self._journal)
            progress.history = [self.tasks[name].best_s] * len({t.round for t in track.trials})
        del self._warm_start  # it is freed once every task has used it
        return True

    def open(self) -> None:
        """Before the first round, and again whenever the search has been given more."""
        if self._opened:
            self._stops_early = False
            for progress in self.scheduler.progress.values():
                progress.settled = ""
        elif self.parts.remark:
            self.emit(events.Remarked(text=self.parts.remark))
        self._opened = True

    def allocate(self) -> Allocation | None:
        """Which task gets the next round, if the budget has room for one."""
        needed_s = self.trials.reserve_s() + 2 * min(task.trial_s for task in self.tasks.values())
        late = self._halted(min(needed_s, RESERVE_SHARE * (self.budget.seconds or 0)))
        spent = self.budget.trials_left(self.trials.count) <= 0
        return None if late or spent else self.scheduler.next()

    def learn(self) -> None:
        start, samples = self.budget.clock(), len(self.ranker.examples)
        self.ranker.train()
        seconds, at = round(self.budget.clock() - start, 3), self.budget.elapsed_s
        self.emit(events.ModelTrained(samples=samples, seconds=seconds, elapsed_s=at))

    def begin_round(self, allocation: Allocation) -> Plan:
        task, budget = self.tasks[allocation.task], self.budget
        self.measurer.expect(task.name)
        size = min(self.parts.round_size, budget.trials_left(self.trials.count))
        if budget.trials is not None:
            size = min(size, max(1, budget.trials // len(self.tasks)))
        if not task.measured:
            size = min(size, max(2, self.parts.first_rounds_size / len(self.tasks)))
        elif task.best is None:
            size = min(size, max(1, HOPELESS - len(task.measured)))
        if task.trial_s:  # what is built and then cut off by the deadline is wasted
            spare = budget.seconds_left - self.trials.reserve_s()
            size = min(size, max(1, 0.7 * spare / task.trial_s))
        # Work that is halted takes the built programs with it, so it may eat into the reserve.
        halt = budget.halt_when(lambda: self._halted(self.trials.reserve_s() / 2))
        plan = Plan(task, int(size), self.ranker, halt, self.tasks.values(), allocation)
        if self.parts.hurries and budget.seconds:  # a budget of trials keeps the search repeatable
            first_s = FIRST_PLAN_S / len(self.tasks) ** 0.5
            plan.clock, plan.patience_s = (
                budget.clock,
                PLANNING_SHARE * size * task.trial_s or first_s,
            )
        return plan

    def announce(self, plan: Plan) -> None:
        plan.number, plan.started_s, self._round = self._round, self._searching_s(), self._round + 1
        plan.scored(candidates := list(plan.picked.values()))
        if self.ranker.kind == "none":  # random scores are no predictions
            for candidate in candidates:
                candidate.score = None
        self.emit(
            events.RoundPlanned(
                task=plan.task.name,
                target=self.target,
                round=plan.number,
                elapsed_s=self.budget.elapsed_s,
                ranker=self.ranker.kind,
                sampled=len(plan.samples) + plan.rejected.total(),
                rejected=dict(plan.rejected),
                ranked=len(plan.scores),
                generations=tuple(plan.generations),
                waiting=tuple(
                    events.Waiting(sketch=c.sketch.name, origin=c.origin, predicted=c.score)
                    for c in candidates
                ),
                why=plan.allocation.why,
                gradients=plan.allocation.gradients,
            )
        )

    def end_round(self, plan: Plan) -> None:
        task, progress = plan.task, self.scheduler.progress[plan.task.name]
        if plan.picked:  # about half of the first round is spent on the reference answer
            took_s = (self._searching_s() - plan.started_s) / (1 if progress.history else 2)
            task.trial_s = took_s / len(plan.picked)
        progress.history.append(task.best_s)
        if self._stops_early:
            peaks = self._journal.rooflines.get(self.target)
            progress.settled = settled(task, peaks, self.hardware)
        task.empty_rounds = 0 if plan.picked else task.empty_rounds + 1
        if task.best is None and len(task.measured) >= HOPELESS:
            progress.set_aside = failure(task)
        elif task.empty_rounds >= EMPTY_ROUNDS and task.off:
            spent = ", ".join(sketch.name for sketch in plan.sketches)
            why = f"Nothing new is left in {spent}, so the other sketches are on again."
            self.emit(self.steer(task.name, set(), why))
        elif task.empty_rounds >= EMPTY_ROUNDS:
            progress.set_aside = (
                f"the space is used up: all {len(task.measured):,} programs in it were tried"
                if task.measured
                else f"no valid program was found. Rejected: {summary(plan.rejected)}"
            )

    def ending(self) -> str:
        several = len(self.tasks) > 1
        aside = [
            f"{name} was set aside: {progress.set_aside}" if several else progress.set_aside
            for name, progress in self.scheduler.progress.items()
            if progress.set_aside
        ]
        if self.budget.stopped():
            return "Stopped."
        if all(task.best is None for task in self.tasks.values()):
            if reasons := [failure(task) for task in self.tasks.values() if task.measured] or aside:
                raise Error("\n".join(reasons))
            raise Error("The time ran out before the first trial: give the search more seconds.")
        spent = ["The budget is spent."] if self.scheduler.live() else []
        aside += [
            f"{name if several else 'The search'} stopped early: {progress.settled}"
            for name, progress in self.scheduler.progress.items()
            if progress.settled and not progress.set_aside
        ]
        return "\n".join(spent + [x if several else x[0].upper() + x[1:] for x in aside])

    def steer(self, name: str, off: set[str], why: str = "") -> events.SketchesSteered:
        """Give these sketches no more trials, and all others theirs again."""
        task = self._task(name)
        past = {each.sketch for each in task.track.trials} - {s.name for s in task.space.sketches}
        if len({task.space[sketch] for sketch in off - past}) == len(task.space.sketches):
            raise Error("One sketch has to stay on. To end the search, press Stop.")
        task.off, task.empty_rounds, self.scheduler.progress[name].set_aside = frozenset(off), 0, ""
        at = self.budget.elapsed_s
        return events.SketchesSteered(task=name, off=tuple(sorted(off)), elapsed_s=at, why=why)

    def predict(self, name: str, sketch: str, decisions: Mapping[str, Any]) -> float | None:
        candidate = self._task(name).space[sketch].candidate(decisions)
        return None if self.ranker.kind == "none" else self.ranker.scores(name, [candidate])[0]

    def submit(
        self, name: str, sketch: str, decisions: Mapping[str, Any], parent: int
    ) -> Candidate:
        """Measure an edited program next, whatever is left of the budget."""
        task = self._task(name)
        candidate = task.space[sketch].candidate(decisions)
        candidate.parents = (task.measured[parent],) if parent in task.measured else ()
        return self._queue(task, candidate, "You edited a program.")

    def add(self, name: str, steps: Steps, decisions: Mapping[str, Any]) -> Candidate:
        """Likewise, a program made by hand. `decisions` are its own, if it came from a sketch."""
        task = self._task(name)
        taken = {each.sketch for each in task.track.trials} | {s.name for s in task.space.sketches}
        sketch = next(f"H{n}" for n in count(1) if f"H{n}" not in taken)
        candidate = adopted(task.space, sketch, steps, decisions)
        task.empty_rounds, self.scheduler.progress[name].set_aside = 0, ""
        return self._queue(task, candidate, "You added a program.")

    def _queue(self, task: TaskSearch, candidate: Candidate, why: str) -> Candidate:
        candidate.origin, halt = "edited", self.budget.halt_when(self.budget.stopped)
        given, picked = Allocation(task.name, why), {candidate.identity(): candidate}
        self.edits.append(Plan(task, 1, self.ranker, halt, (), given, edited=True, picked=picked))
        return candidate

    def _task(self, name: str) -> TaskSearch:
        if name not in self.tasks:
            raise Error(f"this search has no sketches for a task {name!r} yet.")
        return self.tasks[name]

    def _searching_s(self) -> float:
        return self.budget.clock() - self.trials.baselines.seconds

    def _halted(self, reserve_s: float | None = None) -> bool:
        if not any(task.measured for task in self.tasks.values()):
            self.measurer.expect(self._heaviest)  # as soon as a worker can start
            return self.budget.halted(-GRACE_S)
        return self.budget.halted(reserve_s or self.trials.reserve_s())
