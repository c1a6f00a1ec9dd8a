"""What scores the candidates: chance, the paper's cost model, or ours, which starts informed."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import numpy as np

from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..journal.events import TrialMeasured
from ..model.cost_model import CostModel
from ..model.features import Features, extract
from ..space.sketch import Candidate

WARM_UP = 100
"""As in Ansor, the model is not used until it has seen more trials than this."""


@dataclass
class Example:
    """A measured program."""

    task: str
    features: Any
    estimated: float | None = None  # the estimate's score, where a model has corrected it
    latency_s: float | None = None


@dataclass
class Ranker:
    """The paper's. One model serves all tasks, and a score is speed relative to the task's best."""

    hardware: Hardware
    seed: int
    learns: bool = True
    growth: float = 1  # the factor by which the examples grow between two trainings
    warm_up: int = WARM_UP

    def __post_init__(self) -> None:
        self.examples: dict[int, Example] = {}  # by trial
        self._model, self._trained_on, self._rng = CostModel(self.seed), 0, Random(self.seed)

    @property
    def kind(self) -> Literal["none", "estimate", "model"]:
        """ "none" is at random."""
        return "model" if self._model.trained else "none"

    @property
    def warming_up(self) -> bool:
        """Whether its scores are random for now, and worth nothing to evolve by."""
        return self.learns and self.kind == "none"

    @property
    def doubt(self) -> float:
        """By about what share a score may be off, if ranking should allow for that."""
        return 0.0

    def scores(self, task: str, candidates: Sequence[Candidate]) -> list[float | None]:
        """Higher is faster; None for an invalid program."""
        if self.kind == "none" or not candidates:
            return [self._rng.random() for _ in candidates]
        features = extract(programs_of(candidates), self.hardware)
        scores = self._model.predict(features).tolist()
        return [score if valid else None for score, valid in zip(scores, features.valid)]

    def explain(
        self, candidates: Sequence[Candidate], examples: Sequence[Example]
    ) -> list[dict[str, float]]:
        """For each scored candidate, named terms that add up to its score."""
        return self._model.contributions(Features.concatenate([e.features for e in examples]))

    def examples_of(self, task: str, candidates: Sequence[Candidate]) -> list[Example]:
        """Examples that wait for their latency."""
        features = extract(programs_of(candidates), self.hardware)
        return [Example(task, features.take([at])) for at in range(len(candidates))]

    def add(self, trial: TrialMeasured, example: Example, latency_s: float | None) -> None:
        if trial.status != "wrong_answer":  # that says nothing about speed
            example.latency_s, self.examples[trial.trial] = latency_s, example

    @property
    def wants_training(self) -> bool:
        count, timed = len(self.examples), any(e.latency_s for e in self.examples.values())
        return self.learns and timed and count > max(self.warm_up, self.growth * self._trained_on)

    def train(self) -> None:
        examples, best = list(self.examples.values()), dict[str, float]()
        for example in examples:
            if example.latency_s:
                best[example.task] = min(example.latency_s, best.get(example.task, np.inf))
        self._fit(examples, best)
        self._trained_on = len(examples)

    def _fit(self, examples: list[Example], best: dict[str, float]) -> None:
        speeds = np.array([best[e.task] / e.latency_s if e.latency_s else 0.0 for e in examples])
        self._model.train(Features.concatenate([e.features for e in examples]), speeds)


def programs_of(candidates: Sequence[Candidate]) -> list[tuple[Nest, dict]]:
    return [(candidate.nest, candidate.decisions) for candidate in candidates]
