"""MetaSchedule's traces: lists of instructions that name blocks and loops by handles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ..ir.sizes import Blank
from ..ir.steps import Foreign
from .templates import Template, unused


class Instruction(msgspec.Struct, array_like=True):
    kind: str
    inputs: list[Any]  # handles and literals
    attributes: list[Any]
    outputs: list[str]  # the handles that it defines

    def __str__(self) -> str:
        arguments = [*map(_shown, self.inputs), *(_shown(a, '"') for a in self.attributes)]
        results = f"{', '.join(self.outputs)} = " if self.outputs else ""
        return f"{results}{self.kind}({', '.join(arguments)})"


@dataclass(frozen=True, eq=False)
class Trace:
    instructions: Sequence[Instruction]
    fixed: tuple[tuple[int, int, int], ...]
    """For each decision: its instruction, how many numbers it draws, and their product if they
    are tile sizes. One that draws none chooses a place, which is given instead."""

    @property
    def sketch_length(self) -> int:
        """How many instructions come before stages are placed at random and loops are marked."""
        ends = ("SampleComputeLocation", "EnterPostproc")
        found = (at for at, each in enumerate(self.instructions) if each.kind in ends)
        return next(found, len(self.instructions))


def as_text(trace: Trace, replay_error: str) -> Template:
    names: list[str] = []
    drawn: dict[int, tuple[Blank | int, ...]] = {}
    for at, count, value in trace.fixed:
        if count:
            names.append(unused(" ".join(trace.instructions[at].outputs), names))
        drawn[at] = tuple(Blank.of(names[-1], level) for level in range(count)) or (value,)
    numbered = enumerate(trace.instructions)
    steps = tuple(Foreign("", str(each), drawn.get(at, ())) for at, each in numbered)
    return Template(steps, names, steps[: trace.sketch_length], replay_error)


def _shown(value: object, quote: str = "") -> str:
    if isinstance(value, list):
        return f"[{', '.join([_shown(each, quote) for each in value])}]"
    return f"{quote}{value}{quote}" if isinstance(value, str) else str(value)
