"""Which tasks are alike, and what one can take over from another."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from math import floor, log
from typing import TYPE_CHECKING

from ..errors import Error
from ..ir.graph import Graph
from ..ir.nest import Stage
from ..space.ansor.analysis import reused_inputs
from ..space.sketch import Candidate, Sketch
from ..space.space import Space

if TYPE_CHECKING:
    from .planner import Planner

LENDERS = 2


def similarity_tag(graph: Graph) -> tuple[object, ...]:
    """Tasks are similar if their reductions have the same form and they do about as much work."""
    return *_forms(graph), floor(log(graph.flops + 1, 1.618))


def borrowed(planner: Planner, planners: Collection[Planner]) -> Iterator[Candidate]:
    """The best programs of the nearest tasks of the same form, refitted to this task's sizes."""
    graph = planner.task.graph
    lenders = [
        (other, other.measured[other.best])
        for other in planners
        if other is not planner and other.best is not None
        if _forms(graph) and _forms(graph) == _forms(other.task.graph)
    ]
    lenders.sort(key=lambda lender: _distance(graph, lender[0].task.graph))
    ours = {key: sketch for sketch, key in _derivations(planner.space).items()}
    for lender, best in lenders[:LENDERS]:
        if sketch := ours.get(_derivations(lender.space).get(best.sketch, ())):
            with suppress(Error):
                candidate = sketch.candidate(best.decisions)
                candidate.origin = "borrowed"
                yield candidate


@lru_cache(maxsize=1024)
def _forms(graph: Graph) -> tuple[tuple[int, int, int], ...]:
    return tuple(
        (len(node.axes), len(node.reduce_axes), len(reused_inputs(Stage.naive(node))))
        for node in graph.nodes
        if node.reduce_axes
    )


def _distance(one: Graph, other: Graph) -> float:
    """How far apart the extents of their reducing stages are, in ratios."""
    ours, theirs = (
        [a.extent for node in graph.nodes if node.reduce_axes for a in node.axes + node.reduce_axes]
        for graph in (one, other)
    )
    return sum(abs(log(a / b)) for a, b in zip(ours, theirs))


def _derivations(space: Space) -> dict[Sketch, tuple]:
    """What was done to the reducing stages of each sketch, whatever their epilogues are called."""
    return {
        sketch: tuple(
            (node.rule, node.draft.label)
            for node in leaf.path()
            if node.parent and node.parent.draft.nest[node.parent.stage].node.reduce_axes
        )
        for sketch, leaf in zip(space.sketches, space.leaves)
    }
