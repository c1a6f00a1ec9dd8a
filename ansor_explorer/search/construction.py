"""Construction: programs worked out from the vector width, caches and cores. Not in the paper."""

from dataclasses import dataclass
from functools import partial

from ..space.sketch import Candidate
from .descent import repaired
from .plan import Plan, Proposer

SKETCHES, VARIANTS = 8, 8


@dataclass(frozen=True)
class Construction(Proposer):
    """Once for each task, and again if all the sketches that it used are switched off."""

    repairs: bool
    """Constructing takes one decision at a time; the estimate sees what they do together."""

    def propose(self, plan: Plan) -> list[Candidate]:
        if plan.task.constructed.intersection(plan.sketches):
            return []
        most = {s.family: s.promise for s in sorted(plan.sketches, key=lambda s: s.promise)}
        promising = [sketch for sketch in plan.sketches if sketch.promise == most[sketch.family]]
        count = max(2, round(VARIANTS * plan.task.space.effort))
        variants: dict[Candidate, int] = {}
        chosen = sorted(promising, key=lambda sketch: not sketch.family)[:SKETCHES]
        for sketch in chosen:
            drawn = (sketch.draw(plan.rng, plan.rejected, variant) for variant in range(count))
            for variant, candidate in enumerate({c.key: c for c in drawn if c}.values()):
                candidate.origin, variants[candidate] = "constructed", variant
        plan.task.constructed.update(chosen)
        plan.samples += variants
        scores = {c: c.score or 0 for c in plan.scored(list(variants))}
        if plan.ranker.kind == "none":
            scores = dict.fromkeys(scores, 0)
        top = max(scores.values(), default=0)
        # The estimate can be wrong about a whole sketch, so the first of each has a lower bar.
        worthy = [c for c in scores if scores[c] >= (0.7 if variants[c] else 0.35) * top]
        worthy.sort(key=lambda c: (variants[c], -scores[c]))  # the sketches are interleaved
        speeds = partial(plan.ranker.estimated, plan.task.name)
        if worthy and self.repairs and (better := repaired(worthy[0], speeds, plan.rng)):
            return [better, *worthy]
        return worthy
