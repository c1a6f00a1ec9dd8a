"""From a model to its parts. This runs in a process of its own: TVM's importers can crash."""

import pickle
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..errors import DefinitionError, Error
from .assembly import flattened
from .cutting import cut
from .norms import expand_norms
from .parts import Example, Parts
from .reading import is_fixed_tensor


def from_onnx(source: str | bytes, shapes: Mapping[str, Any]) -> Parts:
    import onnx
    from google.protobuf.message import DecodeError
    from tvm.relax.frontend.onnx import from_onnx

    try:
        model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise DefinitionError("It is not an ONNX model, or it is damaged.")
    fixed = _onnx_shapes(model.graph, shapes)
    module = from_onnx(model, shape_dict=fixed)
    inputs = dict(zip(fixed, _made_up_inputs(module).values()))
    try:
        import onnxruntime

        session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
        outputs = tuple(session.run(None, inputs))
    except Exception:  # it is not installed, or does not know the model's version
        return _checked_by_tvm(module, inputs)
    return cut(_legalised(module), Example(inputs, outputs, "ONNX Runtime"))


def from_torch(path: str, example: Example) -> Parts:
    import torch
    from tvm.relax.frontend.torch import from_exported_program

    module = from_exported_program(torch.export.load(path), unwrap_unit_return_tuple=True)
    inputs = dict(zip(_made_up_inputs(module), example.inputs.values(), strict=True))
    return cut(_legalised(module), Example(inputs, example.outputs, example.source))


def from_relax(code: str) -> Parts:
    module = tvm.ir.load_json(code)
    functions = [n.name_hint for n, f in module.functions.items() if isinstance(f, relax.Function)]
    if "main" not in functions and len(functions) != 1:
        found = ", ".join(functions) or "none"
        raise DefinitionError(f"The module needs a Relax function `main`; it has {found}.")
    if "main" not in functions:
        module["main"] = module[functions[0]].with_attr("global_symbol", "main")
        del module[functions[0]]
    main = module["main"]
    if "params" in main.attrs:  # weights that an importer has left as parameters
        values = list(main.attrs["params"])
        bound = dict(zip(list(main.params)[len(main.params) - len(values) :], values))
        module["main"] = main.bind_params(bound).without_attr("params")
    return _checked_by_tvm(module, _made_up_inputs(module))


def _checked_by_tvm(module: Any, inputs: dict[str, np.ndarray]) -> Parts:
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    outputs = flattened(machine["main"](*map(tvm.runtime.tensor, inputs.values())))
    return cut(_legalised(module), Example(inputs, outputs, "the model as TVM compiles it untuned"))


def _legalised(module: Any) -> Any:
    """With constants folded, and a function of loops for each operator that has one."""
    passes = relax.transform
    if not module["main"].is_pure:
        raise DefinitionError("Its function has side effects, so it cannot be cut into tasks.")
    folding = tvm.transform.Sequential([passes.CanonicalizeBindings(), passes.FoldConstant()])
    module = folding(passes.ConvertToDataflow()(passes.InlinePrivateFunctions()(module)))
    module = folding(passes.DecomposeOpsForInference()(expand_norms(module)))
    last = [passes.LegalizeOps(), passes.DeadCodeElimination(["main"]), passes.ToNonDataflow()]
    return tvm.transform.Sequential(last)(module)


def _onnx_shapes(graph: Any, shapes: Mapping[str, Any]) -> dict[str, list[int]]:
    """Each input's shape. `shapes` has inputs' names with shapes, or dimensions' with lengths."""
    weights = {each.name for each in graph.initializer}
    inputs = {i.name: i.type.tensor_type.shape.dim for i in graph.input if i.name not in weights}
    declared = {
        name: [d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in dims]
        for name, dims in inputs.items()
    }
    symbols = {d: None for dims in declared.values() for d in dims if isinstance(d, str)}
    lengths = {name: n for name, n in shapes.items() if isinstance(n, Integral)}
    for name, given in shapes.items():
        if name not in (symbols if name in lengths else declared):
            raise DefinitionError(
                f"`shapes` names {name}, which the model does not have. Its inputs are "
                f"{', '.join(declared)}; its open dimensions, {', '.join(symbols) or 'none'}."
            )
        if dims := name not in lengths and declared[name]:
            clash = any(isinstance(d, int) and d != n for d, n in zip(dims, given))
            if clash or len(dims) != len(given):
                raise DefinitionError(f"The model declares {name} as {dims}, not {list(given)}.")
            lengths |= {d: n for d, n in zip(dims, given) if d in symbols and d != "?"}
    fixed = {name: [lengths.get(d, d) for d in dims] for name, dims in declared.items()}
    fixed |= {name: given for name, given in shapes.items() if np.ndim(given)}
    for name, dims in fixed.items():
        if unfixed := [f"{at} ({d})" for at, d in enumerate(dims) if isinstance(d, str)]:
            example = tuple(1 if isinstance(d, str) else d for d in dims)
            raise DefinitionError(
                f"Dimension {' and '.join(unfixed)} of the input {name} is not fixed, and a search "
                f"times one size. Give it, as in shapes={{{name!r}: {example}}} or, on the command "
                f"line, --shape {name}={','.join(map(str, example))}."
            )
    return {name: [*map(int, dims)] for name, dims in fixed.items()}


def _made_up_inputs(module: Any) -> dict[str, np.ndarray]:
    """Whole numbers are 0 or 1, which suits indices and masks alike."""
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
        values = random.standard_normal(shape)
        inputs[name] = np.asarray(values if dtype.kind == "f" else values > -0.7, dtype)
    return inputs


def serve(request: str, answer: str) -> None:
    """Both are files of pickles. The answer is the parts, or the text of an error."""
    parts = _answer(*pickle.loads(Path(request).read_bytes()))
    with open(answer, "wb") as file:
        pickle.dump(parts, file, protocol=5)


def _answer(frontend: str, arguments: tuple[Any, ...]) -> Parts | str:
    frontends: dict[str, Any] = {"onnx": from_onnx, "torch": from_torch, "relax": from_relax}
    try:
        return frontends[frontend](*arguments)
    except Error as error:
        return str(error)
    except Exception as error:
        return f"TVM's importer says: {type(error).__name__}: {error}"
