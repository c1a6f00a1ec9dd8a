"""What is this program? Its loops, the facts that decide its speed, and how its trial went."""

from ...errors import Error
from ...ir.nest import Nest
from ...journal.checks import checked_nest
from ...journal.events import TrialMeasured
from ...journal.state import path_to
from .. import anatomy, listing
from ..units import decided
from . import Json, Scene, view
from .code import sources
from .tables import TABS


@view
def program(scene: Scene, trial: int) -> Json:
    measured = scene.trial(trial)
    found: Json = {
        "lines": [],
        "missing": "",
        "facts": [],
        "sources": [],
        "tables": [],
        "decisions": [{"name": n, "value": decided(v)} for n, v in measured.decisions.items()],
        "parents": measured.parents,
        "error": measured.error,
        "spread": measured.spread,
        "disturbed": measured.disturbed,
        "outputError": measured.output_error,
    }
    try:
        nest, hardware = scene.state.nest_of(measured), scene.hardware(measured)
    except Error as error:
        return found | {"missing": str(error)}
    return found | {
        "lines": listing.lines(nest, hardware, sketch_nest(scene, measured)),
        "facts": anatomy.as_json(anatomy.facts(nest, hardware)) if hardware else [],
        "sources": sources(scene, measured),
        "tables": list(TABS),
    }


def sketch_nest(scene: Scene, trial: TrialMeasured) -> Nest | None:
    """The nest with blanks that the trial filled in, if the run knows it."""
    tree = scene.state.tree_of(trial)
    leaf = next((node for node in tree if node.sketch == trial.sketch), None)
    if leaf is None or trial.origin == "imported":
        return None
    steps = tuple(step for node in path_to(tree, leaf) for step in node.steps)
    graph = scene.state.graph_of(trial.task)
    return scene.remember(("sketch", id(leaf)), lambda: checked_nest(graph, steps))


@view
def untuned(scene: Scene, task: int) -> list[Json]:
    """The same facts about the naive nest, to set a program against."""
    track = scene.track(task)
    search, nest = scene.state.search_on(track.target), Nest.naive(scene.state.graph_of(track.task))
    on_cpu = search and search.hardware.kind == "cpu"  # a GPU cannot run the naive nest
    return anatomy.as_json(anatomy.facts(nest, search.hardware)) if search and on_cpu else []
