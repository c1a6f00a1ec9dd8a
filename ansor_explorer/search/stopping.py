"""When more trials of a task can gain nothing. Not in the paper."""

from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.open_sizes import flops, moved_bytes
from ..journal.events import RooflineMeasured
from ..journal.state import LEAST_NOISE
from .task import TaskSearch

PATIENCE, PATIENCE_AT_THE_LIMIT = 400, 36
"""How many trials in a row must have gained nothing."""

GAIN = 0.02


def settled(task: TaskSearch, peaks: RooflineMeasured | None, hardware: Hardware) -> str:
    """Why to stop, if there is a reason."""
    if (best := task.track.best) is None:
        return ""
    near = (lead for lead in task.track.course if lead.latency_s < (1 + GAIN) * best.latency_s)
    found = next(near).trial
    since = sum(trial > found for trial in task.measured)
    if peaks and since >= PATIENCE_AT_THE_LIMIT:
        for limit, seconds in _limits(task.graph, peaks, hardware).items():
            # Well past a limit, the program has found a way around it, and others may be better.
            if abs((share := seconds / best.latency_s) - 1) <= LEAST_NOISE:
                first = ", as its first trial was" * (found == task.track.leads[0].trial)
                return f"its best is at {share:.0%} of this machine's {limit}{first}."
    if since >= max(PATIENCE, 0.75 * len(task.measured)):
        return f"its last {since:,} trials have gained less than {GAIN:.0%}."
    return ""


def _limits(graph: Graph, peaks: RooflineMeasured, hardware: Hardware) -> dict[str, float]:
    """The seconds that the definition's arithmetic takes at least, and its data from memory."""
    limits = {}
    if all(graph[name].dtype == "float32" for name in graph.params):
        limits["peak arithmetic"] = flops(graph) / peaks.peak_gflops / 1e9
    moved = moved_bytes(graph)
    if moved > hardware.l3_bytes:
        limits["memory bandwidth"] = moved / peaks.bandwidth_gbs / 1e9
    return limits
