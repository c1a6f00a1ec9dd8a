"""The sizes at which a program with open sizes is most likely to be wrong: around its tiles."""

from collections import defaultdict
from contextlib import suppress
from itertools import accumulate
from operator import mul

from ..errors import Error
from ..ir.expr import Expr
from ..ir.formulas import Open, sizes_in, value_of
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..ir.open_sizes import Sizes, at, points
from ..ir.valid_sizes import check_sizes

_MOST = 12  # of one program
_MOST_WORK = 2  # times that of the largest typical size: a tile may be far longer than any call


def edge_sizes(nest: Nest, hardware: Hardware) -> list[dict[str, int]]:
    """The least sizes, and those that end just before, at and just after the end of a tile.

    Several sizes go through their edges side by side, so a few checks have them all.
    """
    graph, edges = nest.graph, defaultdict[str, set[int]](set)
    least = _least(graph)
    for extent, length in _tiles(nest, hardware):
        for name in sizes_in(extent):
            edges[name].update(_reaching(extent, length + step, name, least) for step in (-1, 0, 1))
    lists = {name: sorted({n, n + 1, *edges[name]}) for name, n in least.items()}
    count = max(map(len, lists.values()))
    found = [{name: each[n % len(each)] for name, each in lists.items()} for n in range(count)]
    most = max(_MOST_WORK * max(_work(graph, sizes) for sizes in points(graph)), 1 << 20)
    found = [sizes for sizes in found if _is_valid(graph, sizes) and _work(graph, sizes) <= most]
    found = found[:2] + found[2:][::-1][:: 1 + len(found) // _MOST]
    for other in nest.others:
        for name in sizes_in(other.extent):
            ends = (_reaching(other.extent, other.up_to + step, name, least) for step in (0, 1))
            found += [sizes for n in ends if _is_valid(graph, sizes := least | {name: n})]
        found += edge_sizes(other.nest, hardware)
    return [*{tuple(sizes.items()): sizes for sizes in found}.values()]


def _tiles(nest: Nest, hardware: Hardware) -> set[tuple[Expr, int]]:
    """Each open extent, with the length of each tile or vector along it."""
    found = set()
    for stage in nest.computed:
        for axis in stage.node.axes + stage.node.reduce_axes:
            own = [t for t in stage.tilings if axis.name in stage.axes_of(t.source)]
            lengths = [n for tiling in own for n in accumulate(tiling.lengths[::-1], mul)]
            vectors = (loop.parts for loop in stage.loops if loop.annotation == "vectorize")
            if any(axis.name in stage.axes_of(parts) for parts in vectors):
                lengths.append(hardware.lanes(stage.node.dtype) * stage.interleaved)
            if isinstance(axis.length, Open):
                found |= {(axis.length.expr, n) for n in (1, *lengths) if isinstance(n, int)}
    return found


def _reaching(extent: Expr, length: int, name: str, least: Sizes) -> int:
    """The first value of one size at which an extent has this length."""
    low, high = least[name], 1 << 20
    while low < high:
        middle = (low + high) // 2
        reached = value_of(extent, {**least, name: middle}) >= length
        low, high = (low, middle) if reached else (middle + 1, high)
    return low


def _least(graph: Graph) -> dict[str, int]:
    sizes = points(graph)[0]
    for name, typical in sizes.items():
        smaller = (sizes | {name: n} for n in range(1, min(typical, 64)))
        sizes = next((each for each in smaller if _is_valid(graph, each)), sizes)
    return sizes


def _is_valid(graph: Graph, sizes: Sizes) -> bool:
    with suppress(Error):
        check_sizes(graph, sizes)
        return all(node.size * node.reduce_size for node in at(graph, sizes).nodes)
    return False


def _work(graph: Graph, sizes: Sizes) -> int:
    return sum(node.size * node.reduce_size for node in at(graph, sizes).nodes)
