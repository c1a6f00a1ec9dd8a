"""From a model to its parts. This runs in a process of its own: TVM's importers can crash."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from ..errors import DefinitionError, Error
from .modules import checked_by_tvm, made_up_inputs
from .parts import Parts


def from_onnx(source: str | bytes, shapes: Mapping[str, Any]) -> Parts:
    from .onnx import importing

    return importing.from_onnx(source, shapes)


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
    return checked_by_tvm(module, made_up_inputs(module))


def serve(request: str, answer: str) -> None:
    """Both are files of pickles. The answer is the parts, or the text of an error."""
    parts = _answer(*pickle.loads(Path(request).read_bytes()))
    with open(answer, "wb") as file:
        pickle.dump(parts, file, protocol=5)


def _answer(frontend: str, arguments: tuple[Any, ...]) -> Parts | str:
    frontends: dict[str, Any] = {"onnx": from_onnx, "relax": from_relax}
    try:
        return frontends[frontend](*arguments)
    except Error as error:
        return str(error)
    except Exception as error:
        return f"TVM's importer says: {type(error).__name__}: {error}"
