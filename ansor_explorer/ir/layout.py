"""The memory order of a buffer that follows the loops which walk it."""

from typing import NamedTuple

from .bounds import Bounds
from .formulas import Open
from .nest import Stage
from .sizes import ceil_div


class Dimension(NamedTuple):
    """One dimension of the stored buffer: `axis // stride % extent`."""

    axis: str
    stride: int
    extent: int


def stored_shape(bounds: Bounds, stage: Stage) -> dict[str, int]:
    """The extent of each axis of a stage's whole buffer, padding included."""
    padded = bounds.padded_axes(stage)
    reach = {a.name: bounds.reach(stage.name, a.name) for a in stage.node.axes if a.name in padded}
    return {axis.name: max(axis.extent, reach.get(axis.name, 0)) for axis in stage.node.axes}


def layout(bounds: Bounds, stage: Stage, held: dict[str, int]) -> list[Dimension]:
    """The dimensions, outermost first, of a buffer that holds so much of each of a stage's axes."""
    shape = stored_shape(bounds, stage)
    if stage.laid_out_for is None:
        return [Dimension(axis, 1, extent) for axis, extent in held.items()]
    walker = bounds.nest[stage.laid_out_for]
    order = [(owner, part) for owner, x in bounds.nest.loops_of(walker.name) for part in x.parts]

    placed: list[tuple[int, Dimension]] = []
    for axis, extent in shape.items():
        strides = bounds.strides[walker.name][axis]
        digits = [
            (order.index(key), Dimension(axis, stride, bounds.extents[key]))
            for key, stride in strides.items()
            if key in order and stride and bounds.extents[key] > 1
        ]
        digits.sort(key=lambda digit: digit[1].stride)
        ends = [1, *(dimension.stride * dimension.extent for _, dimension in digits)]
        if isinstance(extent, Open) and isinstance(ends[-1], Open):
            ends[-1] = extent  # its last tile has room to spare
        if ends == [*(dimension.stride for _, dimension in digits), extent]:
            placed += digits
        else:  # the loops do not tile this axis evenly, so it stays in one piece
            placed.append((digits[0][0] if digits else -1, Dimension(axis, 1, extent)))

    merged: list[Dimension] = []
    for _, inner in sorted(placed):
        outer = merged[-1] if merged else None
        if outer and (outer.axis, outer.stride) == (inner.axis, inner.stride * inner.extent):
            merged[-1] = inner._replace(extent=inner.extent * outer.extent)
        else:
            merged.append(inner)
    dimensions = [Dimension(axis, 1, held[axis]) for axis, extent in shape.items() if extent == 1]
    needed = [each for each in merged if each.stride == 1 or each.stride < held[each.axis]]
    for axis, stride, extent in needed:  # an axis's outermost digit takes what is held of it
        outermost = stride == max(each.stride for each in needed if each.axis == axis)
        extent = ceil_div(held[axis], stride) if outermost else extent
        dimensions.append(Dimension(axis, stride, extent))
    return dimensions
