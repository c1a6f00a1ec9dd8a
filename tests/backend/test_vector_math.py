import math
import re

import numpy as np
import pytest
from tvm import te

from ansor_explorer.backend.importing import to_graph
from ansor_explorer.backend.kernel import compile_kernel
from ansor_explorer.backend.source import source
from ansor_explorer.backend.target import resolve
from ansor_explorer.ir.steps import Annotate, Split

STEPS = Split("Y", "i", (8,)), Annotate("Y", "i.1", "vectorize")


def elementwise(function, size):
    x = te.placeholder((size,), name="X")
    return to_graph([x, te.compute((size,), lambda i: getattr(te, function)(x[i]), "Y")])


@pytest.mark.parametrize(
    ("function", "exact"), [("exp", np.exp), ("tanh", np.tanh), ("erf", np.vectorize(math.erf))]
)
def test_each_function_is_within_2_ulp_over_every_binade_and_keeps_infinities_and_nan(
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
    assert np.max(np.abs(got[finite] - expected[finite]) / np.spacing(np.abs(nearest[finite]))) < 2


@pytest.mark.parametrize("function", ["exp", "tanh", "erf", "sigmoid", "rsqrt", "sqrt"])
def test_a_vectorised_loop_has_no_call_and_no_scalar_arithmetic(function):
    machine = resolve({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"})
    assembly = source(elementwise(function, 1024), STEPS, machine, "asm")
    assert re.search(r"v(fmadd\d+|sqrt)ps\s.*ymm", assembly)
    assert not re.search(r"(exp|tanh|erf|sqrt)f|v(fmadd\d+|mul|div|sqrt)ss", assembly)
