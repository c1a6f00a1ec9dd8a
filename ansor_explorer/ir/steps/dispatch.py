"""The step that lets one kernel hold several programs, each for a range of an open extent."""

from dataclasses import replace
from typing import Any

import msgspec

from ..expr import show
from ..formulas import LARGEST
from ..nest import Nest, Other
from .step import Step, from_builtins

MOST_OTHERS = 7


class Dispatch(Step, frozen=True, tag="dispatch"):
    """While an open axis of the definition is `up_to` long, the program with these steps runs.

    A single row and a thousand call for different tiles. The first dispatch that applies is taken.
    """

    axis: str
    up_to: int
    steps: tuple[Any, ...]

    def __post_init__(self) -> None:
        if not all(isinstance(step, Step) for step in self.steps):  # as they are read
            msgspec.structs.force_setattr(self, "steps", from_builtins(self.steps))

    def __str__(self) -> str:
        return f"run another program while {self.axis} of {self.stage} has up to {self.up_to} steps"

    def apply(self, nest: Nest) -> Nest:
        other = Nest.naive(nest.graph)
        node = other[self.stage].node
        axes = {axis.name: axis.formula for axis in node.axes + node.reduce_axes if axis.formula}
        if self.axis not in axes:
            raise self.refusal(f"its open axes are {', '.join(axes) or 'none'}")
        if any(each.extent != axes[self.axis] or each.up_to >= self.up_to for each in nest.others):
            raise self.refusal(
                f"dispatches go by {show(nest.others[0].extent)}, from short to long"
            )
        if len(nest.others) >= MOST_OTHERS or any(isinstance(s, Dispatch) for s in self.steps):
            raise self.refusal(
                f"a kernel holds up to {MOST_OTHERS} others, with no dispatch in them"
            )
        if not 0 <= self.up_to < LARGEST:
            raise self.refusal("that is an impossible length")
        for step in self.steps:
            other = step.apply(other)
        return replace(nest, others=(*nest.others, Other(axes[self.axis], self.up_to, other)))
