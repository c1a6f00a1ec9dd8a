"""What tasks lose by running one after another, and not each alone with its data in the cache."""

from collections.abc import Iterable

from ..ir.expr import dtype_bytes
from ..ir.graph import Graph
from ..ir.hardware import Hardware


def reload_s(calls: Iterable[tuple[Graph, int]], hardware: Hardware, bandwidth_gbs: float) -> float:
    """What the last-level cache cannot hold of all their data comes from memory in every run.

    A task that overflows the cache alone has paid for that in its own timing.
    """
    sizes = [(_touched_bytes(graph), count) for graph, count in calls]
    cached = sum(size * count for size, count in sizes if size <= hardware.l3_bytes)
    return max(0, cached - hardware.l3_bytes) / (bandwidth_gbs * 1e9)


def _touched_bytes(graph: Graph) -> int:
    """Of an embedding table, only a few rows are read."""
    touched = dict.fromkeys(graph.inputs, 0) | {name: graph[name].size for name in graph.outputs}
    for node in graph.nodes:
        for read in node.reads:
            if read.tensor in touched:
                touched[read.tensor] += node.size * node.reduce_size
    return sum(
        min(n, graph[name].size) * dtype_bytes(graph[name].dtype) for name, n in touched.items()
    )
