"""A program as a Python script that needs only TVM."""

import inspect
from typing import Any

from ..errors import StepError
from ..ir.graph import Graph
from ..ir.steps import Steps
from .lowering import pipeline
from .lowering.build import MAIN, PREPARE, module_of
from .lowering.lower import lower
from .schedule.loops import scheduled
from .targets.target import Machine

_HEAD = '''"""`build()["main"]({params})` runs the very kernel that was measured."""

import os
{numpy}{pipeline}

kernel = {kernel}


def build():
    os.environ.setdefault("TVM_NUM_THREADS", "{threads}")  # read at the first parallel loop
    module = tirx.build(kernel, {target!r}, "loops on a {kind}")
'''

_PACKING = """    device, held = tvm.device({device!r}), {{}}
    packed = [tvm.runtime.empty(shape, dtype, device) for shape, dtype in {packed!r}]
    run = module["main"]

    def main(*arrays):
        \"""The constants ({names}) are packed once, and again only when they are other objects.\"""
        constants = {{at: arrays[at] for at in {positions!r}}}
        if any(held.get(at) is not array for at, array in constants.items()):
            module["prepare"](*constants.values(), *packed)
            held.update(constants)
        run(*arrays, *packed)

"""

_NUMBERS = """    on_tensors = {main}

    def with_numbers(*arguments):
        \"""The kernel reads each scalar argument ({names}) from a tensor with no dimensions.\"""
        arrays = list(arguments)
        for at, dtype in {dtypes!r}.items():
            arrays[at] = tvm.runtime.empty((), dtype, tvm.device({device!r}))
            arrays[at].copyfrom(numpy.array(arguments[at], dtype))
        on_tensors(*arrays)

"""


def python_source(graph: Graph, steps: Steps, machine: Machine) -> str:
    hardware, kind = machine.hardware, machine.config["kind"]
    main, prepare, packed = lower(graph, steps, hardware, infers_sizes=True)
    scalars = {at: graph[name] for at, name in enumerate(graph.params) if graph[name].scalar}
    device = "cpu" if kind == "llvm" else kind
    text = _HEAD.format(
        numpy="import numpy\n" * bool(scalars),
        params=", ".join(graph.params),
        pipeline=inspect.getsource(pipeline).partition("\n\n")[2],
        kernel=_parsed(module_of({MAIN: main, PREPARE: prepare})),
        threads=hardware.cores if hardware.kind == "cpu" else 1,
        target=machine.config,
        kind=hardware.kind,
    )
    packing = _PACKING.format(
        device=device,
        packed=packed,
        names=", ".join(graph.constants),
        positions=[graph.params.index(name) for name in graph.constants],
    )
    numbers = _NUMBERS.format(
        main="main" if packed else 'module["main"]',
        names=", ".join(node.name for node in scalars.values()),
        dtypes={at: node.dtype for at, node in scalars.items()},
        device=device,
    )
    entry = "with_numbers" if scalars else "main" if packed else None
    text += packing * bool(packed) + numbers * bool(scalars)
    text += f'    return {{"main": {entry}}}\n' if entry else "    return module\n"
    try:
        script = scheduled(graph, steps, hardware)
    except StepError as error:
        return f"{text}\n\n# {str(error).splitlines()[0]}\n"
    return (
        f"{text}\n\n# The same loops as a schedule of the definition, to work on in TVM. It lacks\n"
        "# peeled tails, vector maths and the other finishing steps, and so can be much slower.\n"
        f"main = {_parsed(script.function)}\n\n{script.source()}"
    )


def _parsed(code: Any) -> str:
    """TVMScript reads a function's source from its file, which pasted text does not have."""
    lines = (line for line in code.script().splitlines() if not line.startswith("#"))
    quoted = "\n".join(lines).strip().replace("\\", "\\\\").replace("'''", "\\'\\'\\'")
    return f"tvm.script.from_source('''\n{quoted}\n''')"
