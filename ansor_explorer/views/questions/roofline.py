"""How fast could it be? The machine's two ceilings, and the workload's arithmetic intensity."""

from ...errors import Error
from ...ir.graph import Graph
from ...ir.open_sizes import flops, moved_bytes
from ...journal.events import RooflineMeasured
from . import Json, Scene, view


@view
def roofline(scene: Scene, task: int) -> Json:
    track = scene.track(task)
    graph = scene.state.graph_of(track.task)
    if not graph.flops:
        raise Error("This workload only moves data, so it has no place on a roofline.")
    search = scene.state.search_on(track.target)
    if not (track.target in scene.state.rooflines or (search and search.hardware.kind == "cpu")):
        raise Error("Peak arithmetic and bandwidth are measured only on CPUs.")
    if track.target not in scene.state.rooflines and scene.measure_peaks:
        scene.measure_peaks(track)
    machine = scene.state.rooflines.get(track.target)
    if machine is None or min(machine.peak_gflops, machine.bandwidth_gbs) <= 0:
        yet = " yet" if scene.state.is_live else " for this run"
        raise Error(f"The machine's peak arithmetic and bandwidth have not been measured{yet}.")
    return roofs(machine, graph) | {"intensity": intensity(graph)}


def roofs(machine: RooflineMeasured, graph: Graph | None) -> Json:
    peak, unit = machine.peak_for(graph) if graph else (machine.peak_gflops, "float32")
    return {"peak": peak, "unit": unit, "bandwidth": machine.bandwidth_gbs}


def intensity(graph: Graph) -> float:
    """Operations for each byte, if every input and output is moved once."""
    return flops(graph) / moved_bytes(graph)
