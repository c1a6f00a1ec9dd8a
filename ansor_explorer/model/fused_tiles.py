"""The analytic model's ranking of the tiles of a fused group.

A small tile recomputes its halo, reads short runs and reuses little. A large one leaves the cache,
and the threads with unequal shares.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from ..ir.bounds import Bounds
from ..ir.expr import dtype_bytes
from ..ir.graph import Axis, Node
from ..ir.hardware import Hardware
from ..ir.indices import element
from ..ir.sizes import ceil_div
from ..ir.spans import Span, span_of
from ..space.cpu.groups import Group
from ..space.cpu.inlining import operations
from . import cpu

_MOST_SHAPES, _KEPT = 20_000, 48
_ROW, _TILE = 6, 60  # cycles to start a stage's row, and its tile
_RUN = 60  # cycles until the prefetcher has picked up a run of memory


@lru_cache(maxsize=256)
def best_tiles(group: Group, hardware: Hardware) -> list[tuple[int, ...]]:
    """The best for each of several amounts of cache, then the second best for each, and so on."""
    options = [_sizes(axis) for axis in group.cut]
    while prod(map(len, options)) > _MOST_SHAPES:
        longest = max(options, key=len)
        longest[1:-1] = longest[2:-1:2]
    tiles = np.array([*product(*options)]).T
    cycles, held = _costs(group, hardware, tiles)
    ranked = []
    for room in hardware.l2_bytes // 2, hardware.l1_bytes, hardware.l2_bytes // 8:
        spilling = cycles * (1 + 0.1 * np.log2(np.maximum(held / room, 1)))
        best = np.argsort(spilling, kind="stable")[:_KEPT]
        ranked.append(best[np.isfinite(spilling[best]) & (spilling[best] <= 1.5 * spilling.min())])
    order = (each[n] for n in range(_KEPT) for each in ranked if n < len(each))
    return [tuple(tiles[:, at].tolist()) for at in dict.fromkeys(order)][:_KEPT]


def _sizes(axis: Axis) -> list[int]:
    """Powers of two, which suit vectors and masks, and the whole."""
    powers = [1 << n for n in range(axis.extent.bit_length()) if 1 << n < axis.extent]
    return [*powers, axis.extent]


def _costs(group: Group, hardware: Hardware, tiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each size of tile: the cycles of the whole group, and the bytes that a tile holds."""
    bounds = group.bounds(tiles)
    nest, cycles, held = bounds.nest, np.zeros(tiles.shape[1]), np.zeros(tiles.shape[1])
    for node, widths in _regions(group, bounds):
        elements, lanes = prod(widths), hardware.lanes(node.dtype)
        size, computed = (
            elements * dtype_bytes(node.dtype),
            node.name in (group.root, *group.members),
        )
        if computed:
            rows = [width for width, n in zip(widths, node.shape) if n > 1 and not node.reducer]
            row, work = rows[-1] if rows else elements, operations(nest.body(node.name))
            vectors = np.ceil(row / lanes) if rows else row * node.reduce_size / lanes
            cycles += _TILE + elements / row * (vectors * work / cpu.ISSUE + _ROW)
        if computed and node.name not in nest.graph.params:
            held += size
            continue
        run, whole = np.ones(1), 1
        for width, n in zip(widths[::-1], node.shape[::-1]):
            run, whole = np.where(run == whole, run * width, run), whole * n
        runs = elements / run
        cycles += cpu.fill_cycles("L2", size + runs * hardware.cache_line_bytes) + runs * _RUN
        held += size / 4 * (node.name != group.root)  # some of it is read again
    count = prod(ceil_div(axis.extent, size) for axis, size in zip(group.cut, tiles))
    whole_tiles = prod(axis.extent / size for axis, size in zip(group.cut, tiles))
    turns = np.maximum(whole_tiles / hardware.cores, ceil_div(count, hardware.cores) - 0.5)
    cycles = cycles * (np.maximum(turns, 1) + 0.25 * (hardware.cores > 1))  # a core waits a little
    return np.where(bounds.ragged, np.inf, cycles), held


def _regions(group: Group, bounds: Bounds) -> Iterator[tuple[Node, list[np.ndarray]]]:
    """The widths of all that one tile touches. `X[i, j]` and `X[j, i]` are two regions."""
    nest, stages = bounds.nest, (group.root, *group.members)
    fixed = {(group.root, f"{axis.name}.0") for axis in group.cut}
    regions: dict[object, tuple[Node, list[Span]]] = {}
    for name in stages:
        axes, outside = bounds.spans(name, fixed), nest.regions_read(name)
        for read in element(nest[name].node), *(r for r in outside if r.tensor not in stages):
            node = nest[read.tensor].node
            spans = [span_of(index, axes, n) for index, n in zip(read.args, node.shape)]
            key = node.name, *(frozenset(span.shifts) for span in spans)
            known = regions.get(key, (node, spans))[1]
            regions[key] = node, [a.union(b, n) for a, b, n in zip(known, spans, node.shape)]
    for node, spans in regions.values():
        yield node, [np.minimum(span.width, n) * 1.0 for span, n in zip(spans, node.shape)]
