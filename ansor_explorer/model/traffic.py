"""What tasks lose by running one after another, and not each alone with its data in the cache."""

from collections.abc import Iterable
from math import hypot

from ..ir.expr import dtype_bytes
from ..ir.graph import Graph
from ..ir.hardware import Hardware

Calls = Iterable[tuple[Graph, int, float]]
"""Each task, how often it is called, and its seconds alone."""

_READING = 2 / 3  # of the measured bandwidth, which counts a line as it comes and as it goes back


def reload_s(calls: Calls, hardware: Hardware, bandwidth_gbs: float) -> float:
    """Weights that overflow the last-level cache together come from memory in every run.

    That overlaps a task's own work in part. One that overflows the cache alone has paid already.
    """
    tasks = [(_weights_bytes(graph), count, seconds) for graph, count, seconds in calls]
    if sum(size * count for size, count, _ in tasks) <= hardware.l3_bytes:
        return 0.0
    return sum(
        count * (hypot(seconds, size / (_READING * bandwidth_gbs * 1e9)) - seconds)
        for size, count, seconds in tasks
        if size <= hardware.l3_bytes
    )


def _weights_bytes(graph: Graph) -> int:
    """Of an embedding table, only a few rows are read."""
    touched = dict.fromkeys(graph.constants, 0)
    for node in graph.nodes:
        for read in node.reads:
            if read.tensor in touched:
                touched[read.tensor] += node.size * node.reduce_size
    return sum(
        min(n, graph[name].size) * dtype_bytes(graph[name].dtype) for name, n in touched.items()
    )
