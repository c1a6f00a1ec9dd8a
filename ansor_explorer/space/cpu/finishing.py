"""The last annotations on a CPU, under every policy: tails, vector maths, prefetches and chunks.

The first two never lose, so they are always taken. The others are decisions, which a sample takes
and a mutation may undo.
"""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from ...ir.expr import Call, Op, dtype_bytes, variables, walk
from ...ir.graph import Graph
from ...ir.hardware import Hardware
from ...ir.nest import Nest, Stage
from ...ir.steps import Chunk, Interleave, Peel, Prefetch, Steps, Stream, VectorMath, replay
from ...ir.steps.finishing import FEWEST_CHUNKS_A_CORE
from ...ir.vector_math import SERIES, with_vector_math
from ..choices import Choice
from ..rule import Draft
from ..sketch import Annotation, Sketch

CHUNK_WORK = 1 << 17
"""Updates that make it worth asking the other cores whether a chunk is free."""

MOST_CHUNKS_A_CORE = 16
LINES_AHEAD = 16
INTERLEAVED = 1, 2, 3, 4, 6


def peel(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """Once the sizes are known, the step keeps only the axes that have a tail."""
    return (Peel(stage.name),)


def vector_math(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    body = nest.body(stage.name)
    gains = not stage.vector_math and with_vector_math(body, nest.graph) != body
    return (VectorMath(stage.name),) if gains else ()


def prefetch(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    if any(ahead is not None for _, ahead in stage.prefetches) or not _ends_in_vectors(stage):
        return ()
    steps = (_panels if stage.node.reduce_axes else _rows)(nest, stage, hardware)
    return _optional(f"{stage.name}.prefetch", stage, steps)


def next_weights(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """In a network, weights come from memory. A task's own timing cannot show that, and asking for
    them costs next to nothing, so it is no decision."""
    asked = any(ahead is None for _, ahead in stage.prefetches)
    if asked or not (stage.node.reduce_axes and _ends_in_vectors(stage)):
        return ()
    panels = _panels_of(nest, stage, hardware)
    return tuple(Prefetch(stage.name, p.name) for p in panels if p.name in nest.precomputed)


def chunk(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    if stage.chunks or not any(loop.annotation == "parallel" for loop in stage.loops):
        return ()
    work = sum(each.node.size * each.node.reduce_size for each in nest.inside(stage))
    count = min(work // CHUNK_WORK, MOST_CHUNKS_A_CORE * hardware.cores)
    pays = hardware.cores > 1 and count >= FEWEST_CHUNKS_A_CORE * hardware.cores
    return _optional(f"{stage.name}.chunks", stage, (Chunk(stage.name, count),) * pays)


def stream(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """For an output that nothing reads again here, and that would only push inputs out."""
    node, size = stage.node, stage.node.size * dtype_bytes(stage.node.dtype)
    plain = not (node.reduce_axes or stage.streams or nest.consumers(stage.name))
    vectors = any(loop.annotation == "vectorize" for loop in stage.loops)
    if not (plain and vectors and size > hardware.l2_bytes * hardware.cores):
        return ()
    moved = sum(nest[p].node.size * dtype_bytes(nest[p].node.dtype) for p in nest.graph.params)
    steps, first = (Stream(stage.name),), moved >= hardware.l3_bytes
    return Choice(
        f"{stage.name}.stream",
        stage.name,
        "option",
        (0, 1),
        lambda on: steps * on,
        construct=lambda c: int(first != c.variant % 2),
    )


def interleave(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """For the long chains of vector maths. Too many at once run out of registers."""
    vectors = any(loop.annotation == "vectorize" for loop in stage.loops)
    if not (vectors and stage.vector_math) or stage.streams or stage.transposes:
        return ()
    return Choice(
        f"{stage.name}.interleave",
        stage.name,
        "option",
        INTERLEAVED,
        lambda count: (Interleave(stage.name, count),) * (count > 1),
        construct=lambda c: (1, 4, 2)[c.variant % 3],
    )


ALWAYS = (vector_math, peel)
ANNOTATIONS = (*ALWAYS, prefetch, next_weights, chunk)


def finished(
    graph: Graph, steps: Steps, hardware: Hardware, annotations: Sequence[Annotation] = ANNOTATIONS
) -> Steps:
    """A program that was not made by our search, with the steps that a sample would end in."""
    if hardware.kind != "cpu":
        return steps
    draft = Draft(replay(graph, steps), hardware)
    added = Sketch("", draft, annotations, ()).decide({}, Random(0)).steps
    return (*steps, *(step for step in added if step not in steps))


def _optional(name: str, stage: Stage, steps: Steps) -> Choice | Steps:
    return steps and Choice(name, stage.name, "option", (0, 1), lambda on: steps * on, lambda _: 1)


def _panels(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """Where a vector is a whole cache line, a microkernel outruns the core's own prefetcher."""
    ahead = LINES_AHEAD * hardware.cache_line_bytes * hardware.fetches_panels
    panels = (
        _panels_of(nest, stage, hardware, once=stage.node.flops > 4 * _terms(stage))
        if ahead
        else []
    )
    return tuple(Prefetch(stage.name, p.name, ahead // dtype_bytes(p.node.dtype)) for p in panels)


def _terms(stage: Stage) -> int:
    return stage.node.size * stage.node.reduce_size


def _panels_of(nest: Nest, stage: Stage, hardware: Hardware, once: bool = False) -> list[Stage]:
    """The packs, larger than the L1 cache, whose vectors it reads more than once, or just `once`.

    Where each takes much arithmetic, a core does not get far enough ahead to ask for them itself.
    """
    body, lanes = nest.body(stage.name), stage.axes_of(stage.loops[-1].parts)
    # Terms under such a condition may vanish once they are unrolled, but their prefetches stay.
    if any(isinstance(part, Op) and part.op == "==" for part in walk(body)):
        return []
    return [
        panel
        for read in dict.fromkeys(nest.reads(stage.name))
        for panel in [nest[read.tensor]]
        if panel.laid_out_for == stage.name and not lanes.isdisjoint(variables(read))
        if panel.node.size * dtype_bytes(read.dtype) > hardware.l1_bytes
        if once or panel.node.size < _terms(stage)
    ]


def _ends_in_vectors(stage: Stage) -> bool:
    return bool(stage.loops) and stage.loops[-1].annotation == "vectorize"


def _rows(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """A softmax makes several passes over a row, and memory is idle during the one with `exp`.

    So that pass asks for the input's next row, and for the output's own.
    """
    calls = (part.function for part in walk(nest.body(stage.name)) if isinstance(part, Call))
    if not stage.site or not any(name in call for call in calls for name in SERIES):
        return ()
    root = nest[nest.loops_around(stage.name)[0][0]]
    return tuple(
        Prefetch(stage.name, name, stage.node.shape[-1] * node.is_input)
        for name in nest.graph.params
        for node in [nest.graph[name]]
        if node.shape == stage.node.shape
        if name == root.name or any(read.tensor == name for read in nest.reads(stage.name))
        if node.size * dtype_bytes(node.dtype) > hardware.l2_bytes * hardware.cores
        if node.shape[-1] * dtype_bytes(node.dtype) <= hardware.l2_bytes // 8
    )
