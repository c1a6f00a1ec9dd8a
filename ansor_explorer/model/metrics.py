"""How well do predictions match measurements? Higher means faster in both.

Points where either is NaN are left out, and a metric that has nothing to go by is NaN.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike


def pairwise_accuracy(predicted: ArrayLike, measured: ArrayLike) -> float:
    """Of the pairs whose measurements differ, the share that the predictions put in that order.

    A tie in the predictions counts as half, so guessing scores 0.5.
    """
    x, y = (np.unique(each, return_inverse=True)[1] for each in _known(predicted, measured))
    pairs = len(y) * (len(y) - 1) // 2 - _ties(y)
    if not pairs:
        return float("nan")
    undecided = _ties(x) - _ties(x * len(y) + y)
    return 1 - (_inversions(x[np.lexsort((x, y))]) + undecided / 2) / pairs


def recall(predicted: ArrayLike, measured: ArrayLike, k: int) -> float:
    """The share of the k fastest that are among the k predicted to be fastest."""
    chosen, best = (np.argsort(-each, kind="stable")[:k] for each in _known(predicted, measured))
    return float(np.isin(best, chosen).mean()) if len(best) else float("nan")


def rmse(predicted: ArrayLike, measured: ArrayLike) -> float:
    x, y = _known(predicted, measured)
    return float(np.sqrt(np.mean((x - y) ** 2))) if len(y) else float("nan")


def r_squared(predicted: ArrayLike, measured: ArrayLike) -> float:
    """The share of the measurements' variance that the predictions explain."""
    x, y = _known(predicted, measured)
    return float(1 - rmse(x, y) ** 2 / y.var()) if len(y) and np.ptp(y) else float("nan")


def _known(predicted: ArrayLike, measured: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(predicted, float), np.asarray(measured, float)
    known = ~(np.isnan(x) | np.isnan(y))
    return x[known], y[known]


def _ties(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def _inversions(ranks: np.ndarray) -> int:
    """The pairs that are in descending order, counted at the highest bit in which they differ."""
    total = 0
    for bit in reversed(range(int(ranks.max()).bit_length())):
        prefix, ones = ranks >> (bit + 1), (ranks >> bit) & 1  # sorted by prefix, stably
        before = np.cumsum(ones) - ones
        total += int((before - before[np.searchsorted(prefix, prefix)])[ones == 0].sum())
        ranks = ranks[np.argsort(ranks >> bit, kind="stable")]
    return total
