"""From a lowered program to machine code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from ...ir.graph import Graph
from ...ir.hardware import Hardware
from ...ir.steps import Steps
from ..targets.target import Machine, tvm_target
from . import cubins, gpu_code
from . import pipeline as pipeline
from .lower import Lowered

MAIN, PREPARE = "main", "prepare"

Lowering = Callable[[Graph, Steps, Hardware], Lowered]


@dataclass(frozen=True)
class Built:
    """The functions of a `Lowered` program, in modules that a `Device` can load."""

    graph: Graph
    module: Any
    packed: tuple[tuple[tuple[int, ...], str], ...]
    packer: Any = None  # the module that holds `prepare`, if that is another
    takes_sizes: bool = True  # an exported `main` reads its open sizes off its tensors

    def pack(self, device: Any, constants: Mapping[str, Any]) -> list[Any]:
        buffers = [device.allocate(*buffer) for buffer in self.packed]
        if buffers:
            sources = [constants[name] for name in self.graph.constants]
            device.call(device.load(self.packer or self.module, PREPARE), [*sources, *buffers], ())
        return buffers


def build(
    graph: Graph,
    lowered: Lowered,
    machine: Machine,
    export_as: str | None = None,
    packers: dict[int, Any] | None = None,
) -> Built:
    """Only a function that is exported under a name checks its arguments. Our own callers do that
    themselves, and TVM's checks are a fifth of the time that a small program takes to compile.

    Most programs of a search pack their constants alike. `packers` then keeps each distinct
    `prepare`, which would be a third of the time of every build.
    """
    main, prepare, packed = lowered
    functions, packer = {export_as or MAIN: main}, None
    if packed and packers is None:
        functions[PREPARE] = prepare
    elif packed and packers is not None:
        if (key := tvm_ffi.structural_hash(prepare)) not in packers:
            packers[key] = compiled({PREPARE: prepare}, machine)
        packer = packers[key]
    return Built(graph, compiled(functions, machine, export_as is not None), packed, packer)


def module_of(functions: Mapping[str, Any]) -> tvm.IRModule:
    return tvm.IRModule({n: f.with_attr("global_symbol", n) for n, f in functions.items() if f})


def compiled(functions: Mapping[str, Any], machine: Machine, checked: bool = False) -> Any:
    """What the machine's `Device.load` takes."""
    config, module = machine.config, module_of(functions)
    with tvm.transform.PassContext(config={"tirx.disable_assert": not checked}):
        if config["kind"] == "opencl":
            return gpu_code.generate(module, config)
        with cubins.compiled_for(config):
            return tirx.build(module, tvm_target(config), f"loops on a {machine.hardware.kind}")
