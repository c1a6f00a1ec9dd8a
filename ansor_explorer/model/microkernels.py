"""The analytic model's ranking of what the register-tile rule finds legal: axes, tiles, blocks.

This is the reasoning of GotoBLAS and BLIS. The tile should keep the arithmetic units busy, a pass
over the reduction should fit the L1 cache, and a block the L2 cache.
"""

from collections import Counter
from functools import cache
from itertools import product
from math import prod

import numpy as np

from ..ir.expr import dtype_bytes
from ..ir.graph import Axis
from ..ir.hardware import PAGE
from ..ir.sizes import ceil_div
from ..space.cpu.microkernel import Blocks, Microkernel, Tile, legal_blocks, legal_tiles
from . import cpu

_LONG_WORK = 1 << 24  # terms from which small blocks pay: a faster core can take more of them
_FETCH, _PACK = 3, 16  # scalar multiply-adds for an element of a constant panel, and of another
_REREAD, _STREAM = 1.5, 32  # and for starting a row of a block again, in cache and in memory


def worth_trying(kernels: list[Microkernel]) -> list[Microkernel]:
    """The first of them, and the best of the others if it is clearly better."""

    def merit(kernel: Microkernel) -> float:
        unaligned = any(panel.slides for panel in kernel.panels) and not kernel.streams
        return max(_efficiencies(kernel).values()) * 0.85**unaligned / (1 + _copying(kernel))

    better = [kernel for kernel in kernels[1:] if merit(kernel) > 1.05 * merit(kernels[0])]
    return [kernels[0], *sorted(better, key=merit)[-1:]]


def _copying(kernel: Microkernel) -> float:
    """The cost of the packs that it cannot do without, as a share of its arithmetic."""
    node, packed = kernel.node, (o for o in kernel.operands if not (o.direct or o.constant))
    axes = node.axes + node.reduce_axes
    return sum(_PACK / prod(a.extent for a in axes if a.name not in o.axes) for o in packed)


def best_tiles(kernel: Microkernel) -> list[Tile]:
    """The tiles that waste little, the most promising first."""
    efficiency, seen, merit = _efficiencies(kernel), Counter[int](), {}
    ranked = sorted(efficiency, key=efficiency.__getitem__, reverse=True)
    for tile in ranked:  # tiles of one width behave alike, so other widths move up
        merit[tile] = efficiency[tile] - 0.01 * seen[tile[-1]]
        seen[tile[-1]] += 1
    good = (tile for tile in efficiency if efficiency[tile] >= 0.7 * efficiency[ranked[0]])
    return sorted(good, key=merit.__getitem__, reverse=True)


@cache
def _efficiencies(kernel: Microkernel) -> dict[Tile, float]:
    """The share of the core's peak that each tile could reach, together with its tails."""
    tiles = legal_tiles(kernel)
    periods = np.array([[kernel.period(axis)] for axis in kernel.tiled])
    extents = np.array([[axis.extent] for axis in kernel.tiled]) // periods
    sizes = np.array(tiles).T // periods  # (axis, tile)
    whole, rest = np.divmod(extents, sizes)
    tails = np.maximum(rest, 1)
    if kernel.padded:
        tails[-1] = sizes[-1]
    cycles = sum(
        np.where(last, rest > 0, whole).prod(0) * _step(kernel, np.where(last, tails, sizes))
        for last in np.array([*product((False, True), repeat=len(sizes))])[..., None]
    )
    # A narrower tail leaves the operands without a layout in panels.
    ragged = (rest[-1] > 0) & (not kernel.padded and not kernel.streams)
    flaws = 0.995 ** (rest > 0).sum(0) * 0.9**ragged * 0.85 ** _crowded(kernel, sizes)
    shares = extents.prod() / kernel.lanes / cpu.PORTS / cycles * flaws
    return dict(zip(tiles, shares.round(9)))  # a tie goes to the smaller tile, not to rounding


def _step(kernel: Microkernel, sizes: np.ndarray) -> np.ndarray:
    """The cycles of one step of the reduction, in tiles of these sizes."""
    hardware, rows, width = kernel.hardware, sizes[:-1], sizes[-1]
    if (entry := kernel.matrix) and entry.shape:  # loading a register takes about as long
        down, across = ceil_div(rows[-1], entry.shape.rows), ceil_div(width, entry.shape.lanes)
        return (down * across + (down + across) / 2) * entry.cycles / entry.shape.words
    whole, odd = np.divmod(width, kernel.lanes)
    vectors = whole + np.where(width < kernel.vector.extent, odd, np.bitwise_count(odd))
    results, evicted = rows.prod(0) * vectors, 0
    loads = sum(
        rows[[axis.name in operand.axes for axis in kernel.rows]].prod(0) * vectors**operand.vector
        for operand in kernel.operands
    )
    if window := kernel.window:  # most inputs of one step stay in registers for the next
        inputs = results if window.vector else rows.prod(0)
        kept = inputs - inputs // rows[-1]
        loads = loads - kept * (1 - 1 / kernel.node.reduce_axes[-1].extent)
        evicted = np.maximum(0, results + kept + vectors - hardware.vector_registers)
    # Panels come from the L2 cache, a little below its peak, and a vector no sooner than a line.
    lines = len(kernel.panels) * vectors
    fetching = cpu.fill_cycles("L1", lines * hardware.cache_line_bytes) * 9 / 8
    busy = sum(cpu.body_cycles(results, 1, loads).values())
    busy = np.maximum(busy, fetching) + evicted / cpu.PORTS
    if kernel.streams:  # memory is best read in few runs, of whole lines
        narrow = width * dtype_bytes(kernel.node.dtype) < hardware.cache_line_bytes
        busy *= 1.1**narrow * 1.15 ** (rows[:-1].prod(0) > 1)
    # Of tiles that keep the ports equally busy, the one that loads and fetches less does better.
    busy += 0.03 * loads + fetching / (60 if hardware.fetches_panels else 30)
    return busy + cpu.LOOP / 4  # the reduction is unrolled up to four times


def _crowded(kernel: Microkernel, sizes: np.ndarray) -> np.ndarray:
    """Whether the rows that are broadcast leave a panel under two ways of the L1 cache."""
    crowded, line = np.zeros(sizes.shape[1], bool), kernel.hardware.cache_line_bytes
    for operand in (each for each in kernel.operands if not (each.vector or kernel.matrix)):
        pitches = np.array(operand.pitches, int)[:, None] * (sizes[:-1] > 1)
        rows = np.where(pitches, sizes[:-1], 1).prod(0)
        taken = cpu.bytes_taken(rows, line, np.gcd.reduce(pitches), line)
        crowded |= taken > kernel.hardware.l1_bytes - 2 * PAGE
    return crowded


def best_depth(kernel: Microkernel, tile: Tile, axis: Axis) -> float:
    """The steps of a reduction axis over which one tile's operands fill the L1 cache."""
    step = sum(tile) * dtype_bytes(kernel.node.dtype) * (kernel.node.reduce_size // axis.extent)
    return kernel.hardware.l1_bytes / step


@cache
def best_blocks(kernel: Microkernel, tile: Tile, depth: int, room: float) -> Blocks:
    """Tiles in a block that fits `room` times the L2 cache, shares work evenly and packs little.

    `depth` is how much of the reduction is done in one pass.
    """
    hardware, node, vector = kernel.hardware, kernel.node, kernel.vector
    lead = max(kernel.free, key=lambda axis: min(axis.extent, 4), default=vector)
    inner = {*node.axes[node.axes.index(lead) :]} - {*kernel.batch}
    fixed = {a: legal_blocks(kernel, tile, a)[-1] if a in inner else 1 for a in node.axes}
    searched = [axis for axis in node.axes if axis in (lead, vector)]
    packing = max((_FETCH if panel.constant else _PACK for panel in kernel.panels), default=0)
    # Results are kept between passes, and a depthwise convolution pads each block of its input.
    buffers = (depth < node.reduce_size) + (kernel.streams and bool(kernel.panels))
    # Cores are seldom equally fast, so one waits for part of another's last block.
    waiting = 0.1 * (hardware.cores > 1 and node.size * node.reduce_size >= _LONG_WORK)
    row_cycles = vector.extent * node.reduce_size / kernel.lanes / cpu.PORTS
    sharers = (hardware.cores - 1) * (vector == node.axes[-1] and not kernel.batch)

    def cost(blocks: Blocks) -> float:
        span = {axis: blocks[axis] * kernel.size(tile, axis) for axis in node.axes}
        tasks = prod(ceil_div(axis.extent, span[axis]) for axis in node.axes)
        width = span.pop(vector)
        height = prod(span.values())
        held = width * (depth * (not kernel.streams) + height * buffers) * dtype_bytes(node.dtype)
        extra = packing / height + (_STREAM if kernel.streams else _REREAD) / width
        extra += (width < vector.extent) * sharers * cpu.SHARED_ROW / row_cycles
        extra += 0.2 * min(max(held / hardware.l2_bytes - room, 0), 4)
        return (ceil_div(tasks, hardware.cores) + waiting) * (height * width) * (1 + extra)

    options = product(*(legal_blocks(kernel, tile, axis) for axis in searched))
    return min((fixed | dict(zip(searched, sizes)) for sizes in options), key=cost)
