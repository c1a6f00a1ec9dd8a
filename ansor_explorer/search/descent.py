"""Descent: the programs that differ from a measured one in a single decision. Not in the paper."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from random import Random

from ..errors import StepError
from ..space.sketch import Candidate
from ..space.space import effort
from .plan import Plan, Proposer, best_first

CLEAR_GAIN = 1.3
"""The estimate is trusted unmeasured only where it sees this much: a flaw, not a fine point."""

MOST_REPAIRS, MOST_CHOICES = 3, 48
STARTS = 3


class Descent(Proposer):
    """The untried neighbours of the best few programs, for half of a round."""

    def propose(self, plan: Plan) -> list[Candidate]:
        near = (c for start in plan.fastest[:STARTS] for c in neighbours(start, plan.rng))
        return [candidate for candidate in near if candidate.key not in plan.task.tried]

    def order(self, plan: Plan, candidates: list[Candidate]) -> list[Candidate]:
        """Best first, with a handicap for each earlier change of the same decision."""
        starts, doubts, merit = plan.fastest, plan.doubts, {}
        changes: Counter[object] = Counter()
        for candidate in best_first(candidates):
            (start,), score, now = candidate.parents, candidate.score or 0, candidate.decisions
            if start not in starts:  # its sketch has just been switched off
                continue
            changed = next((n for n, v in start.decisions.items() if now.get(n) != v), "")
            handicap = 0.03 * (changes[start, changed] + starts.index(start))
            if doubts:  # the start has been measured, so the estimate only judges the change
                score, handicap = plan.blurred(score / (start.score or 1)), 4 * handicap
            merit[candidate] = score - handicap
            changes[start, changed] += 1
        return sorted(merit, key=lambda candidate: -merit[candidate])

    def places(self, plan: Plan) -> int:
        return plan.free // 2


def neighbours(start: Candidate, rng: Random, tiles: bool = True) -> list[Candidate]:
    found = []
    choices = [choice for choice in start.choices if tiles or choice.kind != "tile"]
    most = max(1, round(MOST_CHOICES * effort(start.nest.graph) ** 2))
    for choice in choices if len(choices) <= most else rng.sample(choices, most):
        for value in choice.neighbours(start.decisions[choice.name], start.decisions):
            with suppress(StepError):
                found.append(start.changing(choice, value, rng, "descent"))
    return found


def repaired(
    start: Candidate, speeds: Callable[[list[Candidate]], Iterable[float]], rng: Random
) -> Candidate | None:
    """Descend by predicted speeds alone, for as long as one decision makes a clear difference."""
    best = start
    for _ in range(MOST_REPAIRS):
        near = neighbours(best, rng, tiles=False)  # the rules know more about those
        own, *others = speeds([best, *near])
        gains = {c: speed for c, speed in zip(near, others) if speed >= CLEAR_GAIN * own}
        ranked = sorted(gains, key=lambda candidate: -gains[candidate])
        if not (better := next((c for c in ranked if not c.rejection()), None)):
            break
        best = better
    return None if best is start else best
