"""From a program to machine code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ...ir.graph import Graph
from ...ir.hardware import Hardware
from ...ir.steps import Steps
from ..passes import for_a_cpu
from ..passes.stack import PIPELINE
from ..passes.statements import found_in, tensors_read
from ..runtime.device import Device, Tensor
from ..schedule.loops import PRECOMPUTED, lower
from ..targets.target import Machine, tvm_target
from . import gpu_code

MAIN, PREPARE = "main", "prepare"

Lowering = Callable[[Graph, Steps, Hardware], tirx.PrimFunc]


class Packed(NamedTuple):
    """A buffer that is computed from constants alone."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Built:
    """`main` takes the graph's parameters and then the packed buffers.

    If there are any of those, `prepare` takes the graph's constants and fills them.
    """

    graph: Graph
    module: Any
    packed: tuple[Packed, ...]
    packer: Any = None  # the module that holds `prepare`, if that is another

    def pack(self, device: Device, constants: Mapping[str, Tensor]) -> list[Tensor]:
        buffers = [device.allocate(*buffer) for buffer in self.packed]
        if buffers:
            sources = [constants[name] for name in self.graph.constants]
            device.call(device.load(self.packer or self.module, PREPARE), [*sources, *buffers], ())
        return buffers


def scheduled(graph: Graph, steps: Steps, hardware: Hardware) -> tirx.PrimFunc:
    return lower(graph, steps, hardware).schedule.mod[MAIN]


def build(
    graph: Graph,
    function: tirx.PrimFunc,
    machine: Machine,
    export_as: str | None = None,
    packers: dict[int, Any] | None = None,
) -> Built:
    """Compile a function of the graph's parameters.

    Only a function that is exported under a name checks its arguments. Our own callers do that
    themselves, and TVM's checks are a fifth of the time that a small program takes to compile.

    Most programs of a search pack their constants alike. `packers` then keeps each distinct
    `prepare`, which would be a third of the time of every build.
    """
    main, prepare, packed = split_functions(graph, function, machine)
    functions, packer = {export_as or MAIN: main}, None
    if packed and packers is None:
        functions[PREPARE] = prepare
    elif packed and packers is not None:
        if (key := tvm_ffi.structural_hash(prepare)) not in packers:
            packers[key] = _module({PREPARE: prepare}, machine)
        packer = packers[key]
    return Built(graph, _module(functions, machine, export_as is not None), packed, packer)


def _module(functions: Mapping[str, Any], machine: Machine, checked: bool = False) -> Any:
    named = {name: f.with_attr("global_symbol", name) for name, f in functions.items()}
    with tvm.transform.PassContext(config={"tirx.disable_assert": not checked}):
        return compiled(tvm.IRModule(named), machine)


def split_functions(
    graph: Graph, function: tirx.PrimFunc, machine: Machine
) -> tuple[tirx.PrimFunc, tirx.PrimFunc, tuple[Packed, ...]]:
    """`main` and `prepare` as `Built` describes them, ready to compile, and the packed buffers."""
    constants = [function.params[graph.params.index(name)] for name in graph.constants]
    main, prepare, packed = _split(function, constants)
    if machine.hardware.kind == "cpu":
        main = for_a_cpu(main, graph, machine.hardware)
        prepare = for_a_cpu(prepare, graph, machine.hardware) if packed else None
    return main, prepare, tuple(Packed(tuple(map(int, b.shape)), str(b.dtype)) for b in packed)


def compiled(module: tvm.IRModule, machine: Machine) -> Any:
    """What the machine's `Device.load` takes."""
    config = machine.config
    if config["kind"] == "opencl":
        return gpu_code.generate(module, config)
    if config["kind"] == "cuda":
        with gpu_code.compiled_for(config["arch"]):
            return tirx.build(module, tvm_target(config))
    return tirx.build(module, tvm_target(config), PIPELINE)


def _split(function: tirx.PrimFunc, constants: Sequence[Any]) -> tuple[Any, Any, list[Any]]:
    """Move the top-level nests that work on constants alone into a function of their own."""
    root = function.body.block if isinstance(function.body, s_tir.SBlockRealize) else None
    if not constants or root is None or not isinstance(root.body, tirx.SeqStmt):
        return function, None, []
    once, always, written = [], [], set()
    for nest in root.body.seq:
        blocks = found_in(nest, s_tir.SBlock)
        if any(PRECOMPUTED in block.annotations for block in blocks):
            once.append(nest)
            written |= {region.source for block in blocks for region in block.writes}
        else:
            always.append(nest)
    read = tensors_read(always)
    packed = [buffer for buffer in root.alloc_buffers if buffer in written and buffer in read]
    if not packed or any(param in written for param in function.params):
        return function, None, []

    def part(params: Sequence[Any], nests: list[Any], buffers: list[Any]) -> tirx.PrimFunc:
        body = tirx.SeqStmt(nests) if len(nests) > 1 else nests[0]
        block = s_tir.SBlock([], [], [], "root", body, None, buffers, None, root.annotations)
        whole = s_tir.SBlockRealize([], True, block)
        return s_tir.renew_defs(tirx.PrimFunc([*params, *packed], whole, attrs=function.attrs))

    main = part(function.params, always, [b for b in root.alloc_buffers if b not in written])
    prepare = part(constants, once, [b for b in root.alloc_buffers if b in written - read])
    return main, prepare, packed
