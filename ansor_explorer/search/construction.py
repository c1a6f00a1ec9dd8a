"""Construction: programs worked out from the vector width, caches and cores. Not in the paper."""

from dataclasses import dataclass
from itertools import zip_longest

from ..space.sketch import Candidate, Sketch
from .descent import repaired
from .plan import Plan, Proposer

SKETCHES, VARIANTS = 8, 8
OPENING = 12
"""For so many trials of a task they go first. Those that are left compete with all others."""

LATER = 0.96  # the rules list their variants in order of promise, which counts for something


@dataclass(frozen=True)
class Construction(Proposer):
    """Where they take long to make, the later variants wait for a later round."""

    repairs: bool
    """Constructing takes one decision at a time; the ranker sees what they do together."""

    def propose(self, plan: Plan) -> list[Candidate]:
        task, chosen = plan.task, _promising(plan.sketches)
        opens = task.latencies.keys().isdisjoint(
            n for n, c in task.measured.items() if c.sketch in chosen
        )
        for variant in range(max(2, round(VARIANTS * task.space.effort))):
            for sketch in chosen:
                hurried = plan.late and any(task.constructed.values())
                if (sketch, variant) not in task.constructed and not hurried:
                    task.constructed[sketch, variant] = sketch.draw(
                        plan.rng, plan.rejected, variant
                    )
        variants: dict[object, tuple[Candidate, int]] = {}
        for (sketch, variant), made in task.constructed.items():
            if made and sketch in chosen and made.key not in task.tried:
                variants.setdefault(made.key, (made, variant))
        merit = {}
        for candidate in plan.scored([candidate for candidate, _ in variants.values()]):
            score = 1 if plan.ranker.kind == "none" else candidate.score or 0
            merit[candidate] = score * LATER ** variants[candidate.key][1]
            candidate.origin = "constructed"
        plan.samples += merit
        ranked = sorted(merit, key=lambda candidate: -merit[candidate])
        better = repaired(ranked[0], plan) if ranked and opens and self.repairs else None
        return [*filter(None, [better]), *_fairly(ranked, merit, plan, opens)]


def _promising(sketches: list[Sketch]) -> list[Sketch]:
    """In each family, those that fit the most stages to the hardware."""
    most = {sketch.family: sketch.promise for sketch in sorted(sketches, key=lambda s: s.promise)}
    promising = [sketch for sketch in sketches if sketch.promise == most[sketch.family]]
    return sorted(promising, key=lambda sketch: not sketch.family)[:SKETCHES]


def _fairly(
    ranked: list[Candidate], merit: dict[Candidate, float], plan: Plan, opens: bool
) -> list[Candidate]:
    """The ranker can be wrong about a whole sketch, so its first try has a lower bar.

    A family's first has none.
    """
    tried = {candidate.sketch for candidate in plan.task.measured.values()}
    top = max(merit.values(), default=0) if opens else 1
    firsts, rest = [], []
    for candidate in ranked:
        sketch, speed = candidate.sketch, merit[candidate] / max(top, 1e-9)
        if all(sketch.family != each.family for each in tried) or (
            sketch not in tried and speed >= 0.35
        ):
            firsts.append(candidate)
            tried.add(sketch)
        elif speed >= 0.6 and (opens or len(plan.task.measured) < OPENING):
            rest.append(candidate)
    return [each for pair in zip_longest(firsts, rest) for each in pair if each]
