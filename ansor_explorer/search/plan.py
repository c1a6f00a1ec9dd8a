"""The plan of one round, and the proposers that fill it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import ClassVar

from ..journal.events import Phase
from ..space.halting import Halted, halting
from ..space.sketch import Candidate, Sketch
from .measurer import Halt
from .ranking import Ranker
from .scheduler import Allocation
from .task import TaskSearch


@dataclass(eq=False)
class Plan:
    """A round's funnel: thousands are sampled and scored, and `size` of them are picked."""

    task: TaskSearch
    size: int
    ranker: Ranker
    halt: Halt = bool
    peers: Collection[TaskSearch] = ()  # all the tasks of the search
    allocation: Allocation = field(default_factory=Allocation)
    edited: bool = False  # it holds one program, which the user made
    clock: Callable[[], float] = float
    patience_s: float = inf  # how long each proposer may look for more
    number: int = 0
    started_s: float = 0.0  # when its first trial began
    proposals: list[tuple["Proposer", list[Candidate]]] = field(default_factory=list)
    samples: list[Candidate] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    scores: dict[object, float | None] = field(default_factory=dict)  # by key
    generations: list[tuple[float, float, float]] = field(default_factory=list)
    picked: dict[int, Candidate] = field(default_factory=dict)  # by identity
    _asked_s: float = 0.0

    @property
    def free(self) -> int:
        return self.size - len(self.picked)

    @property
    def rng(self) -> Random:
        return self.task.rng

    @property
    def sketches(self) -> list[Sketch]:
        """Those that the user has not switched off."""
        return [sketch for sketch in self.task.space.sketches if sketch.name not in self.task.off]

    @property
    def fastest(self) -> list[Candidate]:
        """The measured programs of those sketches, the best first."""
        on, measured = set(self.sketches), self.task.measured
        return [measured[trial] for trial in self.task.fastest() if measured[trial].sketch in on]

    @property
    def hurried(self) -> bool:
        return self.patience_s < inf

    @property
    def late(self) -> bool:
        """Whether the proposer should make do with what it has: a trial would teach more."""
        return self.clock() - self._asked_s > self.patience_s

    def blurred(self, score: float) -> float:
        """What the ranker might as well have said, once there is a result to fall back on."""
        doubt = self.ranker.doubt if self.task.latencies else 0
        return score * self.rng.lognormvariate(0, doubt) if doubt else score

    def ask(self, proposer: "Proposer") -> list[Candidate]:
        """Its proposals; none if the round is halted while it works."""
        self._asked_s = self.clock()
        with suppress(Halted), halting(self.halt):
            return proposer.propose(self)
        return []

    def scored(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Give each its `score`, and leave out those that are not valid programs."""
        new = {c.key: c for c in candidates if c.key not in self.scores}
        self.scores |= zip(new, self.ranker.scores(self.task.name, list(new.values())))
        for candidate in candidates:
            candidate.score = self.scores[candidate.key]
        return [candidate for candidate in candidates if candidate.score is not None]

    def pick(self, candidates: Iterable[Candidate], places: int) -> None:
        """Take the first few that are valid, and differ from all that were measured or picked."""
        task, left = self.task, max(0, self.free - places)
        for candidate in candidates:
            if self.free <= left:
                return
            if candidate.key in task.tried or candidate.sketch.name in task.off:
                continue
            if reason := candidate.rejection():
                self.rejected[str(reason)] += 1
                task.tried.add(candidate.key)
            elif (identity := candidate.identity()) in task.identities:
                task.tried.add(candidate.key)
            else:
                self.picked.setdefault(identity, candidate)

    def drop_switched_off(self) -> None:
        self.picked = {at: c for at, c in self.picked.items() if c.sketch.name not in self.task.off}


class Proposer:
    """A source of candidates. It keeps nothing: what it has to remember is in `plan.task`."""

    phase: ClassVar[Phase] = "evolve"

    def propose(self, plan: Plan) -> list[Candidate]:
        raise NotImplementedError

    def order(self, plan: Plan, candidates: list[Candidate]) -> list[Candidate]:
        """Its proposals, which now have scores, in the order in which to pick them."""
        return candidates

    def places(self, plan: Plan) -> int:
        """How many of the round's free places it may take before the others."""
        return plan.free


def best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -(candidate.score or 0))
