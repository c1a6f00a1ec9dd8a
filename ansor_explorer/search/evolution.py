"""Evolutionary search (section 5.1 of the paper): breed a population under the cost model."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..errors import StepError
from ..space.ansor.crossover import crossover
from ..space.sketch import Candidate
from .plan import Plan, Proposer

MUTATION_PROBABILITY = 0.85
MEASURED_SHARE = 0.2
"""Of the first generation, the most that are measured programs. The rest are samples."""


@dataclass(frozen=True)
class Evolution(Proposer):
    """It proposes the unmeasured candidates of all generations. With none, those are samples."""

    population: int = 2048
    generations: int = 4
    crossover_probability: float = 0.05
    pressure: int = 1  # a parent is drawn in proportion to its score to this power
    random_share: float = 0.05  # of a round, what is left to random samples

    def propose(self, plan: Plan) -> list[Candidate]:
        generations = 0 if plan.ranker.warming_up else self.generations
        generations = min(generations, 1) if plan.ranker.kind == "estimate" else generations
        parents = plan.fastest[: int(MEASURED_SHARE * self.population)] if generations else []
        seen: dict[object, Candidate] = {}
        population = parents + plan.samples
        for generation in range(generations + 1):
            population = plan.scored([seen.setdefault(c.key, c) for c in population])
            if population and plan.ranker.kind != "none":
                scores = np.quantile([c.score or 0 for c in population], [0, 0.5, 1])
                plan.generations.append(tuple(scores.round(4).tolist()))
            if generation == generations or not population or plan.halt() or plan.late:
                break
            population = self._breed(plan, population)
        return [candidate for candidate in seen.values() if candidate.trial is None]

    def order(self, plan: Plan, candidates: list[Candidate]) -> list[Candidate]:
        return sorted(candidates, key=lambda candidate: -plan.blurred(candidate.score or 0))

    def places(self, plan: Plan) -> int:
        return plan.free - int(self.random_share * plan.size)

    def _breed(self, plan: Plan, population: list[Candidate]) -> list[Candidate]:
        rng, weights = plan.rng, plan.task.space.recipe.mutations
        fitness = list(accumulate(max(c.score or 0, 1e-6) ** self.pressure for c in population))
        children: list[Candidate] = []
        for _ in range(4):  # a mutation that fails fills no place
            count = max(2, round(self.population * plan.task.space.effort**2)) - len(children)
            parents = rng.choices(population, cum_weights=fitness, k=count)
            mutations = rng.choices(list(weights), list(weights.values()), k=count)
            mates: dict[object, Candidate] = {}  # the last parent drawn from each sketch
            for parent, mutate in zip(parents, mutations):
                if children and plan.late:
                    return children
                mate, mates[parent.sketch] = mates.get(parent.sketch), parent
                luck = rng.random()
                with suppress(StepError):
                    if luck < self.crossover_probability and mate:
                        child = crossover(parent, mate, rng)
                    else:
                        child = mutate(parent, rng) if luck < MUTATION_PROBABILITY else parent
                    children += [child] if child else []
        return children
