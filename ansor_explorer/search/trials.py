"""Measuring for the search: trials, baselines, and the re-timings that name the best."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from time import monotonic

from ..journal import events
from ..journal.events import Event, TrialMeasured
from ..journal.state import RunState
from ..space.sketch import Candidate
from . import history
from .budget import Budget
from .measurer import RIVAL, Halt, Measurer
from .plan import Plan
from .ranking import Ranker
from .task import TaskSearch

STOP_S = 0.5
RESERVE_SHARE = 0.1  # of the budget, the most that is kept back for the final timings
DRIFT_S = 10
DISTURBED = 3
"""A re-timing in which every program is so many times slower has timed some other work."""

FEW_TASKS = 4
BASELINES_SHARE = 0.03
"""With more than a few tasks, a baseline waits while they have had this share of the time."""
FIRST_RESULTS = 12
"""The baselines wait for no more trials than this: the paper's round may outlast the budget."""

MINOR_SHARE = 0.02
"""With more than a few tasks, one with less of the total latency is not timed again at the end."""

FINALISTS, SHORT_LIST = 6, 3
"""How many of a task's programs are timed again at the end, and how many of those once more."""

FINAL_SHARE = 0.04
"""Of the budget, the least that those timings get: rivals often differ by only a few percent."""

DOUBT = 0.05
"""The most that a challenger must win by, when the machine ran slow while they were timed."""

CLEARLY_FASTER = 0.8
"""A trial under this share of the best time is confirmed at once, not after its round."""


@dataclass
class Trials:
    tasks: Mapping[str, TaskSearch]
    measurer: Measurer
    ranker: Ranker
    emit: Callable[[Event], None]
    budget: Budget
    first: int  # the number of this search's first trial
    count: int = 0
    _compared: set[str] = field(default_factory=set)  # the tasks whose baselines have been timed
    _baselines_s: float = 0.0

    def resume(self, task: TaskSearch, past: RunState) -> None:
        """Take over a task's earlier trials, so that none is measured again and all are learned."""
        known = [(t, c) for t in task.track.trials if (c := history.resumed(task.space, past, t))]
        examples = self.ranker.examples_of(task.name, [c for _, c in known]) if known else []
        for (trial, candidate), example in zip(known, examples):
            task.record(trial.trial, candidate, past.latency_of(trial))
            self.ranker.add(trial, example, past.latency_of(trial))

    def measure(self, plan: Plan) -> Iterator[None]:
        """Measure the picked candidates in order, pausing before each."""
        task, candidates = plan.task, list(plan.picked.values())
        if not candidates:
            return
        examples = self.ranker.examples_of(task.name, candidates)
        explanations = self.ranker.explain(candidates, examples)
        programs = [candidate.steps for candidate in candidates]
        outcomes = self.measurer.measure(task.name, programs, task.best_s, plan.halt)
        for at, candidate in enumerate(candidates):
            yield
            if at == FIRST_RESULTS:
                self._compare(plan)
            if (outcome := next(outcomes, None)) is None:
                return
            parents, ancestors = history.lineage(candidate)
            trial = TrialMeasured(
                trial=self.first + self.count,
                task=task.name,
                target=task.track.target,
                round=plan.number,
                sketch=candidate.sketch.name,
                origin=candidate.origin,
                steps=events.encode_steps(programs[at]),
                elapsed_s=self.budget.elapsed_s,
                decisions=candidate.decisions,
                parents=parents,
                ancestors=ancestors,
                predicted=candidate.score,
                contributions=explanations[at],
                **asdict(outcome),
            )
            self.emit(trial)
            self.count += 1
            task.record(trial.trial, candidate, trial.latency_s)
            self.ranker.add(trial, examples[at], trial.latency_s)
            if trial.latency_s and trial.latency_s < CLEARLY_FASTER * (task.best_s or 0):
                self._confirm(task, [candidate], plan.halt)

    def finish(self, plan: Plan) -> None:
        """After a round, its fastest trials challenge the best."""
        if plan.picked:
            self._confirm(plan.task, list(plan.picked.values()), plan.halt)
            self._compare(plan)

    def reserve_s(self) -> float:
        """The time to keep back for `conclude`. A worker may have to build the finalists again."""
        needed = sum(seconds + 4 * task.trial_s for task, seconds in self._finals().items())
        return min(needed, RESERVE_SHARE * (self.budget.seconds or 0))

    def conclude(self) -> None:
        """Time each task's fastest few again, in what time is left; after a stop, in a moment."""
        budget, wanted = self.budget, self._finals()
        left = STOP_S if budget.stopped() else max(0.0, budget.seconds_left)
        deadline = monotonic() + left + (0 if budget.stopped() else 0.03 * (budget.seconds or 0))
        halt = budget.halt_when(lambda: monotonic() > deadline)
        for task, seconds in wanted.items():
            if seconds:
                self._final(task, seconds * min(1, 0.6 * left / sum(wanted.values())), halt)
        if len(self.tasks) == 1 and budget.clock() > DRIFT_S and not budget.stopped():
            self._time_baselines(next(iter(self.tasks)), 0.4, halt)  # the machine drifts

    def _compare(self, plan: Plan) -> None:
        """Once a task has a result, time its library call and its untuned program."""
        task, tasks = plan.task, len(self.tasks)
        crowded = tasks > FEW_TASKS and self._baselines_s > BASELINES_SHARE * self.budget.clock()
        if not (task.best is None or task.name in self._compared or plan.edited or crowded):
            seconds = min(1.0, 0.06 * (self.budget.seconds or 20)) / tasks
            self._time_baselines(task.name, seconds, plan.halt)

    def _time_baselines(self, task: str, seconds: float, halt: Halt) -> None:
        start = self.budget.clock()
        if halt():
            return
        if not self._compared and (roofline := self.measurer.roofline(halt)):
            self.emit(roofline)
        self._compared.add(task)
        for baseline in self.measurer.baselines(task, seconds, halt):
            self.emit(baseline)
        self._baselines_s += self.budget.clock() - start

    def _confirm(self, task: TaskSearch, candidates: Sequence[Candidate], halt: Halt) -> None:
        """One lucky timing does not make a best: a challenger has to beat it side by side."""
        if (best_s := task.best_s) is None:
            return
        (best, *others), new = task.fastest(), {candidate.trial for candidate in candidates}
        bar = best_s * (RIVAL if len(self.tasks) <= FEW_TASKS else 1.01)  # many have little time
        if rivals := [t for t in others if t in new and task.latencies[t] < bar][:2]:
            seconds = min(0.3, max(0.05, 12 * best_s * (1 + len(rivals))))
            self._retime(task, [best, *rivals], seconds, halt, DOUBT)

    def _finals(self) -> dict[TaskSearch, float]:
        """The seconds that each task's final timing needs, the largest share of latency first."""
        costs = {task: task.weight * (task.best_s or 0) for task in self.tasks.values()}
        minor = MINOR_SHARE * sum(costs.values()) if len(costs) > FEW_TASKS else 0
        least_s = FINAL_SHARE * (self.budget.seconds or 0) if len(costs) == 1 else 0
        return {
            task: min(1.5, max(least_s, 0.1 + 125 * task.best_s)) if task.best_s else 0.0
            for task in sorted(costs, key=lambda task: -costs[task])
            if costs[task] >= minor
        }

    def _final(self, task: TaskSearch, seconds: float, halt: Halt) -> None:
        """A short timing may have unseated a best by luck, so the earlier ones take part too."""
        best, *fastest = task.fastest()[:FINALISTS]
        leaders = groupby(lead.trial for lead in task.track.leads if lead.trial in task.latencies)
        earlier, bar = [trial for trial, _ in leaders][:-1], RIVAL * task.latencies[best]
        entered = dict.fromkeys([best, *earlier[:1], *earlier[-2:], *fastest])
        finalists = [trial for trial in entered if task.latencies[trial] <= bar][:FINALISTS]
        if len(finalists) > SHORT_LIST and seconds > 0.3:
            seconds /= 2
            self._retime(task, finalists, seconds, halt)
            finalists = [trial for trial in task.fastest() if trial in finalists][:SHORT_LIST]
        self._retime(task, finalists, seconds, halt)

    def _retime(
        self, task: TaskSearch, trials: list[int], seconds: float, halt: Halt, doubt: float = 0.0
    ) -> None:
        """Time the best, which comes first, beside its rivals, and say if the timing counts."""
        programs, best = [task.measured[trial].steps for trial in trials], trials[0]
        timings = self.measurer.retime(task.name, programs, seconds, halt)
        timed = {trial: timing for trial, timing in zip(trials, timings) if timing is not None}
        if not timed:
            return
        # If the old best has slowed down, so has the machine. Take that out, to keep one scale.
        drift, overruled = max(1.0, timed.get(best, 0) / task.latencies[best]), ""
        if best not in timed:
            overruled = "the best was not timed"
        elif all(s > DISTURBED * task.latencies[trial] for trial, s in timed.items()):
            overruled = "other work disturbed the machine"
        elif 1 < timed[best] / min(timed.values()) < 1 + min(doubt, (drift - 1) / 2):
            overruled = "a narrow win on a machine that had slowed down"
        else:
            for trial, latency_s in timed.items():
                task.latencies[trial] = self.ranker.examples[trial].latency_s = latency_s / drift
        self.emit(
            events.TrialsRetimed(
                task=task.name,
                target=task.track.target,
                latencies_s=timed,
                elapsed_s=self.budget.elapsed_s,
                overruled=overruled,
            )
        )


def failure(task: TaskSearch) -> str:
    """Why a task has no result: each kind of failure counted, and the whole first error."""
    failures = [trial for trial in task.track.trials if trial.status != "ok"]
    kinds = Counter(trial.status.replace("_", " ") for trial in failures)
    counts = ", ".join(f"{count} × {kind}" for kind, count in kinds.most_common())
    first = f" The first error was:\n{failures[0].error}" if failures else ""
    return f"all {len(failures)} trials of {task.name} failed ({counts}).{first}"
