"""The learned cost model: boosted trees score each statement, and a program's score is the sum."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import Error
from .features import FEATURES, Features

_OLDEST_XGBOOST = 2
_GROUPS = (*dict.fromkeys(feature.group for feature in FEATURES), "average program")
_LEAST_WEIGHT = 0.2


class CostModel:
    """Ansor's pack-sum model. A score is a throughput relative to the task's best, so about 0 to 1.

    It is trained afresh on all measurements each time, and the same seed gives the same model.
    A search does that after every few trials, so it departs from the paper's settings:

    - 30 to 150 trees of depth 7, each on 40% of the features, in 64 bins. The paper grows trees of
      depth 10 until the training error stalls, which is many times slower and ranks no better.
    - A program weighs its label plus a constant, not its label alone. Otherwise a failure weighs
      nothing, and the model never learns to avoid one.
    - Every statement of a program corrects the same error, so each takes its share of the step.
    - It uses one thread. A second saves nothing, and then spins while a program is timed.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._booster: Any = None
        self._columns = np.arange(0)  # the features that varied in training

    @staticmethod
    def check() -> None:
        """Raise an `Error` that says what to install if XGBoost cannot be used."""
        xgboost()

    @property
    def trained(self) -> bool:
        return self._booster is not None

    def train(self, features: Features, throughputs: Sequence[float] | np.ndarray) -> None:
        """Fit to each program's best time over its own time, which is 0 if it failed."""
        labels = np.asarray(throughputs, np.float64)
        if labels.shape != (len(features),) or not np.all(np.isfinite(labels) & (labels >= 0)):
            raise Error(f"training needs {len(features)} throughputs, each finite and 0 or more.")
        if not len(features.rows):
            return
        owner = features.owner
        varies = np.ptp(features.rows, axis=0) > 0
        varies[0] = True  # XGBoost needs a column
        columns = np.flatnonzero(varies)
        data = xgboost().QuantileDMatrix(features.rows[:, columns], max_bin=64, nthread=1)
        weights = labels[owner] + _LEAST_WEIGHT
        statements = np.bincount(owner)[owner]

        def gradients(row_scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
            errors = np.bincount(owner, row_scores, len(labels)) - labels
            return weights * errors[owner], weights * statements

        settings = {
            "max_depth": 7, "eta": 0.2, "min_child_weight": 0, "max_bin": 64, "base_score": 0,
            "colsample_bytree": 0.4, "seed": self._seed % 2**31, "nthread": 1,
            "disable_default_eval_metric": True,
        }  # fmt: skip
        rounds = int(np.clip(3 * len(labels) ** 0.5, 30, 150))
        self._booster, self._columns = (
            xgboost().train(settings, data, rounds, obj=gradients),
            columns,
        )

    def predict(self, features: Features) -> np.ndarray:
        """Each program's score; higher is faster. All are 0 until the model is trained."""
        if not (self.trained and len(features.rows)):
            return np.zeros(len(features))
        scores = self._booster.inplace_predict(features.rows[:, self._columns])
        return np.bincount(features.owner, scores, len(features))

    def contributions(self, features: Features) -> list[dict[str, float]]:
        """What each group of features adds to each program's score, the largest effect first."""
        if not (self.trained and len(features.rows)):
            return [{} for _ in range(len(features))]
        data = xgboost().DMatrix(features.rows[:, self._columns], nthread=1)
        shares = self._booster.predict(data, pred_contribs=True, approx_contribs=True)
        groups = [*(_GROUPS.index(FEATURES[c].group) for c in self._columns), len(_GROUPS) - 1]
        cells = features.owner[:, None] * len(_GROUPS) + groups
        totals = np.bincount(cells.ravel(), shares.ravel(), len(features) * len(_GROUPS))
        return [_named(row) for row in totals.reshape(len(features), -1)]


def _named(shares: np.ndarray) -> dict[str, float]:
    """The shares that matter, largest first, and rounded so that they are small to store."""
    rounded = [(name, round(float(share), 5)) for name, share in zip(_GROUPS, shares)]
    return {name: share for name, share in sorted(rounded, key=lambda x: -abs(x[1])) if share}


def xgboost() -> Any:
    advice = f"Install it with `pip install 'xgboost>={_OLDEST_XGBOOST}'`, or use policy='random'."
    try:
        import xgboost as module
    except Exception as error:  # a missing OpenMP library raises XGBoost's own error
        raise Error(
            f"The cost model needs XGBoost, which did not load: {error}. {advice}"
        ) from None
    if int(module.__version__.split(".")[0]) < _OLDEST_XGBOOST:
        raise Error(f"The cost model needs a newer XGBoost than {module.__version__}. {advice}")
    return module
