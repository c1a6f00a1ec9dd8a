"""A compiled network as a Python function on NumPy arrays."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..backend.runtime.arrays import check_indices, checked_array, readable, shaped_like
from ..backend.runtime.opening import open_device
from ..backend.runtime.tasks import Loaded, compiled_task, side_by_side
from ..backend.targets.target import Machine, packing_machine
from ..errors import Error
from ..ir.steps import Steps
from .assembly import assemble, flattened
from .checking import output_error
from .direct import Direct
from .hosted import Hosted
from .open_direct import direct, open_node
from .parts import Parts, input_node
from .shares import untuned_shares
from .structure import flatten, is_torch


class NetworkKernel:
    """`kernel(*inputs, out=None)` returns the output, or a tuple of them, in the model's order."""

    _recipe: tuple[Any, ...]  # a function that makes it and its arguments, which is what is pickled

    def __init__(self, parts: Parts, executable: Any, machine: Machine) -> None:
        self._more: tuple[Any, ...] = ()
        if isinstance(hosted := executable, Hosted):
            executable, machine, self._more = hosted.executable, hosted.host, (hosted.act,)
        self._device, self._parts, self._example = open_device(machine), parts, parts.example
        kind = machine.config["kind"]
        self._place = tvm.cpu() if kind == "llvm" else tvm.device(kind)
        self._executable = executable
        self._lock = threading.Lock()  # the virtual machine makes one call at a time
        self._index_ranges = parts.index_ranges
        self._inputs = [input_node(n, a.dtype, a.shape) for n, a in parts.example.inputs.items()]
        if parts.sizes and parts.script:
            self._inputs = [*map(open_node, parts.example.inputs, parts.script.inputs)]
        if not isinstance(executable, Direct):
            self._main = relax.VirtualMachine(executable, self._place)["main"]
            # TVM's own operators assume its alignment, so the inputs are copied. New memory for
            # each call would cost more than the copy. An output may be one of them, reshaped.
            self._copies = [tvm.runtime.empty(x.shape, x.dtype, self._place) for x in self._inputs]
            self._kept = {tensor.data_ptr() for tensor in self._copies}

    def __call__(self, *inputs: Any, out: Any = None, **named: Any) -> Any:
        if self._parts.script:
            inputs = self._flat(inputs, named)
        elif named:
            raise Error(
                f"The network takes its inputs in order: {', '.join(self._example.inputs)}."
            )
        if len(inputs) != len(self._inputs):
            takes = f"{len(self._inputs)} inputs ({', '.join(self._example.inputs)})"
            raise Error(f"The network takes {takes}, not {len(inputs)}.")
        plain = [x.detach() if is_torch(x) else x for x in inputs]
        nodes = map(shaped_like, plain, self._inputs)
        outputs = self._run([checked_array(x, node, "The input") for x, node in zip(plain, nodes)])
        if out is not None:
            outputs = _copied(outputs, tuple(out) if isinstance(out, tuple | list) else (out,))
        elif self._parts.script and any(map(is_torch, inputs)):
            from .tracing.pytorch.tensors import from_numpy

            outputs = tuple(map(from_numpy, outputs))
        return outputs[0] if len(outputs) == 1 else outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __repr__(self) -> str:
        given = self._parts.script.outputs if self._parts.sizes and self._parts.script else ()
        outputs = (f"{y.dtype}{list(y.shape)}" for y in given or self._example.outputs)
        return f"<network ({self._parts.signature}) -> {', '.join(outputs)}>"

    def _flat(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """A traced function's tensors may come nested, and by keyword, as it takes them."""
        assert self._parts.script
        keywords, tensors = self._parts.script.keywords, list[Any]()
        if unknown := [name for name in named if name not in keywords]:
            raise Error(f"The network has no input {unknown[0]}. It has {', '.join(keywords)}.")
        flatten([*inputs, *(named[name] for name in keywords if name in named)], tensors)
        return tuple(tensors)

    def _run(self, arrays: Sequence[np.ndarray]) -> tuple[Any, ...]:
        if isinstance(self._executable, Direct):
            return self._executable.on_arrays([*map(readable, arrays)])
        for at, valid in self._index_ranges.items():
            check_indices(self._inputs[at].name, arrays[at], valid.stop, valid.start)
        with self._lock:
            for tensor, array in zip(self._copies, arrays):
                tensor.copyfrom(readable(array))
            result = self._device.run(self._main, *self._copies, *self._more)
            return tuple(y.copy() if y.ctypes.data in self._kept else y for y in flattened(result))

    def _untuned_shares(self) -> dict[str, float]:
        if isinstance(self._executable, Direct):
            return self._executable.untuned_shares()
        machine = relax.VirtualMachine(self._executable, self._place)
        tensors = [tvm.runtime.tensor(x, self._place) for x in self._example.inputs.values()]
        run = partial(self._device.run, machine["main"], *tensors, *self._more)
        return untuned_shares(machine, run, self._device.synchronize)

    def _check(self) -> float:
        examples = self._example, *self._parts.more_examples
        return max(output_error(self._run, replace(self._parts, example=x)) for x in examples)


def executable_of(
    parts: Parts, programs: Mapping[str, Steps], machine: Machine, progress: bool = True
) -> Any:
    here = machine.config["kind"] == "llvm" and packing_machine(machine) is machine
    if not (parts.script and here):
        return assemble(parts, programs, machine)

    def built(name: str) -> Loaded:
        return compiled_task(parts.tasks[name], programs[name], machine)

    return direct(parts, machine, side_by_side(built, parts.tasks, progress))


def network_kernel(
    parts: Parts, programs: Mapping[str, Steps], machine: Machine, executable: Any = None
) -> NetworkKernel:
    """`executable` is what `executable_of` makes of the rest, if that is at hand."""
    open_device(machine)  # refuses another processor before any of its code runs
    kernel = NetworkKernel(parts, executable or executable_of(parts, programs, machine), machine)
    kernel._recipe = network_kernel, (replace(parts, framework=None), programs, machine)
    return kernel


def _copied(outputs: tuple[np.ndarray, ...], given: tuple) -> tuple:
    if len(given) != len(outputs):
        raise Error(
            f"`out` needs one array for each of the {len(outputs)} outputs, not {len(given)}."
        )
    for number, (y, array) in enumerate(zip(outputs, given)):
        target = checked_array(array, input_node(f"{number}", y.dtype, y.shape), "The output")
        if not target.flags.writeable:
            raise Error(f"The array for the output {number} is read-only.")
        target[...] = y
    return given
