"""The default policy's cost model: boosted trees that correct the analytic estimate.

A program takes the sum of its statements' estimates, each times `exp` of what the trees say. Some
trees are shipped, trained on random definitions; others are added from a run's own trials.
"""

import gzip
from collections.abc import Hashable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .cost_model import xgboost
from .relative import Statements

SHIPPED = "pretrained.json.gz"
_OUTLIER = 0.25  # in the logarithm; a larger error pulls no harder
_IN_A_RUN = {"max_depth": 4, "eta": 0.15, "min_child_weight": 0.3, "lambda": 1.5}
_TREES_IN_A_RUN = 40


class Correction:
    """Its seconds are right up to one factor for each task, which no ranking needs."""

    def __init__(self, seed: int, pretrained: bool) -> None:
        self._seed, self._pretrained = seed, pretrained
        self._own: Any = None
        self._started: WeakKeyDictionary[Statements, np.ndarray] = WeakKeyDictionary()

    @property
    def trained(self) -> bool:
        return self._pretrained or self._own is not None

    def seconds(self, programs: Sequence[Statements]) -> np.ndarray:
        """Three rows: by the estimate, with the shipped trees, and with the run's own too."""
        rows, owner, estimated = stacked(programs)
        start = self._start(programs)
        own = start * np.exp(self._own.inplace_predict(rows)) if self._own else start
        return np.array([np.bincount(owner, each) for each in (estimated, start, own)])

    def train(
        self, programs: Sequence[Statements], seconds: np.ndarray, tasks: Sequence[Hashable]
    ) -> None:
        (rows, owner, _), start = stacked(programs), self._start(programs)
        settings = _IN_A_RUN | {"seed": self._seed % 2**31}
        self._own = boosted(rows, owner, start, seconds, tasks, settings, _TREES_IN_A_RUN)

    def _start(self, programs: Sequence[Statements]) -> np.ndarray:
        """Each statement's seconds by the shipped trees, which are many and never change."""
        if self._pretrained and (new := [each for each in programs if each not in self._started]):
            rows, owner, estimated = stacked(new)
            seconds = estimated * np.exp(shipped().inplace_predict(rows))
            self._started.update(zip(new, np.split(seconds, np.flatnonzero(np.diff(owner)) + 1)))
        return np.concatenate([self._started.get(each, each.seconds) for each in programs])


def stacked(programs: Sequence[Statements]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features of all their statements, the program of each, and its estimated seconds."""
    owner = np.repeat(np.arange(len(programs)), [len(each.rows) for each in programs])
    rows = np.concatenate([each.rows for each in programs])
    return rows, owner, np.concatenate([each.seconds for each in programs])


def boosted(
    rows: np.ndarray,
    owner: np.ndarray,
    start: np.ndarray,
    measured: np.ndarray,
    tasks: Sequence[Hashable],
    settings: dict[str, Any],
    count: int,
) -> Any:
    """Trees that bring the statements' seconds from `start` to what their programs `measured`.

    A program weighs the root of its speed, since it is the fast ones that a search must tell apart.
    """
    numbers: dict[Hashable, int] = {}
    task = np.array([numbers.setdefault(each, len(numbers)) for each in tasks])
    best = np.full(len(numbers), np.inf)
    np.minimum.at(best, task, measured)
    weights = np.sqrt(best[task] / measured)

    def gradients(margins: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        parts = start * np.exp(margins)
        totals = np.bincount(owner, parts)
        errors = np.log(totals / measured)
        errors -= (np.bincount(task, weights * errors) / np.bincount(task, weights))[task]
        pull = weights * _OUTLIER / np.maximum(abs(errors), _OUTLIER)
        shares = pull[owner] * parts / totals[owner]
        return shares * errors[owner], shares

    fixed = {"max_bin": 64, "base_score": 0, "colsample_bytree": 0.5, "nthread": 1}
    data = xgboost().QuantileDMatrix(rows, max_bin=64, nthread=1)
    fixed["disable_default_eval_metric"] = True
    return xgboost().train(fixed | settings, data, count, obj=gradients)


@cache
def shipped() -> Any:
    """`benchmarks/pretraining/` makes these trees, for CPUs."""
    text = gzip.decompress((files(__package__) / SHIPPED).read_bytes())
    return xgboost().Booster({"nthread": 1}, model_file=bytearray(text))
