"""The arithmetic of a register tile: which shapes fit the registers, and which blocks the caches.

This is the reasoning of GotoBLAS and BLIS, asked of any reduction. One space axis runs along the
vector lanes. An operand that depends on it is loaded as vectors; any other is broadcast. A tile of
`rows × width` results stays in registers, so each loaded value serves several multiply-adds.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import prod

from ...ir.expr import Const, Op, Read, Var, dtype_bytes, variables, walk
from ...ir.graph import Axis, Node
from ...ir.hardware import PAGE, Hardware
from ...ir.nest import Nest, Stage
from ...ir.sizes import ceil_div
from ...ir.spans import affine
from ...ir.steps import Pack, Pad
from ..ansor import analysis
from ..choices import divisors

PIPELINE = 8
"""Independent multiply-adds that keep a core busy: two ports, each with a latency of four."""

LOAD = 4 / 3
"""What a load takes, in multiply-adds: a loop seldom keeps the ports for loads as full."""

SHARED_ROW = 1500
"""What it costs, in scalar multiply-adds, that each core writes only a part of every row.

A core fetches ahead, and so takes lines away from the one that is writing them.
"""

USUAL_UNROLL = 3
"""The most steps of a reduction that a constructed program unrolls."""

LONG_WORK = 1 << 24
"""Terms in a reduction from which small blocks pay, because a faster core can take more of them."""

Tile = tuple[int, ...]
"""The extent of the tile along each row axis, and then its width along the vector axis."""


@dataclass(frozen=True)
class Operand:
    tensor: str
    axes: frozenset[str]
    vector: bool  # it changes from lane to lane
    direct: bool  # it can be read where it lies
    packable: bool
    constant: bool
    reused: bool  # a copy of it would be read more than once
    pitches: tuple[int, ...]  # the bytes from one element to the next along each space axis


@dataclass(frozen=True)
class Microkernel:
    node: Node
    hardware: Hardware
    vector: Axis
    rows: tuple[Axis, ...]  # at most two
    operands: tuple[Operand, ...]
    padded: bool  # whether the last tile along the vector axis is filled up with zeros
    phases: tuple[tuple[str, int], ...]  # axes in a condition such as `(y + r) % 2 == 0`

    @property
    def lanes(self) -> int:
        return self.hardware.lanes(self.node.dtype)

    @property
    def tiled(self) -> tuple[Axis, ...]:
        return (*self.rows, self.vector)

    @property
    def batch(self) -> tuple[Axis, ...]:
        """The other space axes along which the vector operands change."""
        shared = [o.axes for o in self.operands if o.vector and o.reused]
        return tuple(
            axis
            for axis in self.node.axes
            if axis not in self.tiled and shared and all(axis.name in axes for axes in shared)
        )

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
        sliding = {last.name, self.rows[-1].name}
        found = {r.tensor for r in self.node.reads if any(variables(i) >= sliding for i in r.args)}
        return next((operand for operand in self.operands if operand.tensor in found), None)

    def size(self, tile: Tile, axis: Axis) -> int:
        return tile[self.tiled.index(axis)] if axis in self.tiled else 1

    def period(self, axis: Axis) -> int:
        """Only every so many rows share their terms, so those make a tile together."""
        return dict(self.phases).get(axis.name, 1)

    def efficiency(self, tile: Tile) -> float:
        """The share of the core's peak that this tile could reach, with the smaller last ones."""
        shapes = []  # for each axis: (extent of a tile, how many such)
        for axis, size in zip(self.tiled, tile):
            whole, rest = divmod(
                ceil_div(axis.extent, self.period(axis)), size // self.period(axis)
            )
            last = size if self.padded and axis == self.vector else rest
            shapes.append([(size // self.period(axis), whole), *[(last, 1)] * (rest > 0)])
        cycles = sum(
            prod(count for _, count in shape) * self._cycles([size for size, _ in shape])
            for shape in product(*shapes)
        )
        useful = prod(axis.extent / self.period(axis) for axis in self.tiled) / self.lanes
        uneven = sum(len(shape) > 1 for shape in shapes)
        # A narrower last tile leaves the operands without a layout in panels.
        ragged = len(shapes[-1]) > 1 and not (self.padded or self.streams)
        return useful / cycles * 0.995**uneven * 0.9**ragged * 0.85 ** self._crowded(tile)

    def _crowded(self, tile: Tile) -> bool:
        """Whether the rows that are broadcast leave a panel no room in a set of the L1 cache."""
        ways = self.hardware.l1_bytes // PAGE
        for operand in (operand for operand in self.operands if not operand.vector):
            rows = [
                range(0, pitch * (size // self.period(axis)), pitch) if pitch else (0,)
                for axis, size in zip(self.rows, tile)
                for pitch in [operand.pitches[self.node.axes.index(axis)]]
            ]
            lines = {sum(offsets) // self.hardware.cache_line_bytes for offsets in product(*rows)}
            sets = Counter(line % (PAGE // self.hardware.cache_line_bytes) for line in lines)
            if max(sets.values()) > ways - 2:
                return True
        return False

    def _cycles(self, tile: list[int]) -> float:
        """For one step of the reduction, in the time of one multiply-add."""
        whole, odd = divmod(tile[-1], self.lanes)
        vectors = whole + (odd if tile[-1] < self.vector.extent else odd.bit_count())
        loads: float = sum(
            prod(n for axis, n in zip(self.rows, tile) if axis.name in operand.axes)
            * (vectors if operand.vector else 1)
            for operand in self.operands
        )
        results, spills = prod(tile[:-1]) * vectors, 0
        if self.window:  # most inputs of one step stay in registers for the next
            inputs = results if self.window.vector else results // vectors
            kept = inputs - inputs // tile[-2]
            loads -= kept * (1 - 1 / self.node.reduce_axes[-1].extent)
            spills = max(0, results + kept + vectors - self.hardware.vector_registers)
        # Panels come from the L2 cache, which gives about one vector for every three operations.
        panels = vectors * sum(operand.vector and operand.reused for operand in self.operands)
        busy = max(results, LOAD * loads, 3 * panels, PIPELINE) + spills
        narrow = tile[-1] * dtype_bytes(self.node.dtype) < self.hardware.cache_line_bytes
        if self.streams:  # memory is best read in few runs, of whole lines
            busy *= 1.1**narrow * 1.15 ** (prod(tile[:-2]) > 1)
        waiting = 0.05 if self.hardware.fetches_panels else 0.1
        return busy + 0.06 * loads + waiting * panels + 0.2


def microkernels(nest: Nest, stage: Stage, hardware: Hardware) -> list[Microkernel]:
    """Ways to vectorise a reduction: along its last axis, and along a better one if any."""
    axes = [axis for axis in reversed(stage.node.axes) if axis.extent > 1]
    found = [k for axis in axes if (k := _along(nest, stage, axis, hardware)) and tiles(k)]
    if not found:
        return []
    first, *others = found

    def merit(kernel: Microkernel) -> float:
        sliding = any(o.vector and o.reused and _slides(kernel, o) for o in kernel.operands)
        return kernel.efficiency(tiles(kernel)[0]) * (0.85 if sliding and not kernel.streams else 1)

    better = [kernel for kernel in others if merit(kernel) > 1.05 * merit(first)]
    return [first, *sorted(better, key=merit)[-1:]]


@cache
def tiles(kernel: Microkernel) -> tuple[Tile, ...]:
    """The tiles that fit the registers and waste little, the most promising first."""
    lanes, registers, extent = kernel.lanes, kernel.hardware.vector_registers, kernel.vector.extent
    widths = {lanes * n for n in range(1, min(ceil_div(extent, lanes), registers // 2) + 1)}
    if not kernel.padded:
        widths = {w for w in widths if w <= extent} | {
            d for d in divisors(extent) if 2 <= d < lanes
        }
    heights = [
        [
            n
            for n in range(step, min(axis.extent, registers * step) + 1, step)
            if last or axis.extent % n == 0
        ]
        for axis in kernel.rows
        for step, last in [(kernel.period(axis), axis == kernel.rows[-1])]
    ]
    phases = prod(map(kernel.period, kernel.rows))
    fitting = [
        (*height, width)
        for *height, width in product(*heights, sorted(widths))
        for rows, vectors in [(prod(height) // phases, ceil_div(width, lanes))]
        if rows * vectors + (vectors if rows > 1 else 1) + 1 <= registers
    ]
    merit = {tile: kernel.efficiency(tile) for tile in fitting}
    fitting = [tile for tile in fitting if merit[tile] >= 0.7 * max(merit.values())]
    # Tiles of one width behave alike, so another width deserves a turn before the next of them.
    widths_seen: Counter[int] = Counter()
    for tile in sorted(fitting, key=merit.__getitem__, reverse=True):
        merit[tile] -= 0.01 * widths_seen[tile[-1]]
        widths_seen[tile[-1]] += 1
    return tuple(sorted(fitting, key=merit.__getitem__, reverse=True))


@cache
def block_sizes(kernel: Microkernel, tile: Tile, axis: Axis) -> tuple[int, ...]:
    """How many tiles a block may hold along an axis. The last block may be a little short."""
    count = ceil_div(axis.extent, kernel.size(tile, axis))
    sizes = set(divisors(count))
    if axis in kernel.tiled and len(sizes) < 6:
        even = {ceil_div(count, blocks) for blocks in range(1, min(count, 256) + 1)}
        sizes |= {size for size in even if ceil_div(count, size) * size <= 1.03 * count}
    return tuple(sorted(sizes))


@cache
def plan_blocks(
    kernel: Microkernel, tile: Tile, depth: int, buffered: bool, room: float
) -> dict[str, int]:
    """Blocks that fit `room` times the L2 cache, share the work evenly and copy little.

    `depth` is how much of the reduction is done in one pass, and `buffered` whether a whole block
    of results is kept between the passes.
    """
    hardware, node = kernel.hardware, kernel.node
    free = [axis for axis in node.axes if axis not in kernel.batch]
    others = [axis for axis in free if axis != kernel.vector]
    lead = max(others, key=lambda axis: min(axis.extent, 4), default=None)
    searched = [axis for axis in free if axis in (lead, kernel.vector)]
    plan = {axis.name: 1 for axis in node.axes}
    for axis in free[free.index(lead) :] if lead else ():
        plan[axis.name] = block_sizes(kernel, tile, axis)[-1]
    panels = [operand for operand in kernel.operands if operand.vector and operand.reused]
    copy = max((3 if panel.constant else 16 for panel in panels), default=0)
    streamed = kernel.streams
    windowed = streamed and bool(panels)  # as in a depthwise convolution, which pads each block
    # Cores are seldom equally fast, so one waits for part of another's last block.
    waiting = 0.1 if hardware.cores > 1 and node.size * node.reduce_size >= LONG_WORK else 0
    divided = hardware.cores > 1 and kernel.vector == node.axes[-1] and not kernel.batch
    shared_rows = divided * SHARED_ROW * hardware.cores / (kernel.vector.extent * node.reduce_size)

    def cost(sizes: tuple[int, ...]) -> float:
        blocks = plan | {axis.name: size for axis, size in zip(searched, sizes)}
        span = {axis: blocks[axis.name] * kernel.size(tile, axis) for axis in node.axes}
        tasks = prod(ceil_div(axis.extent, span[axis]) for axis in node.axes)
        work = (ceil_div(tasks, hardware.cores) + waiting) * prod(span.values())
        width = span[kernel.vector]
        height = prod(span.values()) // width
        held = (0 if streamed else depth * width) + height * width * (buffered + windowed)
        overflow = max(0.0, held * dtype_bytes(node.dtype) / hardware.l2_bytes - room)
        copying = copy / height + (32 if streamed else 1.5) / width
        sharing = shared_rows * (width < kernel.vector.extent)
        return work * (1 + copying + sharing + 0.2 * min(overflow, 4))

    best = min(product(*(block_sizes(kernel, tile, axis) for axis in searched)), key=cost)
    return plan | {axis.name: size for axis, size in zip(searched, best)}


def _along(nest: Nest, stage: Stage, axis: Axis, hardware: Hardware) -> Microkernel | None:
    node, reused = stage.node, analysis.reused_inputs(stage)
    operands = []
    for read in dict.fromkeys(node.reads):
        vector = _changes_by_lane(read, axis.name, hardware.lanes(node.dtype))
        operand = Operand(
            read.tensor,
            variables(read),
            vector,
            direct=not vector or analysis.is_contiguous(nest, read, axis.name),
            packable=not Pack.obstacle(node, read.tensor),
            constant=read.tensor in nest.fixed,
            reused=read.tensor in reused,
            pitches=tuple(analysis.pitch(nest, read, each.name) for each in node.axes),
        )
        if not (operand.direct or (operand.packable and (operand.reused or operand.constant))):
            return None
        operands.append(operand)
    others = [other for other in node.axes if other != axis and other.extent > 1]
    sharing = [a for a in others if any(o.vector and a.name not in o.axes for o in operands)]
    rows = tuple(sharing[-2:] or others[-1:])
    copied = all(o.reused or o.constant for o in operands if axis.name in o.axes)
    grouped = any(axis.name in o.axes and not o.vector for o in operands)
    padded = copied and not grouped and not Pad.obstacle(node)
    phases = _phases(node)
    if not all(a in rows and a.extent % phases[a.name] == 0 for a in node.axes if a.name in phases):
        phases = {}
    return Microkernel(node, hardware, axis, rows, tuple(operands), padded, tuple(phases.items()))


def _phases(node: Node) -> dict[str, int]:
    """The period of each axis in the node's conditions, if unrolling them all makes little code.

    A transposed convolution has such conditions. Unrolled, they leave only the terms that count.
    """
    assert node.body is not None
    periods: dict[str, int] = {}
    for part in walk(node.body):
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


def _slides(kernel: Microkernel, operand: Operand) -> bool:
    """Whether the vector axis is added to another in an index, so that loads are not aligned."""
    indices = [i for read in kernel.node.reads if read.tensor == operand.tensor for i in read.args]
    return any(kernel.vector.name in variables(i) and len(variables(i)) > 1 for i in indices)
