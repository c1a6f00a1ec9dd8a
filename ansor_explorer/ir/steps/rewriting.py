"""For the steps that give a stage other operands: seeing through producers, and adding nodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..expr import Expr, Read, Var, rewrite, substitute, walk
from ..graph import Axis, Hints, Node, Reducer
from ..indices import element
from ..nest import Nest, Stage

_DEEPEST, _LARGEST = 6, 400  # producers in a chain, and parts of an expression


def written_out(expr: Expr, nest: Nest, wanted: Callable[[Node], bool]) -> Expr:
    """With the bodies of the wanted elementwise producers in place of their reads."""

    def body(read: Expr) -> Expr:
        if not isinstance(read, Read) or read.tensor not in nest:
            return read
        node = nest[read.tensor].node
        fixed = node.reduce_axes or node.is_recurrent or node.hints.stored
        if node.body is None or fixed or node.name in nest.graph.params or not wanted(node):
            return read
        return substitute(node.body, {a.name: i for a, i in zip(node.axes, read.args)})

    for _ in range(_DEEPEST):
        deeper = rewrite(expr, body)
        if deeper == expr or sum(1 for _ in walk(deeper)) > _LARGEST:
            break
        expr = deeper
    return expr


def axes_of(expr: Expr, axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Those that it goes by, in the order in which its read with the most of them has them."""
    known = {axis.name: axis for axis in axes}
    found = [[p.name for p in walk(x) if isinstance(p, Var)] for x in walk(expr) if type(x) is Read]
    order = *max(found, key=len, default=()), *(p.name for p in walk(expr) if isinstance(p, Var))
    return tuple(known[name] for name in dict.fromkeys(order))


@dataclass
class Rewriter:
    nest: Nest
    added: list[Stage] = field(default_factory=list)

    def unused(self, name: str, taken: Iterable[str] = ()) -> str:
        taken = {*taken, *(stage.name for stage in (*self.nest.stages, *self.added))}
        while name in taken:
            name += "'"
        return name

    def operand(
        self,
        name: str,
        axes: Sequence[Axis],
        body: Expr,
        summed: Sequence[Axis] = (),
        stored: bool = False,
    ) -> Read:
        reducer = Reducer.plain("+", body.dtype) if summed else None
        parts = tuple(axes), body, tuple(summed), reducer, Hints(stored=stored)
        self.added.append(Stage.naive(Node(self.unused(name), body.dtype, *parts), "operand"))
        return element(self.added[-1].node)

    def replacing(self, *nodes: Node) -> Nest:
        """The last node takes the place of its namesake. What nothing reads any more is dropped."""
        at, stages = self.nest.index(nodes[-1].name), self.nest.stages
        every = *stages[:at], *self.added, *map(Stage.naive, nodes), *stages[at + 1 :]
        needed, kept = {*self.nest.graph.params}, list[Stage]()
        for stage in reversed(every):
            if stage.name in needed or stage.node.is_recurrent:
                needed.update(read.tensor for read in stage.node.reads)
                kept.append(stage)
        return replace(self.nest, stages=tuple(reversed(kept)))


def is_pristine(nest: Nest) -> bool:
    """Whether no step has done more than rewrite it."""
    return all(stage == Stage.naive(stage.node, stage.role) for stage in nest.stages)
