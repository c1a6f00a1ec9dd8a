"""The loop nest: stages, their loops, and where each stage is computed.

A nest holds structure alone. Extents are inferred from it (see `bounds`), so one nest stands for
every program that differs from another only in its tile sizes.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from ..errors import StepError
from .borders import unclamped
from .expr import Expr, Read, reads, rewrite, substitute
from .graph import Graph, Node
from .masks import Needs, needed
from .sizes import Length
from .vector_math import with_vector_math

THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BLOCKS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
BINDINGS = (*BLOCKS, *THREADS, "vthread")
ANNOTATIONS = ("parallel", "vectorize", "unroll", *BINDINGS)

Role = Literal["", "cache_write", "cache_read", "pack", "rfactor", "operand"]
"""The step that added a stage; empty for the stages of the definition."""


@dataclass(frozen=True, slots=True)
class Loop:
    """A loop over one part, or several that were fused. A part is an axis or a piece of one."""

    parts: tuple[str, ...]
    reduce: bool = False
    annotation: str = ""

    @property
    def name(self) -> str:
        return "@".join(self.parts)


@dataclass(frozen=True, slots=True)
class Tiling:
    """The record of one split: `source` parts, fused if several, became `pieces`."""

    source: tuple[str, ...]
    pieces: tuple[str, ...]  # outermost first
    lengths: tuple[Length, ...]  # of all pieces but one, which takes the remainder
    remainder_outermost: bool = True


@dataclass(frozen=True, slots=True)
class Site:
    """The inside of the loop of `stage` that ends with `part`."""

    stage: str
    part: str


@dataclass(frozen=True, slots=True)
class Stage:
    node: Node
    loops: tuple[Loop, ...]  # its own, outermost first
    tilings: tuple[Tiling, ...] = ()
    site: Site | None = None  # None at the root
    inlined: bool = False
    role: Role = ""
    scope: str = "global"  # where its buffer lives: "global", "local" or "shared"
    unroll_limit: Length | None = None  # Ansor's auto_unroll_max_step
    padded: tuple[str, ...] = ()  # the axes along which overhanging tiles are computed whole
    overhangs: bool = False  # whether it is an rfactor whose last step runs past the reduction
    laid_out_for: str | None = None  # the stage whose loop order is its buffer's memory order
    blank_axes: tuple[str, ...] = ()  # in a sketch: axes whose extent awaits a decision
    peeled: tuple[str, ...] = ()  # the axes whose tails and borders run apart from the rest
    vector_math: bool = False
    prefetches: tuple[tuple[str, int | None], ...] = ()  # each a tensor, and how far ahead
    chunks: int = 0  # into which its parallel loop is cut, if not one part for each thread
    beside: tuple[str, ...] = ()  # of an output with a site: the host's axes that its own follow
    skips: tuple[str, Length] | None = None  # the axis and the size of its mask's blocks
    transposes: bool = False
    streams: bool = False
    interleaved: int = 1  # how many vectors of its vector loop are computed side by side

    @classmethod
    def naive(cls, node: Node, role: Role = "", scope: str = "global") -> Stage:
        space = [Loop((axis.name,)) for axis in node.axes]
        reduction = [Loop((axis.name,), reduce=True) for axis in node.reduce_axes]
        return cls(node, () if node.is_input else (*space, *reduction), role=role, scope=scope)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def has_loops(self) -> bool:
        """Whether the stage appears in the program: it is computed, and not inlined."""
        return not (self.node.is_input or self.inlined)

    @property
    def is_tiled(self) -> bool:
        return len(self.loops) != len(self.node.axes) + len(self.node.reduce_axes)

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(part for loop in self.loops for part in loop.parts)

    def position(self, loop: str) -> int:
        """The index of the loop with this name."""
        for index, candidate in enumerate(self.loops):
            if candidate.name == loop:
                return index
        names = ", ".join(each.name for each in self.loops) or "none"
        raise StepError(f"stage {self.name} has no loop {loop}. Its loops are: {names}.")

    def axes_of(self, parts: Iterable[str]) -> set[str]:
        """The axes that these parts are pieces of, with the parts on the way there."""
        found = set(parts)
        for tiling in reversed(self.tilings):
            found.update(() if found.isdisjoint(tiling.pieces) else tiling.source)
        return found


@dataclass(frozen=True)
class Other:
    """Another program of the same graph, for the calls in which an open extent is short."""

    extent: Expr
    up_to: int
    nest: Nest


@dataclass(frozen=True)
class Nest:
    graph: Graph  # the definition, which steps never change
    stages: tuple[Stage, ...]  # producers before their readers; a position is Ansor's stage id
    others: tuple[Other, ...] = ()  # the first of these that serves a call runs in their place

    @classmethod
    def naive(cls, graph: Graph) -> Nest:
        return cls(graph, tuple(Stage.naive(node) for node in graph.nodes))

    def __getitem__(self, name: str) -> Stage:
        return self.stages[self.index(name)]

    def __contains__(self, name: str) -> bool:
        return name in self._indices

    def index(self, name: str) -> int:
        if name not in self._indices:
            raise StepError(
                f"there is no stage {name}. The stages are: {', '.join(self._indices)}."
            )
        return self._indices[name]

    @property
    def computed(self) -> list[Stage]:
        """The stages that have loops."""
        return [stage for stage in self.stages if stage.has_loops]

    def with_stage(self, stage: Stage) -> Nest:
        """The nest in which this stage replaces the one of the same name."""
        at = self.index(stage.name)
        nest, old = (
            Nest(self.graph, (*self.stages[:at], stage, *self.stages[at + 1 :]), self.others),
            self.stages[at],
        )
        kept = ["_indices"]  # most steps change loops alone, and a graph may have many stages
        if stage.node is old.node and stage.inlined == old.inlined:
            kept += ["_dataflow", *["precomputed", "fixed"] * (stage.site == old.site)]
        vars(nest).update((name, vars(self)[name]) for name in kept if name in vars(self))
        return nest

    def inserting(self, at: int, stage: Stage) -> Nest:
        return replace(self, stages=(*self.stages[:at], stage, *self.stages[at:]))

    def unused_name(self, name: str) -> str:
        return self.unused_name(name + "'") if name in self else name

    def body(self, name: str) -> Expr:
        """What a computed stage evaluates, with the inlined stages written out."""
        body = self._dataflow.bodies[name]
        return with_vector_math(body, self.graph) if self[name].vector_math else body

    def reads(self, name: str) -> tuple[Read, ...]:
        """What a stage reads, looking through inlined stages."""
        return self._dataflow.reads.get(name, ())

    def regions_read(self, name: str) -> tuple[Read, ...]:
        """Its reads as bound inference takes them: each once, and with no clamped index."""
        return unclamped(self.reads(name), self[name].node)

    def consumers(self, name: str) -> tuple[str, ...]:
        """The stages that read this one, looking through inlined stages."""
        return self._dataflow.consumers.get(name, ())

    def readers(self, name: str) -> tuple[str, ...]:
        """The stages, inlined or not, whose own body reads this one."""
        return self._dataflow.readers.get(name, ())

    def attached_at(self, stage: str, loop: Loop) -> tuple[Stage, ...]:
        """The stages computed directly inside this loop."""
        return self._attached.get((stage, loop.parts[-1]), ())

    def inside(self, stage: Stage) -> list[Stage]:
        """The stage, and all that are computed within its loops."""
        producers = (each for loop in stage.loops for each in self.attached_at(stage.name, loop))
        return [*(each for producer in producers for each in self.inside(producer)), stage]

    def touched(self, stage: Stage) -> frozenset[str]:
        """The tensors that are read within a stage's loops."""
        return frozenset(r.tensor for each in self.inside(stage) for r in self.reads(each.name))

    def holds_any(self, stage: Stage) -> bool:
        """Whether another stage is computed inside one of its loops."""
        return any(self.attached_at(stage.name, loop) for loop in stage.loops)

    def loops_of(self, name: str) -> tuple[tuple[str, Loop], ...]:
        """The (stage, loop) pairs that enclose a stage's statement, outermost first."""
        return (*self.loops_around(name), *((name, loop) for loop in self[name].loops))

    def loops_around(self, name: str) -> tuple[tuple[str, Loop], ...]:
        """The (stage, loop) pairs that enclose a stage's own loops, outermost first."""
        site = self[name].site
        return () if site is None else self.loops_down_to(site)

    def loops_down_to(self, site: Site) -> tuple[tuple[str, Loop], ...]:
        outer = self[site.stage]
        depth = next(at for at, loop in enumerate(outer.loops, 1) if site.part in loop.parts)
        return (*self.loops_around(outer.name), *((outer.name, x) for x in outer.loops[:depth]))

    @cached_property
    def precomputed(self) -> frozenset[str]:
        """The root stages that depend on constants alone: they run once, not in every call."""
        fixed = set(self.graph.constants)
        for stage in self.stages:
            sources = {read.tensor for read in self.reads(stage.name)}
            at_root = stage.has_loops and stage.site is None
            if at_root and sources and sources <= fixed and stage.name not in self.graph.params:
                fixed.update([stage.name] * (not self._is_open(stage.name)))
        return frozenset(fixed - set(self.graph.constants))

    def _is_open(self, name: str) -> bool:
        node = self[name].node
        inlined = (read.tensor for read in node.reads if self[read.tensor].inlined)
        return bool(self.graph.sizes) and (bool(node.formulas) or any(map(self._is_open, inlined)))

    @cached_property
    def fixed(self) -> frozenset[str]:
        """The tensors whose values are known before a call, other than their packed copies."""
        computed = (name for name in self.precomputed if self[name].role != "pack")
        return frozenset((*self.graph.constants, *computed))

    @cached_property
    def needed(self) -> dict[str, Needs]:
        """For each stage, tests of its axes outside which a mask has made it pointless."""
        skips = ((stage.name, *stage.skips) for stage in self.stages if stage.skips)
        grains = {name: (axis, n if isinstance(n, int) else 1) for name, axis, n in skips}
        return needed([s.node for s in self.stages], self.graph.outputs, grains) if grains else {}

    @cached_property
    def has_padding(self) -> bool:
        return any(stage.padded for stage in self.stages)

    @cached_property
    def bound_parts(self) -> frozenset[tuple[str, str]]:
        """Each (stage, part) that GPU threads run, whole or in some piece of it."""
        return frozenset(
            (stage.name, part)
            for stage in self.stages
            for loop in stage.loops
            if loop.annotation in BINDINGS
            for part in stage.axes_of(loop.parts)
        )

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {stage.name: index for index, stage in enumerate(self.stages)}

    @cached_property
    def _attached(self) -> dict[tuple[str, str], tuple[Stage, ...]]:
        attached: dict[tuple[str, str], tuple[Stage, ...]] = {}
        for stage in self.stages:
            if stage.site:
                key = stage.site.stage, stage.site.part
                attached[key] = (*attached.get(key, ()), stage)
        return attached

    @cached_property
    def _dataflow(self) -> _Dataflow:
        return _dataflow(tuple((stage.node, stage.inlined) for stage in self.stages))


@dataclass(frozen=True)
class _Dataflow:
    bodies: dict[str, Expr]
    reads: dict[str, tuple[Read, ...]]
    consumers: dict[str, tuple[str, ...]]
    readers: dict[str, tuple[str, ...]]


@lru_cache(maxsize=512)  # few steps change the nodes, so most nests of a search share an answer
def _dataflow(nodes: tuple[tuple[Node, bool], ...]) -> _Dataflow:
    flow = _Dataflow({}, {}, {}, {})
    inlined: dict[str, tuple[Node, Expr]] = {}
    for node, is_inlined in nodes:
        if node.body is None:
            continue
        sources = _tensors(node.body)
        body = _written_out(node.body, tuple(inlined[name] for name in sources if name in inlined))
        flow.bodies[node.name], flow.reads[node.name] = body, reads(body)
        inlined |= {node.name: (node, body)} if is_inlined else {}
        for tensor in sources:
            flow.readers[tensor] = (*flow.readers.get(tensor, ()), node.name)
        for tensor in () if is_inlined else _tensors(body):
            flow.consumers[tensor] = (*flow.consumers.get(tensor, ()), node.name)
    return flow


@lru_cache(maxsize=8192)
def _tensors(body: Expr) -> tuple[str, ...]:
    return tuple(dict.fromkeys(read.tensor for read in reads(body)))


@lru_cache(maxsize=8192)
def _written_out(body: Expr, producers: tuple[tuple[Node, Expr], ...]) -> Expr:
    def expand(expr: Expr) -> Expr:
        for node, value in producers if isinstance(expr, Read) else ():
            if isinstance(expr, Read) and expr.tensor == node.name:
                return substitute(value, dict(zip((axis.name for axis in node.axes), expr.args)))
        return expr

    return rewrite(body, expand) if producers else body
