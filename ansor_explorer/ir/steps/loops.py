"""Steps that rearrange loops or move a stage. None of them changes what a stage computes."""

from dataclasses import replace

from ..nest import ANNOTATIONS, THREADS, Loop, Nest, Site, Tiling
from ..sizes import Length
from .step import Step


class Split(Step, frozen=True, tag="split"):
    """With lengths (4, 8), `for j in 512` becomes `for j.0 in 16: for j.1 in 4: for j.2 in 8`.

    The remainder rounds up, and the iterations that overhang are skipped (see `Peel`).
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
        for inside in nest.attached_at(stage.name, loop):
            nest = nest.with_stage(replace(inside, site=Site(stage.name, pieces[-1])))
        return nest.with_stage(
            replace(stage, loops=loops + stage.loops[at + 1 :], tilings=(*stage.tilings, tiling))
        )


class Reorder(Step, frozen=True, tag="reorder"):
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


class Fuse(Step, frozen=True, tag="fuse"):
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


class Annotate(Step, frozen=True, tag="annotate"):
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


class UnrollLimit(Step, frozen=True, tag="unroll_limit"):
    """Let the compiler unroll the stage's inner loops, up to this many statements."""

    limit: Length

    def __str__(self) -> str:
        return f"unroll up to {self.limit!r} statements of {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        return nest.with_stage(replace(self.scheduled(nest), unroll_limit=self.limit))


class ComputeAt(Step, frozen=True, tag="compute_at"):
    """Move a producer inside a loop of a later stage. It shrinks to the region needed there."""

    host: str  # its consumer, or a stage whose loops hold all its consumers
    loop: str

    def __str__(self) -> str:
        return f"compute {self.stage} inside {self.loop} of {self.host}"

    def apply(self, nest: Nest) -> Nest:
        stage, outer = self.scheduled(nest), nest[self.host]
        if stage.name in nest.graph.params:
            raise self.refusal("an output is computed whole, at the root")
        if not outer.has_loops or nest.index(outer.name) <= nest.index(stage.name):
            raise self.refusal(f"{outer.name} is not a later stage with loops")
        site = Site(outer.name, outer.loops[outer.position(self.loop)].parts[-1])
        return nest.with_stage(replace(stage, site=site))


class ComputeRoot(Step, frozen=True, tag="compute_root"):
    """Compute a stage whole, outside every other stage's loops."""

    def __str__(self) -> str:
        return f"compute {self.stage} at the root"

    def apply(self, nest: Nest) -> Nest:
        return nest.with_stage(replace(nest[self.stage], site=None, inlined=False, beside=()))


class Inline(Step, frozen=True, tag="inline"):
    """Drop a stage's loops and buffer: its readers evaluate its body themselves."""

    def __str__(self) -> str:
        return f"inline {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        if stage.name in nest.graph.params:
            raise self.refusal("an output has to be stored")
        if stage.node.reduce_axes:
            raise self.refusal("it has a reduction")
        if stage.node.hints.stored:
            raise self.refusal("all its readers must see the very same values")
        if nest.holds_any(stage):
            raise self.refusal("another stage is computed inside it")
        return nest.with_stage(replace(stage, site=None, inlined=True))
