"""Evolutionary search (section 5.1 of the paper): breed a population under the cost model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from random import Random

import numpy as np

from ..errors import StepError
from ..space.ansor.crossover import crossover
from ..space.ansor.mutation import Mutation
from ..space.sketch import Candidate

MUTATION_PROBABILITY = 0.85
CROSSOVER_PROBABILITY = 0.05

Scorer = Callable[[Sequence[Candidate]], None]
"""Sets the `score` of each candidate: higher is faster, and None if the program is invalid."""


@dataclass
class Evolution:
    """One round's evolution. It remembers every distinct candidate that it has scored."""

    score: Scorer
    mutations: dict[Mutation, float]
    rng: Random
    crossing: bool = True
    pressure: int = 1  # a parent is drawn in proportion to its score to this power
    scored: dict[object, Candidate] = field(default_factory=dict)
    generations: list[tuple[float, float, float]] = field(default_factory=list)

    def run(self, population: Sequence[Candidate], size: int, generations: int) -> Iterator[None]:
        """Score the population and breed from it, with a chance to stop after each generation."""
        population = self._valid(population)
        for _ in range(generations):
            yield
            if population:
                population = self._valid(self._breed(population, size))

    def ranking(self) -> list[Candidate]:
        """The unmeasured candidates of all generations, the most promising first."""
        fresh = [c for c in self.scored.values() if c.score is not None and c.trial is None]
        return sorted(fresh, key=lambda candidate: -(candidate.score or 0))

    def _valid(self, population: Sequence[Candidate]) -> list[Candidate]:
        before = len(self.scored)
        population = [self.scored.setdefault(c.key, c) for c in population]
        self.score(list(self.scored.values())[before:])
        population = [candidate for candidate in population if candidate.score is not None]
        if population:
            low, middle, high = np.quantile([c.score or 0 for c in population], [0, 0.5, 1])
            self.generations.append(
                (round(float(low), 4), round(float(middle), 4), round(float(high), 4))
            )
        return population

    def _breed(self, population: list[Candidate], size: int) -> list[Candidate]:
        rng = self.rng
        fitness = list(accumulate(max(c.score or 0, 1e-6) ** self.pressure for c in population))
        children: list[Candidate] = []
        for _ in range(4):  # a mutation that fails fills no place
            count = size - len(children)
            parents = rng.choices(population, cum_weights=fitness, k=count)
            mutations = rng.choices(list(self.mutations), list(self.mutations.values()), k=count)
            mates: dict[object, Candidate] = {}  # the last parent drawn from each sketch
            for parent, mutate in zip(parents, mutations):
                mate, mates[parent.sketch] = mates.get(parent.sketch), parent
                try:
                    luck = rng.random()
                    if luck < CROSSOVER_PROBABILITY and self.crossing and mate:
                        child = crossover(parent, mate, rng)
                    else:
                        child = mutate(parent, rng) if luck < MUTATION_PROBABILITY else parent
                except StepError:
                    continue
                if child:
                    children.append(child)
        return children
