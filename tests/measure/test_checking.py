"""Rounding passes and a lost term fails, whatever the workload."""

import numpy as np
import pytest
from checking import check
from tvm import te, tirx

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.errors import DefinitionError
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.measure import reference
from ansor_explorer.measure.cases import make_cases
from ansor_explorer.measure.expected import Expected, WrongAnswer
from ansor_explorer.workloads.catalogue import parse


def product(dtype, wide=None, length=32):
    def define(lost):
        a, b = te.placeholder((32, length), dtype, "A"), te.placeholder((length, 32), dtype, "B")
        k, to = te.reduce_axis((lost, length), "k"), wide or dtype
        return [
            a,
            b,
            te.compute((32, 32), lambda i, j: te.sum(a[i, k].astype(to) * b[k, j].astype(to), k)),
        ]

    return define


def rows(term, finish=lambda total: total, length=1000, dtype="float32", fold=te.sum):
    def define(lost):
        x, k = te.placeholder((8, length), dtype, "X"), te.reduce_axis((lost, length), "k")
        total = te.compute((8,), lambda i: fold(term(x[i, k]), k), "total")
        return [x, te.compute((8,), lambda i: finish(total[i]), "Y")]

    return define


def log_softmax(dtype):
    def define(lost):
        x = te.placeholder((8, 200), dtype, "X")
        r, k = te.reduce_axis((0, 200), "r"), te.reduce_axis((lost, 200), "k")
        m = te.compute((8,), lambda i: te.max(x[i, r], r), "m")
        s = te.compute((8,), lambda i: te.sum(te.exp(x[i, k] - m[i]), k), "s")
        return [x, te.compute((8, 200), lambda i, j: x[i, j] - m[i] - te.log(s[i]), "Y")]

    return define


def half_layer_norm(lost):
    x = te.placeholder((8, 200), "float16", "X")
    r, k = te.reduce_axis((lost, 200), "r"), te.reduce_axis((0, 200), "k")
    n = te.const(200, "float16")
    mean = te.compute((8,), lambda i: te.sum(x[i, r] / n, r), "mean")
    var = te.compute((8,), lambda i: te.sum((x[i, k] - mean[i]) * (x[i, k] - mean[i]), k), "var")
    return [x, te.compute((8, 200), lambda i, j: (x[i, j] - mean[i]) * te.rsqrt(var[i] / n), "Y")]


def reducer(combine, start):
    return te.comm_reducer(combine, lambda dtype: tirx.const(start, dtype))


WORKLOADS = {
    "float16": product("float16"),
    "float16 long": product("float16", length=4096),
    "float32 long": product("float32", length=20_000),
    "float64": product("float64"),
    "int8": product("int8", "int32"),
    "uint8 wrapping": product("uint8"),
    "log-softmax": log_softmax("float32"),
    "half log-softmax": log_softmax("float16"),
    "half layer norm": half_layer_norm,
    "logarithm": rows(te.log),
    "root of a reciprocal": rows(lambda x: te.sqrt(1 / x), dtype="float64"),
    "overflowing exp": rows(lambda x: x * x, te.exp),
    "tenths": rows(lambda x: te.abs(x) * 0.1, length=4000),
    "gelu": rows(lambda x: x * (1 + te.erf(x * 0.7071)), te.sqrt),
    "subtraction": rows(lambda x: x, length=48, fold=reducer(lambda a, b: a - b, 0)),
    "product": rows(lambda x: x, length=300, fold=reducer(lambda a, b: a * b, 1)),
    "integer division": rows(lambda x: tirx.truncdiv(1000, x) + x % 7, dtype="int32"),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_definition_passes_and_the_same_with_one_term_lost_fails(name):
    graph, short = (to_graph(WORKLOADS[name](lost)) for lost in (0, 1))
    right = check(graph, ())
    assert right.status == "ok", right.error
    assert right.output_error < (0.05 if "half" in name else 1e-3)
    wrong = check(graph, (), lowering=lambda *_: lower(short, (), Hardware("cpu", 1)))
    assert wrong.status == "wrong_answer"
    assert "differ from the definition" in wrong.error


def test_small_integers_take_their_extreme_values():
    (case,) = make_cases(to_graph(product("int8", "int32")(0)), {})
    a, b = (array.astype(int) for array in case.inputs.values())
    assert (a.min(), a.max()) == (-128, 127)
    assert case.expected["compute"].compare((a @ b).astype("int32")) == 0


def gather(offset):
    d, idx = te.placeholder((50, 8), name="D"), te.placeholder((200,), "int32", "idx")
    return to_graph([d, idx, te.compute((200, 8), lambda i, j: d[idx[i] + offset, j], "O")])


@pytest.mark.parametrize("offset", [0, 20])
def test_a_gather_gets_valid_and_varied_indices(offset):
    indices = make_cases(gather(offset), {})[0].inputs["idx"]
    assert indices.min() == 0 and 20 < indices.max() < 50 - offset
    assert check(gather(offset), ()).status == "ok"


def test_the_users_own_indices_are_refused_if_they_leave_the_tensor():
    with pytest.raises(DefinitionError, match="reaches 60, and only 0 to 49"):
        make_cases(gather(20), {"idx": np.full(200, 40, "int32")})


@pytest.mark.parametrize(
    "text", ["attention:2,3,24,16", "winograd_conv2d:1,14,14,8,16", "C2D:small"]
)
def test_sampled_elements_equal_those_of_the_whole_reference(text):
    graph = to_graph(parse(text).tensors())
    (name,), case = graph.outputs, make_cases(graph, {})[0]
    grids = reference.plan(graph, budget=1)
    sampled = Expected.of(
        graph[name], grids[name], reference.outputs(graph, case.inputs, grids)[name]
    )
    assert 16 <= sampled.value.size <= 64

    output = case.expected[name].value.astype("float32")
    assert sampled.compare(output) < 1e-6
    corner = (-1,) * output.ndim
    output[corner] += 1
    with pytest.raises(WrongAnswer, match="1 of the"):
        sampled.compare(output)
