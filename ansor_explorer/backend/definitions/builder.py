"""A graph in the making: what the readers of TE tensors and of PrimFuncs have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
from msgspec.structs import replace
from tvm import te, tirx

from ...errors import DefinitionError
from ...ir.expr import Const, Expr, Op, Size, Var, reads, rewrite, show
from ...ir.formulas import Open, is_formula, opened, size_variable, value_of
from ...ir.graph import ACCUMULATOR, VALUE, Axis, Graph, Hints, Node, OpenSize, Reducer
from ...ir.indices import element
from ...ir.numeric import DTYPES
from ...ir.open_sizes import nominal, symbolic_node, used
from ...ir.ranges import index_values
from ...ir.recurrence import recurrences
from ...ir.valid_sizes import end_of
from .expressions import dtype_of, from_tvm
from .names import identifier
from .te import HINT_ATTRIBUTES


class GraphBuilder:
    """Collects nodes, and gives each of TVM's tensors or buffers one unique name."""

    def __init__(self, params: Sequence[Any], sizes: Sequence[OpenSize] = ()) -> None:
        self._sizes, self._nominal = tuple(sizes), nominal(sizes)
        self._names: dict[Any, str] = {}
        self._taken = {"root"}  # TVM's name for the outermost block
        self.nodes: dict[str, Node] = {}
        self.index_dtype = "int32"
        self.params = tuple(map(self.name, params))
        self.scalars: dict[Any, Expr] = {}  # what each scalar argument or size stands for
        for param in params:
            self._open(() if is_scalar(param) else param.shape)
        for param in filter(is_scalar, params):
            if param in self.scalars:
                raise DefinitionError(
                    f"{param.name} is an open size, which the arrays' shapes tell. "
                    "Leave it out of the arguments."
                )
            self.add(node := self.declare(param))
            self.scalars[param] = element(node)

    def _open(self, shape: Sequence[Any]) -> None:
        for var in (var for length in shape for var in tirx.analysis.undefined_vars(length)):
            if n := self._nominal.get(str(var.name)):
                self.scalars[var] = Size(n, dtype_of(var), size_variable(str(var.name)))

    def axis(self, name: str, extent: Expr) -> Axis | None:
        """An axis of this length, if that is a number or a formula of the open sizes."""
        formula = rewrite(extent, lambda part: part.formula if isinstance(part, Size) else part)
        if not is_formula(formula):
            return None
        if not isinstance(length := opened(formula), Open):
            return Axis(name, length)
        return Axis(name, max(2, value_of(formula, self._nominal)), length.expr)

    def name(self, tensor: Any, alias: str = "") -> str:
        """With an alias, a tensor that has no name yet becomes another word for that node."""
        key = (tensor.op, tensor.value_index) if isinstance(tensor, te.Tensor) else tensor
        if key not in self._names:
            self._names[key] = alias or self.fresh(str(tensor.name))
        return self._names[key]

    def fresh(self, name: str) -> str:
        """A name like this that no other node has or will get."""
        self._taken.add(name := identifier(name, self._taken))
        return name

    def add(self, *nodes: Node) -> None:
        self.nodes.update((node.name, node) for node in nodes)

    def declare(self, tensor: Any) -> Node:
        """The tensor as an input; a computed one starts as this too."""
        name, dtype = (
            self.name(tensor),
            dtype_of(tensor) if is_scalar(tensor) else str(tensor.dtype),
        )
        if dtype not in DTYPES:
            raise DefinitionError(f"{name} is {dtype}; the dtypes here are {', '.join(DTYPES)}.")
        if is_scalar(tensor):
            return Node(name, dtype, (), scalar=True)
        axes = []
        for number, length in enumerate(tensor.shape):
            plain = tvm.sym.Analyzer().simplify(length)
            extent = from_tvm(plain, f"The shape of {name}", self.scalars, str)
            if given := reads(extent):
                raise DefinitionError(
                    f"The shape of {name} depends on the argument {given[0].tensor}. A size is no "
                    f"argument: give typical values in sizes={{{given[0].tensor!r}: [16, 128]}}."
                )
            if not (axis := self.axis(f"i{number}", extent)) or axis.extent <= 0:
                raise DefinitionError(
                    f"Axis {number} of {name} has length {show(extent)}: there is nothing to tune."
                )
            if extent.dtype == "int64":
                self.index_dtype = "int64"
            axes.append(axis)
        return Node(name, dtype, tuple(axes))

    def graph(self) -> Graph:
        """The nodes that the parameters need, in Ansor's order."""
        ordered: dict[str, Node] = {}
        needed = [*self.params]
        for name in needed:
            needed += {read.tensor for read in self.nodes[name].reads}.difference(needed)
        members = recurrences(node for node in self.nodes.values() if node.name in needed)

        def visit(name: str) -> None:
            if name not in ordered:
                own = self.nodes[name].recurrence
                group = {n.name: n for n in (members[own.name] if own else [self.nodes[name]])}
                for read in (read for node in group.values() for read in node.reads):
                    if read.tensor not in group:
                        visit(read.tensor)
                ordered.update(group)

        read = {read.tensor for node in self.nodes.values() for read in node.reads}
        for name in sorted(self.params, key=lambda n: (self.nodes[n].is_input, n in read)):
            visit(name)
        for node in ordered.values():
            if node.is_input and node.name not in self.params:
                raise DefinitionError(
                    f"{node.name} is read but is not among the arguments "
                    f"({', '.join(self.params)}). List every input, then the outputs."
                )
        if all(node.is_input for node in ordered.values()):
            raise DefinitionError("The definition computes nothing: list its outputs too.")
        large = any(node.size >= 2**31 for node in ordered.values())
        index_dtype = "int64" if large else self.index_dtype
        sizes = tuple(size for size in self._sizes if size.name in used(ordered.values()))
        return Graph(tuple(ordered.values()), self.params, index_dtype=index_dtype, sizes=sizes)


class NodeBuilder:
    """One computed node in the making: its axes, and what TVM's variables stand for in it."""

    def __init__(self, builder: GraphBuilder, tensor: Any) -> None:
        self._builder = builder
        self._declared = builder.declare(tensor)
        self.name, self.dtype = self._declared.name, self._declared.dtype
        self.shape = tuple(axis.length for axis in self._declared.axes)
        self.scope = dict(builder.scalars)
        self.conditions: list[Expr] = []  # where one is false, a reduction skips its term
        self._axes: list[Axis] = []
        self._reduce_axes: list[Axis] = []
        self._renamed: dict[str, str] = {}

    def convert(self, value: Any) -> Expr:
        return from_tvm(value, self.name, self.scope, self._builder.name)

    def length(self, value: Any) -> int | None:
        """A loop's start or extent, if it is a number or a formula of the open sizes."""
        try:
            axis = self._builder.axis("", self.convert(value))
        except DefinitionError:
            return None
        return axis.length if axis else None

    def add_axis(self, var: Any | None) -> None:
        """The next dimension, which `var` runs over; None if it has length 1 and no variable."""
        name = self._fresh(f"i{len(self._axes)}" if var is None else var.name)
        self._axes.append(self._declared.axes[len(self._axes)].named(name))
        if var is not None:
            self.scope[var] = Var(name, dtype_of(var))

    def add_reduce_axis(self, var: Any, start: Any, length: Any) -> None:
        """Shift the axis to start at 0. One whose length varies runs to its longest, guarded."""
        axis = Var(self._fresh(var.name), dtype_of(var))
        first, extent = (self.convert(tvm.sym.Analyzer().simplify(e)) for e in (start, length))
        if reads(extent):
            raise DefinitionError(
                f"The length of the loop {axis.name} in {self.name} depends on data "
                f"({show(extent)}). Only loops of fixed length can be tuned."
            )
        so_far = Node(self.name, self.dtype, tuple(self._axes + self._reduce_axes))
        even = self._builder.axis(axis.name, extent)
        longest = even or self._longest(axis.name, so_far, extent)
        if longest.extent <= 0:
            raise DefinitionError(
                f"The reduction axis {axis.name} of {self.name} has length {longest.extent}: "
                "its end must lie after its start."
            )
        if not even:
            self.conditions.append(Op("<", (axis, extent), "bool"))
        self._reduce_axes.append(longest)
        at_zero = isinstance(first, Const) and first.number == 0
        self.scope[var] = axis if at_zero else Op("+", (axis, first), axis.dtype)

    @staticmethod
    def _longest(name: str, so_far: Node, extent: Expr) -> Axis:
        probe = symbolic_node(replace(so_far, body=extent))
        if probe.formulas and isinstance(most := end_of(probe, probe.body or extent, 1), Open):
            return Axis(name, max(2, int(index_values(so_far, extent).max())), most.expr)
        return Axis(name, int(index_values(so_far, extent).max()))

    def outline(self, attrs: Mapping[str, Any]) -> Node:
        """The node with its axes, but no body yet."""
        hints: dict[str, Any] = {
            field: tuple(self._renamed[str(n)] for n in attrs[key] if str(n) in self._renamed)
            for field, key in HINT_ATTRIBUTES.items()
            if key in attrs
        }
        axes, reduce_axes = tuple(self._axes), tuple(self._reduce_axes)
        return replace(self._declared, axes=axes, reduce_axes=reduce_axes, hints=Hints(**hints))

    def finish(self, body: Expr, reducer: Reducer | None, attrs: Mapping[str, Any]) -> None:
        body = guarded(body, self.conditions, reducer.identity) if reducer else body
        self._builder.add(replace(self.outline(attrs), body=body, reducer=reducer))

    def _fresh(self, name: str) -> str:
        taken = {ACCUMULATOR, VALUE, *(axis.name for axis in self._axes + self._reduce_axes)}
        fresh = identifier(str(name), taken)
        self._renamed.setdefault(str(name), fresh)
        return fresh


def is_scalar(argument: Any) -> bool:
    return isinstance(argument, tirx.Var) and not tirx.is_buffer_var(argument)


def is_true(condition: Any) -> bool:
    return isinstance(condition, tirx.IntImm) and bool(condition.value)


def guarded(value: Expr, conditions: Sequence[Expr], otherwise: Expr) -> Expr:
    for condition in conditions:
        value = Op("if_then_else", (condition, value, otherwise), otherwise.dtype)
    return value
