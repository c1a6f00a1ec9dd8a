"""A nest as a person reads it: one line for each loop and each statement."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from textwrap import indent
from typing import Literal

from .bounds import Bounds
from .expr import dtype_bytes, show
from .instructions import instruction_of
from .nest import Loop, Nest, Site, Stage
from .open_sizes import symbolic
from .sizes import Blank, Decisions
from .steps.finishing import distance
from .time_loops import passes, time_notes, woven


@dataclass(frozen=True, slots=True)
class Line:
    kind: Literal["loop", "statement", "pragma"]
    depth: int  # the number of listed loops around it
    stage: str
    text: str
    loop: Loop | None = None
    extent: int | None = None  # of a loop; None in a sketch, where it is still blank
    decisions: tuple[str, ...] = ()  # the decisions that fill its blanks


def listing(nest: Nest, decisions: Decisions | None = None) -> list[Line]:
    """The lines of a program or, if its blanks are not decided, of a sketch.

    As in Ansor, loops of extent 1 are left out.
    """
    bounds = Bounds(symbolic(nest), decisions or defaultdict(lambda: 1))

    def lines(stage: Stage, depth: int) -> Iterator[Line]:
        blanks = _blanks(nest, stage)
        limit = stage.unroll_limit
        asked = tuple(name for name, _ in limit.terms) if isinstance(limit, Blank) else ()
        steps = "?" if asked and not decisions else bounds.unroll_limit(stage)
        if steps:
            text = f"# {stage.name}: unroll up to {steps} statements"
            yield Line("pragma", depth, stage.name, text, decisions=asked)
        for note in (*time_notes(nest, stage), *_notes(nest, stage)):
            yield Line("pragma", depth, stage.name, f"# {stage.name}: {note}")
        for loop in stage.loops:
            open_parts = [blanks[part] for part in loop.parts if part in blanks]
            asked = tuple(dict.fromkeys(name for names in open_parts for name in names))
            extent = None if open_parts and not decisions else bounds.extent(stage.name, loop)
            if extent != 1:
                text = f"{loop.annotation or 'for'} {loop.name} in [{extent or '?'}]"
                yield Line("loop", depth, stage.name, text, loop, extent, asked)
                depth += 1
            for producer in nest.attached_at(stage.name, loop):
                yield from lines(producer, depth)
        yield Line("statement", depth, stage.name, statement(nest, stage))

    groups = passes(nest, [stage for stage in nest.computed if not stage.site])
    return [line for group in groups for line in woven(group, [lines(s, 0) for s in group])]


def text(nest: Nest) -> str:
    own = "\n".join("  " * line.depth + line.text for line in listing(nest))
    if not nest.others:
        return own
    tests = (f"{show(other.extent)} <= {other.up_to}:" for other in nest.others)
    heads = [*(f"{'elif' if at else 'if'} {test}" for at, test in enumerate(tests)), "else:"]
    bodies = [*(text(other.nest) for other in nest.others), own]
    return "\n".join(f"{head}\n{indent(body, '  ')}" for head, body in zip(heads, bodies))


def statement(nest: Nest, stage: Stage) -> str:
    node = stage.node
    target = f"{node.name}[{', '.join(axis.name for axis in node.axes)}]"
    value = show(nest.body(node.name))
    note = "  # once, ahead of time" if node.name in nest.precomputed else ""
    if node.reducer is None:
        return f"{target} = {value}{note}"
    if node.reducer.operator in ("+", "*"):
        return f"{target} {node.reducer.operator}= {value}{note}"
    return f"{target} = {node.reducer.operator or 'reduce'}({target}, {value}){note}"


def footprint(bounds: Bounds, stage: str, loop: Loop) -> dict[str, int]:
    """The bytes of each tensor that one run of this loop touches, over all its iterations."""
    nest = bounds.nest
    down = nest.loops_down_to(Site(stage, loop.parts[-1]))
    fixed = {(owner, part) for owner, outer in down[:-1] for part in outer.parts}
    inside = [s.name for s in nest.computed if nest.loops_of(s.name)[: len(down)] == down]
    touched = {}
    for tensor in dict.fromkeys([r.tensor for s in inside for r in nest.reads(s)] + inside):
        node = nest[tensor].node
        if tensor in inside and tensor != stage:  # its buffer is used again in every iteration
            touched[tensor] = bounds.buffer_bytes(nest[tensor])
        else:
            region = bounds.region(tensor, inside, fixed)
            elements = prod(min(span.width, n) for span, n in zip(region, node.shape))
            touched[tensor] = elements * dtype_bytes(node.dtype)
    return touched


def _notes(nest: Nest, stage: Stage) -> Iterator[str]:
    if entry := instruction_of(stage.node):
        yield entry.effect
    if nest.needed.get(stage.name):
        yield "masked blocks skipped"
    if stage.transposes:
        yield "vectors transposed in registers"
    if stage.streams:
        yield "streaming stores"
    if stage.interleaved > 1:
        yield f"{stage.interleaved} vectors interleaved"
    if stage.chunks:
        yield f"threads take the parallel loop in {stage.chunks} chunks"
    if stage.peeled:
        yield f"tails of {', '.join(stage.peeled)} peeled off"
    for tensor, ahead in stage.prefetches:
        yield f"prefetch {tensor}" + f", {distance(ahead)}" * (ahead != 0)


def _blanks(nest: Nest, stage: Stage) -> dict[str, tuple[str, ...]]:
    """The parts whose extent hangs on a blank, each with the decisions that name its length."""
    blanks: dict[str, tuple[str, ...]] = dict.fromkeys(stage.blank_axes, ())
    if stage.site and any(_blanks(nest, nest[outer]) for outer, _ in nest.loops_around(stage.name)):
        blanks |= {axis.name: () for axis in stage.node.axes if axis.extent > 1}
    units = {axis.name for axis in stage.node.axes + stage.node.reduce_axes if axis.extent == 1}
    for tiling in stage.tilings:
        if units.issuperset(tiling.source) and not blanks.keys() & tiling.source:
            continue
        given = tiling.pieces[1:] if tiling.remainder_outermost else tiling.pieces[:-1]
        asked = {
            piece: tuple(name for name, _ in length.terms)
            for piece, length in zip(given, tiling.lengths)
            if isinstance(length, Blank)
        }
        if asked or blanks.keys() & tiling.source:
            remainder = tiling.pieces[0 if tiling.remainder_outermost else -1]
            blanks |= asked | {remainder: tuple(n for names in asked.values() for n in names)}
    return blanks
