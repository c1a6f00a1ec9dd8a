"""How did we get these sketches? The shape of the derivation, beside the compute graph."""

from msgspec.structs import replace

from ...ir import printing
from ...ir.graph import Graph
from ...ir.nest import Nest
from ...journal.events import TreeNode
from ...journal.state import Track
from ..listing import Json
from ..registry import view
from ..scene import Scene


@view
def tree(scene: Scene, task: int) -> Json:
    track = scene.track(task)
    names = scene.sketch_names(track)
    graph = scene.state.tasks[track.task].graph
    nodes = [
        {
            "parent": parent,
            "rule": rule_name(node),
            "stage": node.stage,
            "label": node.label,
            "sketch": names.get(node.sketch),
        }
        for node, parent in drawn(track)
    ]
    return {"nodes": nodes, "graph": _graph(graph) if graph else []}


def rule_name(node: TreeNode) -> str:
    return "naive" if node.parent is None else node.rule


def drawn(track: Track) -> list[tuple[TreeNode, int | None]]:
    """The nodes worth drawing, each with its parent's position in this list.

    An only child that added no step, as when a rule passes over an input, merges into its parent.
    """
    children = [0] * len(track.tree)
    for node in track.tree[1:]:
        children[node.parent or 0] += 1
    kept: list[tuple[TreeNode, int | None]] = []
    positions: dict[int | None, int] = {}
    for node in track.tree:
        if node.parent is not None and not node.steps and children[node.parent] == 1:
            at = positions[node.id] = positions[node.parent]
            above, parent = kept[at]
            kept[at] = replace(above, id=node.id, sketch=node.sketch), parent
        else:
            positions[node.id] = len(kept)
            kept.append((node, positions.get(node.parent)))
    return kept


def _graph(graph: Graph) -> list[Json]:
    nest = Nest.naive(graph)
    return [
        {
            "name": stage.name,
            "shape": "×".join(map(str, stage.node.shape)) or "scalar",
            "formula": printing.statement(nest, stage) if stage.has_loops else "",
            "reads": sorted({nest.index(read.tensor) for read in stage.node.reads}),
        }
        for stage in nest.stages
    ]
