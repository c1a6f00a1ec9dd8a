"""A user's definition as a graph, or a refusal that names what cannot be tuned."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import te, tirx

from ...errors import DefinitionError
from ...ir import recurrence
from ...ir.expr import Var, reads
from ...ir.graph import ACCUMULATOR, VALUE, Graph, OpenSize, Reducer
from ...ir.ranges import check_reads
from .builder import GraphBuilder, NodeBuilder, is_scalar, is_true
from .folds import Fold, Result, so_far
from .prim_func import read_prim_func
from .reductions import add_fold
from .running import add_running, is_running
from .scans import add_scan


def to_graph(workload: Any, sizes: Sequence[OpenSize] = ()) -> Graph:
    """The graph of a list of TE tensors, a PrimFunc, or an IRModule that holds one.

    Names become identifiers, and a repeated one gets a number: `placeholder`, `placeholder_1`.
    """
    if isinstance(workload, tvm.IRModule):
        functions = [f for f in workload.functions.values() if isinstance(f, tirx.PrimFunc)]
        if len(functions) != 1:
            raise DefinitionError(
                f"The IRModule holds {len(functions)} PrimFuncs, and a workload is exactly one. "
                "Pick one, or give a whole model to ax.Network.from_relax."
            )
        workload = functions[0]
    if not isinstance(workload, tirx.PrimFunc | Sequence) or isinstance(workload, str):
        raise DefinitionError(
            "A definition is a list of TE tensors (inputs, then outputs), a PrimFunc or an "
            f"IRModule, not {type(workload).__name__}."
        )
    try:
        listed = isinstance(workload, Sequence)
        graph = _read_tensors([*workload], sizes) if listed else read_prim_func(workload, sizes)
        if reason := recurrence.problem(graph):
            raise DefinitionError(reason)
        if not graph.sizes:
            check_reads(graph)
    except RecursionError:
        raise DefinitionError(
            "The definition nests too deeply. A chain of 600 stages is safe, and an expression may "
            "nest 150 deep: add a long sum in several stages."
        ) from None
    return graph


def _read_tensors(tensors: list[Any], sizes: Sequence[OpenSize]) -> Graph:
    for position, tensor in enumerate(tensors):
        if not (isinstance(tensor, te.Tensor) or is_scalar(tensor)):
            raise DefinitionError(f"Argument {position} is {type(tensor).__name__}, not a tensor.")
        if any(tensor.same_as(other) for other in tensors[:position]):
            raise DefinitionError(f"{tensor.name} is listed twice among the arguments.")

    builder = GraphBuilder(tensors, sizes)

    def visit(tensor: te.Tensor) -> None:
        name = builder.name(tensor)
        if name in builder.nodes:
            return
        op = tensor.op
        if isinstance(op, te.PlaceholderOp):
            builder.nodes[name] = builder.declare(tensor)
        elif isinstance(op, te.ComputeOp):
            for source in op.input_tensors:
                visit(source)
            _read_compute(builder, tensor)
        elif isinstance(op, te.ScanOp):
            add_scan(builder, op, visit)
        elif isinstance(op, te.ExternOp) and op.num_outputs == 1 and is_running(op.body):
            for buffer, source in zip(op.input_placeholders, op.inputs):
                visit(source)
                builder.name(buffer, builder.name(source))
            builder.name(op.output_placeholders[0], name)
            add_running(builder, op.body)
        else:
            raise DefinitionError(
                f"{name} is an opaque stage ({type(op).__name__}), which cannot be tuned. "
                "Make its result an input, and tune the stages around it."
            )

    for tensor in tensors:
        visit(tensor)
    return builder.graph()


def _read_compute(builder: GraphBuilder, tensor: te.Tensor) -> None:
    stage, op = _stage_of(builder, tensor), tensor.op
    body = op.body[tensor.value_index]
    if not isinstance(body, tirx.Reduce):
        return stage.finish(stage.convert(body), None, op.attrs)

    terms, combiner = [stage.convert(term) for term in body.source], body.combiner
    if len(terms) == 1 and not len(body.init):
        pair = Var(ACCUMULATOR, stage.dtype), Var(VALUE, stage.dtype)
        stage.scope |= zip((*combiner.lhs, *combiner.rhs), pair)
        combine, identity = map(stage.convert, (*combiner.result, *combiner.identity_element))
        if not (reads(combine) or reads(identity)):
            reducer = Reducer(combine, identity) if len(body.axis) else None
            return stage.finish(terms[0], reducer, op.attrs)

    nodes = [_stage_of(builder, op.output(n)).outline(op.attrs) for n in range(len(terms))]
    stage.scope |= zip((*combiner.lhs, *combiner.rhs), (*map(so_far, nodes), *terms))
    starts = map(stage.convert, body.init if len(body.init) else combiner.identity_element)
    results = map(Result, nodes, starts, map(stage.convert, combiner.result))
    return add_fold(builder, Fold(tuple(results), tuple(stage.conditions)))


def _stage_of(builder: GraphBuilder, tensor: te.Tensor) -> NodeBuilder:
    stage, body = NodeBuilder(builder, tensor), tensor.op.body[tensor.value_index]
    for axis in tensor.op.axis:
        stage.add_axis(axis.var)
    if isinstance(body, tirx.Reduce):
        for axis in body.axis:
            stage.add_reduce_axis(axis.var, axis.dom.min, axis.dom.extent)
        if not is_true(body.condition):
            stage.conditions.append(stage.convert(body.condition))
    return stage
