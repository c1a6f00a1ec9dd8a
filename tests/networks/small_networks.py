"""Small ONNX models with made-up weights, and what ONNX Runtime answers for them."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.networks import frontends
from ansor_explorer.networks.assembly import assemble
from ansor_explorer.networks.kernel import NetworkKernel


def model_of(lines, inputs, outputs, weights=None, opset=17):
    """`lines` are (operator, "inputs", "outputs", attributes); `inputs` {name: (dtype, shape)}."""
    nodes = [
        helper.make_node(op, reads.split(), writes.split(), **attributes)
        for op, reads, writes, attributes in lines
    ]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    fixed = [numpy_helper.from_array(np.asarray(a), name) for name, a in (weights or {}).items()]
    graph = helper.make_graph(nodes, "small", declared, results, fixed)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)])


def normal(seed, **shapes):
    random = np.random.default_rng(seed)
    return {name: 0.3 * random.standard_normal(shape, "float32") for name, shape in shapes.items()}


def convnet(seed=0):
    """Three equal layers of a convolution, a batch norm and a ReLU; then a classifier."""
    weights = normal(seed, w0=(8, 3, 3, 3), w1=(8, 8, 3, 3), w2=(8, 8, 3, 3), fc=(5, 8), g=8, b=8)
    weights["v"] = np.full(8, 1.5, "float32")
    same = {"pads": [1] * 4}
    lines = [("Conv", "image w0", "x0", same)]
    for n in 1, 2, 3:
        lines += [
            ("Conv", f"x{n - 1} w{min(n, 2)}", f"c{n}", same),
            ("BatchNormalization", f"c{n} g b b v", f"n{n}", {}),
            ("Relu", f"n{n}", f"x{n}", {}),
        ]
    lines += [
        ("GlobalAveragePool", "x3", "pooled", {}),
        ("Flatten", "pooled", "flat", {}),
        ("Gemm", "flat fc", "logits", {"transB": 1}),
    ]
    return model_of(lines, {"image": ("float32", ("batch", 3, 10, 10))}, "logits", weights)


def imported(model):
    return frontends.from_onnx(model.SerializeToString(), {})


def untuned_kernel(parts, **scheduled):
    machine, programs = resolve(), dict.fromkeys(parts.tasks, ()) | scheduled
    return NetworkKernel(parts, assemble(parts, programs, machine), machine)


def expected(model, *inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs)})


def assert_matches(got, model, *inputs):
    outputs = got if isinstance(got, tuple) else (got,)
    for output, wanted in zip(outputs, expected(model, *inputs), strict=True):
        assert (output.shape, output.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(output, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())
