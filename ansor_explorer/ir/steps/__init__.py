"""Every transform step, and what can be done with a list of them.

A program is a graph plus steps. Steps are stored under their tags, which therefore never change.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from ...errors import StepError
from ..graph import Graph
from ..nest import Nest
from ..sizes import Decisions, resolve
from .loops import (
    Annotate,
    ComputeAt,
    ComputeRoot,
    Foreign,
    Fuse,
    Inline,
    Reorder,
    Split,
    UnrollLimit,
)
from .stages import CacheRead, CacheWrite, Pack, Pad, Relayout, Rfactor
from .winograd import Winograd

Step = (
    Split | Reorder | Fuse | Annotate | UnrollLimit | ComputeAt | ComputeRoot | Inline
    | CacheWrite | CacheRead | Pack | Rfactor | Pad | Relayout | Winograd | Foreign
)  # fmt: skip
Steps = tuple[Step, ...]

__all__ = [
    "Annotate", "CacheRead", "CacheWrite", "ComputeAt", "ComputeRoot", "Foreign", "Fuse", "Inline",
    "Pack", "Pad", "Relayout", "Reorder", "Rfactor", "Split", "Step", "Steps", "UnrollLimit",
    "Winograd", "apply", "fill", "replay",
]  # fmt: skip


def apply(nest: Nest, steps: Iterable[Step]) -> Nest:
    for step in steps:
        nest = step.apply(nest)
    return nest


def replay(graph: Graph, steps: Iterable[Step]) -> Nest:
    """The nest that these steps make of the naive one. An error names the step that failed."""
    nest = Nest.naive(graph)
    for number, step in enumerate(steps, 1):
        try:
            nest = step.apply(nest)
        except StepError as error:
            raise StepError(f"step {number} ({step}): {error}") from None
    return nest


def fill(steps: Iterable[Step], decisions: Decisions) -> Steps:
    """The steps with every blank replaced by what was decided."""

    def filled(step: Step) -> Step:
        match step:
            case Split():
                return replace(step, lengths=tuple(resolve(n, decisions) for n in step.lengths))
            case UnrollLimit():
                return replace(step, limit=resolve(step.limit, decisions))
            case Rfactor():
                return replace(step, factor=resolve(step.factor, decisions))
        return step

    return tuple(map(filled, steps))
