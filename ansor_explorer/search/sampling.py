"""Random sampling (section 4.2 of the paper): the population that evolution starts from."""

from dataclasses import dataclass

from ..space.sketch import Candidate
from .arms import merits
from .plan import Plan, Proposer

_PATIENCE = 2048
"""After this many attempts, a space that has given too few programs to fill a round is left."""


@dataclass(frozen=True)
class Sampling(Proposer):
    samples: int
    arms: bool = False  # whether sketches are drawn by their merit, and not all alike
    phase = "sample"

    def propose(self, plan: Plan) -> list[Candidate]:
        sketches = plan.sketches
        wanted = 4 * plan.size if plan.ranker.kind == "none" else self.samples
        wanted = max(2, round(wanted * plan.task.space.effort**2))
        weights = [*merits(plan.task, sketches).values()] if self.arms else [1] * len(sketches)
        distinct: dict[object, Candidate] = {}
        for drawn, sketch in enumerate(plan.rng.choices(sketches, weights, k=20 * wanted)):
            attempt = max(drawn, len(distinct) + plan.rejected.total())  # a draw may try many
            enough = attempt >= wanted and (
                len(distinct) >= min(plan.size, wanted) or attempt >= _PATIENCE
            )
            if enough or plan.halt() or (distinct and plan.late):
                break
            if (found := sketch.draw(plan.rng, plan.rejected)) and found.key not in plan.task.tried:
                distinct[found.key] = found
        plan.samples += distinct.values()
        return plan.samples

    def order(self, plan: Plan, candidates: list[Candidate]) -> list[Candidate]:
        """Whatever their scores, so that the model also sees programs that it would not choose."""
        plan.rng.shuffle(candidates)
        return candidates
