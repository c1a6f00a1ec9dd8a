import math
import re

import numpy as np
import pytest
from tvm import te

from ansor_explorer import workloads
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.source import source
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.steps import Annotate, Split, VectorMath

STEPS = Split("Y", "i", (8,)), Annotate("Y", "i.1", "vectorize"), VectorMath("Y")


def elementwise(function, size):
    x = te.placeholder((size,), name="X")
    return to_graph([x, te.compute((size,), lambda i: getattr(te, function)(x[i]), "Y")])


@pytest.mark.parametrize(
    ("function", "exact"), [("exp", np.exp), ("tanh", np.tanh), ("erf", np.vectorize(math.erf))]
)
def test_each_function_is_within_3_ulp_over_every_binade_and_keeps_infinities_and_nan(
    function, exact
):
    bits = np.arange(0, 2**32, 2**13) + np.random.default_rng(0).integers(2**13, size=2**19)
    x = bits.astype("uint32").view("float32")
    x[:8] = np.inf, -np.inf, np.nan, 0.0, 88.72, 88.73, -103.9, -104.0
    got = compile_kernel(elementwise(function, x.size), STEPS, resolve())(x)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(float))
        nearest = expected.astype("float32")
    finite = np.isfinite(nearest)
    np.testing.assert_array_equal(got[~finite], nearest[~finite])
    assert (
        np.max(np.abs(got[finite] - expected[finite]) / np.spacing(np.abs(nearest[finite]))) < 2.6
    )


@pytest.mark.parametrize("function", ["exp", "tanh", "erf", "sigmoid", "rsqrt", "sqrt"])
def test_a_vectorised_loop_has_no_call_and_no_scalar_arithmetic(function):
    machine = resolve({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"})
    assembly = source(elementwise(function, 1024), STEPS, machine, "asm")
    assert re.search(r"v(fmadd\d+|sqrt)ps\s.*ymm", assembly)
    assert not re.search(r"(exp|tanh|erf|sqrt)f|v(fmadd\d+|mul|div|sqrt)ss", assembly)


def test_softmax_takes_its_short_cuts_and_keeps_masks_and_nan():
    graph = to_graph(workloads.softmax(4, 64).tensors())
    steps = Annotate("exp", "j", "vectorize"), Annotate("softmax", "j", "vectorize")
    steps += VectorMath("exp"), VectorMath("softmax")
    assert not re.search(r"divps|fdiv\s+v", source(graph, steps, resolve(), "asm"))

    x = np.linspace(-12, 0, 64, dtype="float32") * np.ones((4, 1), "float32")
    x[0, :5], x[1, 7], x[2] = (-np.inf, -1e9, -120, -80, -50), np.nan, -np.inf
    with np.errstate(all="ignore"):
        terms = np.exp(x - x.max(axis=1, keepdims=True), dtype=float)
        expected = (terms / terms.sum(axis=1, keepdims=True)).astype("float32")
    np.testing.assert_allclose(compile_kernel(graph, steps, resolve())(x), expected, rtol=1e-6)


def test_a_maximum_of_something_else_gets_no_short_cut():
    x, y = (te.placeholder((2, 8), name=name) for name in "XY")
    k = te.reduce_axis((0, 8), "k")
    peak = te.compute((2,), lambda i: te.max(y[i, k], k), "M")
    graph = to_graph([x, y, te.compute(x.shape, lambda i, j: te.exp(x[i, j] - peak[i]), "E")])
    powers = np.array([[-100] * 8, [200] * 8], "float32")
    got = compile_kernel(graph, (VectorMath("E"),), resolve())(powers, np.zeros_like(powers))
    assert (got[0] > 0).all() and np.isposinf(got[1]).all()
