"""Memory orders that suit SIMD: channels last, and weights as their loops read them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..ir.expr import Const, Read, Var, reads, variables
from ..ir.graph import Axis, Node
from ..ir.indices import affine, is_contiguous
from .flow import Flow, is_contraction, own_indices, ranges_of, with_reads, with_reads_replaced

_VECTOR = 8
_LONG_ROW = 8 * _VECTOR  # in a shorter one, the tail costs an epilogue more than a transposition


def find_filters(flow: Flow) -> None:
    """They vary along one axis of a convolution's result; the image, along those that follow it."""
    for node in filter(is_contraction, flow.computed()):
        space = {axis.name for axis in node.axes}
        alone = [own for read in node.reads if len(own := variables(read) & space) == 1]
        if alone and len(node.axes) > 2 and min(alone[-1]) != node.axes[-1].name:
            flow.filters[node.name] = min(alone[-1])


def move_channels_last(flow: Flow) -> None:
    """A convolution's filters become its last axis, and the nodes after it follow suit."""
    orders: dict[str, list[int]] = {}
    stored: dict[str, str] = {}  # where a kept tensor is computed, in its new order

    def reordered(read: Read) -> Read:
        if read.tensor not in orders:
            return read
        args = tuple(read.args[at] for at in orders[read.tensor])
        return replace(read, tensor=stored.get(read.tensor, read.tensor), args=args)

    paying = {name: flow.filters[name] for name in _worth_moving(flow)}
    before, flow.nodes = flow.nodes, {}
    for name, node in before.items():
        node = with_reads(node, reordered)
        channel = _channel(node, {stored.get(moved, moved) for moved in orders}, paying)
        node = _with_reduction_in_memory_order(node)
        if name in flow.kept and isinstance(node.body, Read) and not node.reduce_axes:
            channel = None  # it is the copy back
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


def order_as_read(flow: Flow) -> None:
    """A tensor that one product reads gets its rows first, as attention's heads come back side by
    side. Its last axis stays, so this costs the producer nothing."""
    readers = flow.readers()
    for node in flow.computed():
        reader = flow.nodes[min(readers[node.name], default=node.name)]
        found = {read for read in reader.reads if read.tensor == node.name}
        fixed = node.name in flow.kept or node.reduce_axes or node.hints.stored
        if fixed or len(readers[node.name]) != 1 or len(found) != 1 or not is_contraction(reader):
            continue
        [read], loops = found, [Var(axis.name) for axis in reader.axes + reader.reduce_axes]
        if reader.name not in flow.filters and read.args and set(read.args) <= set(loops):
            order = sorted(range(len(read.args)), key=lambda at: loops.index(read.args[at]))  # type: ignore[arg-type]
            if order[-1] == len(order) - 1:
                flow.nodes[node.name] = replace(node, axes=tuple(node.axes[at] for at in order))
                moved = replace(read, args=tuple(read.args[at] for at in order))
                flow.nodes[reader.name] = with_reads_replaced(reader, {read: moved})


def order_weights(flow: Flow) -> None:
    """Give each reader its weights in the order of its loops, without axes of length 1."""
    made: dict[tuple, str] = {}

    def ordered(read: Read, loops: Sequence[Axis]) -> Read:
        array = flow.weights.get(read.tensor)
        if array is None or any(map(reads, read.args)):
            return read
        steps = [stride // array.itemsize for stride in array.strides]
        ranges, used = ranges_of(loops), [axis for axis in loops if axis.name in variables(read)]
        moves, corner = dict.fromkeys((axis.name for axis in used), 0), list[Any]()
        for index, step, extent in zip(read.args, steps, array.shape):
            (terms, start), (low, high) = affine(index), ranges.interval(*affine(index))
            if low < 0 or high >= extent or not all(isinstance(term, Var) for term, _ in terms):
                return read
            corner.append(slice(start, None))
            for term, coefficient in terms:
                moves[term.name] += coefficient * step * array.itemsize  # type: ignore[union-attr]
        shape, strides = tuple(axis.extent for axis in used), tuple(moves.values())
        if np.prod(shape) > array.size or (flow.opens and np.prod(shape) < array.size):
            return read
        if (key := (read.tensor, str(corner), shape, strides)) not in made:
            view = np.lib.stride_tricks.as_strided(array[tuple(corner) or ...], shape, strides)
            made[key] = flow.add_weight(view.copy())
        return Read(made[key], own_indices(used), read.dtype)

    for node in flow.computed():
        loops = node.axes[:-1] + node.reduce_axes + node.axes[-1:]
        flow.nodes[node.name] = with_reads_replaced(
            node, {r: ordered(r, loops) for r in node.reads}
        )
    flow.nodes = {name: flow.nodes[name] for name in flow.weights} | flow.nodes
    flow.prune()


def _worth_moving(flow: Flow) -> set[str]:
    """All convolutions but those that would have to be moved back at full size, with no other
    convolution gaining on the way, and whose rows fill vectors better than their filters."""
    reaches: dict[str, set[str]] = {}  # "output" at full size, and "contraction"
    readers = flow.readers()
    for node in reversed(flow.nodes.values()):
        reaches[node.name] = {"output"} if node.name in flow.kept else set()
        for reader in map(flow.nodes.__getitem__, readers[node.name]):
            if is_contraction(reader):
                reaches[node.name].add("contraction")
            elif 2 * reader.size > node.size:
                reaches[node.name] |= reaches[reader.name]

    def suits_simd(node: Node) -> bool:
        last = node.axes[-1]
        along = [read for read in node.reads if last.name in variables(read)]
        whole = all(is_contiguous(flow.nodes[read.tensor], read, last.name) for read in along)
        few = any(a.extent < _VECTOR for a in node.axes if a.name == flow.filters[node.name])
        return whole and (few or last.extent >= _LONG_ROW)

    left = {name for name in flow.filters if reaches.get(name) == {"output"}}
    return {
        n for n in flow.filters.keys() & reaches if not (n in left and suits_simd(flow.nodes[n]))
    }


def _channel(node: Node, moved: set[str], filters: dict[str, str]) -> int | None:
    """The position of the axis that should come last."""
    positions = {axis.name: at for at, axis in enumerate(node.axes)}
    if is_contraction(node) or node.is_recurrent or node.name in filters:
        return positions.get(filters.get(node.name, ""))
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
