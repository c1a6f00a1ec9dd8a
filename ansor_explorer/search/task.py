"""A task, and what a search knows about it."""

from dataclasses import dataclass, field
from functools import cached_property
from random import Random

from ..ir.graph import Graph
from ..ir.nest import Stage
from ..journal.state import RunState, Track
from ..space.ansor.analysis import reused_inputs
from ..space.sketch import Candidate, Sketch
from ..space.space import Space


@dataclass(eq=False)
class Task:
    name: str
    graph: Graph
    weight: int  # how often its network calls it

    @cached_property
    def form(self) -> tuple[tuple[int, int, int], ...]:
        """Equal for tasks whose reductions differ only in their sizes."""
        return tuple(
            (len(node.axes), len(node.reduce_axes), len(reused_inputs(Stage.naive(node))))
            for node in self.graph.nodes
            if node.reduce_axes
        )


@dataclass(eq=False)
class TaskSearch(Task):
    space: Space
    track: Track  # its trials in the journal
    rng: Random
    warm_start: RunState | None = None  # until its programs have been proposed
    measured: dict[int, Candidate] = field(default_factory=dict)  # by trial
    latencies: dict[int, float] = field(default_factory=dict)  # steady, as last timed
    calm: set[int] = field(default_factory=set)  # the trials that have had an undisturbed race
    tried: set[object] = field(default_factory=set)  # the keys of the measured and the refused
    identities: set[int] = field(default_factory=set)  # of the measured
    constructed: dict[tuple[Sketch, int], Candidate | None] = field(
        default_factory=dict
    )  # by variant
    specialists: list[Candidate] | None = None  # made for single sizes, if those are open
    off: frozenset[str] = frozenset()  # the sketches that the user has switched off
    trial_s: float = 0.0  # what a trial of the last round took
    empty_rounds: int = 0  # the latest rounds in a row that had nothing new to measure

    @property
    def best(self) -> int | None:
        """The journal's best trial or, if that is an old one with damaged steps, the first."""
        if (best := self.track.best) and best.trial in self.latencies:
            return best.trial
        return next(iter(self.latencies), None)

    @property
    def best_s(self) -> float | None:
        return None if self.best is None else self.latencies[self.best]

    def fastest(self) -> list[int]:
        """The best trial, and then the other ok ones as they were timed."""
        best = self.best
        return sorted(self.latencies, key=lambda trial: (trial != best, self.latencies[trial]))

    def record(self, trial: int, candidate: Candidate, latency_s: float | None) -> None:
        candidate.trial, candidate.parents = trial, ()
        self.measured[trial] = candidate
        self.identities.add(candidate.identity())
        self.tried.add(candidate.key)
        if latency_s is not None:
            self.latencies[trial] = latency_s
