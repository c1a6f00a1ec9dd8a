"""The ranker that knows something at trial one: the estimate, and trees that correct it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..model.correction import Correction
from ..model.estimate import estimate_contributions
from ..model.relative import Statements, describe
from ..space.sketch import Candidate
from .ranking import Example, Ranker, programs_of

_FAILURE = 10  # a program that fails counts as so many times slower than the best
_REMEMBERED = 20_000


@dataclass
class GuidedRanker(Ranker):
    warm_up: int = 5
    pretrained: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        shipped = self.pretrained and self.learns and self.hardware.kind == "cpu"
        self._correction = Correction(self.seed, shipped)
        self._described: dict[object, Statements | None] = {}
        self._units: dict[str, np.ndarray] = {}  # the seconds that score 1, by estimate and model

    @property
    def kind(self) -> Literal["estimate", "model"]:
        return "model" if self._correction.trained else "estimate"

    @property
    def doubt(self) -> float:
        """Or it would offer near copies of one favourite for ever. The estimate never learns."""
        return 0.25 if self.kind == "estimate" else 0.06

    def scores(self, task: str, candidates: Sequence[Candidate]) -> list[float | None]:
        described = self._describe(task, candidates)
        if not (valid := [each for each in described if each]):
            return [None] * len(candidates)
        scores = iter(self._scores(task, valid)[-1].tolist())
        return [next(scores) if each else None for each in described]

    def examples_of(self, task: str, candidates: Sequence[Candidate]) -> list[Example]:
        examples = [Example(task, each) for each in self._describe(task, candidates)]
        if self.kind == "model" and (valid := [e for e in examples if e.features]):
            for example, score in zip(valid, self._scores(task, [e.features for e in valid])[0]):
                example.estimated = round(float(score), 4)
        return examples

    def explain(
        self, candidates: Sequence[Candidate], examples: Sequence[Example]
    ) -> list[dict[str, float]]:
        found: list[dict[str, float]] = []
        all_costs = estimate_contributions(programs_of(candidates), self.hardware)
        valid = [example.features for example in examples if example.features]
        scores = iter(self._scores(examples[0].task, valid).T if valid else ())
        for costs, example in zip(all_costs, examples):
            terms = {}
            if example.features:
                estimate, shipped, own = next(scores)
                terms = _as_score(costs, estimate)
                terms["learned from other kernels"] = shipped - estimate
                terms["learned in this run"] = own - shipped
            found.append({name: round(float(x), 4) for name, x in terms.items() if x})
        return found

    def _fit(self, examples: list[Example], best: dict[str, float]) -> None:
        if not (examples := [each for each in examples if each.features and each.task in best]):
            return
        measured = np.array([each.latency_s or _FAILURE * best[each.task] for each in examples])
        programs, tasks = [e.features for e in examples], np.array([e.task for e in examples])
        self._correction.train(programs, measured, tasks.tolist())
        as_the_best = self._correction.seconds(programs) / measured
        for task, best_s in best.items():
            if (own := tasks == task).any():
                fast = own & (measured <= np.median(measured[own]))
                self._units[task] = best_s * np.median(as_the_best[:, fast], axis=1)

    def _scores(self, task: str, programs: Sequence[Statements]) -> np.ndarray:
        """Until something is measured, the best of the first programs scores 1."""
        seconds = self._correction.seconds(programs)
        return self._units.setdefault(task, seconds.min(axis=1))[:, None] / seconds

    def _describe(self, task: str, candidates: Sequence[Candidate]) -> list[Statements | None]:
        """Many candidates come up again in every round."""
        if len(self._described) > _REMEMBERED:
            self._described.clear()
        keys = [(task, each.sketch, each.key) for each in candidates]
        new = {key: each for key, each in zip(keys, candidates) if key not in self._described}
        if new:
            self._described |= zip(new, describe(programs_of([*new.values()]), self.hardware))
        return [self._described[key] for key in keys]


def _as_score(seconds: dict[str, float], score: float) -> dict[str, float]:
    """The estimate's costs as losses from the score that the largest cost alone would allow."""
    total = sum(seconds.values())
    if not 0 < total < np.inf:
        return {}
    main = max(seconds, key=lambda cause: seconds[cause])
    ceiling = score * total / seconds[main]
    losses = {cause: -ceiling * s / total for cause, s in seconds.items() if cause != main}
    return {f"{main} alone": ceiling, **losses}
