"""From an ONNX model to its parts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...errors import DefinitionError
from ..cutting import cut
from ..modules import legalised, made_up_inputs
from ..parts import Parts
from .shapes import input_shapes


def from_onnx(source: str | bytes, shapes: Mapping[str, Any]) -> Parts:
    import onnx
    from google.protobuf.message import DecodeError
    from tvm.relax.frontend.onnx import from_onnx

    from .runtimes import example_of

    try:
        model = onnx.load(source) if isinstance(source, str) else onnx.load_from_string(source)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise DefinitionError("It is not an ONNX model, or it is damaged.")
    fixed = input_shapes(model.graph, shapes)
    module = from_onnx(model, shape_dict=fixed)
    inputs = dict(zip(fixed, made_up_inputs(module).values()))
    example, framework = example_of(model, source, [inputs])
    return replace(cut(legalised(module), example), framework=framework)
