"""Every transform step, and what can be done with a list of them.

A program is a graph plus steps. Steps are stored under their tags, which therefore never change.
"""

from collections.abc import Iterable

from ...errors import StepError
from ..graph import Graph
from ..instructions import BUILT_IN, TABLE
from ..nest import Nest
from .dispatch import Dispatch
from .finishing import Chunk, Interleave, Peel, Prefetch, Stream, Transpose, VectorMath
from .fusion import ComputeBeside, Expand, SkipMasked
from .loops import Annotate, ComputeAt, ComputeRoot, Fuse, Inline, Reorder, Split, UnrollLimit
from .stages import CacheRead, CacheWrite, Pack, Pad, Relayout, Rfactor
from .step import Foreign, Step, Steps, checked, from_builtins  # noqa: F401
from .tensorize import Tensorize
from .unpack import Unpack
from .winograd import Winograd

__all__ = [  # what `ax.steps` offers
    "Annotate", "CacheRead", "CacheWrite", "Chunk", "ComputeAt", "ComputeBeside", "ComputeRoot",
    "Dispatch", "Expand", "Fuse", "Inline", "Interleave", "Pack", "Pad", "Peel", "Prefetch",
    "Relayout", "Reorder", "Rfactor", "SkipMasked", "Split", "Step", "Stream", "Tensorize",
    "Transpose", "Unpack", "UnrollLimit", "VectorMath", "Winograd",
]  # fmt: skip

Rewriting = Expand | Tensorize | Unpack | Winograd
"""The steps that give the definition other arithmetic. They come before all others."""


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


class _Replayed(Step, frozen=True):
    nest: Nest

    def apply(self, nest: Nest) -> Nest:
        return self.nest


def with_dispatched(steps: Steps) -> list[Step]:
    return [inner for step in steps for inner in (step, *getattr(step, "steps", ()))]


def portable(graph: Graph, steps: Steps) -> Steps:
    """The same program for another process, which lacks a user's steps and instructions."""
    every = with_dispatched(steps)
    ours = all(type(step).__module__.startswith(__name__) for step in every)
    ours &= all(TABLE.get(s.instruction) in BUILT_IN for s in every if isinstance(s, Tensorize))
    return steps if ours else (_Replayed("", replay(graph, steps)),)
