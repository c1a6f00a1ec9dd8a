"""A network put together from one program for each task, with its weights packed once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from ..backend.lowering.build import PREPARE, compiled
from ..backend.lowering.gpu_code import compiled_for
from ..backend.lowering.lower import lower
from ..backend.lowering.pipeline import passes
from ..backend.runtime.arrays import placed
from ..backend.runtime.opening import open_device
from ..backend.targets.target import Machine, packing_machine, tvm_target
from ..errors import Error
from ..ir.graph import Graph
from ..ir.steps import Steps
from .parts import Call, Parts

_OURS, _OPAQUE = "ansor_explorer.lowered", 8  # TVM's number for a pattern that it never fuses


def assemble(parts: Parts, programs: Mapping[str, Steps], machine: Machine) -> Any:
    """TVM's executable, whose function `main` takes the network's inputs."""
    if (kind := machine.config["kind"]) == "opencl":
        raise Error(
            "TVM's runtime cannot launch OpenCL, so it has no whole network. See run.tasks."
        )
    module, bindings, taken, given = tvm.ir.load_json(parts.remainder.code)
    builder, main = relax.BlockBuilder(module), module["main"]
    layers = {
        name: _Layer(builder, f"task_{number}", graph, programs[name], machine)
        for number, (name, graph) in enumerate(parts.tasks.items())
    }
    outside = dict(zip(taken, parts.remainder.taken))
    wanted = dict(zip(given, parts.remainder.given))
    values = {outside[param]: param for param in main.params}
    waiting = list(parts.calls)

    def catch_up() -> None:
        """Make every call that has its arguments, and hand the results to the remaining code."""
        for call in list(waiting):
            if all(name in values or name in parts.weights for name in call.arguments):
                if call.task is None:
                    values[call.result] = values[call.arguments[0]]
                else:
                    values[call.result] = layers[call.task].emit(call, values, parts.weights)
                waiting.remove(call)
        for var, names in list(wanted.items()):
            if isinstance(names, str) and names in values:
                value = _reshaped(builder, values[names], var.ty.shape)
            elif isinstance(names, tuple) and all(name in values for name in names):
                shapes = (field.shape for field in var.ty.fields)
                value = relax.Tuple(
                    [_reshaped(builder, values[n], s) for n, s in zip(names, shapes)]
                )
            else:
                continue
            builder.emit_normalized(relax.VarBinding(var, builder.normalize(value)))
            del wanted[var]

    builder._begin_binding_block()
    catch_up()
    for binding in bindings:
        builder.emit_normalized(binding)
        if binding.var in outside:
            values[outside[binding.var]] = binding.var
            catch_up()
    body = relax.SeqExpr([builder._end_block()], main.body.body)
    module = builder.get()
    module["main"] = relax.Function(main.params, body, main.ret_ty, attrs=main.attrs)

    # Within a dataflow block, TVM makes a reshape a view.
    T = relax.transform
    tidy = tvm.transform.Sequential(
        [T.Normalize(), T.ConvertToDataflow(), T.DeadCodeElimination(["main"])]
    )
    tirx.register_tir_pipeline("network", lambda: _pipeline(on_gpu=kind == "cuda"))
    with compiled_for(machine.config):
        return tvm.compile(tidy(module), tvm_target(machine.config), tir_pipeline="network")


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
        return (np.from_dlpack(result) if on_host else result.numpy(),)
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
                prepare = lower(graph, steps, packer.hardware).prepare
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
            else _reshaped(self._builder, values[sources[name]], graph[name].shape)
            for name in self._inputs
        ]
        if packs := [placed(*buffer) for buffer in self._packed]:
            aligned = [tvm.runtime.tensor(array) for array in fixed.values()]
            arrays = [*map(np.from_dlpack, aligned), *packs]
            self._device.call(self._prepare, arrays, range(len(fixed), len(arrays)))
        output = graph[graph.outputs[0]]
        result = relax.TensorType(output.shape, output.dtype)
        arguments += map(_constant, packs)
        return self._builder.emit(relax.call_tir(self._function, arguments, result))


def _constant(array: np.ndarray) -> Any:
    return relax.const(array, str(array.dtype))


def _reshaped(builder: Any, value: Any, shape: Sequence[Any]) -> Any:
    wanted = [*map(int, shape)]
    same = wanted == [*map(int, value.ty.shape)]
    return value if same else builder.emit(relax.op.reshape(value, wanted))
