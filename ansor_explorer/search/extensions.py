"""A user's mutations and proposers, made to behave like our own."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from random import Random

from ..errors import Error, StepError
from ..space.ansor.mutation import Mutation
from ..space.sketch import Candidate
from .plan import Plan, Proposer, best_first


@dataclass(frozen=True, eq=False)
class UserMutation:
    function: Mutation

    def __call__(self, parent: Candidate, rng: Random) -> Candidate | None:
        with _blaming("mutation", self.function), suppress(StepError):
            if (child := self.function(parent, rng)) is not None:
                return _adopted(child, "mutated", parent)
        return None


@dataclass(frozen=True, eq=False)
class UserProposer(Proposer):
    function: Callable[[Plan], Iterable[Candidate]]

    def propose(self, plan: Plan) -> list[Candidate]:
        with _blaming("proposer", self.function):
            return [_adopted(candidate, "proposed") for candidate in self.function(plan)]

    def order(self, plan: Plan, candidates: list[Candidate]) -> list[Candidate]:
        return best_first(candidates)

    def places(self, plan: Plan) -> int:
        return max(1, plan.free // 4)


def _adopted(candidate: Candidate, origin: str, *parents: Candidate) -> Candidate:
    if not isinstance(candidate, Candidate):
        raise TypeError(f"it gave {candidate!r}, not a result of sketch.candidate(decisions)")
    return replace(candidate, origin=origin, parents=parents, trial=None)


@contextmanager
def _blaming(kind: str, function: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise Error(f"{kind} {name!r} failed: {error}") from error
