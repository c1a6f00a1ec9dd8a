"""How did we get these sketches? The shape of the derivation, beside the compute graph."""

from collections import Counter

from msgspec.structs import replace

from ...ir import printing
from ...ir.graph import Graph
from ...ir.nest import Nest
from ...journal.events import TreeNode
from ...journal.state import Track
from . import Json, Scene, view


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

    An only child merges into its parent if it added no step, as when a rule passes over an input,
    or if it only applies the parent's rule to one more stage.
    """
    children = Counter(node.parent for node in track.tree)
    kept: list[tuple[TreeNode, int | None]] = []
    positions: dict[int | None, int] = {}
    for node in track.tree:
        at = positions.get(node.parent)
        if at is not None and children[node.parent] == 1:
            above, parent = kept[at]
            repeats = (node.rule, node.label) == (above.rule, above.label)
            if repeats or not node.steps:
                stage = f"{above.stage}, {node.stage}" if node.steps else above.stage
                kept[at] = replace(above, id=node.id, stage=stage, sketch=node.sketch), parent
                positions[node.id] = at
                continue
        positions[node.id] = len(kept)
        kept.append((node, at))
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
