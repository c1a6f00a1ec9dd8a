"""A sketch, and the candidates that come of deciding its choices one after another."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from random import Random
from typing import Any

from ..errors import Error, StepError
from ..ir import printing
from ..ir.bounds import Bounds
from ..ir.hardware import Hardware
from ..ir.nest import Nest, Stage
from ..ir.sizes import Blank, Value
from ..ir.steps import Annotate, Fuse, Split, Steps, UnrollLimit, apply, replay
from ..ir.steps.finishing import Finishing
from .choices import Choice, Context, tile_choice
from .halting import checkpoint
from .identity import identity
from .rule import Draft

Annotation = Callable[[Nest, Stage, Hardware], Choice | Steps]
"""Looks at one stage, and returns a choice to be made or steps to take (none, to leave it be)."""

Check = Callable[[Bounds, Hardware], str | None]
"""Says why a program must not be measured, if it must not."""

_REDRAWS = 200

Todo = tuple[Choice | Annotation | tuple[Annotation, str], ...]


class Blame(str):
    """A check's reason that holds only against some stages."""

    stages: frozenset[str]

    def __new__(cls, reason: str, stages: Iterable[str]) -> Blame:
        blame = super().__new__(cls, reason)
        blame.stages = frozenset(stages)
        return blame


class Template:
    """What the decisions so far have made of a sketch, with tile sizes still blank.

    Templates form a tree that grows as it is walked. Each step is therefore applied once, however
    many candidates share it, and candidates that differ only in sizes end at the same nest.
    """

    def __init__(self, nest: Nest, steps: Steps, todo: Todo, hardware: Hardware) -> None:
        self.choice: Choice | None = None
        while todo and self.choice is None:
            checkpoint()
            item, todo = todo[0], todo[1:]
            if callable(item):  # an annotation visits the stages from the last to the first
                todo = (*((item, s.name) for s in reversed(nest.computed)), *todo)
                continue
            found = item if isinstance(item, Choice) else item[0](nest, nest[item[1]], hardware)
            if isinstance(found, Choice):
                self.choice = found
            else:
                nest, steps = apply(nest, found), steps + found
        self.nest, self.steps = nest, steps
        self._todo, self._hardware = todo, hardware
        self._next: dict[Value | None, Template] = {}

    def after(self, value: Value) -> Template:
        choice = self.choice
        assert choice is not None
        key = value if choice.steps or choice.reshapes else None
        if key not in self._next:
            nest, steps = self.nest, self.steps
            if choice.reshapes:
                steps = tuple(step.filled({choice.name: value}) for step in steps)
                nest = replay(nest.graph, steps)
            added = choice.steps(value) if choice.steps else ()
            self._next[key] = Template(
                apply(nest, added), steps + added, self._todo, self._hardware
            )
        return self._next[key]

    @cached_property
    def placement(self) -> int:
        """Equal for templates of one sketch that differ only in how their loops are marked."""
        marks = Annotate | UnrollLimit | Fuse | Finishing
        gpu = self._hardware.kind == "gpu"  # there, marks decide the size of shared buffers
        return hash(tuple(step for step in self.steps if gpu or not isinstance(step, marks)))


@dataclass(eq=False, slots=True)
class Candidate:
    """A program of the search: a sketch plus decisions, and where it came from."""

    sketch: Sketch
    template: Template
    choices: tuple[Choice, ...]
    decisions: dict[str, Any]
    origin: Any = "sampled"
    parents: tuple[Candidate, ...] = ()
    score: float | None = None  # what was last predicted for it
    trial: int | None = None  # once it has been measured
    key: tuple[Value, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.key = (self.sketch.name, *self.decisions.values())

    @property
    def nest(self) -> Nest:
        return self.template.nest

    @property
    def steps(self) -> Steps:
        bounds, hardware = Bounds(self.nest, self.decisions), self.sketch.hardware
        filled = (step.filled(self.decisions) for step in self.template.steps)
        return tuple(filter(None, (step.settled(bounds, hardware) for step in filled)))

    def __str__(self) -> str:
        return printing.text(replay(self.nest.graph, self.steps))

    def options(self) -> dict[str, list[Value]]:
        return {choice.name: list(choice.options(self.decisions)) for choice in self.choices}

    def changing(self, choice: Choice, value: Value, rng: Random, origin: str) -> Candidate:
        """This candidate with one decision changed, and the later ones repaired if need be."""
        decisions = {**self.decisions, choice.name: value}
        if choice.steps or choice.reshapes or self.sketch.has_dependent_choices:
            child = self.sketch.decide(decisions, rng)
            child.origin, child.parents = origin, (self,)
            return child
        return Candidate(self.sketch, self.template, self.choices, decisions, origin, (self,))

    def identity(self) -> int:
        return identity(replay(self.nest.graph, self.steps), self.sketch.hardware)

    def rejection(self) -> str | None:
        """Why this program is invalid, if it is."""
        try:
            bounds = Bounds(self.nest, self.decisions)
        except StepError as error:
            return str(error)
        reasons = (check(bounds, self.sketch.hardware) for check in self.sketch.checks)
        return next(filter(None, reasons), None)


class Sketch:
    """A leaf of the sketch tree: steps with blanks, and the choices that complete them."""

    def __init__(
        self, name: str, draft: Draft, annotations: Sequence[Annotation], checks: Sequence[Check]
    ) -> None:
        self.name, self.checks = name, checks
        self.nest, self.steps, self.hardware = draft.nest, draft.steps, draft.hardware
        self.family = draft.family
        # Free tile sizes cannot be constructed.
        self.promise = draft.promise - 0.5 * bool(_undeclared_splits(draft))
        self.has_dependent_choices = any(callable(choice.values) for choice in draft.choices)
        self._draft, self._annotations = draft, annotations

    @cached_property
    def _root(self) -> Template:
        draft = self._draft
        own: Todo = (*_undeclared_tiles(draft), *draft.choices, *draft.annotations)
        return Template(self.nest, self.steps, (*own, *self._annotations), self.hardware)

    def decide(
        self, given: Mapping[str, Any], rng: Random, variant: int | None = None
    ) -> Candidate:
        """Go through the choices. Those not given are drawn or, with a variant, constructed."""
        template, choices = self._root, []
        known: dict[int, Bounds] = {}

        def bounds() -> Bounds:
            if template.placement not in known:
                undecided = defaultdict(lambda: 1, context.decided)
                known[template.placement] = Bounds(template.nest, undecided)
            return known[template.placement]

        context = Context(rng, {}, bounds, variant or 0)
        while choice := template.choice:
            if (value := given.get(choice.name)) is None:
                constructing = variant is not None and choice.construct
                value = constructing(context) if constructing else choice.pick(context)
            elif value not in choice.options(context.decided):
                value = choice.nearest(value, context)
            context.decided[choice.name] = value
            choices.append(choice)
            template = template.after(value)
        return Candidate(self, template, tuple(choices), context.decided)

    def candidate(self, decisions: Mapping[str, Any]) -> Candidate:
        """The program with these decisions. Missing and illegal ones are repaired."""
        given = {name: tuple(v) if isinstance(v, list) else v for name, v in decisions.items()}
        candidate = self.decide(given, Random(0), variant=0)
        if reason := candidate.rejection():
            raise StepError(f"these decisions make no valid program: {reason}")
        return candidate

    def draw(
        self, rng: Random, rejected: Counter[str], variant: int | None = None
    ) -> Candidate | None:
        """One random or constructed program; None, with its reason counted, if it is invalid.

        Where only some stages are to blame, the others keep what they drew and those draw again.
        The chances of several kernels would otherwise multiply down to nothing.
        """
        kept: dict[str, Any] = {}
        for _ in range(_REDRAWS if variant is None else 1):
            try:
                candidate = self.decide(kept, rng, variant)
                reason = candidate.rejection()
            except StepError as error:
                reason = str(error)
            if not reason:
                return candidate
            rejected[str(reason)] += 1
            if not isinstance(reason, Blame):
                return None
            innocent = [c.name for c in candidate.choices if c.stage not in reason.stages]
            kept = {name: candidate.decisions[name] for name in innocent}
            if not kept:
                return None
        return None

    def sample(self, n: int, rng: Random) -> list[Candidate]:
        """`n` valid programs, drawn independently."""
        found: list[Candidate] = []
        rejected: Counter[str] = Counter()
        while len(found) < n:
            if candidate := self.draw(rng, rejected):
                found.append(candidate)
            elif rejected.total() >= 2000 * (len(found) + 1):
                raise Error(f"sketch {self.name} gives no valid program: {summary(rejected)}")
        return found

    def size(self, walks: int = 8) -> float:
        """About how many programs it holds: Knuth's estimate, from a few random walks."""
        rng, sizes = Random(0), []
        for _ in range(walks):
            try:
                walk = self.decide({}, rng)
            except StepError:
                continue
            sizes.append(prod(float(len(c.options(walk.decisions))) for c in walk.choices))
        return sum(sizes) / max(1, len(sizes))


def summary(rejected: Counter[str]) -> str:
    return "; ".join(f"{count:,} × {reason}" for reason, count in rejected.most_common())


def _undeclared_splits(draft: Draft) -> dict[int, str]:
    """The blanks that no rule has declared a choice for, by the first step that has each."""
    seen, found = {choice.name for choice in draft.choices}, {}
    for at, step in enumerate(draft.steps):
        blank = step.lengths[0] if isinstance(step, Split) else None
        if isinstance(blank, Blank) and (name := blank.terms[0][0]) not in seen:
            seen.add(name)
            found[at] = name
    return found


def _undeclared_tiles(draft: Draft) -> Iterator[Choice]:
    """A choice of tile sizes for each of those."""
    nest, names = Nest.naive(draft.nest.graph), _undeclared_splits(draft)
    for at, step in enumerate(draft.steps[: max(names, default=-1) + 1]):
        if at in names and isinstance(step, Split):
            bounds, stage = Bounds(nest, defaultdict(lambda: 1)), nest[step.stage]
            extent = bounds.extent(stage.name, stage.loops[stage.position(step.loop)])
            yield tile_choice(names[at], stage.name, extent, len(step.lengths) + 1)
        nest = step.apply(nest)
