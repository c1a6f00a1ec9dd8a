"""A nest as TVM's functions: `main`, and `prepare` for what depends on constants alone."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from math import prod
from typing import Any, NamedTuple

from ...ir.graph import Graph
from ...ir.hardware import Hardware
from ...ir.nest import Stage
from ...ir.simplify import Ranges
from ...ir.steps import Steps, replay
from ...ir.time_loops import passes
from .loops import Loops
from .recurrences import joined
from .shuffles import transposed
from .statements import Allocate, For, Origin, Statement, within
from .tails import peeled, simplified
from .tir import Signature, prim_func


class Lowered(NamedTuple):
    """`main` takes the graph's parameters and then the packed buffers.

    If there are any of those, `prepare` takes the graph's constants and fills them.
    """

    main: Any
    prepare: Any = None
    packed: tuple[tuple[tuple[int, ...], str], ...] = ()  # the shape and dtype of each


def lower(
    graph: Graph,
    steps: Steps,
    hardware: Hardware,
    results_last: bool = False,
    origins: list[Origin] | None = None,
) -> Lowered:
    """With `results_last`, as in a network: the inputs that are read, packed buffers, outputs.

    With `origins`, the statements are numbered for `tracing`.
    """
    nest = replay(graph, steps)
    loops = Loops(nest, hardware)
    roots = [stage for stage in nest.stages if stage.has_loops and not stage.site]
    once = [stage for stage in roots if stage.name in nest.precomputed]
    always = [stage for stage in roots if stage.name not in nest.precomputed]
    needed = frozenset().union(*(nest.touched(stage) for stage in always))
    packed = {
        s.name: ((loops.placed[s.name].size,), s.node.dtype) for s in once if s.name in needed
    }
    shapes = {name: (graph[name].shape, graph[name].dtype) for name in graph.params} | packed
    order = [*graph.params, *packed]
    if results_last:
        order = [*(name for name in graph.inputs if name in needed), *packed, *graph.outputs]
    main = _function(loops, {name: shapes[name] for name in order}, always, origins)
    if not packed:
        return Lowered(main)
    signature = {name: shapes[name] for name in (*graph.constants, *packed)}
    return Lowered(main, _function(loops, signature, once, origins), tuple(packed.values()))


def _function(
    loops: Loops, signature: Signature, stages: list[Stage], origins: list[Origin] | None
) -> Any:
    body: list[Statement] = []
    owners: dict[str, Allocate] = {}
    groups = passes(loops.nest, stages)
    for at, group in enumerate(groups):
        for stage in (stage for stage in group if stage.name not in signature):
            live = frozenset().union(*map(loops.nest.touched, chain(*groups[at:])))
            on_cpu, wanted = loops.hardware.kind == "cpu", loops.allocation(stage)
            body.append(_reusing(wanted, owners, live) if on_cpu else wanted)
        code = simplified(joined([*map(loops.root, group)]), Ranges({}))
        body += transposed(peeled(code, Ranges({})))
    sizes = [prod(shape) for shape, _ in signature.values()]
    sizes += [
        s.size if isinstance(s, Allocate) else s.extent
        for s in within(tuple(body))
        if isinstance(s, Allocate | For)
    ]
    index_dtype = "int64" if max(sizes) >= 1 << 30 else "int32"
    return prim_func(signature, tuple(body), loops.hardware, index_dtype, origins)


def _reusing(wanted: Allocate, owners: dict[str, Allocate], live: frozenset[str]) -> Allocate:
    """A tensor takes over the memory of one that is no longer read, which may be in the cache."""
    dead = (
        name
        for name, memory in owners.items()
        if name not in live and memory.dtype == wanted.dtype and memory.size >= wanted.size
    )
    name = next(dead, "")
    owners[wanted.buffer] = owners.pop(name, wanted)
    return replace(wanted, reuses=name)
