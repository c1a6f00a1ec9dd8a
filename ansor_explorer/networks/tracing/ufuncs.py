"""What NumPy's functions of single elements compute, and their methods such as `np.add.outer`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import formulas as fs
from . import operators as ops
from .arrays import Array, pointwise
from .values import Unsupported, call, where

_ALIASES = {"absolute": "abs", "fabs": "abs", "power": "pow", "rint": "round"}
_FORMULAS = fs.ARITHMETIC | {"sign": lambda x: where(fs.is_nan(x), x, fs.sign(x))}
_REDUCERS = {"add": "+", "multiply": "*", "maximum": "max", "minimum": "min"}


def lowering_of(function: Any) -> Callable[..., Array] | None:
    """None unless it is a ufunc, or a method of one that can be lowered."""
    ufunc = getattr(function, "__self__", function)
    if not isinstance(ufunc, np.ufunc) or ufunc.signature:
        return None
    name = _ALIASES.get(ufunc.__name__, ufunc.__name__).replace("arc", "a")
    methods: dict[str, Any] = {"outer": _outer, "reduce": _reduce, "accumulate": _accumulate}
    lowering = _elementwise if ufunc is function else methods.get(function.__name__)
    return partial(lowering, name) if lowering else None


def _elementwise(name: str, o: Any, out: Any, *args: Any) -> Array:
    return _applied(name, o, out, args, [*map(o.array, args)])


def _outer(name: str, o: Any, out: Any, a: Any, b: Any) -> Array:
    x, y = o.array(a), o.array(b)
    return _applied(name, o, out, (a, b), [x.reshaped(x.shape + (1,) * y.rank), y])


def _applied(name: str, o: Any, out: Any, args: tuple[Any, ...], arrays: list[Array]) -> Array:
    if name == "invert":
        return arrays[0].map(lambda v: ~v if out.dtype == bool else call("bitwise_not", v))
    if out.dtype == bool:
        name = name.replace("bitwise", "logical")
    if name in fs.TESTS:
        formula, dtype = fs.TESTS[name], fs.working_dtype(str(np.result_type(*map(o.real, args))))
    elif name in fs.LOGIC:
        formula, dtype = fs.LOGIC[name], "bool"
    elif name in _FORMULAS:
        formula, dtype = _FORMULAS[name], fs.working_dtype(str(out.dtype))
    else:
        raise Unsupported
    return pointwise(formula, *(each.to(dtype) for each in arrays))


def _reduce(
    name: str, o: Any, out: Any, a: Any, axis: Any = 0, dtype: Any = None, keepdims: bool = False
) -> Array:
    if name not in _REDUCERS:
        raise Unsupported
    return ops.reduced(o.builder, _REDUCERS[name], o.array(a).to(str(out.dtype)), axis)


def _accumulate(name: str, o: Any, out: Any, a: Any, axis: int = 0, dtype: Any = None) -> Array:
    if name not in _REDUCERS:
        raise Unsupported
    return ops.running(o.builder, _REDUCERS[name], o.array(a).to(str(out.dtype)), axis)
