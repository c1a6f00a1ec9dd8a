"""What a derivation rule is, and the draft of a sketch that it works on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

from ..ir import printing
from ..ir.hardware import Hardware
from ..ir.nest import Nest, Stage
from ..ir.sizes import Blank
from ..ir.steps import Split, Step, Steps, apply, checked
from .choices import Choice


@dataclass(frozen=True)
class Verdict:
    reason: str
    answer: ClassVar[Literal["pass", "apply", "stop"]]


class Skip(Verdict):
    """The rule does not apply to this stage."""

    answer = "pass"


class Apply(Verdict):
    """The rule applies, and the later rules are asked as well."""

    answer = "apply"


class ApplyAndStop(Verdict):
    """The rule applies, and no later rule is asked about this stage."""

    answer = "stop"


@dataclass(frozen=True)
class Membership:
    """What a rule that fuses a group has settled for a stage whose turn is still to come."""

    root: str
    first: Steps
    placing: Step  # into the root's tiles, once the stage has its own loops
    extents: tuple[int, ...]  # of its part in a typical tile


@dataclass(frozen=True)
class Draft:
    """A sketch in the making: the paper's derivation state. Every method returns a new draft."""

    nest: Nest
    hardware: Hardware
    steps: Steps = ()
    choices: tuple[Choice, ...] = ()  # those that cannot be told from the blanks in `steps`
    label: str = ""
    revisit: str | None = None  # the stage to look at next, if not the one before
    promise: int = 0  # how many stages were fitted to the hardware; such sketches are tried first
    family: str = ""  # promises are compared only within one
    members: dict[str, Membership] = field(default_factory=dict)
    annotations: tuple[tuple[Callable[..., Choice | Steps], str], ...] = ()  # each for one stage

    def __str__(self) -> str:
        return printing.text(self.nest)

    def then(self, *steps: Step) -> Draft:
        steps = checked(steps)
        return replace(self, nest=apply(self.nest, steps), steps=self.steps + steps)

    def tile(self, stage: str, loop: str, levels: int) -> Draft:
        """Split a loop into `levels` loops, and leave their sizes to the search."""
        lengths = tuple(Blank.of(f"{stage}.{loop}", level) for level in range(1, levels))
        return self.then(Split(stage, loop, lengths))

    def choosing(self, *choices: Choice) -> Draft:
        return replace(self, choices=self.choices + choices)

    def labelled(self, label: str) -> Draft:
        """Name this result, to tell it from the rule's others in the tree."""
        return replace(self, label=label)


class Rule:
    """A derivation rule. It is asked about one stage at a time, from the last to the first."""

    begins_family: ClassVar[bool] = False
    """Such a rule removes stages that a user's rule may count on, so the two are not mixed."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        """Whether the rule applies, and why or why not."""
        return Skip("It derives nothing.")

    def apply(self, draft: Draft, stage: Stage) -> Sequence[Draft]:
        """The drafts that follow. Each becomes a branch of the sketch tree."""
        raise NotImplementedError

    def rejects(self, program: Sequence[printing.Line]) -> str | None:
        """Why a finished program must not be measured, if it must not."""
        return None
