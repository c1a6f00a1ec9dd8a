"""Mutations on the GPU, where most changes of a tile size break one of the device's limits."""

from __future__ import annotations

from functools import wraps
from random import Random

from ..sketch import Candidate
from .mutation import Mutation

_ATTEMPTS = 3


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


def within_limits(mutate: Mutation) -> Mutation:
    """The mutation, less those of its results that the device could not run.

    A cost model has never seen such a program fail, so they would crowd out the valid ones.
    """

    @wraps(mutate)
    def checked(parent: Candidate, rng: Random) -> Candidate | None:
        children = (mutate(parent, rng) for _ in range(_ATTEMPTS))
        return next((child for child in children if child and not child.rejection()), None)

    return checked
