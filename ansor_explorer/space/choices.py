"""The decisions that make a program of a sketch: their legal values, and how each is drawn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import isqrt, log, prod
from random import Random
from typing import Any, Literal

from ..ir.bounds import Bounds
from ..ir.sizes import Value
from ..ir.steps import Steps

MAX_INNERMOST = 64
"""The longest innermost tile, as in Ansor."""

Kind = Literal["tile", "unroll", "location", "parallel", "vectorize", "option"]


@dataclass(slots=True)
class Context:
    """What a choice may look at: the decisions before it, and the extents that they give."""

    rng: Random
    decided: dict[str, Any]
    bounds: Callable[[], Bounds]
    variant: int = 0  # which of the constructed candidates is being put together


@dataclass(frozen=True, eq=False)
class Choice:
    """One decision. It fills the sketch's blanks of its name, or adds `steps`, or both."""

    name: str
    stage: str  # crossover takes all of a stage's decisions from one parent
    kind: Kind
    values: Sequence[Any] | Callable[[dict[str, Any]], Sequence[Any]]
    """The legal values, or a function from the earlier decisions to them."""
    steps: Callable[[Any], Steps] | None = None
    draw: Callable[[Context], Any] | None = None
    """Picks a random value, if not all are equally likely."""
    construct: Callable[[Context], Any] | None = None
    """Picks the value that the hardware calls for; without it, constructing draws."""
    reshapes: bool = False
    """Whether its blank decides the shape of a tensor, so that each value needs its own nest."""

    def options(self, decided: dict[str, Any]) -> Sequence[Any]:
        return self.values(decided) if callable(self.values) else self.values

    def pick(self, context: Context) -> Any:
        if self.draw:
            return self.draw(context)
        return context.rng.choice(self.options(context.decided))

    def nearest(self, value: Value, context: Context) -> Any:
        """A replacement for a value that is no longer legal."""
        alike = [v for v in self.options(context.decided) if distance(v, value) is not None]
        return min(alike, key=lambda v: distance(v, value) or 0) if alike else self.pick(context)

    def neighbours(self, value: Value, decided: dict[str, Any]) -> Sequence[Any]:
        """The values that descent tries next: the nearest, and none at all where that is one."""
        others = [v for v in self.options(decided) if v != value]
        others.sort(key=lambda v: distance(v, value) or 0)
        near = 3 if isinstance(value, int) else 8
        return others[:near] + [v for v in others[near:] if v == 0]


class Factorisations(Sequence[tuple[int, ...]]):
    """Every way to write an extent as a product of `levels` tiles, outermost first."""

    def __init__(self, extent: int, levels: int) -> None:
        self.extent, self.levels = extent, levels

    def __getitem__(self, index: Any) -> Any:
        return _factorisations(self.extent, self.levels)[index]

    def __len__(self) -> int:
        return len(_factorisations(self.extent, self.levels))

    def __contains__(self, value: object) -> bool:
        if not (isinstance(value, tuple) and len(value) == self.levels and min(value) > 0):
            return False
        return prod(value) == self.extent and value[-1] <= MAX_INNERMOST


def tile_choice(name: str, stage: str, extent: int, levels: int, reshapes: bool = False) -> Choice:
    return Choice(name, stage, "tile", Factorisations(extent, levels), reshapes=reshapes)


def distance(a: Value, b: Value) -> float | None:
    """How far apart two sizes are, in factors; None if they are not sizes of one form."""
    if isinstance(a, int) and isinstance(b, int):
        return abs(log((abs(a) + 0.5) / (abs(b) + 0.5)))
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return sum(distance(x, y) or 0 for x, y in zip(a, b))
    return None


@cache
def divisors(n: int) -> tuple[int, ...]:
    small = [d for d in range(1, isqrt(n) + 1) if n % d == 0]
    return tuple(sorted({*small, *(n // d for d in small)}))


@cache
def _factorisations(extent: int, levels: int) -> tuple[tuple[int, ...], ...]:
    if levels == 1:
        return ((extent,),) if extent <= MAX_INNERMOST else ()
    return tuple(
        (first, *rest)
        for first in divisors(extent)
        for rest in _factorisations(extent // first, levels - 1)
    )
