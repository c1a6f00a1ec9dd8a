"""Relax modules, made ready for cutting."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..errors import DefinitionError
from ..ir.expr import is_float
from ..workloads.libraries import Library
from .assembly import flattened
from .cutting import tasks_of
from .fusion import inline_views
from .layouts import find_filters
from .norms import expand_norms
from .parts import Example, Parts, Script, Slot
from .reading import Reader, is_fixed_tensor


def checked_by_tvm(module: Any, inputs: dict[str, np.ndarray]) -> Parts:
    untuned = Library("TVM's untuned build", partial(_untuned_call, tvm.ir.save_json(module)))
    outputs = flattened(untuned.prepare([*inputs.values()], 1)())
    parts = cut(legalised(module), Example(inputs, outputs, untuned.name))
    return replace(parts, framework=untuned)


def _untuned_call(code: str, inputs: Sequence[np.ndarray], threads: int) -> Callable[[], Any]:
    machine = relax.VirtualMachine(tvm.compile(tvm.ir.load_json(code), "llvm"), tvm.cpu())
    return partial(machine["main"], *map(tvm.runtime.tensor, inputs))


def cut(module: Any, example: Example, opens: bool = False) -> Parts:
    """The parts of a legalised module. A probe for open sizes gets a script, if it is all tasks."""
    flow, script = (reader := Reader(module, opens)).flow, None
    if opens and all(isinstance(name, str) for name in reader.outputs):
        inputs, outputs = (
            tuple(
                Slot(n.name, n.shape, n.dtype) for n in map(flow.nodes.__getitem__, map(str, names))
            )
            for names in (reader.inputs, reader.outputs)
        )
        script = Script("numpy", inputs, (), outputs, False, tuple(example.inputs))
    inline_views(flow)
    find_filters(flow)
    tasks, calls, ranges = tasks_of(flow, reader.inputs)
    return Parts(tasks, calls, flow.weights, reader.remainder, example, ranges, script=script)


def legalised(module: Any, folds: bool = True) -> Any:
    """With constants folded, and a function of loops for each operator that has one."""
    passes = relax.transform
    if not module["main"].is_pure:
        raise DefinitionError("Its function has side effects, so it cannot be cut into tasks.")
    folding = tvm.transform.Sequential(
        [passes.CanonicalizeBindings(), *[passes.FoldConstant()] * folds]
    )
    module = folding(passes.ConvertToDataflow()(passes.InlinePrivateFunctions()(module)))
    module = folding(passes.DecomposeOpsForInference()(expand_norms(module)))
    last = [passes.LegalizeOps(), passes.DeadCodeElimination(["main"]), passes.ToNonDataflow()]
    return tvm.transform.Sequential(last)(module)


def made_up_inputs(module: Any) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    inputs: dict[str, np.ndarray] = {}
    for param in module["main"].params:
        name = param.name if param.name not in inputs else f"{param.name}_{len(inputs)}"
        if not is_fixed_tensor(param):
            raise DefinitionError(
                f"The input {name} is {param.ty}, and a search needs a tensor whose dimensions "
                "are all fixed. Give them values with relax.transform.BindSymbolicVars."
            )
        shape, dtype = [*map(int, param.ty.shape)], np.dtype(str(param.ty.dtype))
        inputs[name] = made_up(random, shape, dtype)
    return inputs


def made_up(random: np.random.Generator, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Whole numbers are 0 or 1, which suits indices and masks alike."""
    values = np.asarray(random.standard_normal(shape))
    return np.asarray(values if is_float(dtype.name) else values > -0.7, dtype)
