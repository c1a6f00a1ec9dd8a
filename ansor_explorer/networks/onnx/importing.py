"""From an ONNX model to its parts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ...errors import DefinitionError
from ..modules import cut, legalised
from ..parts import Parts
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
    return replace(cut(legalised(module), example), framework=framework)
