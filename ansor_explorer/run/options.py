"""The options of `tune` and `explore`, checked before any work starts."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from ..errors import Error
from ..journal.checks import typical_values
from ..measure.options import Measure
from ..space.rule import Rule
from .files import as_path

DEFAULT_SECONDS = 60.0


@dataclass(frozen=True)
class Options:
    """`target`, `policy`, `baseline` and the arrays are checked by the parts that use them."""

    trials: int | None = None
    seconds: float | None = None
    target: Any = "cpu"
    policy: Any = "default"
    constants: Mapping[str, Any] | None = None
    inputs: Mapping[str, Any] | None = None
    sizes: Mapping[str, tuple[int, ...]] | None = None
    path: Path | None = None
    measure: Measure = field(default_factory=Measure)
    baseline: Any = None
    warm_start: Any = None
    rules: Sequence[Any] = ()
    seed: int | None = None
    threads: int | None = None
    progress: bool = True

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Options:
        names = [each.name for each in fields(cls)]
        for name in given:
            if name not in names:
                close = difflib.get_close_matches(name, names, 1)
                hint = f"Did you mean {close[0]}?" if close else f"They are: {', '.join(names)}."
                raise Error(f"{name} is not one of the options. {hint}")
        values = {name: value for name, value in given.items() if value is not None}
        for name, value in values.items():
            values[name] = _CHECKS[name](name, value) if name in _CHECKS else value
        if not values.keys() & {"trials", "seconds"}:
            values["seconds"] = DEFAULT_SECONDS
        return cls(**values)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= int(value) < 2**63):
        raise Error(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def duration(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise Error(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def arrays(name: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise Error(f"{name} must be a dict from tensors' names to arrays, such as {{'W': w}}.")
    return dict(value)


def _sizes(name: str, value: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(value, Mapping):
        raise Error(f"{name} must be a dict of typical values, such as {{'n': [16, 128, 512]}}.")
    return {str(getattr(size, "name", size)): typical_values(size, x) for size, x in value.items()}


def _rules(name: str, value: Any) -> tuple:
    if not isinstance(value, list | tuple) or not all(isinstance(rule, Rule) for rule in value):
        raise Error(f"{name} must be a list of instances of ax.rules.Rule, not {value!r}.")
    return tuple(value)


def _measure(name: str, value: Any) -> Any:
    if not isinstance(value, Measure):
        raise Error(f"{name} must be an ax.Measure(...), not {value!r}.")
    return value


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise Error(f"{name} must be True or False, not {value!r}.")
    return bool(value)


_CHECKS: dict[str, Any] = {
    "trials": whole_number,
    "seconds": duration,
    "constants": arrays,
    "inputs": arrays,
    "sizes": _sizes,
    "path": lambda name, value: as_path(value, name),
    "measure": _measure,
    "rules": _rules,
    "seed": lambda name, value: whole_number(name, value, least=0),
    "threads": whole_number,
    "progress": _flag,
}
