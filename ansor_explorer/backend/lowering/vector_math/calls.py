"""Calls of the formulas in TIR, and the LLVM functions that they are inlined from.

A formula is no TIR expression, for three reasons. TIR has no words for AVX-512's instructions or
for a branch on any lane, and TVM's passes would walk each copy of it.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import tvm
from tvm import tirx

from ....ir.hardware import Hardware
from ...definitions.expressions import cast, dtype_of
from ..pipeline import SIMD
from . import exponentials as exps
from . import logarithms as logs
from . import powers
from . import trigonometry as trig
from .values import Function, Value

Formulas = dict[str, Callable[..., Any]]

_FORMULAS: Formulas = {
    formula.__name__: formula
    for formula in (
        exps.exp, exps.exp2, exps.exp10, exps.exp_nonpositive, exps.sigmoid, exps.tanh_softplus,
        exps.tanh, exps.erf, exps.sinh, exps.cosh,
        logs.log, logs.log2, logs.log10, logs.log1p, logs.asinh, logs.acosh, logs.atanh,
        powers.pow, powers.pow_base, powers.rsqrt, powers.rsqrt_cubed, powers.hypot, powers.fmod,
        trig.sin, trig.cos, trig.tan, trig.atan, trig.atan2, trig.asin, trig.acos,
    )
}  # fmt: skip

_MENDED = ("exp10", "tanh", "sinh", "cosh", "atanh", "fmod")
"""TVM's own forms of these do not build or lose their digits, so no CPU program uses them."""

_ON_A_GPU: Formulas = {
    **{f"simd_{name}": getattr(tirx, name) for name in _FORMULAS if hasattr(tirx, name)},
    "simd_exp_nonpositive": tirx.exp,
    "simd_tanh_softplus": lambda x: tirx.tanh(tirx.log1p(tirx.exp(x))),
    "simd_small_pow": tirx.pow,
}
"""A GPU's own functions already run in every lane."""


def formulas(hardware: Hardware, lanes: int, sources: dict[str, None]) -> Formulas:
    """What `to_tvm` needs within a vector loop. Each call adds the LLVM that it needs to `sources`.

    That has a scalar form too, since only TVM knows what it will leave out of the vectors.
    """
    if hardware.kind != "cpu":
        return _ON_A_GPU

    def call(name: str, *args: Any) -> Any:
        dtype = dtype_of(args[0])
        for width in 1, lanes:
            avx512 = hardware.vector_bytes == 64 and width == hardware.lanes(dtype)
            sources[_definition(name, dtype, width, avx512)] = None
        return tvm.ir.Call(SIMD, args, {"function": name}, ret_ty=dtype)

    found: Formulas = {f"simd_{name}": partial(call, name) for name in _FORMULAS}
    found |= {name: partial(call, name) for name in _MENDED}
    found["simd_small_pow"] = partial(_products, call)
    return {name: partial(_widened, formula) for name, formula in found.items()}


def _widened(formula: Callable[..., Any], *args: Any) -> Any:
    """Narrower floats go through float32."""
    dtype = dtype_of(args[0])
    wide = dtype if dtype == "float64" else "float32"
    return cast(formula(*(cast(arg, wide) for arg in args)), dtype)


def _products(call: Callable[..., Any], base: Any, exponent: Any) -> Any:
    """A small whole or half power. No step leaves the range of floats before the result does."""
    power, x = float(exponent.value), tirx.Var("base", dtype_of(base))

    def raised(k: float) -> Any:
        if k in (-0.5, -1.5):
            return call("rsqrt" if k == -0.5 else "rsqrt_cubed", x)
        if k < 0:
            return 1 / x if k == -1 else 1 / x / raised(-k - 1)
        if k == 4:
            return raised(2) * raised(2)
        return x if k == 1 else tirx.sqrt(x) if k == 0.5 else raised(k - 1) * x

    if power % 1 and abs(power) != 0.5:  # for those two NumPy and PyTorch take the root as well
        base = call("pow_base", base)
    return tirx.Let(x, base, raised(power))


@cache
def _definition(name: str, dtype: str, lanes: int, avx512: bool) -> str:
    formula, f = _FORMULAS[name], Function(dtype, lanes, avx512)
    args = [Value(f, f.float, f"%arg{n}") for n in range(formula.__code__.co_argcount)]
    result, types = formula(*args), f"{dtype}x{lanes}" if lanes > 1 else dtype
    head = f"define linkonce_odr {f.type(f.float)} @ax_{name}_{types}({', '.join(map(str, args))})"
    return "\n".join([head, "{ entry:", *f.lines, f"ret {result} }}"])
