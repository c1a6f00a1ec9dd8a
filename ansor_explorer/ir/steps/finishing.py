"""Steps that decide how a CPU runs the loops that the others have made. None is in the paper."""

from __future__ import annotations

from dataclasses import replace

from ..borders import with_open_borders
from ..bounds import Bounds
from ..expr import BRANCHES, Op, reads, variables, walk
from ..hardware import Hardware
from ..nest import Loop, Nest, Stage
from ..sizes import ceil_div
from .step import Step

FEWEST_CHUNKS_A_CORE = 3
_SINGLY = "interleaved vectors can be neither streamed nor transposed"


class Peel(Step, frozen=True, tag="peel"):
    """Run whole tiles with no test for the edge, and the tail as smaller tiles of their own.

    With `for i.0 in 85: unroll i.1 in 6` over 509 rows, 84 tiles have 6 rows and the last has 5.
    The borders that a condition such as padding's draws along these axes are peeled likewise.
    """

    axes: tuple[str, ...] = ()  # all, if none is named

    def __str__(self) -> str:
        return f"peel the tails of {', '.join(self.axes) or 'all axes'} off {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        names = [axis.name for axis in stage.node.axes + stage.node.reduce_axes]
        if not set(self.axes) <= set(names):
            raise self.refusal(f"its axes are {', '.join(names)}")
        peeled = {*stage.peeled, *(self.axes or names)}
        return nest.with_stage(replace(stage, peeled=tuple(n for n in names if n in peeled)))

    def settled(self, bounds: Bounds, hardware: Hardware) -> Peel | None:
        """Only the axes that have a tail, or a border."""
        stage = bounds.nest[self.stage]
        tested = bounds.overhanging(stage)
        tested |= {a.name for a in stage.node.axes + stage.node.reduce_axes if a.formula}
        for part in walk(with_open_borders(bounds.nest.body(stage.name), stage.node)):
            if isinstance(part, Op) and part.op in BRANCHES:
                orders = (p for p in walk(part.args[0]) if getattr(p, "op", " ")[0] in "<>")
                tested.update(*(variables(order) for order in orders if not reads(order)))
        lanes = hardware.lanes(stage.node.dtype)
        for loop in stage.loops:
            extent = bounds.extent(stage.name, loop)
            width = lanes * max(1, min(stage.interleaved, extent // lanes))
            if loop.annotation == "vectorize" and extent > width and extent % width:
                tested |= stage.axes_of(loop.parts)
        axes = tuple(name for name in stage.peeled if name in tested)
        return Peel(self.stage, axes) if axes else None


class VectorMath(Step, frozen=True, tag="vector_math"):
    """Compute `exp`, `log`, `sin`, `pow` and their like by arithmetic that runs in SIMD lanes."""

    def __str__(self) -> str:
        return f"use vector maths in {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        return nest.with_stage(replace(self.scheduled(nest), vector_math=True))


class Prefetch(Step, frozen=True, tag="prefetch"):
    """In the stage's innermost real loop, ask the cache for what lies `ahead` elements further on.

    A tensor of the stage's shape that it does not read counts as read at the stage's own indices.
    With no `ahead`, the loops that read a block of it again and again ask for the next, bit by bit.
    """

    tensor: str
    ahead: int | None = None

    def __str__(self) -> str:
        return f"prefetch {self.tensor} in {self.stage}, {distance(self.ahead)}"

    def apply(self, nest: Nest) -> Nest:
        stage, tensor = self.scheduled(nest), nest[self.tensor]
        found = [read for read in nest.reads(stage.name) if read.tensor == self.tensor]
        beside = self.tensor in nest.graph.params and tensor.node.shape == stage.node.shape
        if not (found or beside) or any(reads(index) for read in found for index in read.args):
            raise self.refusal(f"the loops of {stage.name} do not say where it is read")
        if not 0 <= (self.ahead or 0) < 1 << 24:
            raise self.refusal("the distance is from 0 to 16 million")
        wanted = (*stage.prefetches, (self.tensor, self.ahead))
        return nest.with_stage(replace(stage, prefetches=wanted))

    def settled(self, bounds: Bounds, hardware: Hardware) -> Prefetch | None:
        """What is read just once streams in by itself."""
        stage = bounds.nest[self.stage]
        return self if self.ahead is not None or rereading(bounds, stage, self.tensor) else None


def distance(ahead: int | None) -> str:
    return "a block ahead" if ahead is None else f"{ahead} elements ahead"


def rereading(bounds: Bounds, stage: Stage, tensor: str) -> list[tuple[str, Loop]]:
    """The loops around a stage, from the outermost serial one that reads a tensor again."""
    read = next((read for read in bounds.nest.reads(stage.name) if read.tensor == tensor), None)
    if read is None:
        return []
    strides = [bounds.strides[stage.name][axis] for axis in variables(read)]
    loops = [each for each in bounds.nest.loops_of(stage.name) if bounds.extent(*each) > 1]
    for at, (owner, loop) in enumerate(loops):
        moves = any(each.get((owner, part)) for each in strides for part in loop.parts)
        if not (moves or loop.annotation):
            return loops[at:]
    return []


class Chunk(Step, frozen=True, tag="chunk"):
    """Cut the stage's parallel loop into chunks, which the threads take as they become free.

    Otherwise each thread gets an equal part, and one slow or busy core holds up the rest.
    """

    count: int

    def __str__(self) -> str:
        return f"share out the parallel loop of {self.stage} in {self.count} chunks"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        if not any(loop.annotation == "parallel" for loop in stage.loops):
            raise self.refusal("it has no parallel loop")
        if not 0 < self.count <= 1 << 16:
            raise self.refusal("there can be from 1 to 65,536")
        return nest.with_stage(replace(stage, chunks=self.count))

    def settled(self, bounds: Bounds, hardware: Hardware) -> Chunk | None:
        """The most chunks, up to `count`, with which equally fast cores finish together."""
        loop = next(x for x in bounds.nest[self.stage].loops if x.annotation == "parallel")
        extent, cores = bounds.extent(self.stage, loop), hardware.cores
        if (most := min(extent, self.count)) < FEWEST_CHUNKS_A_CORE * cores:
            return None
        fair, counts = 1.01 * ceil_div(extent, cores), range(most, 0, -1)
        even = (n for n in counts if ceil_div(n, cores) * ceil_div(extent, n) <= fair)
        return Chunk(self.stage, next(even))


class Transpose(Step, frozen=True, tag="transpose"):
    """Where the stage's vectors are strided, move whole rows and turn them over in registers.

    It takes the vector loop together with an unrolled loop around it, which runs along memory.
    """

    def __str__(self) -> str:
        return f"transpose the vectors of {self.stage} in registers"

    def apply(self, nest: Nest) -> Nest:
        if (stage := self.scheduled(nest)).interleaved > 1:
            raise self.refusal(_SINGLY)
        return nest.with_stage(replace(stage, transposes=True))


class Stream(Step, frozen=True, tag="stream"):
    """Write the stage's aligned vectors past the caches, which then need not read them first."""

    def __str__(self) -> str:
        return f"write {self.stage} with streaming stores"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        if stage.node.reduce_axes:
            raise self.refusal("a reduction reads its own results")
        if stage.interleaved > 1:
            raise self.refusal(_SINGLY)
        return nest.with_stage(replace(stage, streams=True))


class Interleave(Step, frozen=True, tag="interleave"):
    """Compute several vectors of the stage's vector loop side by side, instruction by instruction.

    A formula such as `exp` is one long chain, in which each operation waits for the one before.
    """

    vectors: int

    def __str__(self) -> str:
        return f"interleave {self.vectors} vectors in {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        if not any(loop.annotation == "vectorize" for loop in stage.loops):
            raise self.refusal("it has no vector loop")
        if not 2 <= self.vectors <= 8:
            raise self.refusal("there can be from 2 to 8")
        if stage.streams or stage.transposes:
            raise self.refusal(_SINGLY)
        return nest.with_stage(replace(stage, interleaved=self.vectors))

    def settled(self, bounds: Bounds, hardware: Hardware) -> Interleave | None:
        """No more than its vector loop has."""
        stage = bounds.nest[self.stage]
        loop = next(x for x in reversed(stage.loops) if x.annotation == "vectorize")
        most = min(
            self.vectors, bounds.extent(self.stage, loop) // hardware.lanes(stage.node.dtype)
        )
        return Interleave(self.stage, most) if most > 1 else None


Finishing = Peel | VectorMath | Prefetch | Chunk | Stream | Interleave
