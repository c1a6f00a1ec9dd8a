"""Our mutations, which are not in the paper."""

from random import Random

from .ansor.mutation import Mutation, tile_size
from .choices import Factorisations
from .sketch import Candidate

_ATTEMPTS = 3


def any_decision(parent: Candidate, rng: Random) -> Candidate | None:
    """Give any decision one of its neighbouring values."""
    if not parent.choices:
        return None
    choice = rng.choice(parent.choices)
    if type(choice.values) is Factorisations:
        return tile_size(parent, rng)
    values = choice.neighbours(parent.decisions[choice.name], parent.decisions)
    return parent.changing(choice, rng.choice(values), rng, "mutated") if values else None


def within_limits(mutate: Mutation) -> Mutation:
    """The mutation, less those of its results that break one of a GPU's limits, as most do.

    A cost model has never seen such a program fail, so they would crowd out the valid ones.
    """

    def checked(parent: Candidate, rng: Random) -> Candidate | None:
        children = (mutate(parent, rng) for _ in range(_ATTEMPTS))
        return next((child for child in children if child and not child.rejection()), None)

    return checked
