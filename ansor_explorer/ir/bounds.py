"""Bound inference: the extent of every loop, and the region that every read touches.

Stages are visited consumers first. A root stage spans its tensor. An attached stage spans what its
consumers read during one iteration of the loop that it sits in. Its splits then share those extents
out among the pieces. Every number may be an array over a population (see `sizes`).
"""

from collections.abc import Container, Iterable
from dataclasses import replace
from math import prod
from typing import Any

from ..errors import StepError
from .expr import dtype_bytes
from .indices import element
from .nest import THREADS, Loop, Nest, Site, Stage, Tiling
from .sizes import Decisions, Size, ceil_div, least, resolve
from .spans import Key, Span, span_of
from .time_loops import check_order, kept


class Bounds:
    def __init__(self, nest: Nest, decisions: Decisions | None = None) -> None:
        self.nest = nest
        self.decisions = {} if decisions is None else decisions
        self.extents: dict[Key, Size] = {}
        """Of every axis, and of every piece that came of one."""
        self.strides: dict[str, dict[str, dict[Key, Size]]] = {}
        """Stage → axis → loop part → how far one iteration of that part moves the axis.

        The parts are the stage's own and those around it. Where a fused loop was split, the
        pieces count as moving the innermost of the fused axes.
        """
        self.ragged: Any = False
        """Whether some attached stage has no one size: its region changes from tile to tile."""
        self.needed: dict[str, list[Span]] = {}
        """Of each attached stage, what one iteration of the loop around it takes."""
        self._starts: dict[Key, Size] = {}
        self._overhangs: dict[Key, list[tuple[str, Size]]] = {}  # by axis: a split part, how far
        check_order(nest)
        for stage in reversed(nest.computed):
            self._infer(stage)

    def extent(self, stage: str, loop: Loop) -> Size:
        return prod(self.extents[stage, part] for part in loop.parts)

    def unroll_limit(self, stage: Stage) -> Size:
        return resolve(stage.unroll_limit or 0, self.decisions)

    def buffer_bytes(self, stage: Stage) -> Size:
        """The size of what a stage computes at one time."""
        extents = {axis.name: self.extents[stage.name, axis.name] for axis in stage.node.axes}
        return prod(kept(self.nest, stage, extents).values()) * dtype_bytes(stage.node.dtype)

    def reach(self, stage: str, axis: str) -> Size:
        """How many indices of an axis all the loops go through, overhanging ones included."""
        return self.spans(stage, fixed=())[axis].high + 1

    def overhanging(self, stage: Stage) -> set[str]:
        """In one program, the axes along which a tile runs past its loop or its tensor."""
        found, spans = set(), self.spans(stage.name, fixed=())
        for tiling in stage.tilings:
            sizes = [
                prod(self.extents[stage.name, p] for p in ps)
                for ps in (tiling.source, tiling.pieces)
            ]
            found |= stage.axes_of(tiling.source) if sizes[0] < sizes[1] else set()
        for axis in stage.node.axes:
            outside = spans[axis.name].low < 0 or spans[axis.name].high >= axis.extent
            if outside and axis.name not in stage.padded:
                found.add(axis.name)
        return found

    def padded_axes(self, stage: Stage) -> tuple[str, ...]:
        """Along these the stage's buffer grows to whole tiles. A pack grows with its reader."""
        if stage.role != "pack":
            return stage.padded
        return tuple(a for name in self.nest.consumers(stage.name) for a in self.nest[name].padded)

    def fixed_at(self, site: Site, shared: bool = False) -> set[Key]:
        """The parts that stand still inside a site. Shared memory serves all threads at once."""
        together = (*THREADS, "vthread") if shared else ()
        around = self.nest.loops_down_to(site)
        return {(s, p) for s, loop in around if loop.annotation not in together for p in loop.parts}

    def spans(self, stage: str, fixed: Container[Key]) -> dict[str, Span]:
        """What each axis of a stage runs over while the `fixed` parts stand still."""
        spans, own = {}, self.nest[stage]
        for axis, strides in self.strides[stage].items():
            low = high = self._starts[stage, axis]
            shifts, ragged = {}, False
            if own.site and (origin := self._divided_origin(own, own.site, axis, fixed)):
                shifts, ragged = dict(origin.shifts), origin.ragged
                low, high = origin.low, origin.high
                strides = {key: stride for key, stride in strides.items() if key[0] == stage}
            for key, stride in strides.items():
                if not key[0]:
                    shifts[key] = stride
                elif key in fixed:
                    shifts[key] = stride * (self.extents[key] > 1)
                elif key[0] == stage:
                    high = high + stride * (self.extents[key] - 1)
                else:  # a consumer's loop, which may walk this stage backwards
                    travel = stride * (self.extents[key] - 1)
                    backwards = least(travel, 0)
                    low, high = low + backwards, high + travel - backwards
            for part, overhang in self._overhangs.get((stage, axis), ()):
                if part not in own.axes_of(p for s, p in strides if s == stage and (s, p) in fixed):
                    high = high - overhang
            spans[axis] = Span(shifts, low, high, ragged)
        if any(len(tiling.source) > 1 for tiling in own.tilings):
            self._unfuse(own, spans, fixed)
        return spans

    def region(self, tensor: str, stages: Iterable[str], fixed: Container[Key]) -> list[Span]:
        """For each dimension of a tensor, what these stages read or write of it."""
        node = self.nest[tensor].node
        region: list[Span] = []
        for stage in stages:
            axes = self.spans(stage, fixed)
            accesses = [read for read in self.nest.regions_read(stage) if read.tensor == tensor]
            if stage == tensor:
                accesses.append(element(node))
            for access in dict.fromkeys(accesses):
                spans = [span_of(i, axes, n) for i, n in zip(access.args, node.shape)]
                region = [a.union(b, n) for a, b, n in zip(region, spans, node.shape)] or spans
        return region

    def _divided_origin(
        self, stage: Stage, site: Site, axis: str, fixed: Container[Key]
    ) -> Span | None:
        """Where a stage starts along an axis that follows the loops around it by `//` or `%`.

        No stride tells that, so the consumers are asked again.
        """
        if all(key[0] for key in self.strides[stage.name][axis]):
            return None
        if all(key in fixed for key in self.fixed_at(site, stage.scope == "shared")):
            return None
        region = self.region(stage.name, self.nest.consumers(stage.name), fixed)
        span = region[[each.name for each in stage.node.axes].index(axis)]
        return replace(span, high=span.high - self.extents[stage.name, axis] + 1)

    def _infer(self, stage: Stage) -> None:
        name, node = stage.name, stage.node
        whole = [Span({}, 0, axis.extent - 1) for axis in node.axes + node.reduce_axes]
        if stage.site:
            whole[: len(node.axes)] = self.needed[name] = self._needed(stage, stage.site)
        elif stage.role == "pack":
            (reader,), padded = self.nest.consumers(name), self.padded_axes(stage)
            for at, axis in enumerate(node.axes):
                if axis.name in padded:
                    whole[at] = Span({}, 0, self.reach(reader, axis.name) - 1)

        strides = self.strides[name] = {}
        owner: dict[str, str] = {}
        for axis, span in zip(node.axes + node.reduce_axes, whole):
            self.extents[name, axis.name] = span.width
            self._starts[name, axis.name] = span.low
            self.ragged = self.ragged | span.ragged
            strides[axis.name] = {**span.shifts, (name, axis.name): 1}
            owner[axis.name] = axis.name

        for tiling in stage.tilings:
            extents = self._shared_out(stage, tiling)
            self.extents.update(zip(((name, piece) for piece in tiling.pieces), extents))
            moved = [part for part in tiling.source if part in owner]
            for part in moved:
                stride = strides[owner[part]].pop((name, part))
            if moved and len(tiling.source) == 1:
                self.note_overhang(stage, owner[part], part, prod(extents), stride)
            if moved:
                for piece, extent in zip(reversed(tiling.pieces), reversed(extents)):
                    owner[piece] = owner[moved[-1]]
                    strides[owner[piece]][name, piece] = stride
                    stride = stride * extent

    def note_overhang(self, stage: Stage, axis: str, part: str, room: Size, stride: Size) -> None:
        """Small tiles that overhang a large one are skipped, so producers need not cover them."""
        if (stage.site or part != axis) and axis not in self.padded_axes(stage):
            overhang = (room - self.extents[stage.name, part]) * stride
            if type(overhang) is not int or overhang:
                self._overhangs.setdefault((stage.name, axis), []).append((part, overhang))

    def _shared_out(self, stage: Stage, tiling: Tiling) -> list[Size]:
        """The extents of a split's pieces.

        A tile shrinks to what is left of the loop, so the outer levels of an attached stage, which
        its consumer has taken over, become 1. GPU threads and padded tiles keep their lengths.
        """
        rest = prod(self.extents[stage.name, part] for part in tiling.source)
        step = -1 if tiling.remainder_outermost else 1
        extents = []
        for piece, length in zip(tiling.pieces[::step], tiling.lengths[::step]):
            size = resolve(length, self.decisions)
            keeps = self.nest.has_padding or (stage.name, piece) in self.nest.bound_parts
            extents.append(size if keeps else least(size, rest))
            rest = ceil_div(rest, size)
        return [*extents, rest][::step]

    def _needed(self, stage: Stage, site: Site) -> list[Span]:
        consumers = self.nest.consumers(stage.name)
        home = self.nest.loops_down_to(site)
        for consumer in consumers:
            if consumer != site.stage and self.nest.loops_around(consumer)[: len(home)] != home:
                raise StepError(
                    f"{stage.name} is computed inside {site.part} of {site.stage}, "
                    f"but {consumer} reads it outside that loop."
                )
        region = self.region(stage.name, consumers, self.fixed_at(site, stage.scope == "shared"))
        if stage.beside:
            return self._beside(stage, site, region)
        padded = self.padded_axes(stage)
        return [
            span if axis.name in padded else span.clipped(axis.extent)
            for span, axis in zip(region, stage.node.axes)
        ]

    def _beside(self, stage: Stage, site: Site, read: list[Span]) -> list[Span]:
        """An output's share of its host's tile. No two tiles may write the same element."""
        host, fixed = self.nest[site.stage], self.fixed_at(site)
        cut = host.axes_of(part for _, part in fixed) & self.strides[host.name].keys()
        fused = any(len(tiling.source) > 1 and cut & {*tiling.source} for tiling in host.tilings)
        if host.site or fused or not cut <= {*stage.beside}:
            raise StepError(f"{stage.name} does not follow every loop of {host.name} around it.")
        tile, axes = self.spans(host.name, fixed), zip(stage.beside, stage.node.shape)
        own = [tile[name].clipped(n) if name else Span({}, 0, n - 1) for name, n in axes]
        for span, wanted, n in zip(own, read, stage.node.shape):
            both = span.union(wanted, n).clipped(n)
            self.ragged = self.ragged | ((both.width > span.width) | (span.moves & both.ragged))
        return own

    def _unfuse(self, stage: Stage, spans: dict[str, Span], fixed: Container[Key]) -> None:
        """A split of fused axes wraps around: carry what overflows one axis into the next."""
        for tiling in stage.tilings:
            if len(tiling.source) > 1 and all(part in spans for part in tiling.source):
                innermost = spans[tiling.source[-1]]
                cut = any(key in fixed for key in innermost.shifts if key[0] == stage.name)
                count = innermost.width
                for axis in reversed(tiling.source):
                    extent, low = self.extents[stage.name, axis], spans[axis].low
                    high = low + least(count, extent) - 1
                    spans[axis] = Span(spans[axis].shifts, low, high, ragged=cut)
                    count = ceil_div(count, extent)
