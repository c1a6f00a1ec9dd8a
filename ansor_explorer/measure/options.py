"""How programs are measured."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from ..errors import Error


@dataclass(frozen=True, kw_only=True)
class Measure:
    """Limits and conditions for each trial: `ax.tune(..., measure=ax.Measure(run_seconds=30))`.

    `build_seconds` limits compiling a program, and `run_seconds` one run of it; starting a worker
    counts towards neither. With `cache="cold"`, the arguments are evicted from the caches before
    every timed run, as they are for a layer in the middle of a large network.
    """

    build_seconds: float = 15.0
    run_seconds: float = 10.0
    cache: Literal["warm", "cold"] = "warm"

    def __post_init__(self) -> None:
        for name in ("build_seconds", "run_seconds"):
            limit = getattr(self, name)
            if isinstance(limit, bool) or not (isinstance(limit, Real) and float(limit) > 0):
                raise Error(f"{name} must be a number of seconds above 0, not {limit!r}.")
        if self.cache not in ("warm", "cold"):
            raise Error(f'cache must be "warm" or "cold", not {self.cache!r}.')
