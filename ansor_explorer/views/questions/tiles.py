"""What does it do to memory? How the heaviest stage moves through its tensors, loop by loop."""

from math import log, prod

from ...errors import Error
from ...ir.bounds import Bounds
from ...ir.expr import dtype_bytes
from ...ir.instructions import instruction_of
from ...ir.nest import BLOCKS
from ..anatomy import enclosing, heaviest
from ..listing import fits
from . import Json, Scene, view

_MOST_TENSORS = 4
_WATCHABLE_ITERATIONS = 24


@view
def tiles(scene: Scene, trial: int) -> Json:
    measured = scene.trial(trial)
    nest, hardware = scene.state.nest_of(measured), scene.hardware(measured)
    bounds, stage = Bounds(nest), heaviest(nest)
    levels = [
        ((owner, part), loop.annotation)
        for owner, loop, _ in enclosing(bounds, stage)
        for part in loop.parts
        if bounds.extents[owner, part] > 1
    ]
    if not levels:
        raise Error(f"{stage.name} has no loops, so there is no walk to show.")
    keys = [key for key, _ in levels]
    operands = dict.fromkeys(read.tensor for read in nest.reads(stage.name))
    tensors = []
    touched = [0] * len(keys)
    for name in [*(x for x in operands if x != stage.name), stage.name]:  # a scan reads itself
        node = nest[name].node
        regions = [bounds.region(name, [stage.name], keys[: n + 1]) for n in range(len(keys))]
        tiles = [[int(min(s.width, n)) for s, n in zip(region, node.shape)] for region in regions]
        touched = [old + prod(tile) * dtype_bytes(node.dtype) for old, tile in zip(touched, tiles)]
        tensor = {
            "name": name,
            "shape": node.shape,
            "written": name == stage.name,
            "fold": _squarest_fold(node.shape),
            "origin": [int(span.low) for span in regions[-1]],
            "moves": [[int(span.shifts.get(key, 0)) for span in regions[-1]] for key in keys],
            "tiles": tiles,
        }
        tensors.append(tensor)
    loops = [
        {
            "name": key[1],
            "extent": int(bounds.extents[key]),
            "annotation": annotation,
            "bytes": count,
            "fits": fits(count, hardware) if hardware else "",
        }
        for (key, annotation), count in zip(levels, touched)
    ]
    shown = [*tensors[:-1][: _MOST_TENSORS - 1], tensors[-1]]
    walk = {"stage": stage.name, "loops": loops, "start": _first_level(loops), "tensors": shown}
    entry = instruction_of(stage.node)
    return walk | {"instruction": f"Innermost, {entry.effect}." if entry else ""}


def _squarest_fold(shape: tuple[int, ...]) -> int:
    return min(range(len(shape) + 1), key=lambda n: abs(log(prod(shape[:n]) / prod(shape[n:]))))


def _first_level(loops: list[Json]) -> int:
    """A GPU's blocks; otherwise the outermost loop with enough iterations to make a pattern."""
    if blocks := [at for at, loop in enumerate(loops) if loop["annotation"] in BLOCKS]:
        return blocks[-1]
    counts = (prod(loop["extent"] for loop in loops[: at + 1]) for at in range(len(loops)))
    return next((at for at, n in enumerate(counts) if n >= _WATCHABLE_ITERATIONS), len(loops) - 1)
