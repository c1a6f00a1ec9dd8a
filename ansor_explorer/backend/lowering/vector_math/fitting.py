"""Writes coefficients.py. Run it with `python -m`.

Each polynomial is the shortest whose largest relative error is within a tolerance. The arithmetic
has 100 digits, and the functions come from their Taylor series.
"""

import math
from collections.abc import Callable
from decimal import Decimal, getcontext
from itertools import count
from pathlib import Path
from textwrap import fill, indent
from typing import NamedTuple

import numpy as np

Real = Callable[[Decimal], Decimal]
_POINTS, _ROUNDS = 160, 12


class Fit(NamedTuple):
    """exact(x) ≈ lead(x) + x^power P(x^stride), from `low` to `high`."""

    exact: Real
    low: float
    high: float
    lead: Real = lambda x: x
    power: int = 3
    stride: int = 2
    tolerance: float = 0.3  # in steps of the floats just above 1
    scale: Real | None = None  # what the error is relative to, if not `exact`


def _series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    total = term = first
    for n in count(1):
        if total == (total := total + (term := term * ratio(n))):
            break
    return total


def _sin(x: Decimal) -> Decimal:
    return _series(x, lambda n: -x * x / (2 * n * (2 * n + 1)))


def _asin(x: Decimal) -> Decimal:
    return _series(x, lambda n: x * x * (2 * n - 1) ** 2 / (2 * n * (2 * n + 1)))


def _erf(x: Decimal) -> Decimal:
    total = _series(x, lambda n: 2 * x * x / (2 * n + 1))
    return 2 * total * (-x * x).exp() / (6 * _asin(Decimal("0.5"))).sqrt()


def _log_ratio(s: Decimal) -> Decimal:
    return ((1 + s) / (1 - s)).ln()


def _exponential(rate: Decimal, tolerance: float = 0.3) -> Fit:
    end = 1.001 * math.log(2) / 2 / float(rate)
    return Fit(lambda r: (r * rate).exp(), -end, end, lambda _: Decimal(1), 1, 1, tolerance)


def _fits(single: bool) -> dict[str, Fit]:
    erf = Fit(lambda a: -(1 - _erf(a)).ln(), 0, 4 if single else 6, power=1, stride=1)
    log1p = Fit(lambda f: (1 + f).ln(), -0.25, 0.5, power=2, stride=1)
    log_long = Fit(lambda s: _log_ratio(s) * 3 / 2, 0, 0.2, lambda s: 3 * s + s**3, power=5)
    return {
        "exp": _exponential(Decimal(1)),
        "exp_short": _exponential(Decimal(1), tolerance=1),
        "exp2": _exponential(Decimal(2).ln()),
        "exp10": _exponential(Decimal(10).ln()),
        "exp_two_thirds": _exponential(Decimal(2) / 3),
        "expm1": Fit(lambda r: r.exp() - 1, -0.347, 0.347, power=2, stride=1),
        "erf": erf._replace(scale=lambda a: _erf(a) / (1 - _erf(a))),
        "sinh": Fit(lambda x: (x.exp() - (-x).exp()) / 2, 0, 1),
        **({"log1p": log1p} if single else {"log_ratio": Fit(_log_ratio, 0, 0.2, lambda s: 2 * s)}),
        "log_long": log_long._replace(tolerance=0.003 if single else 0.0004),
        "sin": Fit(_sin, 0, 1.62 if single else 1.571),  # a large x has its n rounded loosely
        "tan": Fit(lambda x: _sin(x) / (1 - _sin(x) ** 2).sqrt(), 0, 0.82 if single else 0.786),
        "atan": Fit(lambda x: _asin(x / (1 + x * x).sqrt()), 0, 1),
        "asin": Fit(_asin, 0, 0.5),
    }


def _least_squares(rows: np.ndarray, wanted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    system = (rows.T * weights) @ np.column_stack([rows, wanted])
    for at in range(len(system)):
        pivot = system[at] / system[at, at]
        system -= np.outer(system[:, at], pivot)
        system[at] = pivot
    return system[:, -1]


def _minimax(rows: np.ndarray, wanted: np.ndarray, dtype: str) -> tuple[list[float], Decimal]:
    """Lawson's method weights the worst points ever more. Then each coefficient in turn is
    rounded, and the later ones make up for it."""
    weights, found = np.full(len(wanted), Decimal(1)), []
    for _ in range(_ROUNDS):
        weights *= abs(rows @ _least_squares(rows, wanted, weights) - wanted)
        weights /= weights.sum()
    for at in range(rows.shape[1]):
        first = np.dtype(dtype).type(float(_least_squares(rows[:, at:], wanted, weights)[0]))
        found.append(float(str(first)))
        wanted = wanted - rows[:, at] * Decimal(float(first))
    return found, max(abs(wanted))


def coefficients(fit: Fit, dtype: str) -> tuple[float, ...]:
    spread = (1 - np.cos(np.pi * (np.arange(_POINTS) + 0.5) / _POINTS)) / 2  # Chebyshev's points
    xs = np.array([Decimal(fit.low + (fit.high - fit.low) * t) for t in spread])
    scales = np.array([(fit.scale or fit.exact)(x) for x in xs])
    wanted = np.array([fit.exact(x) - fit.lead(x) for x in xs]) / scales
    columns: list[np.ndarray] = []
    while True:
        columns.append(xs ** (fit.power + fit.stride * len(columns)) / scales)
        found, error = _minimax(np.column_stack(columns), wanted, dtype)
        if error < fit.tolerance * float(np.finfo(dtype).eps):
            return tuple(found)


if __name__ == "__main__":
    getcontext().prec = 100
    lines = ['"""Written by fitting.py, which says what each polynomial is. Lowest power first."""']
    lines += ["", "COEFFICIENTS: dict[str, dict[str, tuple[float, ...]]] = {"]
    for dtype in "float32", "float64":
        lines.append(f'    "{dtype}": {{')
        for name, fit in _fits(dtype == "float32").items():
            terms = " ".join(f"{term!r}," for term in coefficients(fit, dtype))
            lines += [f'        "{name}": (', indent(fill(terms, 88), " " * 12), "        ),"]
        lines.append("    },")
    Path(__file__).with_name("coefficients.py").write_text("\n".join([*lines, "}  # fmt: skip\n"]))
