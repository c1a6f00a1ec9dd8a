"""The places that an argmax may give when rounding leaves several keys level with the best."""

import numpy as np

from ..ir.numeric import Array
from .rounding import Value

MOST_RIVALS = 32


def contenders(keys: Value, largest: bool) -> Array:
    """Which keys, along the last dimension, can come out best in a kernel."""
    score = keys.value * (1.0 if largest else -1.0)
    unsure = np.isnan(score) | np.isnan(keys.slack)  # a NaN may be another number there
    low, high = (np.where(unsure, sign * np.inf, score + sign * keys.slack) for sign in (-1, 1))
    level = ~(high < np.fmax.reduce(low, -1, keepdims=True))
    level |= unsure.any(-1, keepdims=True)
    return level & np.any(level & (np.asarray(keys.slack) != 0), -1, keepdims=True)


def placed(exact: Array, level: Array) -> Value:
    """The position, as far off as its farthest contender, with each of them as a rival.

    A row that has too many for that is held only to the distance.
    """
    counts, places = level.sum(-1), np.arange(level.shape[-1])
    if counts.max() <= 1:
        return Value(exact)
    exact = np.asarray(exact % len(places))
    error = 1.0 * np.max(np.abs(places - exact[..., None]), -1, where=level, initial=0)
    first = np.argsort(~level, -1, kind="stable")[..., : min(counts.max(), MOST_RIVALS)]
    rivals = np.where(np.take_along_axis(level, first, -1), first, exact[..., None])
    crowded = np.where(counts > MOST_RIVALS, len(places) * 1.0, 0.0)
    slack = crowded if crowded.any() else None
    each = np.moveaxis(rivals.astype(exact.dtype), -1, 0)
    return Value(exact, error, tuple(Value(np.asarray(rival), slack) for rival in each))
