"""Ansor's positional steps, translated to ours, which name their stages and loops."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import prod

import msgspec

from ..errors import StepError
from ..ir import steps as ours
from ..ir.graph import Graph
from ..ir.nest import Nest
from ..ir.sizes import Blank
from ..journal.checks import MAX_LOOPS
from . import ansor_format as af
from .templates import Template, check_extent, unused

_LONGEST_NAME = 2000  # splitting and fusing in alternation doubles a loop's name each time
_ONE = Blank(())
_SCOPES = ("global", "local", "shared")


def translate(structure: Sequence[af.AnsorStep], graph: Graph | None) -> Template:
    """With no graph, stages and loops are named after their positions."""
    translator = _Translator(structure, _Defined(graph) if graph else _Undefined())
    for number, step in enumerate(structure):
        try:
            translator.take(number, step)
        except StepError as error:
            shown = json.dumps(msgspec.to_builtins(step)[: 4 if isinstance(step, af.SP) else None])
            raise StepError(f"step {number + 1}, {shown}: {error}") from None
    steps = tuple(translator.steps)
    foreign = next((step for step in steps if isinstance(step, ours.Foreign)), None)
    problem = f"the step '{foreign}' has no counterpart here." if foreign else ""
    return Template(steps, translator.decisions, steps[: _sketch_length(steps)], problem)


class _Defined:
    """The names that the definition gives to positions."""

    def __init__(self, graph: Graph) -> None:
        self.nest = Nest.naive(graph)

    def stage(self, position: int) -> str:
        if position >= len(self.nest.stages):
            names = ", ".join(stage.name for stage in self.nest.stages)
            raise StepError(f"there is no stage {position}. From 0, the stages are {names}.")
        return self.nest.stages[position].name

    def loops(self, stage: str, least: int) -> list[str]:
        names = [loop.name for loop in self.nest[stage].loops]
        if len(names) < least:
            raise StepError(f"stage {stage} has {len(names)} loops, and the step needs {least}.")
        return names

    def apply(self, step: ours.Step, position: int) -> None:
        self.nest = step.apply(self.nest)


class _Undefined:
    """Made-up names. A stage has as many loops as the steps prove to need."""

    def __init__(self) -> None:
        self._stages: list[str] = []
        self._added = 0
        self._loops: dict[str, list[str]] = {}
        self._axes: Counter[str] = Counter()  # how many of each stage's have been named

    def stage(self, position: int) -> str:
        while len(self._stages) <= position:
            self._stages.append(f"stage{len(self._stages) - self._added}")
        return self._stages[position]

    def loops(self, stage: str, least: int) -> list[str]:
        names = self._loops.setdefault(stage, [])
        while len(names) < least:
            names.append(f"axis{self._axes[stage]}")
            self._axes[stage] += 1
        return names

    def apply(self, step: ours.Step, position: int) -> None:
        names = self.loops(step.stage, 0)
        match step:
            case ours.Split(_, loop, lengths):
                at = names.index(loop)
                names[at : at + 1] = [f"{loop}.{level}" for level in range(len(lengths) + 1)]
            case ours.Fuse(_, loops):
                at = names.index(loops[0]) if loops else 0
                names[at : at + len(loops)] = ["@".join(loops) or "unit"]
            case ours.Reorder(_, loops):
                names[: len(loops)] = loops
            case ours.CacheRead(stage, scope):
                self._insert(position + 1, f"{stage}.{scope}")
            case ours.CacheWrite(stage, scope):
                self._insert(position, f"{stage}.{scope}")
            case ours.Rfactor(stage):
                self._insert(position, f"{stage}.rf")

    def _insert(self, position: int, name: str) -> None:
        self._stages.insert(position, unused(name[-_LONGEST_NAME:], self._stages))
        self._added += 1


class _Translator:
    def __init__(self, structure: Sequence[af.AnsorStep], names: _Defined | _Undefined) -> None:
        self.structure, self.names = structure, names
        self.steps: list[ours.Step] = []
        self.decisions: list[str] = []
        self._lengths: dict[int, tuple[Blank, ...]] = {}  # of each split, by step number

    def take(self, number: int, step: af.AnsorStep) -> None:
        stage = self.names.stage(step.stage)
        following = [type(later) for later in self.structure[number + 1 : number + 2]]
        new: ours.Step
        match step:
            case af.AN(_, _, 0):
                return
            case af.FU() if self._fuses_for_rfactor(number):
                return
            case af.SP() if following == [af.RF]:  # our one step fuses, splits and factors
                return
            case af.SP(_, loop, _, _, inner):
                name = self._loop(stage, loop)
                new = ours.Split(stage, name, self._tile(number, stage, name), bool(inner))
            case af.FSP(_, loop, source, count):
                blanks = self._followed(source, count - 1)
                rest = prod(blanks[count - 1 :], start=_ONE)
                new = ours.Split(stage, self._loop(stage, loop), (*blanks[: count - 1], rest))
            case af.FFSP(_, loop, sources, level, inner):
                length = prod((self._followed(s, level + 1)[level] for s in sources), start=_ONE)
                new = ours.Split(stage, self._loop(stage, loop), (length,), bool(inner))
            case af.RE(_, order):
                loops = self.names.loops(stage, len(order))
                if sorted(order) != list(range(len(loops))):
                    raise StepError(f"this is not an order of the {len(loops)} loops of {stage}.")
                new = ours.Reorder(stage, tuple(loops[at] for at in order))
            case af.FU(_, fused):
                new = ours.Fuse(stage, self._fused(stage, fused))
            case af.AN(_, loop, annotation) if af.ANNOTATIONS[annotation] == "tensorize":
                new = ours.Foreign(stage, f"tensorize {self._loop(stage, loop)} of {stage}")
            case af.AN(_, loop, annotation):
                new = ours.Annotate(stage, self._loop(stage, loop), af.ANNOTATIONS[annotation])
            case af.PR(_, _, af.UNROLL_PRAGMA):
                new = ours.UnrollLimit(stage, Blank.of(self._decision(f"{stage}.unroll")))
            case af.PR(_, _, text):
                new = ours.Foreign(stage, f"give {stage} the pragma {text}")
            case af.SA(_, loop, factor, offset):
                name = self._loop(stage, loop)
                new = ours.Foreign(stage, f"align {name} of {stage} to {offset} modulo {factor}")
            case af.CA(_, consumer, loop):
                name = self.names.stage(consumer)
                new = ours.ComputeAt(stage, name, self._loop(name, loop))
            case af.CI():
                new = ours.Inline(stage)
            case af.CR():
                new = ours.ComputeRoot(stage)
            case af.CHR(_, scope) | af.CHW(_, scope) if scope not in _SCOPES:
                raise StepError(f"the scopes are {', '.join(_SCOPES)}.")
            case af.CHR(_, scope, readers):
                new = ours.CacheRead(stage, scope, tuple(map(self.names.stage, readers)))
            case af.CHW(_, scope):
                new = ours.CacheWrite(stage, scope)
            case af.RF():
                return self._rfactor(number, step, stage)
        self._add(new, step.stage)

    def _add(self, step: ours.Step, position: int) -> None:
        self.steps.append(step)
        if not isinstance(step, ours.Foreign):
            self.names.apply(step, position)

    def _loop(self, stage: str, position: int) -> str:
        names = self.names.loops(stage, position + 1)
        if len(names) > MAX_LOOPS or len(names[position]) > _LONGEST_NAME:
            raise StepError(f"the loops of {stage} have been split and fused too often.")
        return names[position]

    def _fused(self, stage: str, positions: tuple[int, ...]) -> tuple[str, ...]:
        if any(b != a + 1 for a, b in pairwise(positions)):
            raise StepError("only consecutive loops can be fused.")
        return tuple(self._loop(stage, position) for position in positions)

    def _decision(self, name: str) -> str:
        self.decisions.append(unused(name, self.decisions))
        return self.decisions[-1]

    def _tile(self, number: int, stage: str, loop: str) -> tuple[Blank, ...]:
        """The blanks for the lengths of the `SP` step with this number."""
        split = self.structure[number]
        assert isinstance(split, af.SP)
        if isinstance(self.names, _Defined):
            check_extent(self.names.nest, stage, loop, split.extent)
        name = self._decision(f"{stage}.{loop}")
        self._lengths[number] = tuple(Blank.of(name, level) for level in range(len(split.lengths)))
        return self._lengths[number]

    def _followed(self, source: int, least: int) -> tuple[Blank, ...]:
        if source not in self._lengths or len(self._lengths[source]) < least:
            raise StepError(f"it follows step {source + 1}, which is no earlier split that long.")
        return self._lengths[source]

    def _fuses_for_rfactor(self, number: int) -> bool:
        match self.structure[max(number, 0) : number + 3]:
            case af.FU(stage, (first, *_)), af.SP() as split, af.RF():
                return (split.stage, split.loop) == (stage, first)
        return False

    def _rfactor(self, number: int, step: af.RF, stage: str) -> None:
        split, fuse = self.structure[number - 1], self.structure[max(number - 2, 0)]
        if not (
            number
            and isinstance(split, af.SP)
            and (split.stage, len(split.lengths), bool(split.inner)) == (step.stage, 1, True)
            and step.loop - split.loop in (0, 1)
        ):
            raise StepError("an rfactor must take one of the two pieces of the split before it.")
        fused = isinstance(fuse, af.FU) and self._fuses_for_rfactor(number - 2) and fuse.loops
        axes = self._fused(stage, fused or (split.loop,))
        (factor,) = self._tile(number - 1, stage, "@".join(axes))
        keep_outer = step.loop == split.loop
        self._add(ours.Rfactor(stage, axes, factor, "outer" if keep_outer else "inner"), step.stage)
        if isinstance(self.names, _Defined):  # our new axis comes last of the space axes
            partial = self.names.nest.stages[step.stage]
            *others, kept = (axis.name for axis in partial.node.axes)
            if step.position < len(others):
                others.insert(step.position, kept)
                self._add(ours.Reorder(partial.name, tuple(others)), step.stage)


def _sketch_length(steps: Sequence[ours.Step]) -> int:
    """How many steps the derivation took. Annotation adds no tiles or stages."""
    structural = ours.Reorder, ours.Rfactor, ours.CacheRead, ours.CacheWrite
    length, tiled = 0, set()
    for number, step in enumerate(steps):
        before = steps[number - 1] if number else None
        shared = step.stage.rstrip("'").endswith(".shared")
        across_threads = (
            isinstance(step, ours.Annotate)
            and isinstance(before, ours.Split)
            and (step.loop, step.annotation) == (f"{before.loop}.1", "threadIdx.x")
            and not shared
        )
        fuses = isinstance(step, ours.ComputeAt) and (shared or step.stage in tiled)
        goes_on = number == length and (fuses or isinstance(step, ours.Inline))
        if isinstance(step, structural) or across_threads or goes_on:
            length = number + 1
        if isinstance(step, ours.Split):
            tiled.add(step.stage)
    return length
