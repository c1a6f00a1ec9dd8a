"""Steps that rearrange loops or move a stage. None of them changes what a stage computes."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from ...errors import StepError
from ..nest import ANNOTATIONS, THREADS, Loop, Nest, Site, Stage, Tiling
from ..sizes import Length


class BaseStep(msgspec.Struct, frozen=True, array_like=True):
    """A step is a value: it names a stage and, applied to a nest, returns a new one."""

    stage: str

    def apply(self, nest: Nest) -> Nest:
        raise NotImplementedError

    def scheduled(self, nest: Nest) -> Stage:
        """The step's stage, which must have loops of its own."""
        stage = nest[self.stage]
        if not stage.has_loops:
            raise self.refusal("it is inlined" if stage.inlined else "it is an input")
        return stage

    def untouched(self, nest: Nest) -> Stage:
        """The step's stage, whose loops must still be those of its node."""
        stage = self.scheduled(nest)
        hosts = any(nest.attached_at(stage.name, loop) for loop in stage.loops)
        if stage.loops != Stage.naive(stage.node).loops or stage.site or hosts:
            raise self.refusal("its loops have been scheduled already; take this step first")
        return stage

    def refusal(self, reason: str) -> StepError:
        return StepError(f"cannot {self}: {reason}.")


class Split(BaseStep, frozen=True, tag="split"):
    """With lengths (4, 8), `for j in 512` becomes `for j.0 in 16: for j.1 in 4: for j.2 in 8`.

    The remainder rounds up, and the iterations that overhang are skipped.
    """

    loop: str
    lengths: tuple[Length, ...]
    remainder_outermost: bool = True

    def __str__(self) -> str:
        lengths = [repr(length) for length in self.lengths]
        sizes = ["…", *lengths] if self.remainder_outermost else [*lengths, "…"]
        return f"split {self.loop} of {self.stage} into {' × '.join(sizes)}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        at = stage.position(self.loop)
        loop = stage.loops[at]
        if loop.annotation:
            raise self.refusal(f"the loop is already marked {loop.annotation}")
        if not self.lengths or any(isinstance(n, int) and n < 1 for n in self.lengths):
            raise self.refusal("a split needs one or more lengths, each at least 1")
        pieces = tuple(f"{loop.name}.{level}" for level in range(len(self.lengths) + 1))
        loops = (*stage.loops[:at], *(Loop((p,), loop.reduce) for p in pieces))
        tiling = Tiling(loop.parts, pieces, self.lengths, self.remainder_outermost)
        for guest in nest.attached_at(stage.name, loop):
            nest = nest.with_stage(replace(guest, site=Site(stage.name, pieces[-1])))
        return nest.with_stage(
            replace(stage, loops=loops + stage.loops[at + 1 :], tilings=(*stage.tilings, tiling))
        )


class Reorder(BaseStep, frozen=True, tag="reorder"):
    """Put the named loops in this order. Loops that are not named keep their places."""

    loops: tuple[str, ...]

    def __str__(self) -> str:
        return f"reorder {self.stage} to {', '.join(self.loops)}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        positions = [stage.position(name) for name in self.loops]
        if len(set(positions)) != len(positions):
            raise self.refusal("a loop is named twice")
        loops = list(stage.loops)
        for new, old in zip(sorted(positions), positions):
            loops[new] = stage.loops[old]
        return nest.with_stage(replace(stage, loops=tuple(loops)))


class Fuse(BaseStep, frozen=True, tag="fuse"):
    """`for i in 4: for j in 8` becomes `for i@j in 32`. Fusing no loops adds one of extent 1."""

    loops: tuple[str, ...]

    def __str__(self) -> str:
        return f"fuse {', '.join(self.loops) or 'no loops'} of {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        if not self.loops:
            unit = Tiling((), (f"unit{len(stage.tilings)}",), ())
            loops = (Loop(unit.pieces), *stage.loops)
            return nest.with_stage(replace(stage, loops=loops, tilings=(*stage.tilings, unit)))
        first = stage.position(self.loops[0])
        end = first + len(self.loops)
        old = stage.loops[first:end]
        if [stage.position(name) for name in self.loops] != list(range(first, end)):
            raise self.refusal("the loops must follow one another directly")
        if len({loop.reduce for loop in old}) > 1:
            raise self.refusal("space and reduction loops cannot be fused")
        if any(loop.annotation for loop in old):
            raise self.refusal("one of them is already annotated")
        if any(nest.attached_at(stage.name, loop) for loop in old[:-1]):
            raise self.refusal("a stage is computed between them")
        fused = Loop(tuple(part for loop in old for part in loop.parts), old[0].reduce)
        return nest.with_stage(
            replace(stage, loops=(*stage.loops[:first], fused, *stage.loops[end:]))
        )


class Annotate(BaseStep, frozen=True, tag="annotate"):
    """Say how a loop runs: in parallel, as one vector, unrolled, or bound to GPU threads."""

    loop: str
    annotation: str

    def __str__(self) -> str:
        return f"mark {self.loop} of {self.stage} as {self.annotation}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        at = stage.position(self.loop)
        loop = stage.loops[at]
        if self.annotation not in ANNOTATIONS:
            raise self.refusal(f"the annotations are {', '.join(ANNOTATIONS)}")
        if loop.annotation:
            raise self.refusal(f"the loop is already marked {loop.annotation}")
        if loop.reduce and self.annotation not in ("unroll", *THREADS):
            raise self.refusal("each iteration of a reduction needs the one before; use rfactor")
        marked = replace(loop, annotation=self.annotation)
        return nest.with_stage(
            replace(stage, loops=(*stage.loops[:at], marked, *stage.loops[at + 1 :]))
        )


class UnrollLimit(BaseStep, frozen=True, tag="unroll_limit"):
    """Let the compiler unroll the stage's inner loops, up to this many statements."""

    limit: Length

    def __str__(self) -> str:
        return f"unroll up to {self.limit!r} statements of {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        return nest.with_stage(replace(self.scheduled(nest), unroll_limit=self.limit))


class ComputeAt(BaseStep, frozen=True, tag="compute_at"):
    """Move a stage inside a loop of `host`. Its loops shrink to the region needed there."""

    host: str
    loop: str

    def __str__(self) -> str:
        return f"compute {self.stage} inside {self.loop} of {self.host}"

    def apply(self, nest: Nest) -> Nest:
        stage, host = self.scheduled(nest), nest[self.host]
        if stage.name in nest.graph.params:
            raise self.refusal("an output is computed whole, at the root")
        if not host.has_loops or nest.index(host.name) <= nest.index(stage.name):
            raise self.refusal(f"{host.name} is not a later stage with loops")
        site = Site(host.name, host.loops[host.position(self.loop)].parts[-1])
        if host.overhangs or (stage.overhangs and site != stage.site):
            raise self.refusal("an uneven rfactor stays in its row, and holds no other stage")
        return nest.with_stage(replace(stage, site=site))


class ComputeRoot(BaseStep, frozen=True, tag="compute_root"):
    """Compute a stage whole, outside every other stage's loops."""

    def __str__(self) -> str:
        return f"compute {self.stage} at the root"

    def apply(self, nest: Nest) -> Nest:
        return nest.with_stage(replace(nest[self.stage], site=None, inlined=False))


class Inline(BaseStep, frozen=True, tag="inline"):
    """Drop a stage's loops and buffer: its readers evaluate its body themselves."""

    def __str__(self) -> str:
        return f"inline {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        if stage.name in nest.graph.params:
            raise self.refusal("an output has to be stored")
        if stage.node.reduce_axes:
            raise self.refusal("it has a reduction")
        if any(nest.attached_at(stage.name, loop) for loop in stage.loops):
            raise self.refusal("another stage is computed inside it")
        return nest.with_stage(replace(stage, site=None, inlined=True))


class Foreign(BaseStep, frozen=True, tag="foreign"):
    """A step from another tool's log that has no counterpart here. It can be shown, not applied."""

    text: str
    decided: tuple[Length, ...] = ()  # what it drew, if it samples

    def __str__(self) -> str:
        return self.text + (f" → {', '.join(map(repr, self.decided))}" if self.decided else "")

    def apply(self, nest: Nest) -> Nest:
        raise StepError("this step of another tool cannot be replayed.")
