"""Mutations (section 5.1 of the paper). Each changes one decision, or gives None if it cannot."""

from collections.abc import Callable
from random import Random

from ..choices import MAX_INNERMOST, Choice, Factorisations, Kind, divisors
from ..sketch import Candidate
from .annotation import ROOT

Mutation = Callable[[Candidate, Random], Candidate | None]


def tile_size(parent: Candidate, rng: Random) -> Candidate | None:
    """Move a factor from one level of a tiled loop to another: (4, 2, 8) becomes (4, 8, 2)."""
    tiles = [c for c in parent.choices if type(c.values) is Factorisations and c.values.extent > 1]
    if not tiles:
        return None
    choice = rng.choice(tiles)
    sizes = list(parent.decisions[choice.name])
    levels = list(range(len(sizes)))
    rng.shuffle(levels)
    for donor, taker in zip(levels, levels[1:] + levels[:1]):
        factors = divisors(sizes[donor])[1:]
        if taker == len(sizes) - 1:
            factors = tuple(f for f in factors if f * sizes[taker] <= MAX_INNERMOST)
        if factors:
            factor = rng.choice(factors)
            sizes[donor] //= factor
            sizes[taker] *= factor
            return parent.changing(choice, tuple(sizes), rng, "mutated")
    return None


def unroll_limit(parent: Candidate, rng: Random) -> Candidate | None:
    return _redraw(parent, rng, _of_kind(parent, "unroll"))


def compute_location(parent: Candidate, rng: Random) -> Candidate | None:
    """Move an attached stage to another loop."""
    attached = [c for c in _of_kind(parent, "location") if parent.decisions[c.name] != ROOT]
    return _redraw(parent, rng, attached, but=ROOT)


def parallel(parent: Candidate, rng: Random) -> Candidate | None:
    """Fuse more loops, or fewer, into a parallel loop."""
    marked = [c for c in _of_kind(parent, "parallel") if parent.decisions[c.name]]
    return _redraw(parent, rng, marked, but=0)


def fetch_width(parent: Candidate, rng: Random) -> Candidate | None:
    """Fill a shared buffer with wider vectors, or narrower ones."""
    changes = [
        (choice, width)
        for choice in parent.choices
        if choice.kind == "vectorize"
        for width in choice.options(parent.decisions)
        if width != parent.decisions[choice.name]
    ]
    return parent.changing(*rng.choice(changes), rng, "mutated") if changes else None


ON_CPU: dict[Mutation, float] = {
    tile_size: 0.90, unroll_limit: 0.04, compute_location: 0.05, parallel: 0.01,
}  # fmt: skip
# In Ansor, the width of a fetch is one more tile size.
ON_GPU: dict[Mutation, float] = {tile_size: 0.75, fetch_width: 0.15, unroll_limit: 0.10}


def _of_kind(candidate: Candidate, kind: Kind) -> list[Choice]:
    return [choice for choice in candidate.choices if choice.kind == kind]


def _redraw(
    parent: Candidate, rng: Random, choices: list[Choice], but: object = None
) -> Candidate | None:
    if not choices:
        return None
    choice = rng.choice(choices)
    old = parent.decisions[choice.name]
    values = [value for value in choice.options(parent.decisions) if value not in (old, but)]
    return parent.changing(choice, rng.choice(values), rng, "mutated") if values else None
