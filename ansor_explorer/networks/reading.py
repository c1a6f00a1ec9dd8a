"""From a Relax function to a flow, operator by operator. What does not fit stays Relax."""

import re
from typing import Any

import numpy as np
import tvm
from msgspec.structs import replace
from tvm import relax

from ..backend.definitions.importing import to_graph
from ..backend.definitions.names import identifier
from ..errors import Error
from ..ir import expr as ex
from ..ir.argmax import located_best
from ..ir.expr import Call, Cast, Const, Expr, Op, Read, Var
from ..ir.graph import Graph, Node
from ..ir.numeric import evaluate
from ..journal.checks import check_graph
from .flow import Flow, own_indices, with_reads, with_simple_indices
from .parts import Remainder


class Reader:
    def __init__(self, module: Any, opens: bool = False) -> None:
        self.flow, self._module = Flow(opens=opens), module
        self._graphs: dict[Any, Graph | None] = {}  # by function; None if it was refused
        self._ours: dict[Any, str | tuple[str, ...]] = {}  # the variables that the flow computes
        self._taken: dict[Any, str] = {}
        self._constants: dict[Any, str] = {}
        main = module["main"]
        self.inputs = [self._tensor(param) for param in main.params]
        bindings = [binding for block in main.body.blocks for binding in block.bindings]
        left = [binding for binding in bindings if not self._read(binding)]

        result = next((b.value for b in left if b.var.same_as(main.body.body)), main.body.body)
        self.outputs = [self._ours.get(each) for each in getattr(result, "fields", [result])]
        values = [*(binding.value for binding in left), main.body.body]
        used = (var for value in values for var in relax.analysis.free_vars(value))
        given = {var: self._ours[var] for var in used if var in self._ours}
        for names in given.values():
            self.flow.kept.update([names] if isinstance(names, str) else names)
        self.flow.prune()

        rest = module.clone()
        body = relax.SeqExpr([], main.body.body)
        rest["main"] = relax.Function(main.params, body, main.ret_ty, attrs=main.attrs)
        code = tvm.ir.save_json(tvm.runtime.convert([rest, left, [*self._taken], [*given]]))
        untuned = {_operator(v): None for v in values if isinstance(v, relax.Call | relax.If)}
        self.remainder = Remainder(code, (*self._taken.values(),), (*given.values(),), (*untuned,))

    def _read(self, binding: Any) -> bool:
        """Whether the flow has taken the binding over."""
        value = binding.value
        if not isinstance(binding, relax.VarBinding):
            return False
        if isinstance(value, relax.Var) and value in self._ours:
            self._ours[binding.var] = self._ours[value]
        elif isinstance(value, relax.TupleGetItem) and value.tuple_value in self._ours:
            self._ours[binding.var] = self._ours[value.tuple_value][value.index]
        elif graph := self._graph_of(value):
            names = self._add(graph, _operator(value), [*map(self._tensor, value.args[1].fields)])
            several = isinstance(binding.var.ty, relax.TupleType)
            self._ours[binding.var] = names if several else names[0]
        return binding.var in self._ours

    def _graph_of(self, value: Any) -> Graph | None:
        if not _is_call_tir(value) or not all(map(is_fixed_tensor, value.args[1].fields)):
            return None
        function = value.args[0]
        if function not in self._graphs:
            try:
                check_graph(graph := to_graph(self._module[function]))
                given = graph.params[: len(value.args[1].fields)]
                fits = graph.inputs == given and all(node.size < 2**31 for node in graph.nodes)
                # Fusing would compute an argmax's key twice, or tear a recurrence apart.
                fits &= not any(
                    node.is_recurrent or located_best(node, graph) for node in graph.nodes
                )
                self._graphs[function] = graph if fits else None
            except Error:
                self._graphs[function] = None
        return self._graphs[function]

    def _tensor(self, value: Any) -> str:
        if isinstance(name := self._ours.get(value), str):
            return name
        if isinstance(value, tvm.ir.GenericConst):
            if value not in self._constants:
                self._constants[value] = self.flow.add_weight(value.value.numpy())
            return self._constants[value]
        if value not in self._taken:
            self._taken[value] = self.flow.add_input("X", value.ty.dtype, value.ty.shape)
        return self._taken[value]

    def _add(self, graph: Graph, operator: str, arguments: list[str]) -> tuple[str, ...]:
        flow, names = self.flow, dict(zip(graph.inputs, arguments))

        def renamed(read: Read) -> Expr:
            scalar = flow.weights.get(names[read.tensor]) if not read.args else None
            if scalar is not None and np.isfinite(scalar):
                return Const(scalar.item(), read.dtype)
            source = flow.nodes[names[read.tensor]]
            known = source.body and not (source.reads or source.reduce_axes or ex.variables(read))
            if flow.opens and source.body and known and not ex.reads(read)[1:]:  # such as a length
                place = {axis.name: evaluate(i, {}) for axis, i in zip(source.axes, read.args)}
                if np.isfinite(value := evaluate(source.body, place)):
                    return Const(value.item(), read.dtype)
            return replace(read, tensor=names[read.tensor])

        for node in graph.nodes:
            if not node.is_input:
                last = node.name in graph.outputs
                name = names[node.name] = flow.name(operator if last else _inner_label(node))
                flow.nodes[name] = _tidied(with_reads(replace(node, name=name), renamed))
                flow.operators[name] = (operator,)
        return tuple(names[name] for name in graph.outputs)


def is_fixed_tensor(value: Any) -> bool:
    shape = value.ty.shape if isinstance(value.ty, relax.TensorType) else None
    return isinstance(shape, relax.ShapeExpr) and all(isinstance(n, tvm.tirx.IntImm) for n in shape)


def _is_call_tir(value: Any) -> bool:
    is_call = isinstance(value, relax.Call) and getattr(value.op, "name", "") == "relax.call_tir"
    return is_call and isinstance(value.args[1], relax.Tuple)


def _operator(value: Any) -> str:
    if isinstance(value, relax.If):
        return "if"
    callee = value.args[0] if _is_call_tir(value) else value.op
    return operator_name(str(getattr(callee, "name_hint", None) or getattr(callee, "name", "call")))


def operator_name(function: str) -> str:
    """TVM numbers the functions of one operator: `matmul`, `matmul1`."""
    return identifier(re.sub(r"^(relax\.|tir_)|_?\d+$", "", function))


def _inner_label(node: Node) -> str:
    if node.reducer and node.name.endswith("_red"):  # it is named after a variable of the model
        return {"+": "sum", "*": "product"}.get(op := node.reducer.operator or "fold", op)
    return identifier(re.sub(r"^T_|_temp$|_?\d+$", "", node.name))


def _tidied(node: Node) -> Node:
    """With 32-bit indices, no use of axes of length 1, and cheaper arithmetic."""
    assert node.body is not None
    axes = node.axes + node.reduce_axes
    indices = dict(zip((axis.name for axis in axes), own_indices(axes)))
    body = ex.rewrite(ex.substitute(_narrowed(node.body), indices), _cheaper)
    real = tuple(axis for axis in node.reduce_axes if axis.extent > 1) or node.reduce_axes[:1]
    return with_simple_indices(replace(node, body=body, reduce_axes=real))


def _narrowed(expr: Expr, is_index: bool = False) -> Expr:
    def narrow(part: Expr) -> Expr:
        return replace(part, dtype="int32") if part.dtype == "int64" else part

    if (is_index or (isinstance(expr, Op) and expr.op in ex.COMPARISONS)) and not ex.reads(expr):
        numbers = (p.number for p in ex.walk(expr) if isinstance(p, Const) and p.dtype == "int64")
        if all(abs(number) < 2**31 for number in numbers):
            return ex.rewrite(expr, narrow)
    if isinstance(expr, Var):
        return Cast((Var(expr.name),), expr.dtype)
    if isinstance(expr, Const):
        return expr
    return replace(expr, args=tuple(_narrowed(a, isinstance(expr, Read)) for a in expr.args))


def _cheaper(expr: Expr) -> Expr:
    match expr:
        case Call("pow", (Read() as base, Const(2 | 3 as power))):
            square = Op("*", (base, base), expr.dtype)
            return square if power == 2 else Op("*", (square, base), expr.dtype)
        case Op("/", (left, Const(float(by)))) if ex.is_float(expr.dtype) and 1e-4 < abs(by) < 1e4:
            return Op("*", (left, Const(1 / by, expr.dtype)), expr.dtype)
    return expr
