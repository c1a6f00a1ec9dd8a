"""A tuned program as a Python function on NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import Error
from ...ir.expr import is_float
from ...ir.open_sizes import Sizes, at, node_at
from ...ir.valid_sizes import extents
from ..lowering.build import MAIN, Built
from .arrays import check_indices, checked_array, index_limits, readable
from .device import Device
from .dlpack import taking_bfloat16
from .outputs import allocator


class Kernel:
    """`kernel(*inputs, out=None)` returns the output, or a tuple of them.

    Arrays and other DLPack tensors are used where they lie, unless they are strided or an input
    overlaps `out`: those are copied. A scalar argument is a number.
    """

    _recipe: tuple[Any, ...]  # a function that makes it and its arguments, which is what is pickled

    def __init__(self, built: Built, device: Device, constants: Mapping[str, np.ndarray]) -> None:
        graph = built.graph
        fixed = {name: device.upload(constants[name]) for name in graph.constants}
        self._graph, self._device, self._module = graph, device, built.module
        self._function = device.load(built.module, MAIN)
        if any(graph[name].dtype == "bfloat16" for name in graph.params):
            self._function = taking_bfloat16(self._function)
        self._template: list[Any] = [*map(fixed.get, graph.params), *built.pack(device, fixed)]
        self._limits = index_limits(graph)
        self._arrange()

    def _arrange(self, sizes: Sizes | None = None) -> None:
        """Get ready for arrays of the graph's shapes, with these values for its open sizes."""
        graph, fixed = self._graph, self._graph.constants
        limits = index_limits(at(graph, sizes)) if sizes and self._limits else self._limits
        slots = [
            (position, node.shape, np.dtype(node.dtype), node)
            for position, name in enumerate(graph.params)
            if name not in fixed
            for node in [node_at(graph[name], sizes) if sizes else graph[name]]
        ]
        self._inputs = [slot for slot in slots if slot[-1].is_input]
        self._outputs = [slot for slot in slots if not slot[-1].is_input]
        self._written = [slot[0] for slot in self._outputs]
        self._allocators = [allocator(shape, dtype) for _, shape, dtype, _ in self._outputs]
        self._indices = [
            (graph.params.index(name), name, limit)
            for name, limit in limits.items()
            if name in graph.params and name not in fixed
        ]
        simple = len(self._outputs) == 1 and not self._indices
        self._plain = [slot[:3] for slot in (*self._inputs, *self._outputs) if simple]
        self._numbers = {  # the Python type that each scalar takes with no further check
            position: float if is_float(dtype.name) else int
            for position, _, dtype, node in self._inputs
            if node.scalar
        }

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        # A small kernel takes microseconds, so arrays that need nothing done go straight through.
        if len(inputs) + 1 != len(self._plain):
            return self._checked_call(inputs, out)
        args = self._template.copy()
        result = self._allocators[0]() if out is None else out
        for array, (position, shape, dtype) in zip((*inputs, result), self._plain):
            plain = type(array) is np.ndarray and array.shape == shape and array.dtype is dtype
            if plain and array.flags.carray:
                args[position] = array
            elif type(array) is self._numbers.get(position) and _holds(dtype, array):
                args[position] = np.array(array, dtype)
            else:
                return self._checked_call(inputs, out)
        if out is not None:
            owner = out.flags.owndata
            for array in inputs:
                if type(array) is not np.ndarray:
                    continue
                apart = owner and array.flags.owndata and array is not out
                if not apart and np.may_share_memory(array, out):
                    return self._checked_call(inputs, out)
        self._device.call(self._function, args, self._written)
        return result

    def _checked_call(self, inputs: tuple[Any, ...], out: Any) -> Any:
        if len(inputs) != len(self._inputs):
            raise Error(self._count_problem(len(inputs)))
        args = self._template.copy()
        for array, (position, _, _, node) in zip(inputs, self._inputs):
            args[position] = readable(checked_array(array, node, "The input"))
        for position, name, limit in self._indices:
            check_indices(name, args[position], limit)
        if out is not None:
            return self._call_into(out, args)
        for position, allocate in zip(self._written, self._allocators):
            args[position] = allocate()
        written = self._written
        self._device.call(self._function, args, written)
        return args[written[0]] if len(written) == 1 else tuple(args[n] for n in written)

    def _call_into(self, out: Any, args: list[Any]) -> Any:
        given = out if isinstance(out, tuple | list) else (out,)
        if len(given) != len(self._outputs):
            names = ", ".join(self._graph.outputs)
            raise Error(f"`out` needs one array for each output ({names}), not {len(given)}.")
        targets: list[np.ndarray] = []
        for array, (position, shape, dtype, node) in zip(given, self._outputs):
            if np.isscalar(array):
                raise Error(f"The output {node.name} needs an array, not a number.")
            array = checked_array(array, node, "The output")
            flags = array.flags
            if not flags.writeable:
                raise Error(f"The array for the output {node.name} is read-only.")
            for other in targets:
                if np.shares_memory(array, other):
                    raise Error(f"The array for the output {node.name} overlaps another output.")
            for source, *_ in self._inputs:
                if np.may_share_memory(array, args[source]):
                    args[source] = args[source].copy()
            args[position] = array if flags.carray else np.empty(shape, dtype)
            targets.append(array)
        self._device.call(self._function, args, self._written)
        for array, position in zip(targets, self._written):
            if args[position] is not array:
                array[...] = args[position]
        return given[0] if len(given) == 1 else tuple(given)

    def _count_problem(self, count: int) -> str:
        names, fixed = [slot[-1].name for slot in self._inputs], self._graph.constants
        problem = f"The kernel takes {len(names)} inputs ({', '.join(names)}), not {count}."
        if count > len(names):
            problem += f" It holds {', '.join(fixed)} already." if fixed else ""
            problem += " An array for the result goes in `out=`."
        return problem

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(
                f"{node.name}: {dtype}{'' if node.scalar else f'[{extents(node)}]'}"
                for _, _, dtype, node in slots
            )
            for slots in (self._inputs, self._outputs)
        )
        return f"<kernel ({inputs}) -> {outputs}>"


def _holds(dtype: np.dtype, number: float) -> bool:
    """Whether a number surely fits. One that may not is left to the checked call."""
    return dtype.kind in "fV" or 0 <= number < 1 << 8 * dtype.itemsize - 1
