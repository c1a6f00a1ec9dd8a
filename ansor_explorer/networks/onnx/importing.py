"""From an ONNX model to its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from tvm import relax

from ...errors import DefinitionError
from ..modules import cut, legalised
from ..parts import Example, Parts
from ..reading import is_fixed_tensor
from .converting import Converter
from .inputs import made_up_inputs
from .runtimes import example_of


def from_onnx(source: str | bytes, shapes: Mapping[str, Any]) -> Parts:
    try:
        model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise DefinitionError("It is not an ONNX model, or it is damaged.")
    inputs = made_up_inputs(model.graph, shapes)
    module = Converter(model).module(inputs)
    plainer = [  # a divisor must not be 0, and the index of a single row must be
        {name: np.full_like(x, n) if x.dtype.kind in "iu" else x for name, x in inputs.items()}
        for n in (1, 0)
    ]
    example, framework = example_of(model, source, [inputs, *plainer])
    _check_outputs(module["main"].ret_ty, model.graph.output, example)
    return replace(cut(legalised(module), example), framework=framework)


def _check_outputs(result: Any, declared: Sequence[Any], example: Example) -> None:
    """This much can be compared before a search."""
    for ty, output, theirs in zip(getattr(result, "fields", [result]), declared, example.outputs):
        shape = tuple(map(int, ty.shape)) if is_fixed_tensor(relax.Var("", ty)) else theirs.shape
        if (str(ty.dtype), shape) != (str(theirs.dtype), theirs.shape):
            raise DefinitionError(
                f"We make its output {output.name} {ty.dtype}{list(shape)}, and {example.source} "
                f"makes it {theirs.dtype}{list(theirs.shape)}."
            )
