"""A network on a device that TVM's runtime cannot drive, which is to say OpenCL.

TVM's virtual machine runs on the processor, with the operators that are in no task, and calls back
here for each task. Between tasks a tensor stays on the device, and the machine holds its number.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..backend.lowering.build import MAIN, build
from ..backend.lowering.lower import lower
from ..backend.runtime.device import Tensor
from ..backend.runtime.opening import open_device
from ..backend.targets.target import Machine, resolve, tvm_target
from ..ir.steps import Steps
from .parts import Call, Parts
from .weaving import reshaped, weave

APPLY = "ansor_explorer.apply"
tvm.register_global_func(APPLY, lambda function, *given: function(*given), override=True)


class Hosted:
    """The `main` of `executable` takes the network's inputs and then `act`, one call at a time."""

    def __init__(self, parts: Parts, programs: Mapping[str, Steps], machine: Machine) -> None:
        self.host, self._parts, self._device = resolve(), parts, open_device(machine)
        self._built = {
            name: build(graph, lower(graph, programs[name], machine.hardware), machine)
            for name, graph in parts.tasks.items()
        }
        self._functions = {n: self._device.load(b.module, MAIN) for n, b in self._built.items()}
        self._actions: list[Callable[..., Any]] = []
        self._results: list[Tensor] = []
        self._callback = relax.Var("act", relax.ObjectType())
        module = weave(parts, self._emit, self._read, [self._callback])
        self.executable = tvm.compile(module, tvm_target(self.host.config))

    def act(self, number: int, *arguments: Any) -> Any:
        return self._actions[number](*arguments)

    def _ask(self, builder: Any, action: Callable[..., Any], arguments: list[Any], ty: Any) -> Any:
        number = relax.prim_value(len(self._actions))
        self._actions.append(action)
        return builder.emit(
            relax.call_pure_packed(APPLY, self._callback, number, *arguments, ty_args=ty)
        )

    def _emit(self, builder: Any, call: Call, values: Mapping[str, Any]) -> Any:
        device, built = self._device, self._built[task := call.task or ""]
        graph, result = built.graph, len(self._results)
        sources, output = dict(zip(graph.inputs, call.arguments)), graph[graph.outputs[0]]
        held = {
            name: device.upload(np.ascontiguousarray(self._parts.weights[sources[name]]))
            for name in graph.constants
        }
        packed, varying = built.pack(device, held), [n for n in graph.inputs if n not in held]
        held[output.name] = device.allocate(output.shape, output.dtype)
        self._results.append(held[output.name])

        def launch(*given: Any) -> int:
            tensors = held | dict(zip(varying, map(self._on_device, given)))
            self._functions[task](*(tensors[name] for name in graph.params), *packed)
            return result

        return self._ask(builder, launch, [values[sources[n]] for n in varying], relax.ObjectType())

    def _read(self, builder: Any, value: Any, shape: Sequence[Any], dtype: object) -> Any:
        if isinstance(value.ty, relax.TensorType):
            return reshaped(builder, value, shape)
        lengths = [*map(int, shape)]
        download = partial(self._on_host, lengths, str(dtype))
        return self._ask(builder, download, [value], relax.TensorType(lengths, dtype))

    def _on_device(self, value: Any) -> Tensor:
        return self._results[value] if type(value) is int else self._device.upload(value.numpy())

    def _on_host(self, shape: list[int], dtype: str, result: int) -> Any:
        self._device.download(self._results[result], array := np.empty(shape, dtype))
        return tvm.runtime.tensor(array)
