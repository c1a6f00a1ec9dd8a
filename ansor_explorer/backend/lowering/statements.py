"""The loops and statements between our nest and TVM's TIR. Every buffer here is flat."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.expr import Const, Expr, Read, reads
from ...ir.graph import Reducer
from ...ir.indices import Terms, number
from ...ir.instructions import Dot

STRAIGHT = ("unroll", "vectorize")
"""The kinds of loop that leave straight code. Any other is a real loop."""


class Origin(NamedTuple):
    """What a statement of the TIR does for the nest."""

    stage: str
    starts: bool  # it sets the accumulators, outside the stage's reduction loops


@dataclass(frozen=True)
class For:
    var: str
    kind: str  # "", "parallel", one of STRAIGHT, or a GPU's index
    extent: int
    body: Body
    start: Expr = Const(0)  # noqa: RUF009
    stop: Expr | None = None  # if it does not run to its extent
    chunks: int = 0
    at_most_once: bool = False  # as the tail of an open extent runs

    @property
    def span(self) -> tuple[int, int] | None:
        """Its first iteration and their number, unless the loops around it decide them."""
        match self.start, self.stop or number(self.extent):
            case Const(int(start)), Const(int(stop)):
                return start, stop - start
        return None


@dataclass(frozen=True)
class Store:
    """`target = value` or, with a reducer, `combine(target, value)`, where the guards hold."""

    target: Read
    value: Expr
    reducer: Reducer | None = None
    guards: tuple[Expr, ...] = ()
    peeled: frozenset[str] = frozenset()  # the loops along which its tests may be peeled off
    transposes: bool = False
    streams: bool = False
    drops_nan: bool = False  # its maximum may, since the NaN reaches the result another way


@dataclass(frozen=True)
class Transposition:
    """Copies `rows × columns` elements, turned over. A pitch is the step from row to row."""

    target: Read
    target_pitch: int
    source: Read
    source_pitch: int
    rows: int
    columns: int


@dataclass(frozen=True)
class MaskedCopy:
    """Lanes `low` to `high` - 1 of a vector, between memory and a buffer that holds it whole."""

    memory: Read
    held: Read
    lanes: int
    low: Expr
    high: Expr
    stores: bool  # or it loads, and the other lanes become 0


@dataclass(frozen=True)
class Cases:
    """The one body whose range, from low to high, holds the sum of the terms. They are in order."""

    terms: Terms
    cases: tuple[tuple[int, int, Body], ...]


@dataclass(frozen=True)
class Allocate:
    """A buffer for the rest of the body."""

    buffer: str
    size: int
    dtype: str
    scope: str
    reuses: str = ""  # an earlier buffer whose memory it takes over


@dataclass(frozen=True)
class Fetch:
    """A prefetch of the line so many bytes after an element. It may lie outside the buffer."""

    element: Read
    ahead: int
    written: bool
    soon: bool = True  # if not, it need only reach the L2 cache


@dataclass(frozen=True)
class Fence:
    """The thread waits until its streaming stores have reached memory."""


@dataclass(frozen=True)
class AllReduce:
    """The GPU's threads combine their `part`s, and each gets the `total`."""

    total: Read
    part: Read
    reducer: Reducer
    threads: tuple[Expr, ...]


@dataclass(frozen=True)
class Routine:
    """A call of a function that comes with its source. A read stands for its address."""

    name: str
    sources: tuple[str, ...]
    arguments: tuple[Expr, ...]
    stage: str


_Moves = Transposition | MaskedCopy
Statement = For | Store | Cases | Allocate | Fetch | Fence | AllReduce | Routine | _Moves
Body = tuple[Statement, ...]


def within(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, For):
            yield from within(statement.body)
        for *_, inner in statement.cases if isinstance(statement, Cases) else ():
            yield from within(inner)


def is_straight(body: Body) -> bool:
    return all(s.kind in STRAIGHT for s in within(body) if isinstance(s, For))


def size(body: Body) -> int:
    """How many stores are left of it once it is unrolled and vectorised."""
    return sum(map(_size, body))


def _is_one_instruction(body: Body) -> bool:
    values = [each.value for each in within(body) if isinstance(each, Store)]
    return bool(values) and all(isinstance(x, Dot) and x.instruction.shape for x in values)


def _size(statement: Statement) -> int:
    match statement:
        case For(_, "unroll", _, body) if _is_one_instruction(body):
            return 1
        case For(_, kind, extent, body):
            return size(body) * ((statement.span or (0, extent))[1] if kind == "unroll" else 1)
        case Cases(_, cases):
            return max(size(body) for *_, body in cases)
    return not isinstance(statement, Allocate | Fetch | Fence)


def read_as(body: Body, dtype: str) -> set[str]:
    """The buffers of which some statement reads elements of this type."""
    fields = (field for statement in within(body) for field in vars(statement).values())
    parts = (part for field in fields for part in (field if type(field) is tuple else (field,)))
    found = (read for part in parts if isinstance(part, Expr) for read in reads(part))
    return {read.tensor for read in found if read.dtype == dtype}
