import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te, tirx, topi
from ulps import BINARY, FUNCTIONS, elementwise, graph_of, vectorised, worst

from ansor_explorer import workloads
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.source import source
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.expr import show
from ansor_explorer.ir.steps import Annotate, VectorMath
from ansor_explorer.ir.vector_math import with_vector_math

HOST = resolve()
AVX512 = resolve({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "skylake-avx512"})
AVX2 = resolve({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"})
NEON = resolve({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1"})
LIBRARY_CALL = re.compile(r"\b(?:callq|bl)\s+(?!\.?L?main)(\w+)")
SCALAR_ARITHMETIC = re.compile(r"v(fn?madd\d+|mul|div|sqrt|round|rndscale)s[sd]|f(madd|mul)\s+[sd]")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_within_4_ulp_and_treats_special_values_as_numpy_does(name):
    """The machine's widest vectors may have a form of their own. Three lanes have a scalar tail."""
    for dtype in "float32", "float64":
        for lanes in HOST.hardware.lanes(dtype), 3:
            assert worst(name, dtype, lanes, 1 << 14, HOST) < 4, (dtype, lanes)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "pow", "x**-1.5"])
def test_float16_is_rounded_from_float32(name):
    assert worst(name, "float16", HOST.hardware.lanes("float16"), 1 << 12, HOST) < 0.51


@pytest.mark.parametrize("machine", [AVX512, AVX2, NEON], ids=["avx512", "avx2", "neon"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_loops_have_no_scalar_arithmetic_and_call_the_library_only_when_rare(machine, dtype):
    def total(x, y):
        plain = (f(x) for name, (f, _) in FUNCTIONS.items() if name not in BINARY)
        return sum(plain) + sum(FUNCTIONS[name][0](x, y) for name in BINARY)

    graph, steps = elementwise(total, 1024, dtype, 2), vectorised(machine.hardware.lanes(dtype))
    assembly = source(graph, steps, machine, "asm")
    assert not SCALAR_ARITHMETIC.search(assembly)
    called = sorted(name.removesuffix("f") for name in LIBRARY_CALL.findall(assembly))
    assert called == ["cos", "fmod", "sin", "tan"]  # once each: in a loop over the huge lanes


def test_a_branch_on_data_stays_a_vector_unless_it_guards_a_read():
    graph = elementwise(lambda x: te.if_then_else(x > 20, x, tirx.log1p(te.exp(x))), 64)
    assert not SCALAR_ARITHMETIC.search(source(graph, vectorised(8), AVX2, "asm"))
    x = np.linspace(-50, 200, 64, dtype="float32")
    assert_allclose(compile_kernel(graph, vectorised(8), HOST)(x), np.logaddexp(0, x), rtol=1e-6)

    at, table = te.placeholder((8,), "int32", "I"), te.placeholder((4,), name="T")
    safe = te.compute((8,), lambda i: te.if_then_else(at[i] < 4, te.exp(table[at[i]]), 0.0), "Y")
    assert rewritten([at, table, safe])["Y"].startswith("if_then_else")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["tanh", "atanh", "sinh", "cosh", "exp10", "fmod"])
def test_what_tvm_gets_wrong_is_right_without_the_step_too(name, dtype):
    xs = [np.array([1e-20, -1e-8, 0.75], dtype), np.full(3, 0.5, dtype)][: 1 + (name == "fmod")]
    got = compile_kernel(graph_of(name, 3, dtype), (), HOST)(*xs)
    assert_allclose(got, FUNCTIONS[name][1](*xs), rtol=4 * np.finfo(dtype).eps)


def test_nested_calls_stay_as_short_as_they_were_written_and_run_from_the_script():
    def nested(x):
        for _ in range(12):
            x = tirx.pow(te.cos(x), 2.5)
        return x

    graph, steps = elementwise(nested, 21), vectorised(16)
    assert source(graph, steps, HOST, "tir").count('"function": "cos"') == 2 * 12  # and the tail
    script, x, got = {}, np.linspace(0, 1, 21, dtype="float32"), np.empty(21, "float32")
    exec(source(graph, steps, HOST, "python"), script)
    script["build"]()["main"](x, got)
    assert_array_equal(got, compile_kernel(graph, steps, HOST)(x))


def rewritten(tensors):
    graph = to_graph(tensors)
    return {n.name: show(with_vector_math(n.body, graph)) for n in graph.nodes if n.body}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * te.tanh(te.log(1 + te.exp(x))), "X[i] * simd_tanh_softplus(X[i])"),
        (lambda x: te.log(te.exp(x) + 1), "simd_softplus(X[i])"),
        (lambda x: te.log(2 + te.exp(x)), "simd_log(2 + simd_exp(X[i]))"),
        (lambda x: 3 / te.sqrt(x), "3 * simd_rsqrt(X[i])"),
        (lambda x: 3 / (x * te.sqrt(x)), "3 * simd_small_pow(X[i], -1.5)"),
        (lambda x: tirx.pow(x, 2.2), "simd_pow(X[i], 2.2)"),
    ],
)
def test_combinations_take_their_cheaper_form(function, expected):
    graph = elementwise(function, 8)
    assert show(with_vector_math(graph["Y"].body, graph)) == expected


def test_softmax_takes_its_short_cuts_and_keeps_masks_and_nan():
    graph = to_graph(workloads.softmax(4, 64).tensors())
    steps = Annotate("exp", "j", "vectorize"), Annotate("softmax", "j", "vectorize")
    steps += VectorMath("exp"), VectorMath("softmax")
    assert not re.search(r"divps|fdiv\s+v", source(graph, steps, HOST, "asm"))

    x = np.linspace(-12, 0, 64, dtype="float32") * np.ones((4, 1), "float32")
    x[0, :5], x[1, 7], x[2] = (-np.inf, -1e9, -120, -80, -50), np.nan, -np.inf
    with np.errstate(all="ignore"):
        terms = np.exp(x - x.max(axis=1, keepdims=True), dtype=float)
        expected = (terms / terms.sum(axis=1, keepdims=True)).astype("float32")
    assert_allclose(compile_kernel(graph, steps, HOST)(x), expected, rtol=1e-6)


def weighted(score, term, dtype="float32"):
    """Each row's softmax times V, with no stage for the terms. `term(x, masked, peak, i, j)`."""
    x, v = te.placeholder((16, 16), dtype, "X"), te.placeholder((16,), dtype, "V")
    a, b, c = (te.reduce_axis((0, 16), "k") for _ in range(3))
    least = tirx.const(-np.inf, dtype)
    masked = te.compute(x.shape, lambda i, j: te.if_then_else(j <= i, score(x[i, j]), least), "S")
    peak = te.compute((16,), lambda i: te.max(masked[i, a], a), "M")
    total = te.compute((16,), lambda i: te.sum(term(x, masked, peak[i], i, b), b), "T")
    top = te.compute((16,), lambda i: te.sum(term(x, masked, peak[i], i, c) * v[c], c), "O")
    return [x, v, te.compute((16,), lambda i: top[i] / total[i], "Y")]


def guarded(x, masked, peak, i, j):
    return te.if_then_else(j <= i, te.exp(x[i, j] * 0.5 - peak), tirx.const(0, x.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("score", "term"),
    [
        (lambda x: x * 0.5, lambda x, masked, peak, i, j: te.exp(masked[i, j] - peak)),
        (lambda x: x, lambda x, masked, peak, i, j: te.exp((masked[i, j] - peak) * 0.5)),
        (lambda x: x * 0.5, guarded),
    ],
)
def test_a_masked_and_scaled_softmax_is_found_however_it_is_written(score, term, dtype):
    tensors = weighted(score, term, dtype)
    bodies = rewritten(tensors)
    assert "simd_exp_nonpositive" in bodies["T"] and "simd_exp_nonpositive" in bodies["O"]
    assert bodies["Y"] == "O[i] * (1 / T[i])"

    random = np.random.default_rng(0)
    x, v = random.uniform(-9, 9, (16, 16)).astype(dtype), random.random(16).astype(dtype)
    x[5, 2], x[6, 3], x[2, 9] = -np.inf, -1e9, 1e9
    terms = np.exp(np.where(np.tri(16), x.astype(float) / 2, -np.inf))
    got = compile_kernel(to_graph(tensors), tuple(map(VectorMath, "TOY")), HOST)(x, v)
    assert_allclose(got, terms @ v / terms.sum(1), rtol=20 * np.finfo(dtype).eps)


def test_a_log_sum_exp_is_found_through_its_stages():
    x = te.placeholder((4, 8), name="X")
    peak = topi.max(x, axis=1, keepdims=True)
    y = topi.log(topi.sum(topi.exp(x - peak), axis=1, keepdims=True)) + peak
    assert "simd_exp_nonpositive" in "".join(rewritten([x, y]).values())


@pytest.mark.parametrize(
    "term",
    [
        lambda x, masked, peak, i, j: te.exp(x[i, j] - peak),  # the maximum has not seen them all
        lambda x, masked, peak, i, j: te.exp((masked[i, j] - peak) * -0.5),
        lambda x, masked, peak, i, j: te.exp(masked[j, i] - peak),
        lambda x, masked, peak, i, j: te.if_then_else(j <= i, 0.0, te.exp(x[i, j] - peak)),
    ],
)
def test_a_term_that_may_exceed_1_gets_no_short_cut(term):
    bodies = rewritten(weighted(lambda x: x, term))
    assert "simd_exp(" in bodies["T"] and bodies["Y"] == "O[i] / T[i]"
