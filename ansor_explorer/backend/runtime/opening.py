"""The device that runs a machine's code, and a program as a kernel on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import Error
from ...ir.graph import Graph
from ...ir.steps import Steps
from ..lowering.build import Built, build
from ..lowering.lower import lower
from ..targets.target import Machine, flushes_cache_lines, foreign_parts
from .arrays import named_arrays
from .cpu import Cpu
from .cuda import Cuda
from .cuda_kernel import CudaKernel
from .device import Device
from .kernel import Kernel
from .open_kernel import OpenKernel
from .opencl import OpenCl


def open_device(machine: Machine) -> Device:
    """The device that runs this machine's code here, or an error that says why there is none."""
    kind = machine.config["kind"]
    if kind == "cuda":
        return Cuda(machine.hardware, machine.config["arch"])
    if kind == "opencl":
        return OpenCl(machine.hardware)
    if missing := foreign_parts(machine.config):
        raise Error(
            f"Code for {machine.hardware.name or machine.label} cannot run on this machine, which "
            f'lacks {", ".join(missing[:6])}. Use target="cpu" to tune for this one.'
        )
    return Cpu(machine.hardware.cores, flushes_cache_lines(machine.config))


def compile_kernel(
    graph: Graph, steps: Steps, machine: Machine, constants: Mapping[str, Any] | None = None
) -> Kernel:
    device, values = open_device(machine), constant_values(graph, constants)
    built = build(graph, lower(graph, steps, machine.hardware), machine)
    kernel = kernel_of(built, machine, device, values)
    kernel._recipe = compile_kernel, (graph, steps, machine, values)
    return kernel


def kernel_of(built: Built, machine: Machine, device: Device, values: Mapping[str, Any]) -> Kernel:
    on_arrays = OpenKernel if built.graph.sizes else Kernel
    return (CudaKernel if machine.config["kind"] == "cuda" else on_arrays)(built, device, values)


def constant_values(graph: Graph, constants: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
    values = named_arrays(graph, constants or {}, "constants")
    if missing := [name for name in graph.constants if name not in values]:
        raise Error(
            f"The program was tuned with {', '.join(missing)} fixed, and a run file holds no "
            f"values. Give them to ax.load: constants={{{missing[0]!r}: array}}."
        )
    return values
