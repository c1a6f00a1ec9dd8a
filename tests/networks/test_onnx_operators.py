"""ONNX operators and ways of writing a model that TVM's own importer lacks or gets wrong."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from small_networks import assert_matches, imported, model_of, normal, untuned_kernel

import ansor_explorer as ax
from ansor_explorer.networks.onnx.importing import from_onnx


def agrees(lines, inputs, outputs="y", weights=None, opset=17):
    """With ONNX Runtime, on these inputs. Returns the parts."""
    declared = {name: (x.dtype, x.shape) for name, x in inputs.items()}
    model = model_of(lines, declared, outputs, weights, opset)
    parts = imported(model)
    assert_matches(untuned_kernel(parts)(*inputs.values()), model, *inputs.values())
    return parts


def test_a_layer_norm_gives_its_statistics():
    lines = [("LayerNormalization", "x g b", "y mean inverse", {})]
    agrees(lines, normal(0, x=(3, 8)), "y mean inverse", normal(1, g=8, b=8))


def test_causal_grouped_attention_on_rotated_queries():
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1}
    lines = [
        ("RotaryEmbedding", "x cos sin places", "q", {"num_heads": 4}),
        ("Attention", "q k k", "y", heads),
    ]
    inputs = {**normal(0, x=(1, 5, 16), k=(1, 5, 8)), "places": np.array([[4, 0, 8, 2, 1]])}
    assert agrees(lines, inputs, "y", normal(1, cos=(9, 2), sin=(9, 2)), 23).remainder.untuned == ()


def test_the_steps_of_an_lstm_share_their_tasks_and_stop_at_each_length():
    def lstm(steps, check):
        weights = normal(0, w=(2, 12, 4), r=(2, 12, 3), b=(2, 24))
        options = {"hidden_size": 3, "direction": "bidirectional"}
        lines = [("LSTM", "x w r b lengths", "y h c", options)]
        inputs = {**normal(1, x=(steps, 2, 4)), "lengths": np.array([2, steps], "int32")}
        return check(lines, inputs, "y h c", weights)

    def only_imported(lines, inputs, *more):
        return imported(model_of(lines, {n: (x.dtype, x.shape) for n, x in inputs.items()}, *more))

    assert len(lstm(6, only_imported).tasks) == len(lstm(3, agrees).tasks)


@pytest.mark.parametrize("late", [0, 1])
def test_a_gru_resets_before_or_after_its_product(late):
    lines = [("GRU", "x w r b", "all y", {"hidden_size": 8, "linear_before_reset": late})]
    agrees(lines, normal(1, x=(2, 2, 4)), "y", normal(0, w=(1, 24, 4), r=(1, 24, 8), b=(1, 48)))


def test_shapes_are_computed_on_import():
    half = numpy_helper.from_array(np.array([0.5], "float32"))
    lines = [
        ("Shape", "x", "width", {"start": 1, "end": 2}),
        ("Mul", "width two", "twice", {}),
        ("Concat", "rest twice", "shape", {"axis": 0}),
        ("Reshape", "x shape", "wide", {}),
        ("ConstantOfShape", "none", "half", {"value": half}),
        ("Mul", "wide half", "y", {}),
    ]
    weights = {"two": np.array([2]), "rest": np.array([-1]), "none": np.zeros(0, "int64")}
    assert len(agrees(lines, normal(0, x=(4, 3)), "y", weights).tasks) == 1


def test_an_output_that_is_an_input_reshaped_outlasts_the_next_call():
    model = model_of([("Flatten", "x", "y", {})], {"x": ("float32", (1, 2, 2))}, "y")
    kernel = untuned_kernel(imported(model))
    first, second = (kernel(np.full((1, 2, 2), n, "float32")) for n in (1, 2))
    assert (first.tolist(), second.tolist()) == ([[1] * 4], [[2] * 4])


def test_a_local_function_is_expanded_with_its_attributes():
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    model = model_of([], {"x": ("float32", (7,))}, "y")
    model.functions.append(
        helper.make_function("mine", "Relu", ["a"], ["b"], [leaky], model.opset_import, ["slope"])
    )
    model.graph.node.append(helper.make_node("Relu", ["x"], ["y"], domain="mine", slope=0.25))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    x = np.arange(-3, 4, dtype="float32")
    np.testing.assert_array_equal(untuned_kernel(imported(model))(x), np.maximum(x, x / 4))


@pytest.mark.parametrize(
    "options",
    [
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        {"nearest_mode": "round_prefer_ceil"},
        {"mode": "linear"},
        {"mode": "cubic", "antialias": 1},
    ],
)
def test_resizing_by_a_factor_that_is_not_whole_rounds_as_onnx_runtime_does(options):
    weights = {"none": np.zeros(0, "float32"), "by": np.array([1, 1, 1.7, 0.6], "float32")}
    agrees([("Resize", "x none by", "y", options)], normal(0, x=(1, 2, 10, 15)), "y", weights, 18)


def test_dynamic_quantisation_is_exact_and_sets_its_own_tolerance():
    lines = [
        ("DynamicQuantizeLinear", "x", "q scale zero", {}),
        ("MatMulInteger", "q w zero", "y", {}),
    ]
    weights = {"w": np.random.default_rng(0).integers(-60, 60, (16, 4), "int8")}
    x = np.arange(-3.5, 252, 1, "float32").reshape(16, 16)  # a scale of 1, so every value is a tie
    assert len(agrees(lines, {"x": x}, "y zero", weights).example.noise) == 2


def test_dividing_whole_numbers_by_zero_does_not_end_the_process():
    model = model_of([("Div", "a b", "y", {})], dict.fromkeys("ab", ("int32", (3,))), "y")
    a, b = np.array([[-7, 5, -(2**31)], [2, 0, -1]], "int32")
    assert untuned_kernel(imported(model))(a, b).tolist() == [-3, 5, -(2**31)]


def test_where_onnx_runtime_refuses_a_model_the_evaluator_is_named():
    parts = imported(model_of([("Asinh", "x", "y", {})], {"x": ("float64", (3,))}, "y"))
    assert parts.example.source == "ONNX's reference evaluator"
    np.testing.assert_allclose(parts.example.outputs[0], np.arcsinh(parts.example.inputs["x"]))
    with pytest.raises(ax.Error, match=r"does not take the model.*Asinh"):
        parts.framework.prepare([*parts.example.inputs.values()], 1)


def test_an_input_with_no_declared_shape_needs_one():
    model = model_of([("Relu", "x", "y", {})], {"x": ("float32", None)}, "y")
    with pytest.raises(ax.Error, match="declares no shape for the input x"):
        imported(model)
    assert from_onnx(model.SerializeToString(), {"x": (2, 3)}).example.outputs[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (("Reshape", "x n", "y", {"name": "/fc"}), "In Reshape '/fc': A shape depends on.* n"),
        (("Cast", "x", "y", {"to": onnx.TensorProto.FLOAT8E5M2}), "float8_e5m2 are not supported"),
        (("Relu", "missing", "y", {}), "reads missing, which nothing before it computes"),
    ],
)
def test_a_refusal_names_its_cause(line, problem):
    with pytest.raises(ax.Error, match=problem):
        imported(model_of([line], {"x": ("float32", (4,)), "n": ("int64", (2,))}, "y"))
