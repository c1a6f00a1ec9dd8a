"""Writes coefficients.py. Run it with `python -m`.

Each polynomial is the shortest whose largest relative error is within a tolerance. The arithmetic
has 100 digits, and the functions come from their Taylor series.
"""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal, getcontext
from itertools import count
from pathlib import Path
from textwrap import fill, indent
from typing import NamedTuple

import numpy as np

Real = Callable[[Decimal], Decimal]
_POINTS, _ROUNDS = 160, 12
_ERF_STEP = 33 / 128  # 16 pieces reach where erf rounds to 1 in float32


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


def _log1p(low: float, high: float, single: bool) -> Fit:
    if single:
        return Fit(lambda f: (1 + f).ln(), low, high, power=2, stride=1)
    return Fit(_log_ratio, 0, high / (2 + high), lambda s: 2 * s)


def _erf_piece(n: int) -> tuple[float, ...]:
    """Six terms in the distance from n steps. The first of them is the value there."""
    centre, end = n * Decimal(_ERF_STEP), 0.501 * _ERF_STEP
    middle = np.float32(float(_erf(centre)))
    fit = Fit(lambda r: _erf(centre + r), -end if n else 0, end, lambda _: Decimal(float(middle)))
    rows, wanted = _system(fit._replace(power=1, stride=1), 5)
    return float(str(middle)), *_minimax(rows, wanted, "float32")[0]


def _fits(single: bool) -> dict[str, Fit]:
    erf = Fit(lambda a: -(1 - _erf(a)).ln(), 0, 4 if single else 6, power=1, stride=1)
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
        "log1p": _log1p(-0.25, 0.5, single),
        "log1p_unit": _log1p(0, 1, single),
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


def _system(fit: Fit, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """At Chebyshev's points, what each term adds and what they should add up to."""
    spread = (1 - np.cos(np.pi * (np.arange(_POINTS) + 0.5) / _POINTS)) / 2
    xs = np.array([Decimal(fit.low + (fit.high - fit.low) * t) for t in spread])
    scales = np.array([(fit.scale or fit.exact)(x) for x in xs])
    columns = [xs ** (fit.power + fit.stride * n) / scales for n in range(terms)]
    return np.column_stack(columns), np.array([fit.exact(x) - fit.lead(x) for x in xs]) / scales


def _shortest(fit: Fit, dtype: str) -> list[float]:
    rows, wanted = _system(fit, 30)
    tried = (_minimax(rows[:, :terms], wanted, dtype) for terms in range(1, 31))
    allowed = fit.tolerance * float(np.finfo(dtype).eps)
    return next(found for found, error in tried if error < allowed)


def _text() -> Iterator[str]:
    yield '"""Written by fitting.py, which says what each polynomial is. Lowest power first."""\n'
    yield f"ERF_STEP = {_ERF_STEP}\n"
    yield "COEFFICIENTS: dict[str, dict[str, tuple[float, ...]]] = {"
    for dtype in "float32", "float64":
        found = {name: _shortest(fit, dtype) for name, fit in _fits(dtype == "float32").items()}
        if dtype == "float32":
            found["erf_pieces"] = [term for n in range(16) for term in _erf_piece(n)]
        yield f'    "{dtype}": {{'
        for name, terms in found.items():
            yield f'        "{name}": ('
            yield indent(fill(" ".join(f"{term!r}," for term in terms), 88), " " * 12)
            yield "        ),"
        yield "    },"
    yield "}  # fmt: skip\n"


if __name__ == "__main__":
    getcontext().prec = 100
    Path(__file__).with_name("coefficients.py").write_text("\n".join(_text()))
