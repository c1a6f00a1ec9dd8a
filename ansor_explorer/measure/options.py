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

    With `tracker="host:port"` and a `key`, programs run on the devices that have registered under
    that key with a TVM RPC tracker. A device links each program itself, unless `compiler` names a
    cross compiler that does so here.
    """

    build_seconds: float = 15.0
    run_seconds: float = 10.0
    cache: Literal["warm", "cold"] = "warm"
    tracker: str | None = None
    key: str | None = None
    compiler: str | None = None

    def __post_init__(self) -> None:
        for name in ("build_seconds", "run_seconds"):
            limit = getattr(self, name)
            if isinstance(limit, bool) or not (isinstance(limit, Real) and float(limit) > 0):
                raise Error(f"{name} must be a number of seconds above 0, not {limit!r}.")
        if self.cache not in ("warm", "cold"):
            raise Error(f'cache must be "warm" or "cold", not {self.cache!r}.')
        for name in ("tracker", "key", "compiler"):
            if not isinstance(text := getattr(self, name), str | None) or text == "":
                raise Error(f"{name} must be text, not {text!r}.")
        if (self.tracker is None) != (self.key is None):
            raise Error('tracker and key go together: ax.Measure(tracker="host:9190", key="pi").')
        if self.tracker is not None:
            tracker_address(self.tracker)


def tracker_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise Error(f'tracker must be "host:port", such as "127.0.0.1:9190", not {text!r}.')
    return host.strip("[]"), int(port)
