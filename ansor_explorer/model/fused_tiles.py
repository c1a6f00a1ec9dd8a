"""The analytic model's ranking of the tiles of a fused group.

A small tile recomputes its halo, reads short runs and reuses little. A large one leaves the cache,
and the threads with unequal shares.
"""

from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from ..ir.expr import dtype_bytes
from ..ir.graph import Axis
from ..ir.hardware import Hardware
from ..ir.sizes import ceil_div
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
    nest, stages = bounds.nest, (group.root, *group.members)
    root, ones = nest[group.root], np.ones(tiles.shape[1])
    fixed = {(root.name, f"{axis.name}.0") for axis in group.cut}
    cycles, held = _TILE * len(stages) * ones, 0 * ones
    for tensor in dict.fromkeys([*stages, *(r.tensor for s in stages for r in nest.reads(s))]):
        node = nest[tensor].node
        spans = bounds.region(tensor, [tensor] if tensor in stages else stages, fixed)
        widths = [np.minimum(span.width, n) * ones for span, n in zip(spans, node.shape)] or [ones]
        size = prod(widths) * dtype_bytes(node.dtype)
        if tensor in stages:
            lanes, real = (
                hardware.lanes(node.dtype),
                [w for w, n in zip(widths, node.shape) if n > 1],
            )
            width = real[-1] if real and not node.reduce_axes else prod(widths)
            vectors = np.ceil(width / lanes) if not node.reduce_axes else width / lanes
            each = operations(nest.body(tensor)) * node.reduce_size / cpu.ISSUE
            cycles += prod(widths) / width * (vectors * each + _ROW)
        if tensor in stages and tensor not in nest.graph.params:
            held += size
            continue
        run, whole = ones, ones
        for width, n in zip(widths[::-1], node.shape[::-1]):
            run, whole = np.where(run == whole, run * width, run), whole * n
        runs, line = prod(widths) / run, hardware.cache_line_bytes
        cycles += cpu.fill_cycles("L2", size + runs * line) + runs * _RUN
        held += size / 4 * (tensor != root.name)
    count = prod(ceil_div(axis.extent, size) for axis, size in zip(group.cut, tiles))
    whole_tiles = prod(axis.extent / size for axis, size in zip(group.cut, tiles))
    turns = np.maximum(whole_tiles / hardware.cores, ceil_div(count, hardware.cores) - 0.5)
    cycles = cycles * (np.maximum(turns, 1) + 0.25 * (hardware.cores > 1))  # a core waits a little
    return np.where(bounds.ragged, np.inf, cycles), held
