"""Exported libraries, of a network or a single kernel, as Python functions again."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from msgspec.structs import replace

from ..backend.lowering.build import Built
from ..backend.runtime.kernel import Kernel
from ..backend.runtime.labels import Label, read_label
from ..backend.runtime.opening import kernel_of, open_device
from ..backend.targets.processor import usable_cores
from ..backend.targets.target import Machine
from ..errors import FileError
from .kernel import NetworkKernel
from .parts import Example, Parts, Remainder, input_node


def network_label(parts: Parts, machine: Machine) -> Label:
    inputs, outputs = parts.example.inputs, parts.example.outputs
    return Label(
        machine,
        inputs=tuple(input_node(name, x.dtype, x.shape) for name, x in inputs.items()),
        outputs=tuple(input_node("", y.dtype, y.shape) for y in outputs),
        index_ranges={at: (valid.start, valid.stop) for at, valid in parts.index_ranges.items()},
    )


def load_library(code: bytes, path: Path) -> Kernel | NetworkKernel:
    label = read_label(code, path)
    machine = _here(label.machine)
    device = open_device(machine)  # it refuses code for another processor
    module = _loaded(code, path)
    kernel: Kernel | NetworkKernel
    if graph := label.graph:
        params = tuple(name for name in graph.params if name not in graph.constants)
        built = Built(replace(graph, params=params, constants=()), module, (), None, False)
        kernel = kernel_of(built, machine, device, {})
    else:
        kernel = NetworkKernel(_outline(label), module, machine)
    kernel._recipe = load_library, (code, path)
    return kernel


def _here(machine: Machine) -> Machine:
    """With no more threads than this process has cores."""
    if (hardware := machine.hardware).kind != "cpu":
        return machine
    return machine._replace(hardware=replace(hardware, cores=min(hardware.cores, usable_cores())))


def _loaded(code: bytes, path: Path) -> Any:
    """From a copy: the system would answer a path that it knows with the code it had then."""
    try:
        with tempfile.NamedTemporaryFile(suffix=".so") as copy:
            copy.write(code)
            copy.flush()
            return tvm.runtime.load_module(copy.name)
    except (OSError, RuntimeError) as error:
        raise FileError(f"{path} cannot be loaded: {error}") from None


def _outline(label: Label) -> Parts:
    """All that a kernel needs of its network: what goes in and out."""
    inputs, outputs = (
        [np.broadcast_to(np.zeros((), node.dtype), node.shape) for node in nodes]
        for nodes in (label.inputs, label.outputs)
    )
    example = Example({n.name: x for n, x in zip(label.inputs, inputs)}, tuple(outputs), "")
    ranges = {at: range(*ends) for at, ends in label.index_ranges.items()}
    return Parts({}, (), {}, Remainder("", (), (), ()), example, ranges)
