"""A network put together from one program for each task, with its weights packed once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from ..backend.lowering.build import PREPARE, compiled
from ..backend.lowering.cubins import compiled_for
from ..backend.lowering.lower import lower
from ..backend.lowering.pipeline import passes
from ..backend.runtime.arrays import placed
from ..backend.runtime.dlpack import taking_bfloat16, to_array
from ..backend.runtime.opening import open_device
from ..backend.targets.target import Machine, packing_machine, tvm_target
from ..ir.graph import Graph
from ..ir.steps import Steps
from .hosted import Hosted
from .parts import Call, Parts
from .weaving import reshaped, weave

TASK_PREFIX = "task_"
_OURS, _OPAQUE = "ansor_explorer.lowered", 8  # TVM's number for a pattern that it never fuses


def assemble(parts: Parts, programs: Mapping[str, Steps], machine: Machine) -> Any:
    """TVM's executable, whose function `main` takes the network's inputs; on OpenCL, `Hosted`."""
    if (kind := machine.config["kind"]) == "opencl":
        return Hosted(parts, programs, machine)
    layers: dict[str, _Layer] = {}

    def emit(builder: Any, call: Call, values: Mapping[str, Any]) -> Any:
        if (task := call.task or "") not in layers:
            name = f"{TASK_PREFIX}{len(layers)}"
            layers[task] = _Layer(builder, name, parts.tasks[task], programs[task], machine)
        return layers[task].emit(call, values, parts.weights)

    module = weave(parts, emit)
    tirx.register_tir_pipeline("network", lambda: _pipeline(on_gpu=kind == "cuda"))
    with compiled_for(machine.config):
        return tvm.compile(module, tvm_target(machine.config), tir_pipeline="network")


def _opaque(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Relax expects a function to be a block, and must neither fuse nor schedule ours."""
    block = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", function.body))
    marks = {_OURS: True, "tirx.is_scheduled": True, "op_pattern": _OPAQUE}
    return function.with_body(block).with_attr(marks)


def _pipeline(on_gpu: bool) -> tuple[Any, ...]:
    """Our functions take our passes, and those that TVM made for the other operators take its."""
    usual, *finishing = tirx.get_tir_pipeline("default")

    def lowered(module: tvm.IRModule) -> tvm.IRModule:
        ours = tirx.transform.Filter(lambda f: _OURS in f.attrs)(module)
        ours = tirx.transform.Apply(lambda f: f.with_body(f.body.block.body))(ours)
        rest = usual(tirx.transform.Filter(lambda f: _OURS not in f.attrs)(module))
        rest.update(passes(on_gpu)[0](ours))
        return rest

    return lowered, *finishing


def flattened(result: Any) -> tuple[np.ndarray, ...]:
    """What the virtual machine returns, as arrays."""
    if isinstance(result, tvm_ffi.Tensor):
        on_host = result.device == tvm.cpu()
        return (to_array(result) if on_host else result.numpy(),)
    if isinstance(result, Sequence):
        return tuple(array for part in result for array in flattened(part))
    return (np.asarray(result),)


class _Layer:
    """A task's function, added to the module, and the function that packs weights for it."""

    def __init__(
        self, builder: Any, name: str, graph: Graph, steps: Steps, machine: Machine
    ) -> None:
        main, prepare, self._packed = lower(graph, steps, machine.hardware, results_last=True)
        self._builder, self._graph = builder, graph
        read = {param.name for param in main.params}  # a weight may be read only through its pack
        self._inputs = [name for name in graph.inputs if name in read]
        self._function = builder.add_func(_opaque(main), name)
        if self._packed:
            packer = packing_machine(machine)
            if packer is not machine:  # vector maths may use instructions that only one of them has
                prepare = lower(graph, steps, packer.hardware, stand_ins=True).prepare
            self._device = open_device(packer)
            self._prepare = self._device.load(compiled({PREPARE: prepare}, packer), PREPARE)

    def emit(self, call: Call, values: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> Any:
        graph, sources = self._graph, dict(zip(self._graph.inputs, call.arguments))
        fixed = {
            name: weights[sources[name]].reshape(graph[name].shape) for name in graph.constants
        }
        arguments = [
            _constant(fixed[name])
            if name in fixed
            else reshaped(self._builder, values[sources[name]], graph[name].shape)
            for name in self._inputs
        ]
        if packs := [placed(*buffer) for buffer in self._packed]:
            aligned = [tvm.runtime.tensor(array) for array in fixed.values()]
            arrays = [*map(to_array, aligned), *packs]
            self._device.call(
                taking_bfloat16(self._prepare), arrays, range(len(fixed), len(arrays))
            )
        output = graph[graph.outputs[0]]
        result = relax.TensorType(output.shape, output.dtype)
        arguments += map(_constant, packs)
        return self._builder.emit(relax.call_tir(self._function, arguments, result))


def _constant(array: np.ndarray) -> Any:
    return relax.const(array, str(array.dtype))
