"""Operators that work on each element, and norms."""

from functools import reduce
from typing import Any

import numpy as np
from onnx import helper
from tvm import relax, te, tirx, topi

from ....errors import DefinitionError
from ....ir.expr import is_float
from ..tensors import Results, Site, Tensor, operator

_FOLDS = {"Min": relax.op.minimum, "Max": relax.op.maximum, "Sum": relax.op.add}


@operator("Identity")
def identity(site: Site, x: Tensor) -> Results:
    return x


@operator("Min", "Max", "Sum", "Mean")
def fold(site: Site, *terms: Tensor) -> Results:
    """TVM stacks them and reduces the stack, which fuses with nothing."""
    total = reduce(lambda a, b: a.through(_FOLDS.get(site.kind, relax.op.add), b), terms)
    return total / len(terms) if site.kind == "Mean" else total


@operator("Div", "Mod")
def divide(site: Site, a: Tensor, b: Tensor) -> Results:
    """A processor traps on a whole number over 0, and on the least over -1. Those divide by 1."""
    if is_float(a.dtype.name) and site.kind == "Mod" and not site.get("fmod", 0):
        rest = a.op("Mod", b, fmod=1)
        return (rest.op("Sign") * b.op("Sign")).op("Less", 0).op("Where", rest + b, rest)
    if is_float(a.dtype.name) or b.is_known:
        return None
    negating = b.op("Equal", -1) if a.dtype.kind == "i" else None
    risky = b.op("Equal", 0).op("Or", negating) if negating else b.op("Equal", 0)
    safe = risky.op("Where", b.like(1), b)
    if site.kind == "Mod":
        return a.through(relax.op.mod if site.get("fmod", 0) else relax.op.floor_mod, safe)
    quotient = a.through(relax.op.divide, safe)
    return negating.op("Where", 0 - a, quotient) if negating else quotient


@operator("Pow")
def power(site: Site, base: Tensor, exponent: Tensor) -> Results:
    if is_float(base.dtype.name):
        return base.through(relax.op.power, exponent.astype(base.dtype))
    wide = base.astype("float64").op("Pow", exponent)
    return (wide if is_float(exponent.dtype.name) else wide.op("Round")).astype(base.dtype)


@operator("ReduceMax", "ReduceMin")
def any_or_all(site: Site, x: Tensor, *axes: Tensor) -> Results:
    if x.dtype.kind != "b":
        return None
    return x.astype("int32").op(site.kind, *axes, **site.attributes).op("Greater", 0)


@operator("BitShift")
def shift(site: Site, x: Tensor, places: Tensor) -> Results:
    """A processor takes the number of places modulo the width. ONNX shifts all bits out."""
    last, left = 8 * x.dtype.itemsize - 1, site.get("direction") == "LEFT"
    fits = places.through(relax.op.bitwise_and, x.like(last)).op("Equal", places)
    safe = fits.op("Where", places, x.like(last))
    shifted = x.through(relax.op.left_shift if left else relax.op.right_shift, safe)
    return shifted if x.dtype.kind == "i" and not left else fits.op("Where", shifted, x.like(0))


@operator("BitCast")
def reinterpret(site: Site, x: Tensor) -> Results:
    dtype = helper.tensor_dtype_to_np_dtype(site.get("to"))
    if "b" in (x.dtype.kind, dtype.kind):
        return x.astype(dtype)
    return x.computed(lambda data: topi.reinterpret(data, str(dtype)))


@operator("Expm1")
def expm1(site: Site, x: Tensor) -> Results:
    return (x / 2).op("Tanh") * (x.op("Exp") + 1)


@operator("Log1p")
def log1p(site: Site, x: Tensor) -> Tensor:
    def log1p(data: Any) -> Any:
        return te.compute(data.shape, lambda *at: tirx.log1p(data(*at)), "log1p")

    return x.computed(log1p)


@operator("LogSoftmax")
def log_softmax(site: Site, x: Tensor) -> Results:
    """The sum leaves out the largest term, 1, beside which the others would be rounded away."""
    if site.opset < 13:
        return None
    axes = [site.get("axis", -1)]
    below = x - x.op("ReduceMax", axes)
    largest = below.op("Equal", 0)
    others = largest.op("Where", x.like(0), below.op("Exp")).op("ReduceSum", axes)
    return below - log1p(site, others + (largest.astype(x.dtype).op("ReduceSum", axes) - 1))


@operator("IsInf")
def is_infinite(site: Site, x: Tensor) -> Results:
    signs = [s for s, name in ((1, "positive"), (-1, "negative")) if site.get(f"detect_{name}", 1)]
    if len(signs) == 2:
        return None
    return x.op("Equal", signs[0] * np.inf) if signs else Tensor(x.maker, np.zeros(x.shape, bool))


@operator("Dropout")
def dropout(site: Site, *_: Any) -> Results:
    x, ratio, training = site.padded(3)
    if training and training.array and (ratio is None or ratio.array):
        raise DefinitionError("In training mode it is random. Export the model for inference.")
    return [x, Tensor(x.maker, np.ones(x.shape, bool)) if site.wants(1) else None]


@operator("LpNormalization")
def normalise(site: Site, x: Tensor) -> Results:
    norm = x.op(f"ReduceL{site.get('p', 2)}", [site.get("axis", -1)])
    return norm.op("Equal", 0).op("Where", x.like(0), x / norm)


@operator("BatchNormalization")
def batch_norm(site: Site, x: Tensor, scale: Tensor, bias: Tensor, *running: Tensor) -> Results:
    if not site.get("training_mode", 0):
        return None
    others, momentum = [0, *range(2, x.ndim)], site.get("momentum", 0.9)
    centred = x - (mean := x.op("ReduceMean", others))
    variance = (centred * centred).op("ReduceMean", others)
    plain = centred / (variance + site.get("epsilon", 1e-5)).op("Sqrt")
    updated = (
        old * momentum + new.reshape(-1) * (1 - momentum)
        for old, new in zip(running, (mean, variance))
    )
    return [plain * scale.along(1, x.ndim) + bias.along(1, x.ndim), *updated]


@operator("Softmax")
def softmax(site: Site, x: Tensor) -> Results:
    """Before opset 13 it flattens its input to a matrix, which a last axis has no need of."""
    last = site.opset < 13 and site.get("axis", 1) % x.ndim == x.ndim - 1
    return x.op("Softmax", axis=-1) if last else None
