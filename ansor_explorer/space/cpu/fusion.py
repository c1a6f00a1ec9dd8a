"""The rules that compute a group of stages in one loop over tiles. Not in the paper.

    parallel i.0                      tiles of the root, sized to a cache
      S = Q[tile] @ K.T               a contraction keeps its microkernel
      for i: peak, exp, total, P      a producer sits in the tile, in one row of it, or is inlined
      Y[tile] = P @ V

No intermediate is ever held whole. A stencil's producers are computed with a halo.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ...ir.bounds import Bounds
from ...ir.hardware import Hardware
from ...ir.masks import mask_obstacle
from ...ir.nest import Nest, Stage
from ...ir.sizes import Blank
from ...ir.steps import ComputeAt, Inline, SkipMasked, Steps
from ..ansor import analysis, annotation
from ..choices import Choice, Context
from ..rule import ApplyAndStop, Draft, Membership, Rule, Skip, Verdict
from . import inlining
from .annotation import INLINE, recomputation
from .groups import Group, group_of
from .inner_tile import inner_kernel, with_microkernel
from .microkernel import Ranking
from .vector_reduction import in_lanes, lanes_obstacle

TILE, ROW = "for each tile", "for each row"


@dataclass(frozen=True)
class FuseInTiles(Rule):
    best_tiles: Callable[[Group, Hardware], list[tuple[int, ...]]]
    name = "fuse in tiles"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if draft.family != inlining.FUSED:
            return Skip("It applies only after the rule that dissolves stages.")
        if stage.name in draft.members:
            return Skip(f"{stage.name} is in the tiles of {draft.members[stage.name].root}.")
        if isinstance(group := self._group(draft, stage), str):
            return Skip(f"{stage.name} {group}.")
        cut, members = " and ".join(a.name for a in group.cut), ", ".join(group.members[::-1])
        if not members:
            return ApplyAndStop(f"{stage.name} reads across rows, which a tile keeps in the cache.")
        return ApplyAndStop(
            f"A tile of {stage.name} along {cut} needs only a tile of {members}, so those can be "
            "computed as they are needed, and never leave the cache."
        )

    def _group(self, draft: Draft, stage: Stage) -> Group | str:
        group = group_of(draft.nest, stage, draft.hardware, frozenset(draft.members))
        if isinstance(group, str) or self.best_tiles(group, draft.hardware):
            return group
        return "has producers whose tiles would not all have one size"

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        group = self._group(draft, stage)
        assert isinstance(group, Group)
        tiles = self.best_tiles(group, draft.hardware)
        choice = Choice(
            group.decision,
            stage.name,
            "tile",
            tiles,
            draw=lambda c: tiles[int(len(tiles) * c.rng.random() ** 2)],
            construct=lambda c: tiles[c.variant % len(tiles)],
        )
        draft, typical = draft.choosing(choice).then(*group.first), group.bounds(tiles[0])
        members = {name: _membership(group, name, typical) for name in group.members}
        before = draft.nest.stages[draft.nest.index(stage.name) - 1].name
        draft = draft.then(*group.tiling(), *_skipping(group, stage.name, typical))
        draft = replace(draft, members=draft.members | members, promise=draft.promise + 1)
        return [
            replace(draft, revisit=before).labelled(f"along {', '.join(a.name for a in group.cut)}")
        ]


@dataclass(frozen=True)
class InTile(Rule):
    """Each member of a group gets the one form that suits it, so that the tree does not branch."""

    ranking: Ranking
    name = "in a tile"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if stage.name not in draft.members:
            return Skip(f"{stage.name} is in no fused group.")
        where = f"{stage.name} is computed in the tiles of {draft.members[stage.name].root}"
        form = self._form(draft, stage)
        return ApplyAndStop(f"{where}, {form[0]}." if form else f"{where}, or inlined.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        member, form = draft.members[stage.name], self._form(draft, stage)
        draft = draft.then(*member.first)
        draft = replace(form[1](draft), promise=draft.promise + 1) if form else draft
        draft = draft.then(member.placing)
        if stage.name in draft.nest.graph.params or draft.nest[stage.name].is_tiled:
            return [draft]
        return [replace(draft, annotations=(*draft.annotations, (_location, stage.name)))]

    def _form(self, draft: Draft, stage: Stage) -> tuple[str, Callable[[Draft], Draft]] | None:
        if not stage.node.reduce_axes:
            return None
        kernel = inner_kernel(draft, stage)
        contracts = kernel and len(analysis.reused_inputs(stage)) > 1
        if not (contracts or lanes_obstacle(draft, replace(stage, role=""), rows=False)):
            folding = partial(in_lanes, stage=stage, length=None, tiles_rows=False)
            return "with a partial result in each SIMD lane", folding
        if kernel:
            tiling = partial(with_microkernel, kernel=kernel, ranking=self.ranking)
            return f"by a microkernel with {kernel.vector.name} in its lanes", tiling
        return "with its loops as they are", lambda draft: draft


def _membership(group: Group, name: str, typical: Bounds) -> Membership:
    extents = tuple(typical.extents[name, axis.name] for axis in group.nest[name].node.axes)
    return Membership(group.root, _skipping(group, name, typical), group.placing(name), extents)


def _skipping(group: Group, name: str, typical: Bounds) -> Steps:
    """If the stage has a mask along a cut axis, its blocks are the tiles."""
    node = group.nest[name].node
    for level, cut in enumerate(group.cut):
        for axis in node.axes:
            follows = (group.root, f"{cut.name}.0") in typical.strides[name][axis.name]
            if follows and not mask_obstacle(node, axis.name):
                return (SkipMasked(name, axis.name, Blank.of(group.decision, level)),)
    return ()


def _location(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """A member may move from its tile into one row of a consumer, or into its consumers' bodies."""
    steps: dict[str, Steps] = {TILE: ()}
    last, around = nest[nest.consumers(stage.name)[-1]], nest.loops_around(stage.name)
    for owner, loop in nest.loops_of(last.name)[len(around) :]:
        host, row = nest[owner], ComputeAt(stage.name, owner, loop.name)
        if loop.reduce or loop == last.loops[-1] or (host.node.reduce_axes and host.is_tiled):
            break
        if host.role != "rfactor" and annotation.holds_all_consumers(nest, row):
            steps[ROW] = (row,)
    if inlining.may_inline(nest, stage):
        steps[INLINE] = (Inline(stage.name),)

    def construct(context: Context) -> str:
        if INLINE in steps and inlining.is_cheaper_inline(nest, stage):
            return INLINE
        if ROW not in steps or context.variant % 4 == 3:
            return TILE
        here, there = (
            recomputation(n, stage.name, context) for n in (nest, steps[ROW][0].apply(nest))
        )
        long = there and there[1] >= 4 * hardware.lanes(stage.node.dtype)
        return ROW if here and there and long and there[0] <= 1.05 * here[0] else TILE

    name = f"{stage.name}.location"
    choice = Choice(name, stage.name, "location", [*steps], steps.__getitem__, construct=construct)
    return choice if len(steps) > 1 else ()
