"""Steps that add a stage, or change how a stage stores its result."""

from dataclasses import replace
from math import prod
from typing import Literal

from msgspec.structs import replace as changed

from ..expr import Const, Op, Read, Var, is_float, reads, rewrite, substitute, walk
from ..graph import Axis, Hints, Node
from ..indices import element, index_op, unfused
from ..nest import Nest, Site, Stage
from ..sizes import Length, ceil_div
from .step import Step


class CacheWrite(Step, frozen=True, tag="cache_write"):
    """`C.local` takes over the computation of `C`, which becomes a copy of it."""

    scope: str = "local"

    def __str__(self) -> str:
        return f"accumulate {self.stage} in a {self.scope} buffer"

    def apply(self, nest: Nest) -> Nest:
        stage = self.untouched(nest)
        cache = changed(stage.node, name=nest.unused_name(f"{stage.name}.{self.scope}"))
        copy = Node(stage.name, cache.dtype, cache.axes, element(cache))
        nest = nest.with_stage(Stage.naive(copy, stage.role, stage.scope))
        return nest.inserting(nest.index(copy.name), Stage.naive(cache, "cache_write", self.scope))


class CacheRead(Step, frozen=True, tag="cache_read"):
    """`A.shared` copies `A`, and `readers` read the copy instead."""

    scope: str
    readers: tuple[str, ...]

    def __str__(self) -> str:
        return f"copy {self.stage} to a {self.scope} buffer for {', '.join(self.readers)}"

    def apply(self, nest: Nest) -> Nest:
        source = nest[self.stage].node
        if not self.readers or not set(self.readers) <= set(nest.readers(source.name)):
            raise self.refusal(f"it is read by {', '.join(nest.readers(source.name)) or 'nobody'}")
        name = nest.unused_name(f"{source.name}.{self.scope}")
        cache = Stage.naive(
            Node(name, source.dtype, source.axes, element(source)), "cache_read", self.scope
        )
        for reader in self.readers:
            old = [read for read in nest[reader].node.reads if read.tensor == source.name]
            nest = _redirect(nest, reader, {read: changed(read, tensor=name) for read in old})
        return nest.inserting(nest.index(source.name) + 1, cache)


class Pack(Step, frozen=True, tag="pack"):
    """Copy an operand so that the stage can index it by its own axes alone.

    `B[k, j]` becomes `B.pack[k, j]`, a plain copy. `X[y + r, c]` becomes `X.pack[y, r, c]`, which
    libraries call im2col.
    """

    tensor: str
    name: str = ""  # of the copy, if not the tensor's with ".pack"
    scope: str = "global"

    def __str__(self) -> str:
        return f"pack {self.tensor} for {self.stage}"

    @staticmethod
    def axes(node: Node, read: Read) -> tuple[Axis, ...]:
        """The copy's axes: those longer than 1 that the read goes by, in the tensor's order."""
        real = {axis.name: axis for axis in node.axes + node.reduce_axes if axis.length > 1}
        names = (part.name for part in walk(read) if isinstance(part, Var))
        return tuple(dict.fromkeys(real[name] for name in names if name in real))

    @staticmethod
    def obstacle(node: Node, tensor: str) -> str | None:
        """Why this operand of the node cannot be packed, if it cannot."""
        found = {read for read in node.reads if read.tensor == tensor}
        if len(found) != 1:
            return f"{node.name} reads it in {len(found)} ways, not in one"
        (read,) = found
        if any(reads(index) for each in node.reads for index in each.args):
            return f"{node.name} takes indices from data"
        if not Pack.axes(node, read):
            return "only one element of it is read"
        for part in node.walk():
            if isinstance(part, Op) and part.op == "if_then_else" and read in reads(part):
                return "it is read under a condition"
        return None

    def apply(self, nest: Nest) -> Nest:
        node = self.scheduled(nest).node
        if reason := self.obstacle(node, self.tensor):
            raise self.refusal(reason)
        read = next(read for read in node.reads if read.tensor == self.tensor)
        units = {a.name: Const(0) for a in node.axes + node.reduce_axes if a.length == 1}
        name = nest.unused_name(self.name or f"{self.tensor}.pack")
        pack = Node(name, read.dtype, self.axes(node, read), substitute(read, units))
        nest = _redirect(nest, node.name, {read: element(pack)})
        return nest.inserting(nest.index(node.name), Stage.naive(pack, "pack", self.scope))


class Rfactor(Step, frozen=True, tag="rfactor"):
    """Reduce in two passes, so that part of a reduction can run in parallel or in vectors.

    The reduction `axes` are fused and split by `factor`. The piece to `keep` becomes the last
    space axis of a new stage `C.rf`, and `C` reduces what that leaves. To keep the inner piece of
    the last reduction axis, `factor` need not divide it; `C.rf` is then done row by row. Nor
    need it divide a single axis whose extent is open.
    """

    axes: tuple[str, ...]
    factor: Length
    keep: Literal["outer", "inner"]

    def __str__(self) -> str:
        return (
            f"split {'@'.join(self.axes)} of {self.stage} by {self.factor!r} "
            f"and keep a partial result for each {self.keep} iteration"
        )

    def apply(self, nest: Nest) -> Nest:
        stage = self.untouched(nest)
        node, names = stage.node, [axis.name for axis in stage.node.reduce_axes]
        if node.body is None or node.reducer is None or not node.reducer.is_splittable:
            raise self.refusal("only a sum, product, minimum or maximum can be done in parts")
        first = names.index(self.axes[0]) if self.axes and self.axes[0] in names else 0
        end = first + len(self.axes)
        if not self.axes or tuple(names[first:end]) != self.axes:
            raise self.refusal(f"its reduction axes are, in order, {', '.join(names)}")
        fused = node.reduce_axes[first:end]
        total = prod(axis.extent for axis in fused)
        factor = self.factor if isinstance(self.factor, int) else 1
        is_open = any(axis.formula for axis in fused)
        uneven = is_open or bool(factor and total % factor)
        last = self.keep == "inner" and self.axes == (names[-1],)
        may_overhang = len(fused) == 1 if is_open else last and 0 < factor < total
        if stage.overhangs:
            raise self.refusal("it is an uneven part of a reduction already")
        if factor < 1 or (uneven and not may_overhang):
            raise self.refusal(f"{prod(a.length for a in fused)} is not a multiple of {factor}")

        stem = "_".join(self.axes)
        while any(axis.name in (f"{stem}_o", f"{stem}_i") for axis in node.axes + node.reduce_axes):
            stem += "_"
        outer = Axis.derived(f"{stem}_o", lambda *extents: ceil_div(prod(extents), factor), *fused)
        inner = Axis(f"{stem}_i", factor)
        kept, reduced = (outer, inner) if self.keep == "outer" else (inner, outer)
        index = index_op("+", index_op("*", Var(outer.name), factor), Var(inner.name))
        body = substitute(node.body, unfused(index, fused))
        if uneven:
            inside = Op("<", (index, fused[0].end), "bool")
            body = Op("if_then_else", (inside, body, node.reducer.start), node.dtype)
        partial = changed(
            node,
            name=nest.unused_name(f"{node.name}.rf"),
            axes=(*node.axes, kept),
            reduce_axes=(*node.reduce_axes[:first], reduced, *node.reduce_axes[end:]),
            body=body,
            hints=Hints(),
        )
        final = changed(node, body=element(partial), reduce_axes=(kept,), hints=Hints())
        undecided = () if isinstance(self.factor, int) else (outer.name, inner.name)
        blank, overhangs = stage.blank_axes + undecided, uneven and last
        nest = nest.with_stage(replace(Stage.naive(final, stage.role), blank_axes=blank))
        added = replace(Stage.naive(partial, "rfactor"), blank_axes=blank, overhangs=overhangs)
        added = replace(added, skips=stage.skips)
        if overhangs and node.axes:
            added = replace(added, site=Site(node.name, node.axes[-1].name))
        return nest.inserting(nest.index(node.name), added)


class Pad(Step, frozen=True, tag="pad"):
    """Compute whole tiles where they overhang the tensor, so that the hot loop has no branch.

    Operands read as zero out there, and the consumer drops those results. Only space axes are
    padded, so no zero ever enters a result that is kept, whatever the reducer.
    """

    axes: tuple[str, ...] = ()  # all the space axes, if none is named

    def __str__(self) -> str:
        return f"pad {', '.join(self.axes) or 'all axes'} of {self.stage} to whole tiles"

    @staticmethod
    def obstacle(node: Node) -> str | None:
        """Why the node cannot be padded, if it cannot."""
        for read in node.reads:
            if Pack.axes(node, read) and (reason := Pack.obstacle(node, read.tensor)):
                return f"{read.tensor} cannot be padded: {reason}"
        for part in node.walk():
            divides = isinstance(part, Op) and part.op in ("/", "%", "//", "floormod")
            if divides and not is_float(part.dtype) and reads(part):
                return "it divides integers, and padding would divide by zero"
        return None

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        if stage.name in nest.graph.params:
            raise self.refusal("an output has no room for padding; add a write cache first")
        if reason := self.obstacle(stage.node):
            raise self.refusal(reason)
        space = tuple(axis.name for axis in stage.node.axes)
        if not set(self.axes) <= set(space):
            raise self.refusal(f"its space axes are {', '.join(space)}")
        return nest.with_stage(replace(stage, padded=self.axes or space))


class Relayout(Step, frozen=True, tag="relayout"):
    """Store a stage's buffer in the order in which the loops of `walker` go through it.

    `B.pack[k, j]`, read in the order j.0, k, j.1, is stored as `[j.0][k][j.1]`: one panel after
    another. This is Ansor's layout rewrite. The walker is a reader, or the stage itself.
    """

    walker: str

    def __str__(self) -> str:
        return f"store {self.stage} in the order that {self.walker} walks it"

    def apply(self, nest: Nest) -> Nest:
        stage = self.scheduled(nest)
        packed_for_it = stage.role == "pack" and self.walker in nest.readers(stage.name)
        if stage.name in nest.graph.params or not (packed_for_it or self.walker == stage.name):
            raise self.refusal("only a pack can follow its reader, and an intermediate itself")
        return nest.with_stage(replace(stage, laid_out_for=self.walker))


def _redirect(nest: Nest, reader: str, new: dict[Read, Read]) -> Nest:
    stage = nest[reader]
    assert stage.node.body is not None
    body = rewrite(stage.node.body, lambda e: new.get(e, e) if isinstance(e, Read) else e)
    return nest.with_stage(replace(stage, node=changed(stage.node, body=body)))
