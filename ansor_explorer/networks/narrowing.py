"""Keeping the operands of a product narrow up to its task, where an instruction can take them.

Importers widen an int8 or a bfloat16 in an operator of its own, and fold that into a weight.
"""

import numpy as np

from ..ir.expr import Cast, Expr, Op, Read, dtype_bytes, is_float, reads, variables
from ..ir.graph import Node
from ..ir.narrow import float_type, is_narrow
from .flow import Flow, inlined, is_contraction, with_reads_replaced


def inline_widening(flow: Flow) -> None:
    """Into products, and into the padding that they read."""
    padding = {r.tensor for node in flow.computed() if is_contraction(node) for r in node.reads}
    for node in flow.computed():
        if is_contraction(node) or (node.name in padding and _pads(node)):
            for read in node.reads:
                if source := _from_narrow(flow, flow.nodes[read.tensor]):
                    node = flow.nodes[node.name] = inlined(node, source)
    flow.prune()


def narrow_weights(flow: Flow) -> None:
    """Those that a narrow factor is multiplied by, if they lose nothing."""
    for node in filter(is_contraction, flow.computed()):
        factors = node.body.args if isinstance(node.body, Op) and node.body.op == "*" else ()
        for weight, other in zip(factors, factors[::-1]):
            if not (isinstance(weight, Read) and weight.tensor in flow.weights):
                continue
            padded = flow.nodes[other.tensor] if isinstance(other, Read) else node
            other = padded.body if _pads(padded) and padded.body else other
            if is_narrow(other) and (value := _narrowed(flow, node, weight, other)):
                flow.nodes[node.name] = with_reads_replaced(node, {weight: value})  # type: ignore[dict-item]
    flow.nodes = {name: flow.nodes[name] for name in flow.weights} | flow.nodes
    flow.prune()


def _narrowed(flow: Flow, node: Node, weight: Read, other: Expr) -> Expr | None:
    array = flow.weights[weight.tensor]

    def widened(values: np.ndarray, indices: tuple[Expr, ...] = weight.args) -> Expr:
        return Cast((Read(flow.add_weight(values), indices, values.dtype.name),), weight.dtype)

    narrow = array.astype(float_type(other) if is_float(weight.dtype) else "int8")
    if np.array_equal(narrow, array):
        return widened(narrow) if narrow.itemsize < array.itemsize else None
    steps = {axis.name for axis in node.reduce_axes}
    summed = tuple(at for at, index in enumerate(weight.args) if steps & variables(index))
    if weight.dtype != "int32" or np.ptp(array, summed).max() > 255:
        return None
    zero = np.maximum(-128 - array.min(summed, keepdims=True), 0)
    zero = np.minimum(127 - array.max(summed, keepdims=True), zero)
    if not np.array_equal(zero, zero.astype("int8")):
        return None
    kept = tuple(index for at, index in enumerate(weight.args) if at not in summed)
    parts = (
        widened((array + zero).astype("int8")),
        widened(zero.squeeze(summed).astype("int8"), kept),
    )
    return Op("-", parts, weight.dtype)


def _from_narrow(flow: Flow, node: Node) -> Node | None:
    """The node as a function of narrow tensors, if it only widens and takes off a zero point."""
    if not _only_widens(node):
        return None
    for read in node.reads:
        if dtype_bytes(read.dtype) > 2 and (source := _from_narrow(flow, flow.nodes[read.tensor])):
            node = inlined(node, source)
    return node if node.body and is_narrow(node.body) else None


def _only_widens(node: Node) -> bool:
    computing = [p for p in node.walk() if reads(p) and not isinstance(p, Read)]
    plain = all(
        is_float(p.dtype) == is_float(p.args[0].dtype) and dtype_bytes(p.args[0].dtype) < 4
        if isinstance(p, Cast)
        else isinstance(p, Op) and p.op == "-" and p.dtype == "int32"
        for p in computing
    )
    gathers = any(reads(index) for read in node.reads for index in read.args)
    wide = node.dtype in ("int32", "float32") and not (node.reducer or node.is_recurrent)
    return bool(node.reads) and plain and wide and not (gathers or node.hints.stored)


def _pads(node: Node) -> bool:
    body = node.body
    guarded = isinstance(body, Op) and body.op == "if_then_else" and not reads(body.args[0])
    return (guarded or isinstance(body, Read)) and not (node.reducer or node.is_recurrent)
