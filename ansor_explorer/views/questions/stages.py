"""What became of each stage? Where it is computed, how much of it is kept, and how often."""

from collections.abc import Iterator
from math import prod

from ...ir.bounds import Bounds
from ...journal.events import TrialMeasured
from ..anatomy import enclosing
from ..units import size
from . import Scene
from .tables import tab


@tab
def stages(scene: Scene, trial: TrialMeasured) -> Iterator[dict[str, str]]:
    """A producer inside its consumer's loop needs a buffer only for one iteration of that loop."""
    nest = scene.state.nest_of(trial)
    bounds = Bounds(nest)
    for stage in (stage for stage in nest.stages if not stage.node.is_input):
        row = {"stage": stage.name, "computed": "inlined", "buffer": "–", "updates a call": "–"}
        if stage.has_loops:
            row["buffer"] = size(bounds.buffer_bytes(stage))
            row["computed"] = "ahead of time"
        if stage.has_loops and stage.name not in nest.precomputed:
            around = [each for each in enclosing(bounds, stage) if each[0] != stage.name]
            row["computed"] = f"in {around[-1][1].name} of {around[-1][0]}" if around else "whole"
            most = "up to " if nest.needed.get(stage.name) else ""  # masked blocks are skipped
            row["updates a call"] = f"{most}{prod(n for *_, n in enclosing(bounds, stage)):,}"
        yield row
