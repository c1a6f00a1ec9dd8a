"""From an ONNX model to its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from tvm import relax

from ...errors import DefinitionError
from ...ir.graph import OpenSize
from ...ir.open_sizes import Sizes, combinations, declared
from ...workloads.libraries import Library
from ..modules import cut, legalised
from ..opening.probing import opened
from ..parts import Example, Parts
from ..reading import is_fixed_tensor
from .converting import Converter
from .inputs import made_up_inputs, typical_sizes
from .runtimes import example_of


def from_onnx(source: str | bytes, shapes: Mapping[str, Any]) -> Parts:
    try:
        model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise DefinitionError("It is not an ONNX model, or it is damaged.")
    if typical := typical_sizes(model.graph, shapes):
        return _with_open_sizes(model, source, shapes, declared(typical))
    inputs = made_up_inputs(model.graph, shapes)
    module = Converter(model).module(inputs)
    example, framework = _example(model, source, inputs)
    _check_outputs(module["main"].ret_ty, model.graph.output, example)
    return replace(cut(legalised(module), example), framework=framework)


def _with_open_sizes(
    model: Any, source: str | bytes, shapes: Mapping[str, Any], sizes: Sequence[OpenSize]
) -> Parts:
    """It is raced amid its typical sizes, and also checked at the least and the largest."""

    def import_at(at: Sizes) -> Parts:
        inputs = made_up_inputs(model.graph, shapes, at)
        module = legalised(Converter(model, opens=True).module(inputs), folds=False)
        return cut(module, Example(inputs, (), ""), opens=True)

    every = combinations(sizes)
    ends = (every[at] for at in dict.fromkeys([len(every) // 2, 0, len(every) - 1]))
    (example, framework), *more = (
        _example(model, source, made_up_inputs(model.graph, shapes, at)) for at in ends
    )
    parts, others = opened(import_at, sizes), tuple(each for each, _ in more)
    return replace(parts, example=example, more_examples=others, framework=framework)


def _example(model: Any, source: str | bytes, inputs: dict[str, Any]) -> tuple[Example, Library]:
    plainer = [  # a divisor must not be 0, and the index of a single row must be
        {name: np.full_like(x, n) if x.dtype.kind in "iu" else x for name, x in inputs.items()}
        for n in (1, 0)
    ]
    return example_of(model, source, [inputs, *plainer])


def _check_outputs(result: Any, declared: Sequence[Any], example: Example) -> None:
    """This much can be compared before a search."""
    for ty, output, theirs in zip(getattr(result, "fields", [result]), declared, example.outputs):
        shape = tuple(map(int, ty.shape)) if is_fixed_tensor(relax.Var("", ty)) else theirs.shape
        if (str(ty.dtype), shape) != (str(theirs.dtype), theirs.shape):
            raise DefinitionError(
                f"We make its output {output.name} {ty.dtype}{list(shape)}, and {example.source} "
                f"makes it {theirs.dtype}{list(theirs.shape)}."
            )
