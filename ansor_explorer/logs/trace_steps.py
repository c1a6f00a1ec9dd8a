"""MetaSchedule's CPU traces, translated to our steps by following their handles through a nest."""

from math import prod
from typing import Any

from msgspec.structs import astuple

from ..errors import StepError
from ..ir import steps as ours
from ..ir.graph import Graph
from ..ir.nest import Nest
from ..ir.sizes import Blank, Length
from ..journal.checks import MAX_LOOPS
from .templates import Template, check_extent, unused
from .traces import Instruction, Trace, as_text

_ROOT = ""  # the block around all the others
_MARKS = {"Parallel": "parallel", "Vectorize": "vectorize", "Unroll": "unroll"}
_IDLE = ("EnterPostproc", "Unannotate", "DecomposeReduction")  # our lowering sees to these
_REPLAYED = frozenset({
    "GetBlock", "GetSBlock", "GetLoops", "GetChildBlocks", "GetConsumers", "GetProducers",
    "SamplePerfectTile", "SampleCategorical", "SampleComputeLocation", "Split", "Fuse", "Reorder",
    "Annotate", "ComputeInline", "ReverseComputeInline", "ComputeAt", "ReverseComputeAt",
    "CacheWrite", "RFactor", *_MARKS, *_IDLE,
})  # fmt: skip
_AT_ROOT, _INLINE = -1, -2  # the places that are not loops


class _Unsupported(Exception):
    """The trace may well be right, but our steps cannot say it."""


def translate(trace: Trace, graph: Graph | None) -> Template:
    for number, instruction in enumerate(trace.instructions, 1):
        if instruction.kind not in _REPLAYED:
            why = "binds GPU threads; only CPU traces are replayed"
            why = why if instruction.kind == "Bind" else "is unknown or has no counterpart here"
            return as_text(trace, f"instruction {number}, {instruction.kind}, {why}.")
    if graph is None:
        return as_text(trace, "")
    replay, sketch = _Replay(trace, graph), None
    for at, instruction in enumerate(trace.instructions):
        if at == trace.sketch_length:
            sketch = tuple(replay.steps)
        try:
            replay.take(at, instruction)
        except StepError as error:
            raise StepError(f"step {at + 1}, {instruction}: {error}") from None
        except _Unsupported as error:
            return as_text(trace, f"instruction {at + 1}, {instruction.kind}, {error}.")
        except (LookupError, TypeError, ValueError):
            raise StepError(f"step {at + 1}, {instruction}: its operands do not exist.") from None
    steps = tuple(replay.steps)
    return Template(steps, list(replay.decisions.values()), steps if sketch is None else sketch)


class _Replay:
    """A block is a stage's name, and a loop the pair of a stage's name and its own."""

    def __init__(self, trace: Trace, graph: Graph) -> None:
        self.instructions = trace.instructions
        self.fixed = {at: (count, value) for at, count, value in trace.fixed}
        self.nest = Nest.naive(graph)
        self.steps: list[ours.Step] = []
        self.decisions: dict[int, str] = {at: "" for at, count, _ in trace.fixed if count}
        self.blocks: dict[str, str] = {}  # by handle
        self.loops: dict[str, Any] = {}
        self.values: dict[str, Length] = {}
        self.names = {node.name: node.name for node in graph.nodes} | {"root": _ROOT}
        self.hidden: set[tuple[str, str]] = set()  # our loops of extent 1 that TVM does not have
        self.pending: tuple[str, str, Length] | None = None  # a split that an rfactor takes in
        self.copies: dict[str, str] = {}  # a write cache → the stage that copies it out

    def take(self, at: int, instruction: Instruction) -> None:
        kind, inputs, attributes, outputs = astuple(instruction)
        blocks: list[str] = []
        loops: list[Any] = []
        match kind:
            case "GetBlock" | "GetSBlock":
                blocks = [self._named(attributes[0])]
                self._cache_ahead(at, outputs[0], blocks)
            case "GetChildBlocks":
                blocks = self._children(self.blocks[inputs[0]])
            case "GetConsumers":
                blocks = list(self.nest.consumers(self.blocks[inputs[0]]))
            case "GetProducers":
                read = dict.fromkeys(r.tensor for r in self.nest.reads(self.blocks[inputs[0]]))
                blocks = [name for name in read if self.nest[name].has_loops]
            case "GetLoops":
                loops = self._loops_of(self.blocks[inputs[0]])
                if len(loops) != len(outputs):
                    raise StepError(f"{self.blocks[inputs[0]]} has {len(loops)} loops.")
            case "SamplePerfectTile":
                stage, name = self.loops[inputs[0]]
                check_extent(self.nest, stage, name, self.fixed[at][1])
                self._draw(at, f"{stage}.{name}", outputs)
            case "SampleCategorical":
                self._draw(at, "unroll", outputs)
            case "SampleComputeLocation":
                place, consumer = self.fixed[at][1], self.nest.consumers(self.blocks[inputs[0]])[0]
                loops = [place if place in (_AT_ROOT, _INLINE) else self._loops_of(consumer)[place]]
            case "Split":
                loops = self._split(at, self.loops[inputs[0]], inputs[1:])
            case "Fuse":
                stage, names = self._of_one_stage(inputs)
                if len(names) > 1:
                    self._add(ours.Fuse(stage, names))
                loops = [(stage, "@".join(names))]
            case "Reorder":
                self._add(ours.Reorder(*self._of_one_stage(inputs)))
            case _ if kind in _MARKS:
                stage, name = self.loops[inputs[0]]
                self._add(ours.Annotate(stage, name, _MARKS[kind]))
            case "Annotate" if attributes == ["pragma_auto_unroll_max_step"]:
                self._limit_unrolling(self.loops[inputs[0]][0], self._length(inputs[1]))
            case "ComputeInline":
                self._add(ours.Inline(self.blocks[inputs[0]]))
            case "ReverseComputeInline":
                self._inline_into(self.blocks[inputs[0]])
            case "ComputeAt":
                self._compute_at(self.blocks[inputs[0]], self.loops[inputs[1]], attributes)
            case "ReverseComputeAt":
                self._follow(self.blocks[inputs[0]], *self.loops[inputs[1]])
            case "CacheWrite":
                if self.blocks[inputs[0]] not in self.copies:
                    raise _Unsupported("caches a stage that has been scheduled already")
                blocks = [self.copies[self.blocks[inputs[0]]]]
            case "RFactor":
                blocks = [self._rfactor(self.loops[inputs[0]][1])]
        self.blocks.update(zip(outputs, blocks))
        self.loops.update(zip(outputs, loops))

    def _add(self, step: ours.Step) -> None:
        self.nest = step.apply(self.nest)
        self.steps.append(step)
        if sum(len(loop.name) for loop in self.nest[step.stage].loops) > 100 * MAX_LOOPS:
            raise StepError(f"the loops of {step.stage} have been split and fused too often.")

    def _named(self, name: str) -> str:
        """A definition with one stage may call it what it likes."""
        computed = [node.name for node in self.nest.graph.nodes if not node.is_input]
        if name not in self.names and len(computed) == 1 and not self.steps:
            self.names[name] = computed[0]
        if name not in self.names:
            raise StepError(f"the definition's stages are {', '.join(computed)}.")
        return self.names[name]

    def _rename(self, old: str, new: str) -> None:
        for table in (self.blocks, self.names):
            table.update({key: new for key, stage in table.items() if stage == old})

    def _cache_ahead(self, at: int, handle: str, blocks: list[str]) -> None:
        """MetaSchedule adds a write cache after tiling, and we before. Its block is our cache."""
        for later in self.instructions[at:]:
            if later.kind == "CacheWrite" and later.inputs[0] == handle:
                stage, name = blocks[0], self.instructions[at].attributes[0]
                self._add(ours.CacheWrite(stage))
                blocks[0] = self.nest.stages[self.nest.index(stage) - 1].name
                self._rename(stage, blocks[0])
                self.copies[blocks[0]] = self.names[f"{name}_{later.attributes[1]}"] = stage
                return

    def _children(self, block: str) -> list[str]:
        """The statements in the order in which they run."""

        roots = [stage for stage in self.nest.computed if not stage.site and block == _ROOT]
        return [stage.name for root in roots for stage in self.nest.inside(root)]

    def _loops_of(self, stage: str) -> list[tuple[str, str]]:
        loops = self.nest.loops_of(stage)
        return [(s, loop.name) for s, loop in loops if (s, loop.name) not in self.hidden]

    def _of_one_stage(self, handles: list[str]) -> tuple[str, tuple[str, ...]]:
        stages, names = zip(*(self.loops[handle] for handle in handles))
        if len(set(stages)) > 1:
            raise _Unsupported("mixes the loops of several stages")
        return stages[0], names

    def _draw(self, at: int, name: str, handles: list[str]) -> None:
        if self.fixed[at][0] != len(handles):
            raise StepError("its decision has another number of values.")
        name = self.decisions[at] = unused(name, list(self.decisions.values()))
        self.values.update({h: Blank.of(name, level) for level, h in enumerate(handles)})

    def _length(self, operand: object) -> Length:
        return operand if type(operand) is int else self.values[str(operand)]

    def _split(self, at: int, loop: tuple[str, str], factors: list[Any]) -> list[tuple[str, str]]:
        stage, name = loop
        unknown = [level for level, factor in enumerate(factors) if factor in ("None", None)]
        if unknown not in ([], [0], [len(factors) - 1]):
            raise _Unsupported("leaves a middle length open")
        outermost = unknown in ([], [0])
        lengths = tuple(map(self._length, factors[1:] if outermost else factors[:-1]))
        following = [each.kind for each in self.instructions[at + 1 : at + 2]]
        if following == ["RFactor"] and outermost and len(lengths) == 1:
            self.pending = stage, name, lengths[0]
            return [(stage, "outer"), (stage, "inner")]
        self._add(ours.Split(stage, name, lengths, outermost))
        return [(stage, f"{name}.{level}") for level in range(len(factors))]

    def _rfactor(self, keep: Any) -> str:
        if self.pending is None or keep not in ("outer", "inner"):
            raise _Unsupported("does not follow a split in two")
        (stage, loop, factor), self.pending = self.pending, None
        if self.steps and self.steps[-1] == ours.Fuse(stage, tuple(loop.split("@"))):
            self.nest = ours.replay(self.nest.graph, self.steps[:-1])
            del self.steps[-1]
        self._add(ours.Rfactor(stage, tuple(loop.split("@")), factor, keep))
        partial = self.nest.stages[self.nest.index(stage) - 1]
        if keep == "inner":  # TVM leaves the loops in the order of the split
            pieces = partial.node.reduce_axes[0].name, partial.node.axes[-1].name
            self._add(ours.Reorder(partial.name, pieces))
        self.names |= {f"{n}_rf": partial.name for n, old in self.names.items() if old == stage}
        return partial.name

    def _limit_unrolling(self, root: str, limit: Length) -> None:
        """The pragma is on the outermost loop, and covers every stage inside it."""
        for stage in self.nest.computed:
            around = [owner for owner, _ in self.nest.loops_around(stage.name)]
            if root in (stage.name, *around) and stage.unroll_limit is None:
                self._add(ours.UnrollLimit(stage.name, limit))

    def _inline_into(self, consumer: str) -> None:
        """Folding a consumer into its producer leaves one block, under the producer's name."""
        (producer,) = {r.tensor for r in self.nest.reads(consumer) if self.nest[r.tensor].has_loops}
        self._add(ours.Inline(producer))
        self._rename(producer, consumer)

    def _compute_at(self, stage: str, place: Any, attributes: list[Any]) -> None:
        if place == _INLINE:
            self._add(ours.Inline(stage))
        elif place != _AT_ROOT:
            if self.nest[stage].tilings or not attributes[0]:
                raise _Unsupported("drops loops of the stage that it moves")
            self._add(ours.ComputeAt(stage, *place))
            node = self.nest[stage].node
            if self.nest[stage].role == "rfactor":  # its loops are made anew, the kept axis first
                axes = node.axes[-1:] + node.axes[:-1] + node.reduce_axes
                self._add(ours.Reorder(stage, tuple(axis.name for axis in axes)))

    def _follow(self, consumer: str, producer: str, loop: str) -> None:
        """There, a consumer moves into its producer's tiles. Here it holds them, tiled alike."""
        tiled, reader = self.nest[producer], self.nest[consumer]
        outer = [each.name for each in tiled.loops[: tiled.position(loop) + 1]]
        tilings = {tiling.source: tiling for tiling in tiled.tilings}
        if reader.node.shape != tiled.node.shape or reader.tilings or tiled.site:
            raise _Unsupported("moves a consumer of another shape")
        taken: dict[str, str] = {}
        inner = []
        for axis, own in zip(tiled.node.axes, reader.node.axes):
            tiling = tilings.get((axis.name,))
            count = sum(piece in outer for piece in tiling.pieces) if tiling else 0
            if tiling is None or not 0 < count < len(tiling.pieces):
                raise _Unsupported("moves a consumer into loops that are not a level of tiles")
            rest: Any = prod(tiling.lengths[count:], start=tiling.lengths[count - 1])
            self._add(ours.Split(consumer, own.name, (*tiling.lengths[: count - 1], rest)))
            taken |= {tiling.pieces[level]: f"{own.name}.{level}" for level in range(count)}
            inner.append(f"{own.name}.{count}")
        if set(taken) != set(outer):
            raise _Unsupported("moves a consumer into loops that are not a level of tiles")
        self._add(ours.Reorder(consumer, (*(taken[name] for name in outer), *inner)))
        self._add(ours.ComputeAt(producer, consumer, taken[loop]))
        moved = {(producer, old): (consumer, new) for old, new in taken.items()}
        self.hidden |= moved.keys()
        self.loops = {handle: moved.get(each, each) for handle, each in self.loops.items()}
