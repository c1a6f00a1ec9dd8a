"""The library baselines: NumPy's, ONNX Runtime's, or the user's own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]
Call = Callable[[], Any]
Step = tuple[str, str, dict[str, Any]]
"""An ONNX operator, its inputs with spaces between (`_` is the step before), and its attributes."""


@dataclass(frozen=True)
class Library:
    """`prepare(inputs, threads)` does what need not be timed, and returns the call to time."""

    name: str
    prepare: Callable[[Sequence[np.ndarray], int], Call]
    runs_on_cpu: bool = True  # the user's own call may run anywhere
    needs: tuple[str, ...] = ()  # the packages without which there is no such baseline


def numpy_call(function: Callable[..., Any]) -> Library:
    """`function(*inputs, out=...)`, which is given its output as our kernels are."""

    def prepare(inputs: Sequence[np.ndarray], threads: int) -> Call:
        return partial(function, *inputs, out=np.asarray(function(*inputs, out=None)))

    return Library("NumPy", prepare)


def user_call(function: Callable[..., Any], varying: Sequence[int] | None = None) -> Library:
    """It gets every input if it can take them, otherwise those at the `varying` positions."""

    def prepare(inputs: Sequence[np.ndarray], threads: int) -> Call:
        try:
            inspect.signature(function).bind(*inputs)
        except TypeError:
            inputs = inputs if varying is None else [inputs[position] for position in varying]
        except ValueError:  # a built-in function may have no signature
            pass
        return partial(function, *inputs)

    name = getattr(function, "__name__", "")
    return Library(name if name.isidentifier() else "baseline", prepare, runs_on_cpu=False)


def onnx_call(
    steps: Sequence[Step],
    arrange: Callable[..., tuple[Arrays, Arrays]],
    channels_last: bool = False,
) -> Library:
    """A chain of operators in ONNX Runtime.

    `arrange(*inputs)` names the fed arrays and the weights, in ONNX's own layouts. That is not
    timed, and the weights are packed beforehand, so the library is at its best.
    """

    def prepare(inputs: Sequence[np.ndarray], threads: int) -> Call:
        given, weights = arrange(*inputs)
        feeds = {name: np.ascontiguousarray(array) for name, array in given.items()}
        session = _session(steps, feeds, weights, threads)
        (output,) = session.run(None, feeds)
        binding = session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        address = output.ctypes.data
        binding.bind_output(f"t{len(steps)}", "cpu", 0, output.dtype, output.shape, address)
        result = np.moveaxis(output, 1, -1) if channels_last else output

        def call(_alive: object = feeds) -> np.ndarray:
            session.run_with_iobinding(binding)
            return result

        return call

    return Library("ONNX Runtime", prepare, needs=("onnx", "onnxruntime"))


def _session(steps: Sequence[Step], feeds: Arrays, weights: Arrays, threads: int) -> Any:
    import onnxruntime
    from onnx import helper, numpy_helper

    element = helper.np_dtype_to_tensor_dtype(next(iter(feeds.values())).dtype)
    nodes = [
        helper.make_node(op, names.replace("_", f"t{n}").split(), [f"t{n + 1}"], **attributes)
        for n, (op, names, attributes) in enumerate(steps)
    ]
    graph = helper.make_graph(
        nodes,
        "library",
        [helper.make_tensor_value_info(name, element, a.shape) for name, a in feeds.items()],
        [helper.make_tensor_value_info(f"t{len(steps)}", element, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
