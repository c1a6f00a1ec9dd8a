"""Kernels give what NumPy gives for NaN, infinities, signed zeros, extremes and ties."""

from random import Random

import numpy as np
import pytest
from tvm import te, tirx, topi

import ansor_explorer as ax
from ansor_explorer.steps import Annotate, UnrollLimit

NAN, INF = np.nan, np.inf

# Each operator in TE and in NumPy. None rounds, so that results can be compared bit for bit.
BINARY = [
    (te.max, np.maximum),
    (te.min, np.minimum),
    (lambda a, b: te.if_then_else(a != b, a, -b), lambda a, b: np.where(a != b, a, -b)),
    (lambda a, b: tirx.Select(tirx.Not(a > b), a, b), lambda a, b: np.where(~(a > b), a, b)),
    (lambda a, b: te.if_then_else(a <= b, b, -a), lambda a, b: np.where(a <= b, b, -a)),
    (lambda a, b: a - b, np.subtract),
    (lambda a, b: te.abs(a) + b, lambda a, b: abs(a) + b),
    (lambda a, b: te.min(te.max(a, -1), 2) - b, lambda a, b: np.clip(a, -1, 2) - b),
    (lambda a, b: te.max(0, te.floor(a)) / b, lambda a, b: np.maximum(0.0, np.floor(a)) / b),
]
FOLDS = [(te.max, np.max), (te.min, np.min), None]


def specials(dtype, shape, seed):
    limits, rng = np.finfo(dtype), np.random.default_rng(seed)
    odd = np.array([NAN, INF, -INF, 0.0, -0.0, limits.max, limits.min, limits.smallest_subnormal])
    values = rng.integers(1, 9, shape) * rng.choice([-0.5, 1], shape)
    values = np.where(
        rng.random(shape) < rng.random((shape[0], 1)) ** 3, rng.choice(odd, shape), values
    )
    values[0], values[1] = -INF, INF
    return values.astype(dtype)


def random_definition(seed):
    rng = Random(seed)
    dtype, shape = rng.choice(["float32", "float64"]), (12, rng.choice([3, 37, 64]))
    X, Y = (te.placeholder(shape, dtype, name) for name in "XY")
    x, y = specials(dtype, shape, seed), specials(dtype, shape, seed + 1000)
    T, expected = X, x
    for n, (ours, numpy) in enumerate(rng.choices(BINARY[:-1], k=2) + rng.choices(BINARY, k=1)):
        T = te.compute(shape, lambda i, j: ours(T[i, j], Y[i, j]), f"t{n}")  # noqa: B023
        with np.errstate(all="ignore"):
            expected = numpy(expected, y)
    if fold := rng.choice(FOLDS):
        k = te.reduce_axis((0, shape[1]), "k")
        T, expected = (
            te.compute(shape[:1], lambda i: fold[0](T[i, k], k), "r"),
            fold[1](expected, 1),
        )
    return [X, Y, T], (x, y), expected


@pytest.mark.parametrize("seed", range(12))
def test_random_definitions_agree_with_numpy_on_special_values(seed):
    tensors, inputs, expected = random_definition(seed)
    sketches = ax.sketches(tensors)
    for sketch in {sketches[0], sketches[-1]}:
        np.testing.assert_array_equal(sketch.sample(1, seed)[0].compile()(*inputs), expected)


def elementwise(formula, values, dtype="float32"):
    X = te.placeholder((len(values),), dtype, "X")
    Y = te.compute(X.shape, lambda i: formula(X[i]), "Y")
    kernel = ax.naive([X, Y]).then(Annotate("Y", "i", "vectorize")).compile()
    return kernel(np.array(values, dtype))


@pytest.mark.parametrize(
    ("formula", "value", "dtype", "right"),
    [
        (lambda x: x != x, NAN, "float32", True),
        (lambda x: x != 0, NAN, "float32", True),
        (lambda x: (x + 12582912.0) - 12582912.0, 0.3, "float32", 0),
        (lambda x: x + tirx.const(200, "uint8") > x, 100, "uint8", False),
        (lambda x: 1 / -x, 0.0, "float32", -INF),
    ],
)
def test_single_cases(formula, value, dtype, right):
    assert (elementwise(formula, [value] * 16, dtype) == right).all()


@pytest.mark.parametrize("extreme", [te.max, te.min])
def test_a_long_unrolled_chain_of_extremes_builds(extreme):
    X = te.placeholder((24, 64), name="X")
    i, j = te.reduce_axis((0, 24), "i"), te.reduce_axis((0, 64), "j")
    Y = te.compute((1,), lambda _: extreme(X[i, j], [i, j]), "Y")
    assert ax.naive([X, Y]).then(UnrollLimit("Y", 65)).measure() > 0  # a worker, so it can time out


def test_a_tie_rounds_as_in_the_kernels_own_dtype():
    scale, x = np.float32(1 / 3), np.arange(4096, dtype="f")
    ours = elementwise(lambda x: te.floor(x * float(scale) - 1.0), x)
    np.testing.assert_array_equal(ours, np.floor(x * scale - np.float32(1)))


def test_nearest_resizing_and_quantising_pass_their_check():
    X = te.placeholder((1, 1, 2, 2), name="X")
    Y = topi.image.resize2d(X, (0.0,) * 4, (7, 8), method="nearest_neighbor")
    A = te.placeholder((64, 64), name="A")
    Q = te.compute(A.shape, lambda i, j: te.round(A[i, j] / 0.1 + 0.5).astype("int8"), "Q")
    run = ax.tune([[X, Y], [A, Q]], trials=4, progress=False)
    assert set(run.trials.status) == {"ok"}


def test_a_nan_passes_through_a_product_and_relu_and_spoils_a_softmax_row():
    x = np.ones((16, 32), "f")
    x[3, 5] = NAN
    dense = ax.sketches("dense:16,16,32")[0].sample(1, 0)[0].compile()
    softmax = ax.sketches("softmax:16,32")[0].sample(1, 0)[0].compile()
    for result in dense(x, np.ones((16, 32), "f"), np.ones(16, "f")), softmax(x):
        assert np.isnan(result[3]).all() and np.isnan(result).sum() == result.shape[1]


def test_the_best_program_is_checked_on_special_values_and_a_difference_is_told():
    assert "NaN" not in str(ax.tune("dense:16,16,32", trials=1, progress=False))
    masked = ax.tune("causal_attention:1,1,256,16", trials=1, progress=False)
    assert "With NaN or infinite inputs it differs" in str(masked)
