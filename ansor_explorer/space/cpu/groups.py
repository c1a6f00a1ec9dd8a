"""Which stages can be computed inside the tiles of a later one, their root. As in Halide.

A producer *follows* an axis of the root if half of that axis needs about half of the producer.
The root is cut along the axes that the most data follows. Bound inference answers all of this, on
a trial nest in which every candidate sits in the root's tiles.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from ...errors import StepError
from ...ir.bounds import Bounds
from ...ir.expr import dtype_bytes
from ...ir.graph import Axis
from ...ir.hardware import Hardware
from ...ir.indices import affine, pitch
from ...ir.nest import Nest, Stage
from ...ir.sizes import Blank, ceil_div
from ...ir.steps import CacheWrite, ComputeAt, ComputeBeside, Reorder, Split, Step, Steps, apply
from ..ansor import analysis

_HALO = 1.5  # two halves of a producer that follows an axis are at most so much of it


@dataclass(frozen=True)
class Group:
    nest: Nest  # with the root's reduction, if it has one, moved to a stage of its own
    first: Steps  # the step that did so
    root: str
    cut: tuple[Axis, ...]
    members: tuple[str, ...]  # consumers first

    @property
    def decision(self) -> str:
        return f"{self.root}.tile"

    def tiling(self) -> Steps:
        root, cut = self.root, [axis.name for axis in self.cut]
        inner = [a.name + ".1" * (a.name in cut) for a in self.nest[root].node.axes]
        splits = (Split(root, name, (Blank.of(self.decision, n),)) for n, name in enumerate(cut))
        return (*splits, Reorder(root, (*(f"{name}.0" for name in cut), *inner)))

    def placing(self, member: str) -> Step:
        site, node = f"{self.cut[-1].name}.0", self.nest[member].node
        if member not in self.nest.graph.params:
            return ComputeAt(member, self.root, site)
        return ComputeBeside(member, self.root, site, _matched(node.axes, self.cut))

    @cached_property
    def _tiled(self) -> Nest:
        upstream = replace(self.nest, stages=self.nest.stages[: self.nest.index(self.root) + 1])
        return apply(upstream, (*self.tiling(), *map(self.placing, self.members)))

    def bounds(self, tiles: np.ndarray | tuple[int, ...]) -> Bounds:
        """For one size of tile, or for an array of them with a column for each."""
        return Bounds(self._tiled, {self.decision: tiles})


@lru_cache(maxsize=256)
def group_of(
    nest: Nest, stage: Stage, hardware: Hardware, taken: frozenset[str] = frozenset()
) -> Group | str:
    """The group around this root, or why it has none. `taken` are the members of other groups."""
    name, first = stage.name, (CacheWrite(stage.name),) * bool(stage.node.reduce_axes)
    axes = tuple(axis for axis in stage.node.axes if axis.extent > 1)
    if not (axes and _is_free(nest, stage)):
        return "has no loops of its own left to tile"
    nest = apply(nest, first)
    free = {each.name for each in nest.computed} - taken
    followers = {
        axis: _followers(_closed(Group(nest, first, name, (axis,), ()), free)) for axis in axes
    }
    groups = []
    for cut in {tuple(a for a in axes if s.name in followers[a]) for s in nest.computed} | {axes}:
        if prod(axis.extent for axis in cut) >= 2 * hardware.cores:
            shared = set.intersection(*(followers[axis] for axis in cut))
            groups.append(_closed(Group(nest, first, name, cut, ()), shared))

    def saved(group: Group) -> tuple[int, int, list[int]]:
        stored = sum(nest[member].node.size for member in group.members)
        return stored, len(group.cut), [-axes.index(axis) for axis in group.cut]

    if not groups:
        return "has too few elements to share out in tiles"
    group = max(groups, key=saved)
    reductions = [nest[member] for member in group.members if nest[member].node.reduce_axes]
    if len(reductions) == 1 and analysis.fusible_consumer(nest, reductions[0]) == nest[name]:
        contracts = len(analysis.reused_inputs(reductions[0])) > 1
        if contracts or len(group.members) == 1:
            return "takes the tiles of one reduction, which the other rules see to"
    if not (group.members or _reads_across_rows(nest, nest[name], axes[-1])):
        return "reads each operand once and in order, which tiles cannot improve"
    return group


def _is_free(nest: Nest, stage: Stage) -> bool:
    untouched = stage.loops == Stage.naive(stage.node).loops and not stage.site
    fixed = (
        stage.name in nest.precomputed or stage.node.hints.const_tensor or stage.node.is_recurrent
    )
    return untouched and stage.has_loops and not (stage.role or fixed or nest.holds_any(stage))


def _followers(group: Group) -> set[str]:
    nest, (axis,) = group.nest, group.cut
    half = 1 << ceil_div(axis.extent, 2).bit_length() - 1
    bounds, found = group.bounds((half,)), set()
    for member in group.members:
        node = nest[member].node
        share = prod(bounds.extents[member, each.name] for each in node.axes) / node.size
        if share * axis.extent / half <= _HALO:
            found.add(member)
    return found


def _closed(group: Group, wanted: set[str]) -> Group:
    """With those of the wanted stages whose consumers are all in it."""
    nest, inside = group.nest, [group.root]
    is_output = group.root in nest.graph.params
    for stage in reversed(nest.stages[: nest.index(group.root)]):
        movable = stage.role in ("cache_write", "operand")
        free = _is_free(nest, replace(stage, role="") if movable else stage)
        consumers = nest.consumers(stage.name)
        if not (stage.name in wanted and free and {*consumers} <= {*inside}):
            continue
        if stage.name in nest.graph.params:
            matched = {*_matched(stage.node.axes, group.cut)} >= {a.name for a in group.cut}
            sources = {read.tensor for each in inside for read in nest.reads(each)}
            shares = consumers or any(read.tensor in sources for read in nest.reads(stage.name))
            if not (is_output and matched and shares and _fits(group, (*inside[1:], stage.name))):
                continue
        inside.append(stage.name)
    return replace(group, members=tuple(inside[1:]))


def _fits(group: Group, members: tuple[str, ...]) -> bool:
    """Whether the group's readers of an output stay within its tile."""
    with suppress(StepError):
        tile = tuple(1 << ceil_div(axis.extent, 2).bit_length() - 1 for axis in group.cut)
        before = replace(group, members=members[:-1]).bounds(tile).ragged
        return before or not replace(group, members=members).bounds(tile).ragged
    return False


def _matched(own: tuple[Axis, ...], cut: tuple[Axis, ...]) -> tuple[str, ...]:
    """For each axis of an output, the cut axis of its length that it follows, in their order."""
    left, names = list(cut), []
    for axis in own:
        same = [each for each in left[:1] if each.length == axis.length]
        names.append(left.pop(0).name if same else "")
    return tuple(names)


def _reads_across_rows(nest: Nest, stage: Stage, last: Axis) -> bool:
    """True of a transposition, a stencil or a broadcast: neighbouring rows read the same lines."""
    rows: dict[str, set] = {}
    for read in nest.reads(stage.name):
        tensor = nest[read.tensor].node
        if pitch(tensor, read, last.name) > dtype_bytes(read.dtype):
            return True
        rows.setdefault(read.tensor, set()).add(tuple(map(affine, read.args[:-1])))
    return analysis.has_data_reuse(stage) or any(len(each) > 1 for each in rows.values())
