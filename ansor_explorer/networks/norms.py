"""Norms in simpler operators. TVM's own fold two sums at once, which no search can schedule."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax


@relax.expr_functor.mutator
class _Expander(relax.PyExprMutator):
    def visit_call_(self, call: Any) -> Any:
        call = super().visit_call_(call)
        expand = _EXPANSIONS.get(getattr(call.op, "name", ""))
        if expand is None or not isinstance(shape := call.args[0].ty.shape, relax.ShapeExpr):
            return call
        simpler = expand(call, list(shape))
        return call if simpler is None else self.builder_.normalize(simpler)


def expand_norms(module: Any) -> Any:
    module = module.clone()
    module["main"] = _Expander(module).visit_expr(module["main"])
    return module


def _batch_norm(call: Any, shape: list[Any]) -> Any:
    """With fixed statistics it is one multiply-add, which costs an epilogue next to nothing."""
    (x, *fixed), attrs = call.args, call.attrs
    if attrs.training or not all(isinstance(each, tvm.ir.GenericConst) for each in fixed):
        return None
    gamma, beta, mean, variance = (each.value.numpy().astype(float) for each in fixed)
    scale = (gamma if attrs.scale else 1) / np.sqrt(variance + attrs.epsilon)
    shift = (beta if attrs.center else 0) - mean * scale
    along = _along(shape, [attrs.axis])
    a, b = (relax.const(each.reshape(along), str(x.ty.dtype)) for each in (scale, shift))
    return relax.Tuple([x * a + b, *fixed[2:]])


def _norm(call: Any, shape: list[Any]) -> Any:
    """A layer norm has parameters along the axes that it reduces, an instance norm per channel."""
    axes = [*map(int, call.attrs.axes)]
    scaled = axes if call.op.name == "relax.nn.layer_norm" else [call.attrs.channel_axis]
    return _scaled(call, _standardised(call, call.args[0], axes), _along(shape, scaled))


def _group_norm(call: Any, shape: list[Any]) -> Any:
    groups, at = call.attrs.num_groups, call.attrs.channel_axis % len(shape)
    grouped = [*shape[:at], groups, shape[at] // groups, *shape[at + 1 :]]
    axes = [at + 1, *(n + (n > at) for n in (int(a) % len(shape) for a in call.attrs.axes))]
    plain = _standardised(call, relax.op.reshape(call.args[0], grouped), sorted(set(axes)))
    return _scaled(call, relax.op.reshape(plain, shape), _along(shape, [at]))


def _standardised(call: Any, x: Any, axes: list[int]) -> Any:
    dtype = str(call.args[0].ty.dtype)
    wide = "float32" if "float16" in dtype else dtype
    x = x if wide == dtype else relax.op.astype(x, wide)
    centred = x - relax.op.mean(x, axes, keepdims=True)
    variance = relax.op.mean(centred * centred, axes, keepdims=True)
    plain = centred * relax.op.rsqrt(variance + relax.const(call.attrs.epsilon, wide))
    return plain if wide == dtype else relax.op.astype(plain, dtype)


def _scaled(call: Any, plain: Any, along: list[int]) -> Any:
    gamma, beta = (relax.op.reshape(each, along) for each in call.args[1:])
    plain = plain * gamma if call.attrs.scale else plain
    return plain + beta if call.attrs.center else plain


def _along(shape: list[Any], axes: Sequence[int]) -> list[int]:
    """The shape in which parameters of these axes broadcast."""
    chosen = {axis % len(shape) for axis in axes}
    return [int(extent) if at in chosen else 1 for at, extent in enumerate(shape)]


_EXPANSIONS = {
    "relax.nn.batch_norm": _batch_norm,
    "relax.nn.layer_norm": _norm,
    "relax.nn.instance_norm": _norm,
    "relax.nn.group_norm": _group_norm,
}
