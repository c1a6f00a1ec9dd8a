"""Who says what a model computes: ONNX Runtime or, where that refuses, ONNX's own evaluator."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper, version_converter

from ...errors import DefinitionError, Error
from ...ir.expr import is_float
from ...workloads.libraries import Library
from ..parts import Example

RUNTIME, EVALUATOR = "ONNX Runtime", "ONNX's reference evaluator"
_OLDER_OPSETS = 6  # ONNX Runtime follows ONNX by a release or two
_NUDGE = 3e-5

Arrays = Mapping[str, np.ndarray]


def example_of(model: Any, source: str | bytes, tries: Sequence[Arrays]) -> tuple[Example, Library]:
    """With the first of these inputs that the model takes, and the call to race it with."""
    try:
        session, source = _accepted(model, source)
    except Error as error:
        refusal = str(error)
    else:
        for inputs in tries:
            try:
                outputs = tuple(session.run(None, inputs))
            except Exception as error:
                refusal = f"It fails on made-up inputs: {_reason(error)}"
                continue
            noise = _noise(model, inputs, outputs) if _is_quantised(model) else ()
            example = Example(dict(inputs), outputs, RUNTIME, noise)
            return example, Library(RUNTIME, partial(_call, source))
    for inputs in tries:
        try:
            example = Example(dict(inputs), _evaluated(model, inputs), EVALUATOR)
        except Exception as error:
            failure = _reason(error)
            continue
        return example, Library(RUNTIME, partial(_refuse, refusal))
    raise DefinitionError(
        f"There is nothing to check it against. {RUNTIME}: {refusal}\n{EVALUATOR}: {failure}"
    )


def _is_quantised(model: Any) -> bool:
    return any(re.search("(?<!De)[qQ]uantize|QLinear", node.op_type) for node in model.graph.node)


def _noise(model: Any, inputs: Arrays, outputs: Sequence[np.ndarray]) -> tuple[float, ...]:
    """A last digit can tip a quantised value by a whole step, and every later layer passes that on.

    This is how far the outputs move when the inputs and weights move as sums in another order do:
    relative to their scale or, for whole numbers, as the share that changes.
    """
    random, moved = np.random.default_rng(0), type(model)()

    def nudged(x: np.ndarray) -> np.ndarray:
        factors = 1 + _NUDGE * random.standard_normal(x.shape) if is_float(x.dtype.name) else 1
        return np.asarray(x * factors, x.dtype)

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        if a.shape != b.shape or not a.size:
            return 0.0
        if not is_float(a.dtype.name):
            return float(np.mean(a != b))
        a, b = (np.nan_to_num(x.astype(float), posinf=0, neginf=0) for x in (a, b))
        return float(np.abs(a - b).max() / max(np.abs(a).max(), 1e-30))

    moved.CopyFrom(model)
    for weight in moved.graph.initializer:
        if weight.data_type == weight.FLOAT:
            array = nudged(numpy_helper.to_array(weight))
            weight.CopyFrom(numpy_helper.from_array(array, weight.name))
    session, _ = _accepted(moved, moved.SerializeToString())
    return tuple(
        map(distance, outputs, session.run(None, {n: nudged(x) for n, x in inputs.items()}))
    )


def computed(node: Any, inputs: Arrays, opset: int) -> tuple[np.ndarray, ...]:
    """The named outputs of one node."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    imports = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph([node], "node", declared, results), opset_imports=imports
    )
    model.ir_version = max(4, helper.find_min_ir_version_for(imports, True))
    with suppress(Exception):
        return tuple(_accepted(model, model.SerializeToString())[0].run(None, inputs))
    return _evaluated(model, inputs)


def _evaluated(model: Any, inputs: Arrays) -> tuple[np.ndarray, ...]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        outputs = ReferenceEvaluator(model).run(None, dict(inputs))
    return tuple(map(np.asarray, outputs))


def _accepted(model: Any, source: str | bytes) -> tuple[Any, str | bytes]:
    """A session, and the version of the model that it is of."""
    refusals = []
    for version in _versions(model, source):
        try:
            return _session(version, 1), version
        except Exception as error:
            refusals.append(_reason(error))
            if not re.search("IR version|official released onnx opset", str(error)):
                break
    raise Error(f"It does not take the model: {refusals[-1]}")


def _versions(model: Any, source: str | bytes) -> Iterator[str | bytes]:
    """The model, and then its equals in older formats. ONNX stamps new models with its newest."""
    yield source
    newest = max((each.version for each in model.opset_import if not each.domain), default=0)
    with suppress(Exception):  # one of its operators has no older form
        for opset in range(newest, newest - _OLDER_OPSETS, -1):
            older = version_converter.convert_version(model, opset)
            older.ir_version = helper.find_min_ir_version_for(older.opset_import, True)
            yield older.SerializeToString()


def _session(source: str | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _call(source: str | bytes, inputs: Sequence[np.ndarray], threads: int) -> Callable[[], Any]:
    session = _session(source, threads)
    return partial(session.run, None, {x.name: a for x, a in zip(session.get_inputs(), inputs)})


def _refuse(why: str, *_: object) -> Callable[[], Any]:
    raise Error(why)


def _reason(error: Exception) -> str:
    """Without ONNX Runtime's error code, and its place in the C++ source."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error).strip())
    return re.sub(r"/\S+\.(cc|h):\d+ .*?\) (const )?(?=[A-Z])", "", text) or type(error).__name__
