"""Calls of the formulas in TIR, and the LLVM functions that they are inlined from.

A formula is no TIR expression, for three reasons. TIR has no words for AVX-512's instructions or
for a branch on any lane, and TVM's passes would walk each copy of it.
"""

from collections.abc import Callable
from functools import cache, partial
from operator import gt, lt
from typing import Any

import tvm
from tvm import tirx

from ....ir.hardware import Hardware
from ....ir.vector_math import SMALL_POWERS
from ...definitions.expressions import cast, dtype_of
from ..pipeline import SIMD
from . import exponentials as exps
from . import logarithms as logs
from . import powers
from . import trigonometry as trig
from .values import Function, Value, select

Formulas = dict[str, Callable[..., Any]]


def _extreme(beats: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Against a constant this is one instruction; otherwise the NaN test is off the critical path.

    Without `freeze`, LLVM's time doubles with each link of an unrolled chain.
    """
    chosen = select(b.equals(b), select(beats(b, a), b, a), b)
    return a.function.emit(a.element, f"freeze {chosen}")


_FORMULAS: Formulas = {
    formula.__name__: formula
    for formula in (
        exps.exp, exps.exp2, exps.exp10, exps.exp_nonpositive, exps.sigmoid, exps.tanh_softplus,
        exps.tanh, exps.erf, exps.sinh, exps.cosh,
        logs.log, logs.log2, logs.log10, logs.log1p, logs.softplus,
        logs.asinh, logs.acosh, logs.atanh,
        powers.pow, powers.rsqrt, powers.hypot, powers.fmod,
        trig.sin, trig.cos, trig.tan, trig.atan, trig.atan2, trig.asin, trig.acos,
    )
}  # fmt: skip
_FORMULAS |= {f"pow_{k:g}": partial(powers.small_pow, k) for k in SMALL_POWERS}
_FORMULAS["max"] = partial(_extreme, gt)
_FORMULAS["min"] = partial(_extreme, lt)
_FORMULAS["rounded"] = lambda x: x.function.emit(  # nothing is fused across it
    x.element, f"call {x.function.type(x.element)} @llvm.arithmetic.fence({x})"
)

_MENDED = ("exp10", "tanh", "sinh", "cosh", "atanh", "fmod")
"""TVM's own forms of these do not build or lose their digits, so no CPU program uses them."""

_ON_A_GPU: Formulas = {
    **{f"simd_{name}": getattr(tirx, name) for name in _FORMULAS if hasattr(tirx, name)},
    "simd_exp_nonpositive": tirx.exp,
    "simd_softplus": lambda x: tirx.log1p(tirx.exp(x)),
    "simd_tanh_softplus": lambda x: tirx.tanh(tirx.log1p(tirx.exp(x))),
    "simd_small_pow": lambda x, exponent: tirx.call_intrin(x.ty, "tirx.pow", x, exponent),
}
"""A GPU's own functions already run in every lane."""


def formulas(hardware: Hardware, widths: tuple[int, ...], sources: dict[str, None]) -> Formulas:
    """What `to_tvm` needs for vectors of these widths. Each call adds its LLVM to `sources`.

    The widths are 1 and those of the vector loops around: only TVM knows which it will take.
    """
    if hardware.kind != "cpu":
        return _ON_A_GPU

    def call(name: str, *args: Any) -> Any:
        given = dtype_of(args[0])
        dtype = given if given == "float64" else "float32"
        for width in widths:
            avx512 = hardware.vector_bytes == 64 and width == hardware.lanes(dtype)
            sources[_definition(name, len(args), dtype, width, avx512)] = None
        widened = [cast(arg, dtype) for arg in args]
        return cast(tvm.ir.Call(SIMD, widened, {"function": name}, ret_ty=dtype), given)

    return {
        **{f"simd_{name}": partial(call, name) for name in _FORMULAS},
        **{name: partial(call, name) for name in _MENDED},
        "simd_small_pow": lambda x, exponent: call(f"pow_{exponent.value:g}", x),
    }


@cache
def _definition(name: str, arguments: int, dtype: str, lanes: int, avx512: bool) -> str:
    f = Function(dtype, lanes, avx512)
    args = [Value(f, f.float, f"%arg{n}") for n in range(arguments)]
    result, types = _FORMULAS[name](*args), f"{dtype}x{lanes}" if lanes > 1 else dtype
    head = f"define linkonce_odr {f.type(f.float)} @ax_{name}_{types}({', '.join(map(str, args))})"
    return "\n".join([head, "{ entry:", *f.lines, f"ret {result} }}"])
