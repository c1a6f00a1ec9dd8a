"""What scores the candidates: the learned model, or an estimate until the model has caught up."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

import numpy as np

from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..journal.events import TrialMeasured
from ..model.cost_model import CostModel
from ..model.estimate import estimate, estimate_contributions
from ..model.features import Features, extract
from ..model.metrics import pairwise_accuracy
from ..space.sketch import Candidate

WARM_UP = 100
"""As in Ansor, the model is not used until it has seen more trials than this."""

GUIDED_WARM_UP = 16
RECENT = 36
"""The trials on which the model and the estimate are compared."""


@dataclass
class Example:
    """A measured program, with what each ranker said before it was measured."""

    task: str
    features: Features
    latency_s: float | None = None
    by_estimate: float = np.nan
    by_model: float = np.nan


@dataclass
class Ranker:
    """One model serves all tasks. A score is speed relative to the task's best, about 0 to 1."""

    hardware: Hardware
    seed: int
    kind: Literal["none", "estimate", "model"] = "none"  # "none" is at random
    learns: bool = True  # whether the model is trained, and takes over
    growth: float = 1  # the factor by which the examples grow between two trainings

    def __post_init__(self) -> None:
        self.examples: dict[int, Example] = {}  # by trial
        self._model = CostModel(self.seed)
        self._trained_on = 0
        self._best_estimate: dict[str, float] = {}
        self._rng = Random(self.seed)

    @property
    def warming_up(self) -> bool:
        """Whether its scores are random for now, and worth nothing to evolve by."""
        return self.learns and self.kind == "none"

    def scores(self, task: str, candidates: Sequence[Candidate]) -> list[float | None]:
        """Higher is faster; None for an invalid program."""
        if self.kind == "none" or not candidates:
            return [self._rng.random() for _ in candidates]
        if self.kind == "estimate":
            scores = self.estimated(task, candidates)
        else:
            features = extract(_programs(candidates), self.hardware)
            scores = np.where(features.valid, self._model.predict(features), np.nan)
        return [score if score == score else None for score in scores.tolist()]

    def estimated(self, task: str, candidates: Sequence[Candidate]) -> np.ndarray:
        """Scores by the estimate, whatever the ranker's kind; NaN for an invalid program."""
        seconds = np.asarray(estimate(_programs(candidates), self.hardware))
        valid = np.isfinite(seconds)
        if valid.any():
            self._best_estimate.setdefault(task, seconds[valid].min())
        return np.where(valid, self._best_estimate.get(task, 1.0) / seconds, np.nan)

    def explain(
        self, candidates: Sequence[Candidate], examples: Sequence[Example]
    ) -> list[dict[str, float]]:
        """For each scored candidate, named terms that add up to its score."""
        if self.kind == "none":
            return [{} for _ in candidates]
        if self.kind == "model":
            return self._model.contributions(Features.concatenate([e.features for e in examples]))
        costs = estimate_contributions(_programs(candidates), self.hardware)
        return [_as_score(cost, c.score or 0) for cost, c in zip(costs, candidates)]

    def examples_of(self, task: str, candidates: Sequence[Candidate]) -> list[Example]:
        """Examples that wait for their latency."""
        features = extract(_programs(candidates), self.hardware)
        examples = [Example(task, features.take([at])) for at in range(len(candidates))]
        if self.kind == "estimate" and self._model.trained:
            predictions = self.estimated(task, candidates), self._model.predict(features)
            for example, by_estimate, by_model in zip(examples, *predictions):
                example.by_estimate, example.by_model = by_estimate, by_model
        return examples

    def add(self, trial: TrialMeasured, example: Example, latency_s: float | None) -> None:
        if trial.status != "wrong_answer":  # that says nothing about speed
            example.latency_s, self.examples[trial.trial] = latency_s, example

    @property
    def wants_training(self) -> bool:
        count, enough = len(self.examples), WARM_UP + 1 if self.kind == "none" else GUIDED_WARM_UP
        timed = any(example.latency_s for example in self.examples.values())
        return self.learns and timed and count >= enough and count > self.growth * self._trained_on

    def train(self) -> None:
        examples = list(self.examples.values())
        best: dict[str, float] = {}
        for example in examples:
            if example.latency_s:
                best[example.task] = min(example.latency_s, best.get(example.task, np.inf))
        speeds = np.array([best[e.task] / e.latency_s if e.latency_s else 0.0 for e in examples])
        self._model.train(Features.concatenate([e.features for e in examples]), speeds)
        self._trained_on = len(examples)
        if len(examples) > WARM_UP or _model_leads(examples, speeds):
            self.kind = "model"


def _model_leads(examples: list[Example], speeds: np.ndarray) -> bool:
    judged = [at for at, e in enumerate(examples) if e.latency_s and e.by_model == e.by_model]
    judged = judged[-RECENT:]
    if len(judged) < RECENT // 2:
        return False
    model, guess = np.array([(examples[at].by_model, examples[at].by_estimate) for at in judged]).T
    return pairwise_accuracy(model, speeds[judged]) > pairwise_accuracy(guess, speeds[judged])


def _programs(candidates: Sequence[Candidate]) -> list[tuple[Nest, dict]]:
    return [(candidate.nest, candidate.decisions) for candidate in candidates]


def _as_score(seconds: dict[str, float], score: float) -> dict[str, float]:
    """The estimate's costs as losses from the score that the largest cost alone would allow."""
    total = sum(seconds.values())
    if not 0 < total < np.inf:
        return {}
    main = max(seconds, key=lambda cause: seconds[cause])
    ceiling = score * total / seconds[main]
    losses = {cause: -ceiling * s / total for cause, s in seconds.items() if cause != main and s}
    return {cause: round(value, 4) for cause, value in {f"{main} alone": ceiling, **losses}.items()}
