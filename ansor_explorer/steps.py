"""The transform steps, for a rule's `draft.then(...)` and for `program.then(...)`."""

from .ir.steps.finishing import Chunk, Peel, Prefetch, VectorMath
from .ir.steps.loops import (
    Annotate,
    ComputeAt,
    ComputeRoot,
    Fuse,
    Inline,
    Reorder,
    Split,
    UnrollLimit,
)
from .ir.steps.stages import CacheRead, CacheWrite, Pack, Pad, Relayout, Rfactor
from .ir.steps.step import Step
from .ir.steps.winograd import Winograd

__all__ = [
    "Annotate", "CacheRead", "CacheWrite", "Chunk", "ComputeAt", "ComputeRoot", "Fuse", "Inline",
    "Pack", "Pad", "Peel", "Prefetch", "Relayout", "Reorder", "Rfactor", "Split", "Step",
    "UnrollLimit", "VectorMath", "Winograd",
]  # fmt: skip
