"""How fast could it be? The machine's two ceilings, and the workload's arithmetic intensity."""

from ...errors import Error
from ...ir.expr import dtype_bytes
from . import Json, Scene, view


@view
def roofline(scene: Scene, task: int) -> Json:
    track = scene.track(task)
    machine = scene.state.rooflines.get(track.target)
    if machine is None or min(machine.peak_gflops, machine.bandwidth_gbs) <= 0:
        yet = " yet" if scene.state.is_live else " for this run"
        raise Error(f"The machine's peak arithmetic and bandwidth have not been measured{yet}.")
    graph = scene.state.graph_of(track.task)
    if not graph.flops:
        raise Error("This workload only moves data, so it has no place on a roofline.")
    moved = sum(graph[name].size * dtype_bytes(graph[name].dtype) for name in graph.params)
    roof = {"peak": machine.peak_gflops, "bandwidth": machine.bandwidth_gbs}
    return roof | {"intensity": graph.flops / moved}
