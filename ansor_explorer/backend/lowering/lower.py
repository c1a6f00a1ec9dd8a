"""A nest as TVM's functions: `main`, and `prepare` for what depends on constants alone."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from math import prod
from typing import Any, NamedTuple

from ...errors import StepError
from ...ir.formulas import ends, is_never_negative, opened
from ...ir.graph import Graph
from ...ir.hardware import Hardware
from ...ir.indices import affine
from ...ir.instructions import instruction_of
from ...ir.nest import Nest, Stage
from ...ir.simplify import Ranges
from ...ir.steps import Steps, replay
from ...ir.time_loops import passes
from .loops import Loops
from .matrices import in_matrices
from .partial_vectors import masked
from .recurrences import joined
from .shuffles import transposed
from .signature import Shapes, inference
from .statements import Allocate, Body, Cases, For, Origin, Statement, within
from .tails import peeled, simplified
from .tir import prim_func
from .warps import in_warps


class Lowered(NamedTuple):
    """`main` takes the graph's open sizes, its parameters and then the packed buffers.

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
    infers_sizes: bool = False,
    stand_ins: bool = False,
) -> Lowered:
    """With `results_last`, as in a network: the inputs that are read, packed buffers, outputs.

    With `origins`, the statements are numbered for `tracing`. With `infers_sizes`, as in an export,
    `main` reads its open sizes off its tensors. With `stand_ins`, plain arithmetic takes the place
    of instructions that the hardware lacks.
    """
    nest, packs = replay(graph, steps), dict[Hashable, Allocate]()
    if graph.sizes and hardware.kind != "cpu":
        raise StepError("only a program for a CPU can have open sizes.")
    nests = [nest, *(other.nest for other in nest.others)]
    for entry in (instruction_of(stage.node) for each in nests for stage in each.computed):
        if entry and not (stand_ins or entry.runs_on(hardware)):
            needs = " or ".join(entry.needs) or f"a {entry.kind.upper()}"
            raise StepError(f"{entry.name} needs {needs}, which this target does not have.")
    own, *others = (_Program(each, hardware, packs, alone=not nest.others) for each in nests)
    packed = {pack.buffer: ((pack.size,), pack.dtype) for pack in packs.values()}
    tensors = own.loops.nest.graph
    shapes = {name: (tensors[name].shape, graph[name].dtype) for name in graph.params} | packed
    order = [*graph.params, *packed]
    if results_last:
        needed = own.needed.union(*(each.needed for each in others))
        order = [*(name for name in graph.inputs if name in needed), *packed, *graph.outputs]

    body, sizes = _dispatched(nest, [each.main() for each in (*others, own)]), own.loops.sizes
    inferred = inference(graph) if infers_sizes and sizes else None
    taken = {name: shapes[name] for name in order}
    main = _function(taken, body, hardware, origins, sizes, inferred)
    if not packed:
        return Lowered(main)
    signature = {name: shapes[name] for name in (*graph.constants, *packed)}
    packing = tuple(chain(*(each.prepare() for each in (own, *others) if each.adds_packs)))
    return Lowered(main, _function(signature, packing, hardware, origins), tuple(packed.values()))


class _Program:
    """One of the programs in a kernel. `packs` are those of all, which share what they can."""

    def __init__(
        self, nest: Nest, hardware: Hardware, packs: dict[Hashable, Allocate], alone: bool
    ) -> None:
        self.loops = loops = Loops(nest, hardware)
        roots = [stage for stage in loops.nest.computed if not stage.site]
        self._once = [stage for stage in roots if stage.name in nest.precomputed]
        self._always = [stage for stage in roots if stage.name not in nest.precomputed]
        self.needed = frozenset().union(*map(nest.touched, self._always))
        self._given, self._views, known = {*nest.graph.params}, list[Statement](), len(packs)
        for stage in (stage for stage in self._once if stage.name in self.needed):
            wanted = loops.allocation(stage)
            name = stage.name if alone else f"{stage.name} {len(packs)}"
            contents = _contents(nest, stage.name), *loops.placed[stage.name].dimensions
            pack = packs.setdefault((stage.name, contents), replace(wanted, buffer=name))
            self._views += [replace(wanted, reuses=pack.buffer)] * (not alone)
            self._given.add(stage.name)
        self.adds_packs = len(packs) > known

    def main(self) -> Body:
        return self._body(self._always)

    def prepare(self) -> Body:
        return self._body(self._once)

    def _body(self, stages: list[Stage]) -> Body:
        loops, body, owners = self.loops, [*self._views], dict[str, Allocate]()
        groups, ranges = passes(loops.nest, stages), Ranges({}, wide=bool(loops.sizes))
        for at, group in enumerate(groups):
            for stage in (stage for stage in group if stage.name not in self._given):
                live = frozenset().union(*map(loops.nest.touched, chain(*groups[at:])))
                on_cpu, wanted = loops.hardware.kind == "cpu", loops.allocation(stage)
                body.append(_reusing(wanted, owners, live) if on_cpu else wanted)
            code = simplified(joined([*map(loops.root, group)]), ranges)
            code = transposed(peeled(code, ranges))
            if loops.has_matrices:
                finding = in_matrices if loops.hardware.kind == "cpu" else in_warps
                code = finding(code, loops.hardware)
            body += masked(code, ranges) if loops.sizes else code
        return tuple(body)


def _contents(nest: Nest, name: str) -> Hashable:
    node = nest[name].node
    return node, *(_contents(nest, read.tensor) for read in node.reads if read.tensor != name)


def _dispatched(nest: Nest, bodies: list[Body]) -> Body:
    if not nest.others:
        return bodies[0]
    (terms, offset), (low, high) = affine(extent := nest.others[0].extent), ends(opened(extent))
    edges = [low - 1, *(other.up_to for other in nest.others), high]
    cases = ((a + 1 - offset, b - offset, body) for a, b, body in zip(edges, edges[1:], bodies))
    return (Cases(terms, tuple(cases)),)


def _function(
    shapes: Shapes, body: Body, hardware: Hardware, origins: list[Origin] | None, *sizes: Any
) -> Any:
    lengths = [prod(shape) for shape, _ in shapes.values()]
    lengths += [
        s.size if isinstance(s, Allocate) else s.extent
        for s in within(body)
        if isinstance(s, Allocate | For)
    ]
    index_dtype = "int64" if max(lengths) >= 1 << 30 or any(sizes) else "int32"
    return prim_func(shapes, body, hardware, index_dtype, origins, *sizes)


def _reusing(wanted: Allocate, owners: dict[str, Allocate], live: frozenset[str]) -> Allocate:
    """A tensor takes over the memory of one that is no longer read, which may be in the cache."""
    dead = (
        name
        for name, memory in owners.items()
        if name not in live and memory.dtype == wanted.dtype
        if is_never_negative(memory.size - wanted.size)
    )
    name = next(dead, "")
    owners[wanted.buffer] = owners.pop(name, wanted)
    return replace(wanted, reuses=name)
