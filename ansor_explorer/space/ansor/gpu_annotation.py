"""Annotation on the GPU: bind every kernel to blocks and threads, and share out its fetches."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from ...ir.bounds import Bounds
from ...ir.hardware import Hardware
from ...ir.nest import BINDINGS, Nest, Stage
from ...ir.sizes import Blank, Length
from ...ir.steps import Annotate, Fuse, Split, Steps
from ..choices import Choice
from . import annotation
from .gpu_kernels import BLOCK, THREAD, VTHREAD, reduces_across_threads, root_of, thread_count


def bind_tiles(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """The three outer levels of a tiled kernel become blocks, virtual threads and threads."""
    levels = [tuple(f"{axis.name}.{level}" for axis in stage.node.axes) for level in range(3)]
    wanted = [name for level in levels for name in level]
    if stage.site or not wanted or [x.name for x in stage.loops[: len(wanted)]] != wanted:
        return ()
    if any(loop.annotation for loop in stage.loops[: len(wanted)]):
        return ()
    return bind_levels(stage.name, levels)


def bind_levels(stage: str, levels: Sequence[tuple[str, ...]]) -> Steps:
    bound = zip(levels, (BLOCK, VTHREAD, THREAD))
    return tuple(step for loops, index in bound for step in annotation.marked(stage, loops, index))


def bind_rows(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """Where the threads share a reduction, each result gets a block."""
    if stage.site or any(loop.annotation == BLOCK for loop in stage.loops):
        return ()
    if not any(map(reduces_across_threads, nest.inside(stage))):
        return ()
    fuse, loop = _outer_loop(nest, stage)
    return (*fuse, Annotate(stage.name, loop, BLOCK))


def bind_elements(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """In any other kernel each element gets a thread, in blocks of one warp."""
    return elementwise(nest, stage, hardware.warp_size) if is_unbound(stage) else ()


def fetch_together(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """All of a block's threads fill a shared buffer, each with one vector at a time."""
    if stage.scope != "shared" or not stage.site or stage.tilings or not stage.loops:
        return ()
    threads = thread_count(nest, root_of(nest, stage))
    if threads is None or stage.node.reduce_axes:
        return ()
    fuse, loop = annotation.fused(stage.name, [loop.name for loop in stage.loops])
    lengths: tuple[Length, ...] = (threads, Blank.of(_width_decision(stage)))
    return (
        *fuse,
        Split(stage.name, loop, lengths),
        Annotate(stage.name, f"{loop}.1", THREAD),
        Annotate(stage.name, f"{loop}.2", "vectorize"),
    )


def fetch_width(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """As in Ansor, a sample fetches single elements, and mutation widens them to vectors."""
    name = _width_decision(stage)
    if not any(Blank.of(name) in tiling.lengths for tiling in stage.tilings):
        return ()
    row = [axis for axis in stage.node.axes if axis.extent > 1][-1]
    most = 1 if stage.node.dtype == "bool" else hardware.lanes(stage.node.dtype)
    widths = [n for n in (1, 2, 4) if n <= most and row.extent % n == 0]

    return Choice(name, stage.name, "vectorize", widths, draw=lambda _: 1)


def _width_decision(stage: Stage) -> str:
    return f"{stage.name}.vectorize"


def is_unbound(stage: Stage) -> bool:
    return not stage.site and not any(loop.annotation in BINDINGS for loop in stage.loops)


def count_elements(nest: Nest, stage: Stage) -> int:
    bounds = Bounds(nest, defaultdict(lambda: 1))
    return prod(bounds.extent(stage.name, x) for x in annotation.fusible_outer_loops(nest, stage))


def elementwise(nest: Nest, stage: Stage, threads: int) -> Steps:
    fuse, loop = _outer_loop(nest, stage)
    return (*fuse, *on_threads(stage.name, loop, count_elements(nest, stage), threads))


def on_threads(stage: str, loop: str, extent: int, threads: int) -> Steps:
    if extent <= threads:
        return (Annotate(stage, loop, THREAD),)
    return (
        Split(stage, loop, (threads,)),
        Annotate(stage, f"{loop}.0", BLOCK),
        Annotate(stage, f"{loop}.1", THREAD),
    )


def _outer_loop(nest: Nest, stage: Stage) -> tuple[Steps, str]:
    """The steps that make one loop of the outer space loops, or add one if there are none."""
    if loops := annotation.fusible_outer_loops(nest, stage):
        return annotation.fused(stage.name, [loop.name for loop in loops])
    unit = Fuse(stage.name, ())
    return (unit,), unit.apply(nest)[stage.name].loops[0].name
