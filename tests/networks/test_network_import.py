"""What import makes of each kind of layer. For speed, these import in the test's own process."""

import numpy as np
import pytest
import tvm
from small_networks import assert_matches, convnet, imported, model_of, normal, untuned_kernel
from tvm import relax

import ansor_explorer as ax
from ansor_explorer.backend.lowering.build import build
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.measure.cases import make_cases
from ansor_explorer.measure.harness import Harness
from ansor_explorer.networks import frontends
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.steps import Winograd


def operators(parts):
    return [call.task.partition("-")[0] for call in parts.calls if call.task]


def test_attention_needs_no_copies_and_bad_tokens_are_refused():
    weights = normal(0, table=(50, 16), wq=(16, 16), b=16, g=16)
    weights |= {"heads": np.array([1, 6, 2, 8]), "rows": np.array([1, 6, 16])}
    lines = [
        ("Gather", "table ids", "e", {}),
        ("LayerNormalization", "e g b", "x", {}),
        ("MatMul", "x wq", "p", {}),
        ("Add", "p b", "q", {}),
        ("Reshape", "q heads", "split", {}),
        ("Transpose", "split", "qh", {"perm": [0, 2, 1, 3]}),
        ("Transpose", "split", "kh", {"perm": [0, 2, 3, 1]}),
        ("MatMul", "qh kh", "scores", {}),
        ("Softmax", "scores", "shares", {"axis": -1}),
        ("MatMul", "shares qh", "mixed", {}),
        ("Reshape", "mixed rows", "y", {}),
    ]
    model = model_of(lines, {"ids": ("int64", (1, 6))}, "y x", weights)
    parts = imported(model)
    assert operators(parts)[-2:] == ["matmul_add", "matmul_softmax"]

    kernel, ids = untuned_kernel(parts), np.array([[0, 49, -1, 7, -50, 3]])
    assert_matches(kernel(ids), model, ids)
    with pytest.raises(ax.Error, match="ids holds indices from -49 to 50; only -50 to 49"):
        kernel(ids + 1)


def test_a_wide_3x3_convolution_starts_from_winograd_also_if_tiles_overhang():
    lines = [("Conv", "x w0", "a", {}), ("Conv", "a w b", "c", {"pads": [1] * 4})]
    shape, weights = (1, 2, 13, 14), normal(0, w0=(128, 2, 1, 1), w=(96, 128, 3, 3), b=96)
    model = model_of([*lines, ("Relu", "c", "y", {})], {"x": ("float32", shape)}, "y", weights)
    parts, x = imported(model), normal(1, x=shape)["x"]
    (name,) = (name for name in parts.tasks if "k3x3x128" in name)
    (steps,) = first_guesses(parts.tasks[name], resolve().hardware, 1)
    assert any(isinstance(step, Winograd) for step in steps)
    assert_matches(untuned_kernel(parts, **{name: steps})(x), model, x)


def test_channels_move_last_through_branches_and_come_back_first_in_the_outputs():
    weights = normal(0, w=(8, 3, 1, 1), dw=(8, 1, 3, 3), gw=(6, 6, 3, 3), up=(6, 4, 2, 2))
    weights |= {"twice": np.array([1, 1, 2, 2], "float32"), "none": np.zeros(0, "float32")}
    lines = [
        ("Conv", "x w", "a", {}),
        ("Conv", "a dw", "d", {"group": 8, "pads": [1] * 4}),
        ("Split", "d", "left right", {"axis": 1}),
        ("Concat", "right a", "joined", {"axis": 1}),
        ("Conv", "joined gw", "g", {"group": 2, "strides": [2, 2]}),
        ("ConvTranspose", "g up", "y", {"strides": [2, 2]}),
        ("MaxPool", "left", "m", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Resize", "m none twice", "z", {}),
    ]
    model = model_of(lines, {"x": ("float32", (2, 3, 6, 8))}, "y z a", weights)
    parts, x = imported(model), normal(1, x=(2, 3, 6, 8))["x"]
    first = parts.tasks[parts.calls[0].task]
    assert first[first.outputs[0]].shape[-1] == 8 and first.constants == ("W",)
    assert_matches(untuned_kernel(parts)(x), model, x)


def test_packed_weights_are_those_of_each_case_that_a_program_is_checked_on():
    lines = [("MatMul", "x w", "a", {}), ("Div", "a step", "b", {}), ("Round", "b", "y", {})]
    weights = {**normal(0, w=(160, 32)), "step": np.float32(0.3)}
    [graph] = imported(model_of(lines, {"x": ("float32", (8, 160))}, "y", weights)).tasks.values()
    machine, cases = resolve(), [make_cases(graph, {}, seed)[0] for seed in (0, 1)]
    [steps] = first_guesses(graph, machine.hardware, 1)
    built = build(graph, lower(graph, steps, machine.hardware), machine)
    _, error = Harness(graph, cases, open_device(machine), False).check(built, lambda run: run)
    assert built.packed and error < 0.01


def test_operators_that_cannot_be_tuned_run_between_the_tasks():
    lines = [
        ("Relu", "x", "a", {}),
        ("CumSum", "a axis", "sums", {}),
        ("MatMul", "sums w", "y", {}),
        ("TopK", "y k", "top places", {}),
        ("Add", "top top", "twice", {}),
        ("ArgMax", "y", "best", {"axis": 1}),
    ]
    weights = {"axis": np.array(1), "k": np.array([3]), **normal(0, w=(8, 16))}
    model = model_of(lines, {"x": ("float32", (4, 8))}, "twice places best", weights)
    parts, x = imported(model), normal(1, x=(4, 8))["x"]
    assert operators(parts) == ["relu", "matmul", "add"]
    assert {"cumsum", "topk", "argmax"} <= set(parts.remainder.untuned)
    assert_matches(untuned_kernel(parts)(x), model, x)


def test_a_relax_module_is_checked_against_tvms_own_build():
    w, x = normal(0, w=(6, 6), x=(4, 6)).values()
    builder, param = relax.BlockBuilder(), relax.Var("x", relax.TensorType((4, 6), "float32"))
    with builder.function("forward", [param]):
        hidden = builder.emit(relax.op.nn.relu(relax.op.matmul(param, relax.const(w))))
        builder.emit_func_output(relax.op.nn.relu(relax.op.matmul(hidden, relax.const(w.T.copy()))))
    parts = frontends.from_relax(tvm.ir.save_json(builder.get()))
    assert list(ax.Network(parts).tasks.values()) == [2]
    kernel = untuned_kernel(parts)
    assert kernel._check() < 1e-6
    np.testing.assert_allclose(kernel(x), np.maximum(np.maximum(x @ w, 0) @ w.T, 0), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "shapes", "problem"),
    [
        (convnet(), {}, "Dimension 0 (batch) of the input image is not fixed"),
        (convnet(), {"picture": (1, 3, 10, 10)}, "names picture, which the model does not have"),
        (convnet(), {"image": (1, 4, 10, 10)}, "declares image as ['batch', 3, 10, 10]"),
        (
            model_of([("Det", "x", "y", {})], {"x": ("float32", (2, 2))}, "y"),
            {},
            "In Det: This operator",
        ),
        (None, {}, "not an ONNX model"),
    ],
)
def test_a_model_that_cannot_be_imported_is_told_why(model, shapes, problem):
    source = model.SerializeToString() if model else b"\xff not a model"
    assert problem in frontends._answer("onnx", (source, shapes))


def test_wrong_arguments_are_refused_at_once(tmp_path):
    with pytest.raises(ax.Error, match="There is no file"):
        ax.Network.from_onnx(tmp_path / "missing.onnx")
    with pytest.raises(ax.Error, match="whole numbers above 0"):
        ax.Network.from_onnx(convnet(), shapes={"image": (1, 3, 0, 10)})
    with pytest.raises(ax.Error, match=r"takes a tvm\.IRModule, not str"):
        ax.Network.from_relax("main")
