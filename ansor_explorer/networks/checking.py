"""Whether a compiled network gives the outputs of the model that it came from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ml_dtypes import finfo

from ..backend.targets.processor import usable_cores
from ..errors import Error
from ..ir.expr import is_float
from .parts import Parts
from .structure import flatten, is_tensor, is_torch

_TOLERANCES = {"bfloat16": 1e-1, "float16": 3e-2, "float32": 1e-3, "float64": 1e-6}
"""Of the output's scale. They leave room for rounding in another order through many layers."""

_TIES = 0.02  # the share of a whole-numbered output, such as an argmax, that rounding may tip over
_NOISES = 2
_NUDGES, _MARGIN = 4, 16

Arrays = Sequence[np.ndarray]


def output_error(run: Callable[[Arrays], Arrays], parts: Parts) -> float:
    """The largest error on the example, relative to the output's scale. Raises if too large."""
    example, worst = parts.example, 0.0
    outputs = run([*example.inputs.values()])
    if [got.shape for got in outputs] != [wanted.shape for wanted in example.outputs]:
        raise Error(f"The compiled network's outputs have other shapes than {example.source}'s.")
    if parts.script and parts.script.is_random:
        return worst
    for number, (got, wanted) in enumerate(zip(outputs, example.outputs)):
        if is_float(wanted.dtype.name):
            got, wanted = _unmasked(got), _unmasked(wanted)
        if wanted.dtype.kind in "fcV":
            scale = float(np.max(np.abs(wanted), where=np.isfinite(wanted), initial=0)) or 1e-30
            error, limit = _distance(got, wanted) / scale, _TOLERANCES[str(wanted.real.dtype)]
            if error > limit and error * scale <= _MARGIN * _noise(run, parts, outputs, number):
                continue
            worst = max(worst, error)
        else:
            error, limit = np.sum(got != wanted) / max(1, wanted.size), _TIES
        limit = max(limit, _NOISES * example.noise[number]) if example.noise else limit
        if not error <= limit:
            raise Error(
                f"Output {number} of the compiled network differs from that of "
                f"{example.source} by {error:.2g} of its scale; {limit:g} would be rounding."
            )
    return worst


def _unmasked(x: np.ndarray) -> np.ndarray:
    """A mask is -inf or the lowest number, as a runtime pleases. Neither is the output's scale."""
    return np.where(x <= finfo(x.dtype).min, -np.inf, x).astype(x.dtype)


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    differs = (one != other) & ((one == one) | (other == other))
    wide = np.promote_types(one.dtype, float)
    return float(np.max(np.abs(one[differs].astype(wide) - other[differs]), initial=0))


def _noise(run: Callable[[Arrays], Arrays], parts: Parts, outputs: Arrays, number: int) -> float:
    """How far an output moves, ours or the model's, when the inputs move in their last digits.

    One that is zero but for rounding has no scale of its own, and this is what it has instead.
    """
    random, moves = np.random.default_rng(0), [0.0]

    def nudged(x: np.ndarray) -> np.ndarray:
        if not is_float(x.dtype.name):
            return x
        return np.asarray(x * (1 + finfo(x.dtype).eps * random.integers(-2, 3, x.shape)), x.dtype)

    for _ in range(_NUDGES):
        inputs, theirs = [*map(nudged, parts.example.inputs.values())], list[np.ndarray]()
        moves.append(_distance(run(inputs)[number], outputs[number]))
        if parts.script and parts.framework:
            flatten(
                parts.framework.prepare(inputs, usable_cores())(),
                theirs,
                lambda x: is_tensor(x) or isinstance(x, np.generic),
            )
        for each in theirs[number : number + 1]:
            moves.append(_distance(as_array(each), parts.example.outputs[number]))
    return max(move for move in moves if np.isfinite(move))


def as_array(x: Any) -> np.ndarray:
    if not is_torch(x):
        return np.asarray(x)
    from .tracing.pytorch.tensors import to_numpy

    return to_numpy(x)
