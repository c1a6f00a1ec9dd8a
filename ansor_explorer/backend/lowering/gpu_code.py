"""What TVM generates for a GPU, taken apart: the kernels' source, and how each is launched.

TVM's wheel can write OpenCL but not run it, so `opencl` launches these itself. No device is needed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from ...ir.expr import dtype_bytes
from ..targets.gpu import arch_for, written_for
from ..targets.target import Machine, tvm_target
from .cubins import not_compiled
from .pipeline import passes
from .words import VIEW

_LAUNCH = "tirx.call_ffi_kernel"
_FROM_BITS = {"float32": ("as_float", "int32"), "float64": ("as_double", "int64")}


class Launch(NamedTuple):
    kernel: str
    arguments: tuple[int, ...]  # places among the function's parameters and then its temporaries
    blocks: tuple[int, ...]
    threads: tuple[int, ...]


class Plan(NamedTuple):
    """What the host does in one call of a function."""

    temporaries: tuple[int, ...]  # the bytes of each buffer between its kernels
    launches: tuple[Launch, ...]


@dataclass(frozen=True, eq=False)
class GpuCode:
    source: str
    plans: dict[str, Plan]  # by function


def generate(module: tvm.IRModule, config: Mapping[str, Any]) -> GpuCode:
    """The steps of `tirx.build`, less the host's machine code."""
    target = tvm_target(config).with_host(tvm.target.Target("llvm"))
    pipeline, _, finish = passes(on_gpu=True)
    lowered = pipeline(tirx.transform.BindTarget(target)(module))
    kernels = tirx.transform.Filter(lambda f: f.attrs["target"].kind.name != "llvm")(lowered)
    kernels = finish()(kernels)
    if config["kind"] == "opencl":
        kernels = tirx.transform.UnrollLoop()(kernels)  # TVM writes no pragma for it
        for name, kernel in list(kernels.functions.items()):
            kernels[name] = tvm_ffi.structural_map(kernel, (tirx.FloatImm, _exact))
    with not_compiled():
        built = tvm.get_global_func(f"target.build.{config['kind']}")(kernels, target)
    plans = {
        name.name_hint: _plan(function.params, lowered[name.name_hint].body)
        for name, function in module.functions.items()
    }
    return GpuCode(built.inspect_source(), plans)


def source_of(module: tvm.IRModule, machine: Machine, kind: str) -> str:
    """The kernels of a lowered program as "cuda" or "opencl", whichever its machine runs."""
    config = written_for(kind, machine.hardware)
    config |= {"arch": arch_for(machine.config)} if kind == "cuda" else {}
    return generate(module, config).source


def _exact(constant: Any) -> Any:
    """TVM writes seven digits of an OpenCL constant. One that has more is given by its bits."""
    dtype = str(constant.ty.dtype)
    if dtype not in _FROM_BITS or not isfinite(constant.value):
        return constant
    value = np.array(constant.value, dtype)
    if np.array(f"{constant.value:e}").astype(dtype) == value:
        return constant
    function, integer = _FROM_BITS[dtype]
    return tirx.call_pure_extern(dtype, function, tirx.const(int(value.view(integer)), integer))


def _plan(params: Any, body: Any) -> Plan:
    temporaries: list[Any] = []
    calls: list[Any] = []

    def visit(node: Any) -> None:
        if isinstance(node, tirx.AllocBuffer):
            temporaries.append(node.buffer)
        elif isinstance(node, tvm.ir.Call) and getattr(node.op, "name", "") == _LAUNCH:
            calls.append(node)

    tvm_ffi.structural_walk(body, visit)
    names = [buffer.name for buffer in [*params, *temporaries]]

    def launch(call: Any) -> Launch:
        tags, (kernel, *rest) = list(call.attrs.launch_params), call.args
        count = len(rest) - len(tags)
        extents = dict(zip(tags, map(int, rest[count:])))
        blocks, threads = (
            tuple(extents.get(f"{index}.{x}", 1) for x in "xyz")
            for index in ("blockIdx", "threadIdx")
        )
        given = (pointer.args[0].name for pointer in rest[:count])
        arguments = tuple(names.index(n if n in names else n.removesuffix(VIEW)) for n in given)
        return Launch(str(kernel.value), arguments, blocks, threads)

    sizes = (prod(map(int, b.shape)) * dtype_bytes(str(b.dtype)) for b in temporaries)
    return Plan(tuple(sizes), tuple(map(launch, calls)))
