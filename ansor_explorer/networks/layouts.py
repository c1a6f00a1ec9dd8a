"""Memory orders that suit SIMD: channels last, and weights as their loops read them."""

import numpy as np
from msgspec.structs import replace

from ..ir.expr import Const, Read, Var, variables
from ..ir.graph import Node
from .flow import Flow, is_contraction, own_indices, with_reads, with_reads_replaced


def move_channels_last(flow: Flow) -> None:
    """A convolution's filters become its last axis, and the nodes after it follow suit."""
    orders: dict[str, list[int]] = {}
    stored: dict[str, str] = {}  # where a kept tensor is computed, in its new order

    def reordered(read: Read) -> Read:
        if read.tensor not in orders:
            return read
        args = tuple(read.args[at] for at in orders[read.tensor])
        return replace(read, tensor=stored.get(read.tensor, read.tensor), args=args)

    before, flow.nodes = flow.nodes, {}
    for name, node in before.items():
        node = with_reads(node, reordered)
        channel = _channel(node, {stored.get(moved, moved) for moved in orders})
        node = _with_reduction_in_memory_order(node)
        if channel is not None and any(axis.extent > 1 for axis in node.axes[channel + 1 :]):
            orders[name] = [*(at for at in range(len(node.axes)) if at != channel), channel]
            moved = replace(node, axes=tuple(node.axes[at] for at in orders[name]))
            if name in flow.kept:
                inner = stored[name] = flow.name(flow.operators[name][-1])
                flow.nodes[inner] = replace(moved, name=inner)
                flow.operators[inner], flow.operators[name] = flow.operators[name], ("transpose",)
                back = Read(inner, own_indices(moved.axes), node.dtype)
                moved = Node(name, node.dtype, node.axes, back)
            node = moved
        flow.nodes[name] = node


def order_weights(flow: Flow) -> None:
    """Give each reader its weights in the order of its loops, without axes of length 1."""
    readers = flow.readers()
    for name, array in list(flow.weights.items()):
        node = flow.nodes[min(readers[name])]
        [read, *others] = {read for read in node.reads if read.tensor == name}
        used = [index for index, extent in zip(read.args, array.shape) if extent > 1]
        loops = [Var(a.name) for a in node.axes[:-1] + node.reduce_axes + node.axes[-1:]]
        if others or len(readers[name]) > 1 or not used or not set(used) <= set(loops):
            continue
        order = [at for loop in loops for at, index in enumerate(used) if index == loop]
        array = flow.weights[name] = np.ascontiguousarray(array.squeeze().transpose(order))
        axes = (replace(flow.nodes[name].axes[at], extent=n) for at, n in enumerate(array.shape))
        flow.nodes[name] = replace(flow.nodes[name], axes=tuple(axes))
        ordered = replace(read, args=tuple(used[at] for at in order))
        flow.nodes[node.name] = with_reads_replaced(node, {read: ordered})


def _channel(node: Node, moved: set[str]) -> int | None:
    """The position of the axis that should come last."""
    positions = {axis.name: at for at, axis in enumerate(node.axes)}
    if is_contraction(node):
        # Filters vary along one axis of the result; the image, along those that follow it.
        alone = [own for r in node.reads if len(own := variables(r) & positions.keys()) == 1]
        return positions[min(alone[-1])] if alone and len(node.axes) > 2 else None
    for read in node.reads:
        if read.tensor in moved and len(names := variables(read.args[-1])) == 1:
            return positions.get(min(names))
    return None


def _with_reduction_in_memory_order(node: Node) -> Node:
    if not is_contraction(node):
        return node
    indices = [index for index in node.reads[0].args if not isinstance(index, Const)]
    place = {name: at for at, index in enumerate(indices) for name in variables(index)}
    axes = sorted(node.reduce_axes, key=lambda axis: place.get(axis.name, -1))
    return replace(node, reduce_axes=tuple(axes))
