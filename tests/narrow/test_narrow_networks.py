"""Narrow types from ONNX and PyTorch reach the instructions, and bfloat16 works as float16 does."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import tvm
from narrow_graphs import product
from networks.small_networks import model_of
from tvm import te, topi

import ansor_explorer as ax
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.steps.tensorize import suited
from ansor_explorer.networks.assembly import assemble
from ansor_explorer.networks.kernel import NetworkKernel
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.workloads.tasks import define

RANDOM = np.random.default_rng(0)
BFLOAT16 = ml_dtypes.bfloat16


def codes(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def first_program(graph):
    return first_guesses(graph, resolve().hardware, 1)[0]


def constructed(network):
    parts, machine = network._parts, resolve()
    programs = {name: first_program(graph) for name, graph in parts.tasks.items()}
    return NetworkKernel(parts, assemble(parts, programs, machine), machine)


def instructions_for(network):
    return {entry.name for graph in network._parts.tasks.values() for entry in suited(graph)}


SCALES = {"s": np.float32(0.02), "z": np.uint8(120), "by": np.linspace(0.01, 0.02, 8, dtype="f4")}
PADDED = {"pads": [1] * 4}
QUANTISED = {
    "MatMulInteger": (
        [("MatMulInteger", "x w z wz", "y", {})],
        (5, 30),
        {"w": codes("uint8", 30, 8), "wz": codes("uint8", 8)},
    ),
    "QLinearConv": (
        [("QLinearConv", "x s z w by wz s z", "y", PADDED)],
        (1, 6, 7, 7),
        {"w": codes("int8", 8, 6, 3, 3) // 16, "wz": np.zeros(8, "int8")},
    ),
    "QDQ Conv": (
        [
            ("DequantizeLinear", "x s z", "a", {}),
            ("DequantizeLinear", "w by", "b", {"axis": 0}),
            ("Conv", "a b by", "y", PADDED),
        ],
        (1, 6, 7, 7),
        {"w": codes("int8", 8, 6, 3, 3)},
    ),
    "QDQ Gemm": (
        [
            ("DequantizeLinear", "x s z", "a", {}),
            ("DequantizeLinear", "w by", "b", {"axis": 0}),
            ("Gemm", "a b by", "y", {"transB": 1, "alpha": 0.5}),
        ],
        (5, 30),
        {"w": codes("int8", 8, 30)},
    ),
}


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_model_keeps_its_products_in_bytes(name):
    lines, shape, weights = QUANTISED[name]
    model, x = (
        model_of(lines, {"x": ("uint8", shape)}, "y", weights | SCALES),
        codes("uint8", *shape),
    )
    network = ax.Network.from_onnx(model)
    assert "vpdpbusd" in instructions_for(network)
    [wanted] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    tipped = 1 if wanted.dtype == "uint8" else 1e-4
    np.testing.assert_allclose(constructed(network)(x) * 1.0, wanted, atol=tipped)


def test_an_onnx_model_in_bfloat16():
    w, x = (RANDOM.integers(-4, 5, shape).astype(BFLOAT16) for shape in [(16, 8), (3, 16)])
    lines = [("MatMul", "x w", "p", {}), ("Relu", "p", "y", {})]
    network = ax.Network.from_onnx(model_of(lines, {"x": (BFLOAT16, (3, 16))}, "y", {"w": w}))
    wanted = np.maximum(x.astype("f4") @ w.astype("f4"), 0).astype(BFLOAT16)
    np.testing.assert_array_equal(constructed(network)(x), wanted, strict=True)


def test_each_operation_in_bfloat16_rounds_as_numpys_does():
    a, b = (te.placeholder((1 << 16,), "bfloat16", name) for name in "AB")
    y = te.compute(a.shape, lambda i: te.max(a[i] * b[i] + a[i], te.const(-3, "bfloat16")) / b[i])
    every = np.arange(1 << 16, dtype="uint16").view(BFLOAT16)
    other, graph = RANDOM.permutation(every), define([a, b, y])[0].graph
    with np.errstate(all="ignore"):
        wanted = np.maximum(every * other + every, BFLOAT16(-3)) / other
    got = compile_kernel(graph, first_program(graph), resolve())(every, other)
    np.testing.assert_array_equal(got.astype("float32"), wanted.astype("float32"))


def test_a_search_in_bfloat16_and_its_library(tmp_path):
    a, b, sums = product(12, 40, 32, "bfloat16", "bfloat16")
    y = topi.nn.softmax(sums.astype("bfloat16") * te.const(0.125, "bfloat16"))
    x, w = (RANDOM.integers(-2, 3, [*map(int, t.shape)]).astype(BFLOAT16) for t in (a, b))
    run = ax.tune([a, b, y], constants={"B": w}, trials=3, progress=False)
    assert [*run.trials.status] == ["ok"] * 3
    got, powers = run.compile()(x), np.exp(x.astype("f4") @ w.astype("f4") / 8)
    assert got.dtype == BFLOAT16
    np.testing.assert_allclose(got.astype("f4"), powers / powers.sum(1, keepdims=True), rtol=0.1)
    run.export(tmp_path / "softmax.so")
    np.testing.assert_array_equal(ax.load_kernel(tmp_path / "softmax.so")(x), got)
    np.testing.assert_array_equal(run.compile()(tvm.runtime.tensor(x)), got)


def test_a_numpy_function_of_bfloat16():
    x = RANDOM.standard_normal((8, 16)).astype(BFLOAT16)
    fast = ax.jit(lambda x: x * x - x, trials=1, progress=False)
    np.testing.assert_array_equal(fast(x), x * x - x, strict=True)
    assert len(fast.run.tasks) == 1


def test_pytorch_layers_in_narrow_types(torch):
    layers = torch.nn.Conv2d(4, 8, 3, padding=1), torch.nn.ReLU(), torch.nn.Linear(6, 16)
    model, x = torch.nn.Sequential(*layers).bfloat16(), torch.randn(1, 4, 6, 6).bfloat16()
    network = ax.Network.from_torch(model, (x,))
    assert all("vdpbf16ps" in {e.name for e in suited(g)} for g in network._parts.tasks.values())
    torch.testing.assert_close(
        ax.jit(model, trials=2, progress=False)(x), model(x), atol=0.02, rtol=0.02
    )

    a, w = (torch.from_numpy(codes("int8", *shape)) for shape in [(20, 32), (32, 8)])
    for function in lambda a: torch._int_mm(a, w), lambda a: a.int() @ w.int():
        assert "vpdpbusd" in instructions_for(ax.Network.from_torch(function, (a,)))
