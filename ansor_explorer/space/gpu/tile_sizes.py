"""The sizes that the thread-tile rule offers for each axis, and those that it would pick itself."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from math import inf, prod
from typing import Any

from ...ir.expr import dtype_bytes
from ...ir.graph import Axis, Node
from ...ir.hardware import Hardware
from ...ir.sizes import ceil_div
from ...ir.spans import Span, span_of
from ..choices import divisors

Tile = tuple[int, int, int]
"""Along one axis: virtual threads, threads, and the elements of each."""

MAX_ACCUMULATORS = 128
"""For each thread. More would not stay in its registers."""

_MAX_WASTE = 1.3
_DEPTH = 16  # terms between two barriers
_RESIDENT_BLOCKS = 2  # so that one computes while another fetches

_AIMS = ((256, 64), (128, 64), (256, 32), (128, 32), (256, 16), (64, 16), (128, 8), (128, 4),
         (64, 4), (128, 2), (64, 2), (128, 1), (64, 1), (32, 1))  # fmt: skip
"""Threads in a block and results for each, from the most reuse to the most blocks."""


def is_awkward(extent: int) -> bool:
    """Whether the extent has a large prime factor, so that few useful tiles divide it."""
    return any(factor > 16 and len(divisors(factor)) == 2 for factor in divisors(extent))


@cache
def tiles(extent: int) -> tuple[Tile, ...]:
    threads = sorted({*(1 << n for n in range(9)), *(n for n in divisors(extent) if n <= 256)})
    options = [(v, t, e) for v in (1, 2, 4) for t in threads for e in (1, 2, 3, 4, 5, 6, 7, 8)]
    return tuple(tile for tile in options if _suits(prod(tile), extent))


@cache
def depths(extent: int) -> tuple[int, ...]:
    return tuple(n for n in range(1, min(extent, 64) + 1) if _suits(n, extent))


@lru_cache(maxsize=256)
def plan(node: Node, hardware: Hardware, variant: int) -> dict[str, Any]:
    """A tile for each space axis and a depth for each reduction axis.

    Variant 0 aims at the largest blocks that still give every multiprocessor one. Each size grows
    along whichever axis saves the most loads, except that a warp reads along the last axis first.
    """
    aims = [aim for aim in _AIMS if aim[0] <= hardware.max_threads_per_block] or [(1, 1)]
    first = sum(prod(aim) * hardware.cores > node.size for aim in aims)
    aims = aims[max(0, min(first, len(aims) - 4)) :]
    aim_threads, aim_results = aims[variant % len(aims)]
    extents = {axis.name: axis.extent for axis in node.axes + node.reduce_axes}
    space = [axis.name for axis in reversed(node.axes) if axis.extent > 1]
    results, threads = dict.fromkeys(extents, 1), dict.fromkeys(extents, 1)

    def block(more: Mapping[str, int]) -> dict[str, int]:
        return {axis: results[axis] * more[axis] for axis in extents}

    def legal(axis: str, count: int, each: int) -> bool:
        return (1, count, each) in tiles(extents[axis])

    for name in space:  # an index such as i // 2 gives odd tiles no one size
        even = (n for n in range(1, 9) if _bytes(node, {**extents, name: n}) < inf)
        results[name] = next((n for n in even if legal(name, 1, n)), 1)
    # Results come first, but leave enough elements for the threads.
    most = min(aim_results, max(1, node.size // aim_threads))
    _grow(results, space, most, lambda a, n: legal(a, 1, n), lambda s: _loads(node, s))

    def add_threads(axes: list[str], limit: int) -> None:
        _grow(
            threads,
            axes,
            limit,
            lambda axis, n: legal(axis, n, results[axis]),
            lambda sizes: _loads(node, block(sizes)),
        )

    add_threads(space[:1], min(hardware.warp_size // 2, aim_threads))
    add_threads(space, limit := aim_threads)
    while prod(threads.values()) < hardware.warp_size and limit < hardware.max_threads_per_block:
        # The factors that are left, such as 5, overshoot the aim. Part of a warp would be worse.
        add_threads(space, limit := min(2 * limit, hardware.max_threads_per_block))

    sizes, room = block(threads), hardware.shared_bytes_per_block // _RESIDENT_BLOCKS
    sizes |= {axis.name: axis.extent for axis in node.reduce_axes}

    def fitting(axis: Axis, most: float) -> list[int]:
        return [n for n in depths(axis.extent) if _bytes(node, {**sizes, axis.name: n}) < most]

    for axis in node.reduce_axes:  # the shallowest slices that all have one size
        sizes[axis.name] = min(fitting(axis, inf), default=1)
    for axis in reversed(node.reduce_axes):
        others = prod(sizes[other.name] for other in node.reduce_axes if other != axis)
        deeper = [n for n in fitting(axis, room + 1) if n * others <= _DEPTH]
        sizes[axis.name] = max(deeper, default=sizes[axis.name])
    chosen = {axis.name: _strided(threads[axis.name], results[axis.name]) for axis in node.axes}
    return chosen | {axis.name: sizes[axis.name] for axis in node.reduce_axes}


def _suits(size: int, extent: int) -> bool:
    if extent % size == 0:
        return True
    round_number = size & (size - 1) == 0
    return round_number and is_awkward(extent) and _waste(size, extent) <= _MAX_WASTE


def _waste(size: int, extent: int) -> float:
    return ceil_div(extent, size) * size / extent


def _strided(threads: int, results: int) -> Tile:
    """Two runs of 4 elements spare shared memory the bank conflicts of one run of 8."""
    return (2, threads, 4) if results == 8 else (1, threads, results)


def _grow(
    sizes: dict[str, int],
    axes: list[str],
    limit: int,
    legal: Callable[[str, int], bool],
    cost: Callable[[dict[str, int]], float],
) -> None:
    """Enlarge one size at a time, the one that costs least, until their product meets the limit."""
    while True:
        room, steps = limit // prod(sizes.values()), []
        for axis in axes:
            larger = [n for n in range(sizes[axis] + 1, sizes[axis] * room + 1) if legal(axis, n)]
            doubled = [n for n in larger if n == 2 * sizes[axis]]
            steps += [{**sizes, axis: n} for n in (doubled or larger)[:1]]
        best = min(steps, key=cost, default=None)
        if best is None or cost(best) == inf:
            return
        sizes.update(best)


def _loads(node: Node, sizes: Mapping[str, int]) -> float:
    """The bytes that a tile reads for each of its useful results, over the whole reduction."""
    whole = {**sizes, **{axis.name: axis.extent for axis in node.reduce_axes}}
    useful = prod(sizes[a.name] / _waste(sizes[a.name], a.extent) for a in node.axes)
    return _bytes(node, whole) / useful


def _bytes(node: Node, sizes: Mapping[str, int]) -> float:
    """What a tile reads of its operands; infinite if that changes from one tile to the next."""
    axes = {
        a.name: Span({("tile", a.name): n * (n < a.extent)}, 0, n - 1)
        for a in node.axes + node.reduce_axes
        for n in [sizes[a.name]]
    }
    total = 0.0
    for read in dict.fromkeys(node.reads):
        spans = [span_of(index, axes, 1) for index in read.args]
        if any(span.ragged and span.shifts for span in spans):
            return inf
        total += prod(span.width for span in spans) * dtype_bytes(read.dtype)
    return total
