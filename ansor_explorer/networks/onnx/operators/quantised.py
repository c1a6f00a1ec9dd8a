"""Quantised operators. Sums are exact in 32 bits, and halves round to even."""

from typing import Any

import numpy as np
from onnx import helper

from ....errors import DefinitionError
from ..tensors import Results, Site, Tensor, operator


def _spread(site: Site, parameter: Tensor, x: Tensor) -> Tensor:
    """A scale or a zero point, of the tensor, of an axis or of blocks, in a shape to broadcast."""
    axis, block = site.get("axis", 1), site.get("block_size", 0)
    if np.prod(parameter.shape) == 1:
        return parameter.reshape()
    if block:
        return parameter.take(np.arange(x.shape[axis]) // block, axis % x.ndim)
    return parameter.along(axis, x.ndim)


def _saturated(x: Tensor, zero: Tensor | None, dtype: np.dtype) -> Tensor:
    if dtype.kind not in "iu":
        raise DefinitionError(f"Tensors of {dtype} are not supported.")
    rounded, limits = x.op("Round").astype("float32"), np.iinfo(dtype)
    shifted = rounded + zero.astype("float32") if zero else rounded
    return shifted.op("Max", limits.min).op("Min", limits.max).astype("int32").astype(dtype)


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """In 32 bits, less a zero point that may be one for each place along the axis."""
    if zero is None or (zero.is_known and not zero.array.any()):
        return x.astype("int32")
    zero = zero.along(axis, x.ndim) if zero.ndim == 1 and x.ndim > 1 else zero
    return x.astype("int32") - zero.astype("int32")


@operator("QuantizeLinear")
def quantise(site: Site, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Results:
    dtype = zero.dtype if zero else helper.tensor_dtype_to_np_dtype(site.get("output_dtype") or 2)
    wide = helper.tensor_dtype_to_np_dtype(site.get("precision") or 1)
    scaled = x.astype(wide) / _spread(site, scale, x).astype(wide)
    return _saturated(scaled, zero and _spread(site, zero, x), dtype)


@operator("DequantizeLinear")
def dequantise(site: Site, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Results:
    chosen = site.get("output_dtype")
    centred = _centred(x, zero and _spread(site, zero, x), 0).astype("float32")
    result = centred * _spread(site, scale, x).astype("float32")
    return result.astype(helper.tensor_dtype_to_np_dtype(chosen) if chosen else scale.dtype)


@operator("DynamicQuantizeLinear")
def quantise_dynamically(site: Site, x: Tensor) -> Results:
    low, high = (x.op(f"Reduce{end}", keepdims=0).op(end, 0) for end in ("Min", "Max"))
    scale = high.op("Equal", low).op("Where", x.like(1), (high - low) / 255)
    zero = _saturated(0 - low / scale, None, np.dtype("uint8"))
    return [_saturated(x / scale, zero, zero.dtype), scale, zero]


@operator("MatMulInteger")
def multiply(site: Site, *_: Any) -> Results:
    a, b, a_zero, b_zero = site.padded(4)
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@operator("ConvInteger")
def convolve(site: Site, *_: Any) -> Results:
    x, w, x_zero, w_zero = site.padded(4)
    return _centred(x, x_zero, 1).op("Conv", _centred(w, w_zero, 0), **site.attributes)


@operator("QLinearMatMul", "QLinearConv")
def requantised(site: Site, *_: Any) -> Results:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, bias = site.padded(9)
    sums = a.op(f"{site.kind.removeprefix('QLinear')}Integer", b, a_zero, b_zero, **site.attributes)
    a_scale, b_scale, scale = (each.astype("float32") for each in (a_scale, b_scale, scale))
    if site.kind == "QLinearConv":
        sums, b_scale = sums + bias.along(1, a.ndim) if bias else sums, b_scale.along(1, a.ndim)
    elif a_scale.ndim == 1 and sums.ndim > 1:
        a_scale = a_scale.along(-2, sums.ndim)
    return _saturated(sums.astype("float32") * (a_scale * b_scale / scale), zero, zero.dtype)


def in_integers(site: Site) -> list[Tensor] | None:
    """A product of two dequantised tensors, as QDQ models have it, with its scales taken out."""
    if site.domain or site.kind not in ("MatMul", "Gemm", "Conv"):
        return None
    x, w, bias = site.padded(3)
    if not (x.dequantised and w.dequantised) or x.is_known or not x.is_static or w.ndim < 2:
        return None
    (a, a_scale, a_zero), (b, b_scale, b_zero) = x.dequantised.padded(3), w.dequantised.padded(3)
    filters = 0 if site.kind == "Conv" or site.get("transB") else w.ndim - 1
    by_filter = b_scale.ndim == 1 and w.dequantised.get("axis", 1) % w.ndim == filters
    scaled = np.prod(a_scale.shape) == 1 and (by_filter or np.prod(b_scale.shape) == 1)
    small = all(each.dtype in ("int8", "uint8") for each in (a, b))
    if not (scaled and small and x.dtype == "float32"):
        return None
    a_zero, scale = a_zero and a_zero.reshape(), a_scale.reshape() * b_scale
    if site.kind == "Conv":
        sums = a.op("ConvInteger", b, a_zero, b_zero, **site.attributes)
        scale, bias = scale.along(1, x.ndim), bias and bias.along(1, x.ndim)
    else:
        a, b = (t.transpose(1, 0) if site.get(f"trans{n}") else t for t, n in zip((a, b), "AB"))
        sums = a.op("MatMulInteger", b, a_zero, b_zero)
        scale, bias = scale * site.get("alpha", 1), bias and bias * site.get("beta", 1)
    result = sums.astype("float32") * scale
    return [result + bias if bias else result]
