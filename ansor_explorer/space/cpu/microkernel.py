"""The microkernels that a reduction allows: its SIMD axis, and the tiles that fit the registers.

As in a GEMM, one space axis runs along the SIMD lanes. An operand that depends on it is loaded as
vectors; any other is broadcast. A tile of `rows × width` results stays in registers, so each loaded
value serves several multiply-adds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from math import prod
from typing import Protocol

from msgspec.structs import replace as changed

from ...ir.expr import Call, Const, Op, Read, Var, is_float, variables, walk
from ...ir.graph import Axis, Node
from ...ir.hardware import Hardware
from ...ir.indices import affine, is_contiguous, pitch
from ...ir.instructions import Dot, Instruction, instruction_of
from ...ir.nest import Nest, Stage
from ...ir.sizes import ceil_div
from ...ir.steps import Pack, Pad
from ..ansor import analysis
from ..choices import divisors

USUAL_UNROLL = 3  # the most steps of a reduction that a constructed program unrolls
MOST_OPERATIONS = 128  # in one step: a costly term keeps a core busy with few accumulators

Tile = tuple[int, ...]  # its extent along each row axis, and then its width along the SIMD axis
Blocks = dict[Axis, int]  # how many tiles a block holds along each space axis


class Ranking(Protocol):
    """What is good among the legal. The search hands over `model/microkernels.py`."""

    def worth_trying(self, kernels: list[Microkernel]) -> list[Microkernel]: ...
    def best_tiles(self, kernel: Microkernel) -> list[Tile]: ...
    def best_depth(self, kernel: Microkernel, tile: Tile, axis: Axis) -> float: ...
    def best_blocks(self, k: Microkernel, tile: Tile, depth: int, room: float, /) -> Blocks: ...


@dataclass(frozen=True)
class Operand:
    read: Read
    axes: frozenset[str]
    vector: bool  # it changes from lane to lane
    direct: bool  # it can be read where it lies
    slides: bool  # an index adds the SIMD axis to another, so that loads are not aligned
    packable: bool
    constant: bool
    reused: bool  # a copy of it would be read more than once
    pitches: tuple[int, ...]  # the bytes from one element to the next along each row axis
    along: str  # the last axis that runs along its memory, if one does


@dataclass(frozen=True)
class Microkernel:
    node: Node
    hardware: Hardware
    vector: Axis  # the SIMD axis
    rows: tuple[Axis, ...]  # at most two
    operands: tuple[Operand, ...]
    padded: bool  # whether the tail of the SIMD axis is filled up with zeros
    phases: tuple[tuple[str, int], ...]  # axes in a condition such as `(y + r) % 2 == 0`

    @property
    def lanes(self) -> int:
        return self.hardware.lanes(self.node.dtype)

    @cached_property
    def matrix(self) -> Instruction | None:
        """The instruction that takes whole tiles, if its sums are laid out as that one's."""
        dot = self.node.body
        if not (isinstance(dot, Dot) and dot.instruction.shape and self.rows):
            return None
        a, b = map(variables, dot.args)
        return (
            dot.instruction if self.vector.name in b - a and self.rows[-1].name in a - b else None
        )

    @property
    def tiled(self) -> tuple[Axis, ...]:
        return (*self.rows, self.vector)

    @cached_property
    def panels(self) -> list[Operand]:
        """The operands whose vectors serve several rows."""
        return [operand for operand in self.operands if operand.vector and operand.reused]

    @cached_property
    def batch(self) -> list[Axis]:
        """The untiled space axes along which every panel changes."""
        untiled = (axis for axis in self.node.axes if axis not in self.tiled and self.panels)
        return [axis for axis in untiled if all(axis.name in panel.axes for panel in self.panels)]

    @cached_property
    def free(self) -> list[Axis]:
        """The space axes that are neither those nor the SIMD axis: a GEMM's M."""
        return [axis for axis in self.node.axes if axis != self.vector and axis not in self.batch]

    @cached_property
    def streams(self) -> bool:
        """Whether some operand's vectors serve one result each, and so cannot come from a panel."""
        return any(operand.vector and not operand.reused for operand in self.operands)

    @cached_property
    def window(self) -> Operand | None:
        """The operand of which neighbouring rows read the same, in steps that are unrolled."""
        last = self.node.reduce_axes[-1]
        if not (self.rows and 1 < last.extent <= USUAL_UNROLL):
            return None
        both = {last.name, self.rows[-1].name}
        sliding = (o for o in self.operands if any(variables(i) >= both for i in o.read.args))
        return next(sliding, None)

    @cached_property
    def operations(self) -> int:
        """The arithmetic of one term, besides adding it."""
        return sum(isinstance(p, Op | Call) and is_float(p.dtype) for p in set(self.node.walk()))

    def size(self, tile: Tile, axis: Axis) -> int:
        return tile[self.tiled.index(axis)] if axis in self.tiled else 1

    def period(self, axis: Axis) -> int:
        """Only every so many rows share their terms, so those make a tile together."""
        return dict(self.phases).get(axis.name, 1)


@cache
def legal_tiles(kernel: Microkernel) -> list[Tile]:
    """All that fit the registers. Of the row axes, only the last may have a tail."""
    lanes, registers, extent = kernel.lanes, kernel.hardware.vector_registers, kernel.vector.extent
    if kernel.matrix and (most := kernel.matrix.most):
        flat, tall = [1] * (len(kernel.rows) - 1), min(most.rows, kernel.rows[-1].extent)
        wide = range(lanes, min(most.lanes, ceil_div(extent, lanes) * lanes) + 1, lanes)
        return [(*flat, height, width) for height in range(1, tall + 1) for width in wide]
    registers -= entry.spare if (entry := instruction_of(kernel.node)) else 0
    widths = [lanes * n for n in range(1, min(ceil_div(extent, lanes), registers // 2) + 1)]
    if not kernel.padded:
        narrow = [width for width in divisors(extent) if 1 < width < lanes]
        widths = narrow + [width for width in widths if width <= extent]
    heights = [
        [n for n in sizes if axis == kernel.rows[-1] or axis.extent % n == 0]
        for axis, step in zip(kernel.rows, map(kernel.period, kernel.rows))
        for sizes in [range(step, min(axis.extent, registers * step) + 1, step)]
    ]
    phases = prod(map(kernel.period, kernel.rows))
    return [
        (*height, width)
        for *height, width in product(*heights, widths)
        for rows, vectors in [(prod(height) // phases, ceil_div(width, lanes))]
        if rows * vectors + (vectors if rows > 1 else 1) + 1 <= registers
        if vectors == 1 or rows * vectors * kernel.operations <= MOST_OPERATIONS
    ]


@cache
def legal_blocks(kernel: Microkernel, tile: Tile, axis: Axis) -> tuple[int, ...]:
    """How many tiles a block may hold along an axis. The last block may be a little short."""
    count = ceil_div(axis.extent, kernel.size(tile, axis))
    sizes = set(divisors(count))
    if axis in kernel.tiled and len(sizes) < 6:
        even = {ceil_div(count, blocks) for blocks in range(1, min(count, 256) + 1)}
        sizes |= {size for size in even if ceil_div(count, size) * size <= 1.03 * count}
    return tuple(sorted(sizes))


def microkernels(nest: Nest, stage: Stage, hardware: Hardware) -> list[Microkernel]:
    """One for each space axis that can run along the SIMD lanes, from the last axis on."""
    axes = [axis for axis in reversed(stage.node.axes) if axis.extent > 1]
    found = [k for axis in axes if (k := _along(nest, stage, axis, hardware)) and legal_tiles(k)]
    return [kernel for kernel in found if kernel.matrix] or found


def _along(nest: Nest, stage: Stage, axis: Axis, hardware: Hardware) -> Microkernel | None:
    node = changed(stage.node, body=nest.body(stage.name))  # with its inlined producers
    reused, steps = analysis.reused_inputs(replace(stage, node=node)), node.reduce_axes
    by_lane = {r: _changes_by_lane(r, axis.name, hardware.lanes(node.dtype)) for r in node.reads}
    others = [other for other in node.axes if other != axis and other.extent > 1]
    sharing = [a for a in others if any(by_lane[r] and a.name not in variables(r) for r in by_lane)]
    rows, backwards = tuple(sharing[-2:] or others[-1:]), (node.axes + steps)[::-1]
    operands = tuple(
        Operand(
            read,
            variables(read),
            vector,
            direct=not vector or invariant or is_contiguous(tensor, read, axis.name),
            slides=any(variables(index) > {axis.name} for index in read.args),
            packable=read in stage.node.reads
            and not Pack.obstacle(stage.node, read.tensor)
            and not (_cycles(read) and is_contiguous(tensor, read, axis.name)),
            constant=read.tensor in nest.fixed,
            reused=read.tensor in reused or invariant,
            pitches=tuple(pitch(tensor, read, row.name) for row in rows),
            along=next((a.name for a in backwards if is_contiguous(tensor, read, a.name)), ""),
        )
        for read, vector in by_lane.items()
        for tensor in [nest[read.tensor].node]
        for invariant in [variables(read).isdisjoint(step.name for step in steps)]
    )
    if not all(o.direct or (o.packable and (o.reused or o.constant)) for o in operands):
        return None
    along = [operand for operand in operands if axis.name in operand.axes]
    copied = all(o.vector and o.packable and (o.reused or o.constant) for o in along)
    padded, phases = copied and node == stage.node and not Pad.obstacle(node), _phases(node)
    if not all(a in rows and a.extent % phases[a.name] == 0 for a in node.axes if a.name in phases):
        phases = {}
    return Microkernel(node, hardware, axis, rows, operands, padded, tuple(phases.items()))


def _cycles(read: Read) -> bool:
    """Whether an index goes round and round, so that a pack would hold the same many times over."""
    return any(isinstance(part, Op) and part.op == "floormod" for part in walk(read))


def _phases(node: Node) -> dict[str, int]:
    """The period of each axis in the node's conditions, if unrolling them all makes little code.

    A transposed convolution has such conditions. Unrolled, they leave only the terms that count.
    """
    periods: dict[str, int] = {}
    for part in node.walk():
        match part:
            case Op("==", (Op("floormod", (index, Const(int(period)))), _)) if period > 1:
                periods |= dict.fromkeys(sorted(variables(index)), period)
    copies = prod(periods.get(axis.name, 1) for axis in node.axes)
    copies *= prod(axis.extent for axis in node.reduce_axes if axis.name in periods)
    return periods if copies <= 256 and node.reduce_axes[-1].name not in periods else {}


def _changes_by_lane(read: Read, axis: str, lanes: int) -> bool:
    """False also if the axis only picks a group of whole vectors, as in a grouped convolution."""
    for index in read.args:
        for term, _ in affine(index)[0]:
            match term:
                case Op("//", (Var(), Const(int(group)))) if group % lanes == 0:
                    continue
            if axis in variables(term):
                return True
    return False
