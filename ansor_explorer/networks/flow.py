"""A whole network as one graph of nodes, which is rewritten before it is cut into tasks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count

import numpy as np
from msgspec.structs import replace

from ..ir.expr import Const, Expr, Op, Read, Var, reads, rewrite, substitute, variables
from ..ir.graph import Axis, Node
from ..ir.indices import flattened
from ..ir.simplify import Ranges
from .parts import input_node


@dataclass
class Flow:
    """A node is named `label.number`. One with no body is a weight, or comes from outside."""

    nodes: dict[str, Node] = field(default_factory=dict)  # producers before their readers
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    kept: set[str] = field(default_factory=set)  # needed outside, just as they are
    operators: dict[str, tuple[str, ...]] = field(default_factory=dict)  # merged into each node
    filters: dict[str, str] = field(default_factory=dict)  # each convolution's axis of them
    opens: bool = False  # it is a probe, so a weight must not be cut down to the part that is read
    _numbers: count = field(default_factory=count)

    def name(self, label: str) -> str:
        return f"{label}.{next(self._numbers)}"

    def add_input(self, label: str, dtype: object, shape: Iterable[int]) -> str:
        name = self.name(label)
        self.nodes[name] = input_node(name, dtype, shape)
        return name

    def add_weight(self, array: np.ndarray) -> str:
        name = self.add_input("W", array.dtype, array.shape)
        self.weights[name] = array
        return name

    def computed(self) -> list[Node]:
        return [node for node in self.nodes.values() if not node.is_input]

    def readers(self) -> defaultdict[str, set[str]]:
        found = defaultdict[str, set[str]](set)
        for node in self.nodes.values():
            for read in node.reads:
                found[read.tensor] |= {node.name} - {read.tensor}
        return found

    def prune(self) -> None:
        """Drop what nothing needs any more."""
        needed = set(self.kept)
        for node in reversed(self.nodes.values()):
            if node.name in needed:
                needed.update(read.tensor for read in node.reads)
        self.nodes = {name: node for name, node in self.nodes.items() if name in needed}
        self.weights = {name: array for name, array in self.weights.items() if name in needed}


def label(name: str) -> str:
    return name.rpartition(".")[0]


def is_contraction(node: Node) -> bool:
    """A GEMM or a convolution, and not a pooling or a row sum."""
    space = {axis.name for axis in node.axes if axis.extent > 1}
    return bool(node.reduce_axes) and any(space - variables(read) for read in node.reads)


def is_reshape(flow: Flow, node: Node) -> bool:
    """Whether the node is another tensor's memory under a new shape, which is free."""
    read = node.body
    if not isinstance(read, Read) or node.reduce_axes or len(node.reads) > 1:
        return False
    source = flow.nodes[read.tensor]
    if source.size != node.size or source.name in flow.weights:
        return False
    ours, theirs = flattened(own_indices(node.axes), node.shape), flattened(read.args, source.shape)
    return _simplified(Op("-", (ours, theirs), "int32"), node.axes) == Const(0)


def own_indices(axes: Iterable[Axis]) -> tuple[Expr, ...]:
    """An axis of length 1 is always indexed by 0, so that equal reads look equal."""
    return tuple(Var(axis.name) if axis.extent > 1 else Const(0) for axis in axes)


def reads_elementwise(reader: Node, source: Node) -> bool:
    same = own_indices(reader.axes)
    theirs = [read for read in reader.reads if read.tensor == source.name]
    return reader.shape == source.shape and all(read.args == same for read in theirs)


def with_reads(node: Node, change: Callable[[Read], Expr]) -> Node:
    if node.body is None:
        return node
    return replace(node, body=rewrite(node.body, lambda e: change(e) if isinstance(e, Read) else e))


def with_reads_replaced(node: Node, new: Mapping[Read, Read]) -> Node:
    return with_reads(node, lambda read: new.get(read, read))


def inlined(reader: Node, source: Node) -> Node:
    """The reader with the source's expression in place of each read of it."""

    def value(read: Read) -> Expr:
        if read.tensor != source.name or source.body is None:
            return read
        return substitute(source.body, {a.name: i for a, i in zip(source.axes, read.args)})

    return with_simple_indices(with_reads(reader, value))


def with_simple_indices(node: Node) -> Node:
    """Most of the quotients and remainders of a reshape vanish once the axes' ranges are known."""

    def simple(index: Expr) -> Expr:
        if isinstance(index, Var | Const) or reads(index):
            return index
        used = variables(index)
        return _simplified(index, tuple(a for a in node.axes + node.reduce_axes if a.name in used))

    return with_reads(node, lambda read: replace(read, args=tuple(map(simple, read.args))))


def ranges_of(axes: Iterable[Axis]) -> Ranges:
    return Ranges.of(axes)


@lru_cache(maxsize=16384)
def _simplified(index: Expr, axes: tuple[Axis, ...]) -> Expr:
    return ranges_of(axes).index(index)
