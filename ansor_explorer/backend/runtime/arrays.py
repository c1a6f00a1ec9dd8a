"""The user's arrays, checked against the tensors that they stand for."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...errors import Error
from ...ir.expr import Cast, Read, is_float
from ...ir.graph import Axis, Graph, Node
from ...ir.ranges import guarded_reads
from ..definitions.names import identifier
from .dlpack import to_array, writable


def checked_array(value: Any, node: Node, role: str) -> np.ndarray:
    """A NumPy view of an array or a DLPack tensor that has the node's shape and dtype."""
    expected = f"{role} {node.name} must be {node.dtype} of shape {node.shape}"
    if node.scalar and not hasattr(value, "__dlpack__"):
        return _number(value, node, role)
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    elif hasattr(value, "__dlpack__"):
        try:
            array = to_array(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f"{expected}, in the CPU's memory: {error}") from None
    elif isinstance(value, int | float) and np.result_type(node.dtype, value) == node.dtype:
        array = np.asarray(value, node.dtype)
    else:
        raise Error(f"{expected}, as a NumPy array or a DLPack tensor, not {type(value).__name__}.")
    if array.shape != node.shape or array.dtype != node.dtype:
        raise Error(f"{expected}, not {array.dtype} of shape {array.shape}.")
    return array


def _number(value: Any, node: Node, role: str) -> np.ndarray:
    """Any real number will do for a float, and any whole one that fits for an integer."""
    kind, plain = (Real, float) if is_float(node.dtype) else (Integral, int)
    with suppress(OverflowError):
        if issubclass(type(value), kind | np.bool_):
            return np.array(plain(value), node.dtype)
    raise Error(f"{role} {node.name} must be a number that fits {node.dtype}, not {value!r:.40}.")


def named_arrays(graph: Graph, given: Mapping[str, Any], option: str) -> dict[str, np.ndarray]:
    """Copies of those arrays that name inputs of this graph, which later edits cannot reach."""
    values = {identifier(str(name)): value for name, value in given.items()}
    role = f"In `{option}`,"
    arrays = {
        name: checked_array(values[name], shaped_like(values[name], graph[name]), role).copy()
        for name in graph.inputs
        if name in values
    }
    if empty := [name for name, array in arrays.items() if not array.size]:
        raise Error(f"{role} {empty[0]} has no elements.")
    for name, limit in index_limits(graph).items():
        if name in arrays:
            check_indices(name, arrays[name], limit)
    return arrays


def shaped_like(value: Any, node: Node) -> Node:
    """The node with the value's extents where its own are open."""
    if not node.formulas:
        return node
    shape = [*getattr(value, "shape", ()), *node.shape]
    axes = (Axis(a.name, n) if a.formula else a for a, n in zip(node.axes, shape))
    return replace(node, axes=tuple(axes))


def index_limits(graph: Graph) -> dict[str, int]:
    """The inputs whose elements are used unguarded as indices, with the length that they index."""
    limits: dict[str, int] = {}
    for node in graph.nodes:
        for read, guards in guarded_reads(node.body):
            for index, extent in zip(read.args, graph[read.tensor].shape):
                source = index.args[0] if isinstance(index, Cast) else index
                if isinstance(source, Read) and not guards and graph[source.tensor].is_input:
                    limits[source.tensor] = min(extent, limits.get(source.tensor, extent))
    return limits


def check_indices(name: str, array: np.ndarray, limit: int, start: int = 0) -> None:
    if not array.size:
        return
    low, high = array.min(), array.max()
    if not start <= low <= high < limit:
        valid = f"{start} to {limit - 1}"
        raise Error(f"{name} holds indices from {low} to {high}; only {valid} are valid.")


def readable(array: np.ndarray) -> np.ndarray:
    """The array as a kernel can read it: contiguous, and copied only if it is not."""
    if not (array.flags.c_contiguous and array.flags.aligned):
        return array.copy()
    # TVM refuses read-only memory, though a kernel never writes to its inputs.
    return array if array.flags.writeable else writable(array)


def placed(shape: tuple[int, ...], dtype: Any, offset: int = 0, boundary: int = 64) -> np.ndarray:
    """An empty array that starts `offset` bytes after a multiple of `boundary`."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + boundary, np.uint8)
    start = (offset - memory.ctypes.data) % boundary
    return memory[start : start + size].view(dtype).reshape(shape)
