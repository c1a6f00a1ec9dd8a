"""The error of each vector function in a real kernel. As a script, it prints the docs' table."""

import math
from functools import partial

import numpy as np
from tvm import te, tirx

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.steps import Annotate, Peel, Split, VectorMath
from ansor_explorer.ir.vector_math import SERIES, SMALL_POWERS

BINARY = ("pow", "atan2", "hypot", "fmod")


def _softplus(x):
    largest = np.finfo("float32" if x.dtype == float else "float64").max
    return np.where(np.exp(x) > largest, np.inf, np.log1p(np.exp(x)))


def _power(exponent, x):
    return np.sqrt(x) ** (2 * exponent) if abs(exponent) == 0.5 else x ** np.full_like(x, exponent)


def _raised(exponent, x):
    return tirx.call_intrin(
        x.dtype, "tirx.pow", x, tirx.const(exponent, x.dtype)
    )  # with no warning


_REFERENCES = {
    "exp10": lambda x: 10**x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: np.vectorize(math.erf)(x.astype(float)),
}
FUNCTIONS = {
    **{
        name: (getattr(tirx, name), _REFERENCES.get(name) or getattr(np, name))
        for name in (*SERIES, "sqrt", "rsqrt", "hypot", "fmod", "floor", "ceil", "round", "abs")
    },
    **{f"x**{k}": (partial(_raised, k), partial(_power, k)) for k in SMALL_POWERS},
    "softplus": (lambda x: te.log(1 + te.exp(x)), _softplus),
    "tanh(softplus)": (lambda x: te.tanh(tirx.log1p(te.exp(x))), lambda x: np.tanh(_softplus(x))),
}
"""Each in TE and in NumPy."""


def elementwise(function, size, dtype="float32", arguments=1):
    xs = [te.placeholder((size,), dtype, name) for name in "XZ"[:arguments]]
    return to_graph([*xs, te.compute((size,), lambda i: function(*(x[i] for x in xs)), "Y")])


def graph_of(name, size, dtype):
    return elementwise(FUNCTIONS[name][0], size, dtype, 1 + (name in BINARY))


def vectorised(lanes):
    return Split("Y", "i", (lanes,)), Annotate("Y", "i.1", "vectorize"), VectorMath("Y"), Peel("Y")


def _spread(random, count, dtype):
    """Every binade, the usual sizes, and where digits cancel: near 1 and multiples of π / 2."""
    limits, n = np.finfo(dtype), count // 8
    signs = random.choice([-1, 1], n)
    parts = [
        random.integers(2**limits.bits, size=2 * n, dtype=f"uint{limits.bits}").view(dtype),
        random.uniform(-1, 1, n),
        random.uniform(-5, 5, n),
        signs * 2 ** random.uniform(-12, 10, n),
        signs * 2 ** random.uniform(0, 40, n),
        1 + signs * 2 ** random.uniform(-limits.nmant, 0, n),
        np.rint(2 ** random.uniform(0, limits.nmant, n)) * (np.pi / 2),
    ]
    return np.concatenate(parts, dtype=dtype)


def arguments(name, count, dtype):
    """Random values, and then every special one, or every pair of them."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    special = [0, 0.5, 1, 2, 3, 1e-8, 1e-20, 2.0**limits.nmant + 1, np.inf, np.nan, limits.max]
    special += [limits.smallest_normal, limits.smallest_subnormal]
    special += [np.log(limits.max) + step for step in (-0.01, 0.01, 0.68, 0.7)]
    special += [-np.log(limits.smallest_subnormal) + step for step in (0, 1)]
    special = np.array([*special, *(-x for x in map(float, special))], dtype)
    x, y = _spread(random, count, dtype), _spread(random, count, dtype)
    if name not in BINARY:
        return [np.concatenate([x, special])]
    y[::2] = random.permutation(y[::2])
    if name == "pow":  # most results should be neither 0 nor infinite
        y[::2] = (random.uniform(-1.2, 1.05, count) * limits.maxexp / np.log2(abs(x)))[::2]
        y[::5] = np.rint(y[::5])
    return [np.append(a, pairs) for a, pairs in zip((x, y), np.meshgrid(special, special))]


@np.errstate(all="ignore")
def worst(name, dtype, lanes, count, machine):
    """In units in the last place. A wrong NaN, infinity or sign of zero is an infinite error."""
    xs = arguments(name, count, dtype)
    got = compile_kernel(graph_of(name, xs[0].size, dtype), vectorised(lanes), machine)(*xs)
    exact = FUNCTIONS[name][1](*(x.astype(np.longdouble if x.itemsize > 4 else float) for x in xs))
    nearest = exact.astype(dtype)
    unit = np.spacing(np.minimum(abs(nearest), np.finfo(dtype).max / 1.5))
    errors = abs(got - exact) / unit
    errors[np.isnan(errors) | (np.signbit(got) != np.signbit(nearest))] = np.inf
    errors[np.isinf(got) & (got == nearest) | np.isnan(got) & np.isnan(nearest)] = 0
    return float(errors.max())


if __name__ == "__main__":
    machine = resolve()
    for name in FUNCTIONS:
        row = [
            max(worst(name, dtype, lanes, 1 << 21, machine) for lanes in (widest, 2))
            for dtype in ("float32", "float64")
            for widest in [machine.hardware.lanes(dtype)]
        ]
        print(f"| `{name}` |", *(f"{math.ceil(10 * error) / 10} |" for error in row))
