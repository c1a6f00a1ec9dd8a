"""PyTorch's operators in terms of its simpler ones, and those that are learnt by running them."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from .. import windows
from ..arrays import Array
from ..builder import Builder
from ..values import Unsupported
from .lowerings import Lowering, Result

_LARGEST_PROBE = 1 << 24


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    """All but the last line is done once, so an epilogue gets one multiply-add."""
    scale = (1 if weight is None else weight.double()) * torch.rsqrt(
        variance.double() + options[-1]
    )
    shift = (0 if bias is None else bias.double()) - mean.double() * scale
    dtype = torch.promote_types(x.dtype, torch.float32)
    scale, shift = (each.to(dtype).view(-1, *[1] * (x.dim() - 2)) for each in (scale, shift))
    return (x * scale + shift).to(x.dtype), x.new_empty(0), x.new_empty(0)


def decomposition(operator: Any, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    if has_fixed_statistics(operator, args):
        return _batch_norm
    return decomposition_table.get(operator)


def has_fixed_statistics(operator: Any, args: tuple[Any, ...]) -> bool:
    if operator is torch.ops.aten.native_batch_norm.default:
        return not args[5]
    return operator is torch.ops.aten._native_batch_norm_legit_no_training.default


def resizing(operator: Any) -> Lowering | None:
    """Every way to resize is a matrix for each axis. PyTorch's own give its very rounding."""
    if not re.fullmatch(r"_?upsample_\w+\dd(_aa)?\.default", operator.__name__):
        return None

    def lowering(b: Builder, out: Result, x: Array, size: Any, *args: Any, **options: Any) -> Array:
        if "float" not in x.dtype or max(x.shape[2:]) * max(*size, *x.shape[2:]) > _LARGEST_PROBE:
            raise Unsupported
        matrices = []
        for axis, extent in enumerate(x.shape[2:]):
            before, after = (
                [n if at == axis else 2 for at, n in enumerate(each)]
                for each in (x.shape[2:], size)
            )
            units = torch.eye(extent, dtype=getattr(torch, x.dtype))
            units = units.view(extent, 1, extent, *[1] * (len(size) - 1)).movedim(2, axis + 2)
            resized = operator(units.expand(extent, 1, *before), after, *args, **options)
            matrices.append(
                resized.movedim(axis + 2, 1).reshape(extent, size[axis], -1)[..., 0].T.numpy()
            )
        return windows.resampled(b, x, matrices)

    return lowering
