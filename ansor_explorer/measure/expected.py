"""What an output must hold, and how far a kernel's answer is from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from ml_dtypes import finfo

from ..ir.expr import is_float
from ..ir.graph import Node
from .rounding import Value
from .stepping import Points

_MARGIN = 1.25  # the error bounds leave out terms of second order


class WrongAnswer(Exception):
    """Says where an output differs from the definition."""


@dataclass(frozen=True)
class Expected:
    node: Node
    points: tuple[np.ndarray, ...] | None  # the positions checked on each axis; None for all
    value: np.ndarray
    tolerance: np.ndarray | None  # None if the answer is exact; infinite where anything goes
    scale: float  # the largest finite magnitude
    rivals: tuple[Value, ...] = ()  # after a near tie, each element must be that of one of these

    @classmethod
    def of(cls, node: Node, points: Points, reference: Value) -> Expected:
        value = np.array(reference.value)
        finite = np.isfinite(value)
        scale = float(np.max(np.abs(value[finite] * 1.0), initial=0))
        positions = None if value.shape == node.shape else tuple(points.values())
        if finite.all() and not np.any(reference.slack):
            return cls(node, positions, value.astype(node.dtype), None, scale)
        unknown = np.isnan(value) | np.isnan(reference.slack)
        tolerance = np.where(unknown, np.inf, _MARGIN * reference.slack)
        return cls(node, positions, value, tolerance, scale, reference.rivals)

    @property
    def unchecked(self) -> float:
        """The share of elements that say nothing: infinite, NaN or overflowing."""
        if self.tolerance is None:
            return 0.0
        return float(np.mean(np.isinf(self.tolerance) | np.isinf(self.value)))

    @property
    def looseness(self) -> float:
        """The typical tolerance, relative to the typical magnitude."""
        if self.tolerance is None:
            return 0.0
        useful = np.isfinite(self.tolerance) & np.isfinite(self.value)
        size = float(np.abs(self.value[useful] * 1.0).sum())
        allowed = self.rivals[0].slack if self.rivals else self.tolerance
        total = float(np.broadcast_to(allowed, useful.shape)[useful].sum())
        return total / size if size else np.inf

    def spoil(self, output: np.ndarray) -> None:
        """Fill an output with values that no sum, minimum or maximum would get past."""
        flat, (high, low) = output.reshape(-1), self._rubbish()
        if self.node.dtype == "bool" and self.points is None:
            np.logical_not(self.value, out=output)
            return
        if self.node.reducer and self.node.reducer.operator == "min":
            high, low = low, high
        flat[:] = high
        flat[1::16] = low

    def compare(self, output: np.ndarray) -> float:
        """The largest error relative to the output's scale; raises if it is more than rounding."""
        got = output if self.points is None else output[np.ix_(*self.points)]
        with np.errstate(all="ignore"):
            if self.tolerance is None:
                right, worst = got == self.value, 0.0
            else:
                distance = np.abs(np.subtract(got, self.value, dtype=float))
                right, worst = distance <= self.tolerance, float(distance.max())
                if not np.isfinite(worst) or not right.all():
                    right = right | (got == self.value) | np.isinf(self.tolerance)
                    worst = float(np.max(distance, where=np.isfinite(distance), initial=0))
            if self.rivals:
                right = right & np.any([_is_near(got, rival) for rival in self.rivals], 0)
        if not right.all():
            raise WrongAnswer(self._difference(got, right))
        if self.points is not None and is_float(self.node.dtype):
            unwritten = np.count_nonzero(np.abs(output) == self._rubbish()[0])
            if unwritten:
                raise WrongAnswer(f"{unwritten:,} elements of {self.node.name} were not written.")
        return worst / self.scale if self.scale else worst

    def _rubbish(self) -> tuple[np.generic, np.generic]:
        dtype = np.dtype(self.node.dtype)
        if is_float(dtype.name):
            high = dtype.type(0.987 * float(finfo(dtype).max))
            return high, dtype.type(-high.item())
        if dtype.kind == "b":
            return np.True_, np.False_
        return dtype.type(np.iinfo(dtype).max - 2), dtype.type(np.iinfo(dtype).min + 3)

    def _difference(self, got: np.ndarray, right: np.ndarray) -> str:
        at = np.unravel_index(np.argmin(right), np.shape(right))
        index = at if self.points is None else [axis[n] for axis, n in zip(self.points, at)]
        allowed = "exactly" if self.tolerance is None else f"± {self.tolerance[at]:.2g}"
        if self.rivals:
            others = {str(rival.value[at]) for rival in self.rivals} - {str(self.value[at])}
            allowed = f"or, after a near tie, {' or '.join(sorted(others))}" if others else allowed
        unwritten = got[at] in self._rubbish() and got.dtype != bool
        found = "was not written" if unwritten else f"is {got[at]}"
        return (
            f"{np.size(right) - np.count_nonzero(right):,} of the {np.size(right):,} checked "
            f"elements of {self.node.name} differ from the definition. {self.node.name}"
            f"[{', '.join(map(str, index))}] {found}, and should be {self.value[at]} {allowed}."
        )


def _is_near(got: np.ndarray, rival: Value) -> np.ndarray:
    distance = np.abs(np.subtract(got, rival.value, dtype=float))
    unknown = np.isnan(rival.value) | ~np.isfinite(rival.slack)
    return (got == rival.value) | (distance <= _MARGIN * rival.slack) | unknown
