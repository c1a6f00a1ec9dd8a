"""Descent: the programs that differ from a measured one in a single decision. Not in the paper."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile, zip_longest
from random import Random

from ..errors import StepError
from ..space.sketch import Candidate
from ..space.space import effort
from .arms import merits
from .plan import Plan, Proposer, best_first

CLEAR_GAIN = 1.3
"""A prediction is trusted unmeasured only where it sees this much: a flaw, not a fine point."""

MOST_REPAIRS, MOST_CHOICES = 3, 48
HANDICAP = 0.03


class Descent(Proposer):
    """The untried neighbours of the best few programs, for half of a round."""

    def propose(self, plan: Plan) -> list[Candidate]:
        found: list[Candidate] = []
        for row in zip_longest(*(neighbours(start, plan.rng) for start in _starts(plan))):
            found += [each for each in row if each and each.key not in plan.task.tried]
            if found and plan.late:
                break
        return found

    def order(self, plan: Plan, candidates: list[Candidate]) -> list[Candidate]:
        """Best first, with a handicap for each earlier change of the same decision.

        One goes before them that throws a switch which no trial has: the ranker may be wrong there.
        """
        task, starts, merit = plan.task, _starts(plan), {}
        speeds = {task.measured[n]: (task.best_s or 0) / s for n, s in task.latencies.items()}
        changes: Counter[object] = Counter()
        seen = {(n, bool(v)) for each in task.measured.values() for n, v in each.decisions.items()}
        untried: list[Candidate] = []
        plan.scored(starts)
        for candidate in best_first(candidates):
            (start,), now = candidate.parents, candidate.decisions
            if start not in starts:  # its sketch has just been switched off
                continue
            changed = next((n for n, v in start.decisions.items() if now.get(n) != v), "")
            # The start has been measured, so the ranker only judges the change.
            score = speeds[start] * (candidate.score or 0) / max(start.score or 1, 1e-6)
            merit[candidate] = plan.blurred(score) - HANDICAP * changes[changed]
            changes[changed] += 1
            if changed in now and (changed, bool(now[changed])) not in seen:
                untried.append(candidate)
        return untried[:1] + sorted(merit, key=lambda candidate: -merit[candidate])

    def places(self, plan: Plan) -> int:
        return plan.free // 2


def _starts(plan: Plan) -> list[Candidate]:
    """The two fastest programs, and the fastest of another sketch that may yet catch up."""
    fastest, merit = plan.fastest, merits(plan.task, plan.sketches)
    others = (each for each in fastest[2:] if all(each.sketch is not c.sketch for c in fastest[:2]))
    hopeful = next((each for each in others if merit[each.sketch] > 0.5), None)
    return [*fastest[:2], hopeful] if hopeful else fastest[:3]


def neighbours(start: Candidate, rng: Random, tiles: bool = True) -> Iterator[Candidate]:
    """In random order of the decisions, so that whoever stops early favours none."""
    choices = [choice for choice in start.choices if tiles or choice.kind != "tile"]
    most = max(1, round(MOST_CHOICES * effort(start.nest.graph) ** 2))
    for choice in rng.sample(choices, min(most, len(choices))):
        for value in choice.neighbours(start.decisions[choice.name], start.decisions):
            with suppress(StepError):
                yield start.changing(choice, value, rng, "descent")


def repaired(start: Candidate, plan: Plan) -> Candidate | None:
    """Descend by predicted speeds alone, for as long as one decision makes a clear difference."""
    best = start
    for _ in range(MOST_REPAIRS):
        near = neighbours(best, plan.rng, tiles=False)  # the rules know more about those
        ranked = best_first(plan.scored([*takewhile(lambda _: not plan.late, near)]))
        gains = (c for c in ranked if (c.score or 0) >= CLEAR_GAIN * (best.score or 0))
        if not (better := next((c for c in gains if not c.rejection()), None)):
            break
        best = better
    return None if best is start else best
