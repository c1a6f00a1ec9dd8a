"""A graph as TVM's unscheduled function."""

from functools import lru_cache
from typing import Any

from tvm import te, tirx

from ...ir.graph import ACCUMULATOR, VALUE, Axis, Graph, Node, Reducer
from .expressions import cast, to_tvm

HINT_ATTRIBUTES = {
    "const_tensor": "auto_scheduler_simplify_const_tensor_indices",
    "no_split": "auto_scheduler_no_split_at_inner",
    "always_unroll": "auto_scheduler_always_unroll_inner",
}
"""The stage attribute under which Ansor knows each field of `Hints`."""


@lru_cache(maxsize=64)
def to_prim_func(graph: Graph) -> tirx.PrimFunc:
    """One block for each computed node, under its name, over its axes and then its reduce axes.

    TVM gives a node with no axes at all one iteration variable of extent 1, and no loop.
    """
    tensors: dict[str, te.Tensor] = {}
    for node in graph.nodes:
        tensors[node.name] = _tensor(node, tensors, graph.index_dtype)
    return te.create_prim_func([tensors[name] for name in graph.params])


def to_reducer(reducer: Reducer, dtype: str) -> tirx.CommReducer:
    pair = {name: tirx.Var(name, dtype) for name in (ACCUMULATOR, VALUE)}
    combine, identity = (
        cast(to_tvm(x, pair, {}), dtype) for x in (reducer.combine, reducer.identity)
    )
    return tirx.CommReducer([pair[ACCUMULATOR]], [pair[VALUE]], [combine], [identity])


def _tensor(node: Node, tensors: dict[str, te.Tensor], index_dtype: str) -> te.Tensor:
    def reduce_axis(axis: Axis) -> tirx.IterVar:
        ends = (tirx.const(0, index_dtype), tirx.const(axis.extent, index_dtype))
        return te.reduce_axis(ends, axis.name)

    def element(*indices: Any) -> Any:
        assert node.body is not None
        reduced = [reduce_axis(axis) for axis in node.reduce_axes]
        variables = [*indices, *(axis.var for axis in reduced)]
        scope = {axis.name: var for axis, var in zip(node.axes + node.reduce_axes, variables)}
        value = cast(to_tvm(node.body, scope, tensors), node.dtype)
        if node.reducer is None:
            return value
        reducer = to_reducer(node.reducer, node.dtype)
        return tirx.Reduce(reducer, [value], reduced, tirx.const(True), 0, [])

    shape = [tirx.const(extent, index_dtype) for extent in node.shape]
    if node.is_input:
        return te.placeholder(shape, node.dtype, node.name)
    hints = {key: getattr(node.hints, field) for field, key in HINT_ATTRIBUTES.items()}
    return te.compute(
        shape,
        element,
        node.name,
        attrs={key: list(names) for key, names in hints.items() if names},
        varargs_names=[axis.name for axis in node.axes],
    )
