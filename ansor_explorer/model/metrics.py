"""How well do predictions match measurements? Higher means faster in both.

Points where either is NaN are left out, and a metric that has nothing to go by is NaN.
"""

import numpy as np
from numpy.typing import ArrayLike

CLEAR = 0.2
"""Two programs that are so far apart are in the same order whenever they are timed."""


def pairwise_accuracy(predicted: ArrayLike, measured: ArrayLike, apart: float = 0.0) -> float:
    """Of the pairs whose speeds differ by more than `apart`, the share predicted in that order.

    A tie in the predictions counts as half, so guessing scores 0.5.
    """
    x, y = _known(predicted, measured)
    right, pairs = 0.0, 0
    for score, speed in zip(x, y):
        slower = x[y * (1 + apart) < speed]
        right, pairs = right + np.sum(np.sign(score - slower) + 1) / 2, pairs + len(slower)
    return float(right / pairs) if pairs else float("nan")


def recall(predicted: ArrayLike, measured: ArrayLike, k: int) -> float:
    """The share of the k fastest that are among the k predicted to be fastest."""
    chosen, best = (np.argsort(-each, kind="stable")[:k] for each in _known(predicted, measured))
    return float(np.isin(best, chosen).mean()) if len(best) else float("nan")


def _known(predicted: ArrayLike, measured: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(predicted, float), np.asarray(measured, float)
    known = ~(np.isnan(x) | np.isnan(y))
    return x[known], y[known]
