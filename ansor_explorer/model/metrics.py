"""How well do predictions match measurements? Higher means faster in both.

Points where either is NaN are left out, and a metric that has nothing to go by is NaN.
"""

from bisect import bisect_left, bisect_right, insort
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike


def pairwise_accuracy(predicted: ArrayLike, measured: ArrayLike) -> float:
    """Of the pairs whose measurements differ, the share that the predictions put in that order.

    A tie in the predictions counts as half, so guessing scores 0.5.
    """
    x, y = _known(predicted, measured)
    slower: list[float] = []  # the predictions for what was measured slower, in order
    right = pairs = 0
    for _, equals in groupby(np.argsort(y), key=y.__getitem__):
        scores = x[list(equals)].tolist()
        right += sum(bisect_left(slower, score) + bisect_right(slower, score) for score in scores)
        pairs += len(scores) * len(slower)
        for score in scores:
            insort(slower, score)
    return right / 2 / pairs if pairs else float("nan")


def recall(predicted: ArrayLike, measured: ArrayLike, k: int) -> float:
    """The share of the k fastest that are among the k predicted to be fastest."""
    chosen, best = (np.argsort(-each, kind="stable")[:k] for each in _known(predicted, measured))
    return float(np.isin(best, chosen).mean()) if len(best) else float("nan")


def _known(predicted: ArrayLike, measured: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(predicted, float), np.asarray(measured, float)
    known = ~(np.isnan(x) | np.isnan(y))
    return x[known], y[known]
