"""A compiled network as a Python function on NumPy arrays."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..backend.runtime.arrays import checked_array, readable
from ..backend.runtime.device import open_device
from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.graph import Axis, Node
from .assembly import flattened
from .parts import Parts

_TOLERANCES = {"float16": 3e-2, "float32": 1e-3, "float64": 1e-6}
"""Of the output's scale. They leave room for rounding in another order through many layers."""

_TIES = 0.02  # the share of a whole-numbered output, such as an argmax, that rounding may tip over


class NetworkKernel:
    """`kernel(*inputs, out=None)` returns the output, or a tuple of them, in the model's order."""

    def __init__(self, parts: Parts, executable: Any, machine: Machine) -> None:
        self._device, self._example = open_device(machine), parts.example
        kind = machine.config["kind"]
        self._place = tvm.cpu() if kind == "llvm" else tvm.device(kind)
        self._main = relax.VirtualMachine(executable, self._place)["main"]
        self._lock = threading.Lock()  # the virtual machine makes one call at a time
        self._index_ranges = parts.index_ranges
        self._inputs = [_slot(name, array) for name, array in parts.example.inputs.items()]

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if len(inputs) != len(self._inputs):
            names = ", ".join(node.name for node in self._inputs)
            raise Error(
                f"The network takes {len(self._inputs)} inputs ({names}), not {len(inputs)}."
            )
        arrays = [checked_array(x, node, "The input") for x, node in zip(inputs, self._inputs)]
        for at, valid in self._index_ranges.items():
            if (
                not valid.start
                <= (low := arrays[at].min())
                <= (high := arrays[at].max())
                < valid.stop
            ):
                raise Error(
                    f"{self._inputs[at].name} holds indices from {low} to {high}; "
                    f"only {valid.start} to {valid.stop - 1} are valid."
                )
        # TVM's own operators assume its alignment, so the inputs are copied.
        tensors = [tvm.runtime.tensor(readable(array), self._place) for array in arrays]
        with self._lock:
            self._device.enter()
            outputs = flattened(self._main(*tensors))
        if out is not None:
            outputs = _copied(outputs, tuple(out) if isinstance(out, tuple | list) else (out,))
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        inputs = (f"{node.name}: {node.dtype}{list(node.shape)}" for node in self._inputs)
        outputs = (f"{array.dtype}{list(array.shape)}" for array in self._example.outputs)
        return f"<network ({', '.join(inputs)}) -> {', '.join(outputs)}>"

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
            if not error <= limit:
                raise Error(
                    f"Output {number} of the compiled network differs from that of "
                    f"{example.source} by {error:.2g} of its scale; {limit:g} would be rounding."
                )
        return worst


def _slot(name: str, array: np.ndarray) -> Node:
    return Node(name, str(array.dtype), tuple(Axis(f"i{n}", x) for n, x in enumerate(array.shape)))


def _copied(outputs: tuple[np.ndarray, ...], given: tuple) -> tuple:
    if len(given) != len(outputs):
        raise Error(
            f"`out` needs one array for each of the {len(outputs)} outputs, not {len(given)}."
        )
    for number, (output, array) in enumerate(zip(outputs, given)):
        target = checked_array(array, _slot(str(number), output), "The output")
        if not target.flags.writeable:
            raise Error(f"The array for the output {number} is read-only.")
        target[...] = output
    return given
