"""One line of an Ansor log, v0.2 to v0.6. Stages and loops are positions when the step runs."""

from typing import Annotated

import msgspec
from msgspec import Meta

from ..journal.checks import MAX_AXES, MAX_EXTENT, MAX_LOOPS, MAX_STAGES, MAX_STEPS

StageId = Annotated[int, Meta(ge=0, le=MAX_STAGES)]
LoopId = Annotated[int, Meta(ge=0, le=MAX_LOOPS)]
LoopIds = Annotated[tuple[LoopId, ...], Meta(max_length=MAX_LOOPS)]
StepId = Annotated[int, Meta(ge=0, le=MAX_STEPS)]
Extent = Annotated[int, Meta(ge=1, le=MAX_EXTENT)]


class _Step(msgspec.Struct, frozen=True, array_like=True, gc=False):
    stage: StageId


class SP(_Step, frozen=True, tag="SP"):
    """Split. `extent` is what Ansor believed the loop's to be; 0 if it did not know."""

    loop: LoopId
    extent: int
    lengths: Annotated[tuple[Extent, ...], Meta(min_length=1, max_length=MAX_AXES)]
    inner: int  # whether the lengths are those of the inner loops


class FSP(_Step, frozen=True, tag="FSP"):
    """Split into `count` + 1 loops, the outer ones as in an earlier split."""

    loop: LoopId
    step: StepId
    count: Annotated[int, Meta(ge=1)]


class FFSP(_Step, frozen=True, tag="FFSP"):
    """Split in two, by the product of one level of several earlier splits."""

    loop: LoopId
    steps: Annotated[tuple[StepId, ...], Meta(max_length=MAX_AXES)]
    level: LoopId
    inner: int


class RE(_Step, frozen=True, tag="RE"):
    order: LoopIds


class FU(_Step, frozen=True, tag="FU"):
    loops: LoopIds


class AN(_Step, frozen=True, tag="AN"):
    loop: LoopId
    annotation: Annotated[int, Meta(ge=0, le=11)]  # an index into ANNOTATIONS


class PR(_Step, frozen=True, tag="PR"):
    """A pragma."""

    loop: LoopId
    text: str


class SA(_Step, frozen=True, tag="SA"):
    """Storage alignment."""

    loop: LoopId
    factor: int
    offset: int


class CA(_Step, frozen=True, tag="CA"):
    consumer: StageId
    loop: LoopId


class CI(_Step, frozen=True, tag="CI"):
    """Inline."""


class CR(_Step, frozen=True, tag="CR"):
    """Compute at the root."""


class CHR(_Step, frozen=True, tag="CHR"):
    scope: str
    readers: tuple[StageId, ...]


class CHW(_Step, frozen=True, tag="CHW"):
    scope: str


class RF(_Step, frozen=True, tag="RF"):
    """Rfactor one piece of the split just before; it becomes the space axis at `position`."""

    loop: LoopId
    position: LoopId


AnsorStep = SP | FSP | FFSP | RE | FU | AN | PR | SA | CA | CI | CR | CHR | CHW | RF

ANNOTATIONS = (
    "", "unroll", "vectorize", "parallel", "vthread", "blockIdx.x", "threadIdx.x", "blockIdx.y",
    "threadIdx.y", "blockIdx.z", "threadIdx.z", "tensorize",
)  # fmt: skip
UNROLL_PRAGMA = "auto_unroll_max_step$"


class Task(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Later versions add fields that do not change what the steps mean."""

    key: str  # JSON: a function's name and arguments, or a hash and shapes
    target: str
    hardware: Annotated[tuple[int, ...], Meta(max_length=8)] = ()


class Entry(msgspec.Struct, gc=False):
    i: tuple[Task, tuple[list, Annotated[list[AnsorStep], Meta(max_length=MAX_STEPS)]]]
    r: tuple[list[float], int, float, float]  # times, error number, seconds spent, Unix time
