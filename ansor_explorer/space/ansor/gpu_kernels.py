"""A nest as the GPU sees it: each root stage is one kernel, with the stages inside it."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from ...errors import StepError
from ...ir.bounds import Bounds
from ...ir.expr import dtype_bytes
from ...ir.nest import BLOCKS, THREADS, Nest, Stage
from ...ir.sizes import Blank, Length, ceil_div

BLOCK, VTHREAD, THREAD = "blockIdx.x", "vthread", "threadIdx.x"

_SHARED_ALIGNMENT = 64


class Launch(NamedTuple):
    """What one kernel asks of the device."""

    root: Stage
    blocks: int
    threads: int
    vthreads: int
    shared_bytes: int
    local_bytes: int  # for each thread
    agreed: bool  # whether all its loops over one index have the same extent


def launches(bounds: Bounds) -> Iterator[Launch]:
    return (_launch(bounds, root) for root in bounds.nest.computed if not root.site)


def root_of(nest: Nest, stage: Stage) -> Stage:
    return root_of(nest, nest[stage.site.stage]) if stage.site else stage


def reduces_across_threads(stage: Stage) -> bool:
    return any(loop.reduce and loop.annotation in THREADS for loop in stage.loops)


def thread_count(nest: Nest, root: Stage) -> Length | None:
    """The threads of a kernel, as a length that another split can follow. None if it has none."""
    for stage in sorted(nest.inside(root), key=lambda each: -nest.index(each.name)):
        for loop in stage.loops:
            if loop.annotation == THREAD:
                return _product([_length(stage, part) for part in loop.parts])
    return None


def _launch(bounds: Bounds, root: Stage) -> Launch:
    stages = bounds.nest.inside(root)
    extents: dict[str, set[int]] = {}
    for stage in stages:
        for loop in stage.loops:
            if loop.annotation in (*BLOCKS, *THREADS):
                extents.setdefault(loop.annotation, set()).add(bounds.extent(stage.name, loop))
    blocks, threads = (prod(max(extents.get(x, {1})) for x in xs) for xs in (BLOCKS, THREADS))
    vthreads = prod(
        bounds.extent(s.name, loop)
        for s in stages
        for loop in s.loops
        if loop.annotation == VTHREAD
    )
    shared = [bounds.buffer_bytes(s) for s in stages if s.scope == "shared"]
    shared += [threads * dtype_bytes(s.node.dtype) for s in stages if reduces_across_threads(s)]
    local = sum(bounds.buffer_bytes(s) for s in stages if s.site and s.scope != "shared")
    return Launch(
        root,
        blocks,
        threads,
        vthreads,
        sum(ceil_div(size, _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT for size in shared),
        local * vthreads,
        all(len(each) == 1 for each in extents.values()),
    )


def _length(stage: Stage, part: str) -> Length:
    for tiling in stage.tilings:
        given = tiling.pieces[1:] if tiling.remainder_outermost else tiling.pieces[:-1]
        if part in given:
            return tiling.lengths[given.index(part)]
    for axis in stage.node.axes + stage.node.reduce_axes:
        if axis.name == part and not stage.site:
            return axis.extent
    raise StepError(f"the thread loop {part} of {stage.name} has no length of its own to follow.")


def _product(lengths: list[Length]) -> Length:
    known = prod(length for length in lengths if isinstance(length, int))
    terms = tuple(term for length in lengths if isinstance(length, Blank) for term in length.terms)
    if terms and known > 1:
        raise StepError("a thread loop cannot join fixed sizes with blank ones.")
    return Blank(terms) if terms else known
