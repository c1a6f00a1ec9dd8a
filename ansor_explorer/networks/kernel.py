"""A compiled network as a Python function on NumPy arrays."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..backend.runtime.arrays import check_indices, checked_array, readable
from ..backend.runtime.opening import open_device
from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.steps import Steps
from .assembly import assemble, flattened
from .hosted import Hosted
from .parts import Parts, input_node
from .shares import untuned_shares

_TOLERANCES = {"float16": 3e-2, "float32": 1e-3, "float64": 1e-6}
"""Of the output's scale. They leave room for rounding in another order through many layers."""

_TIES = 0.02  # the share of a whole-numbered output, such as an argmax, that rounding may tip over
_NOISES = 2


class NetworkKernel:
    """`kernel(*inputs, out=None)` returns the output, or a tuple of them, in the model's order."""

    _recipe: tuple[Any, ...]  # a function that makes it and its arguments, which is what is pickled

    def __init__(self, parts: Parts, executable: Any, machine: Machine) -> None:
        self._more: tuple[Any, ...] = ()
        if isinstance(hosted := executable, Hosted):
            executable, machine, self._more = hosted.executable, hosted.host, (hosted.act,)
        self._device, self._example = open_device(machine), parts.example
        kind = machine.config["kind"]
        self._place = tvm.cpu() if kind == "llvm" else tvm.device(kind)
        self._executable = executable
        self._main = relax.VirtualMachine(executable, self._place)["main"]
        self._lock = threading.Lock()  # the virtual machine makes one call at a time
        self._index_ranges = parts.index_ranges
        self._inputs = [input_node(n, a.dtype, a.shape) for n, a in parts.example.inputs.items()]

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if len(inputs) != len(self._inputs):
            takes = f"{len(self._inputs)} inputs ({', '.join(self._example.inputs)})"
            raise Error(f"The network takes {takes}, not {len(inputs)}.")
        arrays = [checked_array(x, node, "The input") for x, node in zip(inputs, self._inputs)]
        for at, valid in self._index_ranges.items():
            check_indices(self._inputs[at].name, arrays[at], valid.stop, valid.start)
        # TVM's own operators assume its alignment, so the inputs are copied.
        tensors = [tvm.runtime.tensor(readable(array), self._place) for array in arrays]
        with self._lock:
            outputs = flattened(self._device.run(self._main, *tensors, *self._more))
        if out is not None:
            outputs = _copied(outputs, tuple(out) if isinstance(out, tuple | list) else (out,))
        return outputs[0] if len(outputs) == 1 else outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __repr__(self) -> str:
        outputs = (f"{array.dtype}{list(array.shape)}" for array in self._example.outputs)
        return f"<network ({self._example.signature}) -> {', '.join(outputs)}>"

    def _untuned_shares(self) -> dict[str, float]:
        machine = relax.VirtualMachine(self._executable, self._place)
        tensors = [tvm.runtime.tensor(x, self._place) for x in self._example.inputs.values()]
        run = partial(self._device.run, machine["main"], *tensors, *self._more)
        return untuned_shares(machine, run, self._device.synchronize)

    def _check(self) -> float:
        """The largest error on the example, relative to the output's scale. Raises if too large."""
        example, worst = self._example, 0.0
        result = self(*example.inputs.values())
        outputs = result if isinstance(result, tuple) else (result,)
        if [got.shape for got in outputs] != [wanted.shape for wanted in example.outputs]:
            raise Error(
                f"The compiled network's outputs have other shapes than {example.source}'s."
            )
        for number, (got, wanted) in enumerate(zip(outputs, example.outputs)):
            differs = (got != wanted) & ((got == got) | (wanted == wanted))
            if wanted.dtype.kind == "f":
                scale = np.max(np.abs(wanted), where=np.isfinite(wanted), initial=1e-30)
                distance = np.abs(got[differs].astype(float) - wanted[differs])
                error, limit = np.max(distance, initial=0) / scale, _TOLERANCES[str(wanted.dtype)]
                worst = max(worst, float(error))
            else:
                error, limit = differs.sum() / max(1, differs.size), _TIES
            limit = max(limit, _NOISES * example.noise[number]) if example.noise else limit
            if not error <= limit:
                raise Error(
                    f"Output {number} of the compiled network differs from that of "
                    f"{example.source} by {error:.2g} of its scale; {limit:g} would be rounding."
                )
        return worst


def network_kernel(
    parts: Parts, programs: Mapping[str, Steps], machine: Machine, executable: Any = None
) -> NetworkKernel:
    """`executable` is what `assemble` makes of the rest, if that is at hand."""
    open_device(machine)  # refuses another processor before any of its code runs
    kernel = NetworkKernel(parts, executable or assemble(parts, programs, machine), machine)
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
