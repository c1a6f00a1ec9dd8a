import numpy as np
import pytest
import tvm
import tvm_ffi
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te, tirx
from tvm.script import tirx as T

from ansor_explorer import workloads
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.definitions.te import to_prim_func
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import DefinitionError

X = te.placeholder((6, 10), name="X")
DATA = np.arange(60, dtype="float32").reshape(6, 10)
forms = pytest.mark.parametrize("form", [list, te.create_prim_func], ids=["te", "prim_func"])


def run(workload, *inputs):
    return compile_kernel(to_graph(workload), (), resolve())(*inputs)


@forms
@pytest.mark.parametrize(
    "entry", [workloads.conv_layer(1, 8, 8, 4, 4, 3, 1, 1), workloads.softmax(4, 8)]
)
def test_a_graph_gives_back_the_users_own_function(form, entry):
    tensors = entry.tensors()
    tvm.ir.assert_structural_equal(
        to_prim_func(to_graph(form(tensors))), te.create_prim_func(tensors)
    )


def test_int64_shapes_come_back_as_int64():
    a = te.placeholder([tirx.const(n, "int64") for n in (1, 12)], name="A")
    k = te.reduce_axis((tirx.const(0, "int64"), a.shape[1]), "k")
    function = te.create_prim_func([a, te.compute([a.shape[0]], lambda i: te.sum(a[i, k], k))])
    assert tvm_ffi.structural_equal(to_prim_func(to_graph(tvm.IRModule({"f": function}))), function)


def test_stages_come_in_ansors_order_under_unique_names():
    a, b = te.placeholder((4,)), te.placeholder((4,))
    doubled = te.compute((4,), lambda i: 2 * b[i])
    graph = to_graph([a, b, te.compute((4,), lambda i: doubled[i] + a[i], "my sum.0")])
    assert [node.name for node in graph.nodes] == [
        "placeholder_1",
        "compute",
        "placeholder",
        "my_sum_0",
    ]
    assert graph.params == ("placeholder", "placeholder_1", "my_sum_0")


@forms
def test_reduction_axes_are_shifted_to_zero_and_may_vary_in_length(form):
    def triangle(i):
        k = te.reduce_axis((2, i + 3), "i")
        return te.sum(X[i, k], k)

    workload = form([X, te.compute((6,), triangle, "S")])
    assert to_graph(workload)["S"].reduce_size == 6
    assert_array_equal(run(workload, DATA), [DATA[i, 2 : i + 3].sum() for i in range(6)])


@forms
def test_scalars_lets_and_custom_reducers_keep_their_meaning(form):
    s, k, t = te.placeholder((), name="s"), te.reduce_axis((0, 10), "k"), tirx.Var("t", "float32")
    subtract = te.comm_reducer(lambda acc, x: acc - x, lambda dtype: tirx.const(0, dtype))
    y = te.compute((6,), lambda i: subtract(tirx.Let(t, X[i, k] + s(), t * t), k), "Y")
    assert to_graph(form([X, s, y]))["Y"].reducer.operator is None
    assert_array_equal(run(form([X, s, y]), DATA, 2.0), -((DATA + 2) ** 2).sum(1))


def test_a_reductions_where_skips_terms():
    k = te.reduce_axis((0, 10), "k")
    y = te.compute((6,), lambda i: te.sum(X[i, k], k, where=k % 2 == 0))
    assert_array_equal(run([X, y], DATA), DATA[:, ::2].sum(1))


def test_handwritten_loops_and_scheduled_functions_are_read():
    @T.prim_func(s_tir=True)
    def rows(a: T.Buffer((6, 10), "float32"), b: T.Buffer((6, 1), "float32")):
        for i in range(6):
            b[i, 0] = T.float32(0)
            for k in range(10):
                b[i, 0] = b[i, 0] + a[i, k] + T.float32(1)

    assert_array_equal(run(rows, DATA), (DATA + 1).sum(1, keepdims=True))

    schedule = tvm.s_tir.Schedule(te.create_prim_func(workloads.matmul(6, 6, 10).tensors()))
    schedule.split(schedule.get_loops(schedule.get_sblock("C"))[2], [None, 4])
    assert_allclose(run(schedule.mod, DATA, DATA.T), DATA @ DATA.T)


def test_reads_that_a_condition_keeps_in_range_are_accepted():
    def shifted(i, j):
        return te.if_then_else(te.any(i + j < 3, i + j >= 13), 0.0, X[i, i + j - 3])

    assert run([X, te.compute((6, 10), shifted)], DATA)[2].tolist() == [0, *range(20, 29)]


def summed(tensor, start, end):
    k = te.reduce_axis((start, end), "k")
    return [tensor, te.compute((), lambda: te.sum(tensor[k], k), "B")]


def sparse():
    values, starts = te.placeholder((40,), name="V"), te.placeholder((17,), "int32", "rowptr")

    def row(i):
        k = te.reduce_axis((0, starts[i + 1] - starts[i]), "k")
        return te.sum(values[starts[i] + k], k)

    return [values, starts, te.compute((16,), row, "Y")]


def unary(a):
    return [a, te.compute(a.shape, lambda *i: a[i] + 1, "O")]


def extern():
    s = te.extern(
        (6, 10), [X], lambda ins, outs: tirx.call_packed("sort", ins[0], outs[0]), name="S"
    )
    return [X, unary(s)[1]]


@T.prim_func(s_tir=True)
def shifting(a: T.Buffer((8,), "float32"), b: T.Buffer((8,), "float32")):
    for i in range(8):
        with T.sblock("scan"):
            v = T.axis.spatial(8, i)
            b[v] = a[v] + T.if_then_else(v < 7, b[v + 1], T.float32(0))


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        (lambda: summed(te.placeholder((4,), name="T"), 0, 32),
         r"T\[k\].* 0 to 31, but T has only 0 to 3"),
        (lambda: summed(te.placeholder((6,)), 4, 1), "axis k of B has length -3"),
        (lambda: unary(te.placeholder((0, 8), name="A")), "Axis 0 of A has length 0"),
        (lambda: unary(te.placeholder((te.var("n"), 8))), "typical values"),
        (lambda: te.create_prim_func(unary(te.placeholder((te.var("n"), 8)))), "typical values"),
        (lambda: [X, X * te.var("alpha", "float32")], "alpha.* list it among the arguments"),
        (lambda: [n := te.var("n"), *unary(te.placeholder((n, 8)))], "typical values"),
        (lambda: unary(te.placeholder((4,), "float8_e5m2", "A")), "A is float8"),
        (lambda: [X, te.compute((6, 10), lambda i, j: tirx.Select((i < 6) + (j < 2), 1.0, 0.0))],
         "compute does arithmetic on conditions"),
        (sparse, "loop k in Y depends on data"),
        (extern, "S is an opaque stage"),
        (lambda: shifting, "reads b at a step that is not a fixed number of steps back"),
        (lambda: unary(X)[1:], "X is read but is not among the arguments"),
        (lambda: [X], "computes nothing"),
        (lambda: 3, "not int"),
    ],
)  # fmt: skip
def test_what_cannot_be_tuned_is_refused_by_name(workload, words):
    with pytest.raises(DefinitionError, match=words):
        to_graph(workload())
