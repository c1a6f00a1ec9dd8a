"""Measuring for the search: trials, and the races that name the best."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from time import monotonic

from ..journal import events
from ..journal.events import Event, TrialMeasured
from ..journal.state import RunState
from ..space.sketch import Candidate
from . import history
from .baselines import FEW_TASKS, FIRST_RESULTS, Baselines
from .budget import Budget
from .measurer import RIVAL, Halt, Measurer
from .plan import Plan
from .ranking import Ranker
from .task import TaskSearch

STOP_S = 0.5
RESERVE_SHARE = 0.1  # of the budget, the most that is kept back for the final timings

MINOR_SHARE = 0.02
"""With more than a few tasks, one with less of the total latency is not timed again at the end."""

FINALISTS = 7
FINAL_SHARE = 0.05
"""Of the budget, the least that the final may take: rivals often differ by only a few percent."""

CHALLENGE, CLEARLY_FASTER = 1.0, 0.8
"""A trial under these shares of the best time races it after its round, or at once."""


@dataclass
class Trials:
    tasks: Mapping[str, TaskSearch]
    measurer: Measurer
    ranker: Ranker
    emit: Callable[[Event], None]
    budget: Budget
    first: int  # the number of this search's first trial
    count: int = 0

    def __post_init__(self) -> None:
        self.baselines = Baselines(self.tasks, self.measurer, self.emit, self.budget)

    def resume(self, task: TaskSearch, past: RunState) -> None:
        """Take over a task's earlier trials, so that none is measured again and all are learned."""
        known = [(t, c) for t in task.track.trials if (c := history.resumed(task.space, past, t))]
        examples = self.ranker.examples_of(task.name, [c for _, c in known]) if known else []
        for (trial, candidate), example in zip(known, examples):
            task.record(trial.trial, candidate, past.steady_of(trial))
            self.ranker.add(trial, example, past.steady_of(trial))
        if task.best is not None:
            self.measurer.resume(
                task.name, task.measured[task.best].steps, task.latencies[task.best]
            )

    def measure(self, plan: Plan) -> Iterator[None]:
        """Measure the picked candidates in order, pausing before each."""
        task, candidates = plan.task, list(plan.picked.values())
        if not candidates:
            return
        examples = self.ranker.examples_of(task.name, candidates)
        explanations = self.ranker.explain(candidates, examples)
        programs = [candidate.steps for candidate in candidates]
        cuts = self.budget.seconds is not None and not plan.edited
        outcomes = self.measurer.measure(task.name, programs, task.best_s, plan.halt, cuts)
        for at, candidate in enumerate(candidates):
            yield
            if at == FIRST_RESULTS:
                self.baselines.in_turn(task, plan.halt)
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
                estimated=examples[at].estimated,
                contributions=explanations[at],
                **asdict(outcome),
            )
            self.emit(trial)
            self.count += 1
            task.record(trial.trial, candidate, outcome.steady_s)
            self.ranker.add(trial, examples[at], outcome.steady_s)
            self._challenge(task, [candidate], CLEARLY_FASTER, plan.halt)

    def finish(self, plan: Plan) -> None:
        """After a round, its fastest trials challenge the best."""
        if plan.picked:
            bar = RIVAL if plan.edited else CHALLENGE
            self._challenge(plan.task, list(plan.picked.values()), bar, plan.halt)
        if plan.picked and not plan.edited:
            self.baselines.in_turn(plan.task, plan.halt)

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
                share = seconds / sum(wanted.values())
                self._final(task, min(seconds, 0.6 * left * share), halt, min(left, 3) * share)
        self.baselines.last_call(halt)

    def _challenge(
        self, task: TaskSearch, candidates: Sequence[Candidate], bar: float, halt: Halt
    ) -> None:
        """One lucky timing does not make a best: a challenger has to beat it side by side."""
        if (best_s := task.best_s) is None or halt():
            return
        (best, *others), new = task.fastest(), {candidate.trial for candidate in candidates}
        if rivals := [t for t in others if t in new and task.latencies[t] < bar * best_s][:2]:
            seconds = min(0.25, max(0.03, 12 * best_s * (1 + len(rivals))))
            self._race(task, [best, *rivals], seconds, halt)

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

    def _final(self, task: TaskSearch, seconds: float, halt: Halt, wait_s: float) -> None:
        """A short race may have unseated a best by luck, so the first and the last take part."""
        best, *fastest = task.fastest()
        leaders = groupby(lead.trial for lead in task.track.leads if lead.trial in task.latencies)
        earlier, bar = [trial for trial, _ in leaders][:-1], RIVAL * task.latencies[best]
        entered = dict.fromkeys([best, *earlier[:1], *fastest[:2], *earlier[-1:], *fastest])
        finalists = [trial for trial in entered if task.latencies[trial] <= bar]
        most = FINALISTS if len(self.tasks) <= FEW_TASKS else 3
        self._race(task, finalists[:most], seconds, halt, wait_s)

    def _race(
        self, task: TaskSearch, trials: list[int], seconds: float, halt: Halt, wait_s: float = 0
    ) -> None:
        """Time the best, which comes first, beside its rivals, and say if the race counts."""
        programs, best = [task.measured[trial].steps for trial in trials], trials[0]
        race = self.measurer.race(task.name, programs, seconds, halt, wait_s)
        timed = {trial: each for trial, each in zip(trials, race.latencies_s) if each is not None}
        if not timed:
            return
        pace, overruled = (
            race.pace or timed.get(best, task.latencies[best]) / task.latencies[best],
            "",
        )
        if best not in timed:
            overruled = "the best was not timed"
        elif race.disturbed and best in task.calm and timed[best] < RIVAL * min(timed.values()):
            overruled = "other work disturbed the machine"
        else:
            task.calm |= set() if race.disturbed else timed.keys()
            for trial, latency_s in timed.items():
                task.latencies[trial] = self.ranker.examples[trial].latency_s = latency_s / pace
        self.emit(
            events.TrialsRetimed(
                task=task.name,
                target=task.track.target,
                latencies_s=timed,
                elapsed_s=self.budget.elapsed_s,
                overruled=overruled,
                disturbed=race.disturbed,
                pace=pace,
            )
        )


def failure(task: TaskSearch) -> str:
    """Why a task has no result: each kind of failure counted, and the whole first error."""
    failures = [trial for trial in task.track.trials if trial.status != "ok"]
    kinds = Counter(trial.status.replace("_", " ") for trial in failures)
    counts = ", ".join(f"{count} × {kind}" for kind, count in kinds.most_common())
    first = f" The first error was:\n{failures[0].error}" if failures else ""
    return f"all {len(failures)} trials of {task.name} failed ({counts}).{first}"
