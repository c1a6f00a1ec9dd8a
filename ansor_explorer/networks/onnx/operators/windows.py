"""Convolutions and poolings. Their padding is worked out here, and the rest is left to TVM."""

from collections.abc import Sequence
from functools import reduce
from math import ceil, prod
from operator import add
from typing import Any

import numpy as np

from ....errors import DefinitionError
from ..tensors import Results, Site, Tensor, operator


def _spans(site: Site, kernel: tuple[int, ...]) -> list[int]:
    dilations = site.get("dilations", [1] * len(kernel))
    return [(taps - 1) * apart + 1 for taps, apart in zip(kernel, dilations)]


def _halves(totals: list[int], more_after: bool) -> list[int]:
    """Padding, in ONNX's order."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if more_after else more + less


def _explicit(site: Site, *dropped: str, **changes: Any) -> dict[str, Any]:
    kept = {name: x for name, x in site.attributes.items() if name not in ("auto_pad", *dropped)}
    return kept | {name: tuple(x) for name, x in changes.items()}


@operator("Conv", "MaxPool", "AveragePool", "LpPool")
def slide(site: Site, x: Tensor, *more: Tensor) -> Results:
    pads = _pads(site, x, site.get("kernel_shape") or more[0].shape[2:])
    if site.wants(1):
        return _located_maxima(site, x, pads)
    if not site.get("auto_pad", "").startswith("SAME"):
        return None
    return x.op(site.kind, *more, **_explicit(site, "ceil_mode", pads=pads))


def _pads(site: Site, x: Tensor, kernel: tuple[int, ...]) -> list[int]:
    if not site.get("auto_pad", "").startswith("SAME"):
        return list(site.get("pads", [0] * 2 * len(kernel)))
    spans = _spans(site, kernel)
    totals = [
        max(0, (ceil(length / stride) - 1) * stride + span - length)
        for length, stride, span in zip(x.shape[2:], site.get("strides", [1] * len(spans)), spans)
    ]
    return _halves(totals, site.get("auto_pad") == "SAME_UPPER")


def _located_maxima(site: Site, x: Tensor, pads: list[int]) -> Results:
    """Each with its place in the whole tensor. A tap in the padding repeats its window's first."""
    maxima, size, rank = x.op(site.kind, **site.attributes), x.shape[2:], x.ndim - 2
    strides, dilations = (np.array(site.get(name, [1] * rank)) for name in ("strides", "dilations"))
    pixels, taps = _points(maxima.shape[2:]), _points(site.get("kernel_shape"))
    places = (pixels * strides)[:, None] + taps * dilations - pads[:rank]
    inside = ((places >= 0) & (places < size)).all(-1)
    first = places[np.arange(len(pixels)), inside.argmax(1)]
    at = tuple(np.moveaxis(np.where(inside[..., None], places, first[:, None]), -1, 0))
    windows = x.reshape(-1, prod(size)).take(np.ravel_multi_index(at, size), 1)
    chosen = windows.op("ArgMax", axis=2, keepdims=0) + len(taps) * np.arange(len(pixels))
    numbers = np.ravel_multi_index(at, size, order="F" if site.get("storage_order", 0) else "C")
    found = chosen.like(numbers.ravel()).op("Gather", chosen)
    return [maxima, (found + prod(size) * _points(found.shape[:1])).reshape(*maxima.shape)]


def _points(shape: Sequence[int]) -> np.ndarray:
    """A row of coordinates for each element."""
    return np.indices(shape).reshape(len(shape), -1).T


@operator("ConvTranspose")
def transposed(site: Site, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Results:
    rank, same = x.ndim - 2, site.get("auto_pad", "").startswith("SAME")
    if not (same or site.get("output_shape")):
        return None
    strides, extra = site.get("strides", [1] * rank), site.get("output_padding", [0] * rank)
    wanted = site.get("output_shape") or [n * stride for n, stride in zip(x.shape[2:], strides)]
    totals = [
        stride * (length - 1) + more + span - result
        for length, stride, more, span, result in zip(
            x.shape[2:], strides, extra, _spans(site, w.shape[2:]), wanted[-rank:]
        )
    ]
    pads = _halves([max(0, total) for total in totals], site.get("auto_pad") == "SAME_UPPER")
    y = x.op(site.kind, w, **_explicit(site, "output_shape", pads=pads))
    if min(totals) < 0:
        y = y.op("Pad", [0] * (x.ndim + 2) + [max(0, -total) for total in totals])
    return y + bias.along(1, x.ndim) if bias else y


@operator("DeformConv")
def deformable(site: Site, *_: Any) -> Results:
    """The image is sampled at every moved tap, and a pointwise convolution sums the samples."""
    x, w, offsets, bias, mask = site.padded(5)
    if x.ndim != 4:
        raise DefinitionError("It is supported for images of two dimensions.")
    (batch, channels, *size), taps, grid = x.shape, w.shape[2:], offsets.shape[2:]
    count = batch * site.get("offset_group", 1)
    strides, dilations = (np.array(site.get(name, [1, 1])) for name in ("strides", "dilations"))
    at_taps, at_pixels = _points(taps), _points(grid)
    usual = (at_taps * dilations)[:, None] + at_pixels * strides - site.get("pads", [0, 0])[:2]
    places = offsets.reshape(count, prod(taps), 2, -1).transpose(0, 1, 3, 2) + x.like(usual)
    normalised = ((places * 2 + 1) / x.like(size) - 1).take([1, 0], 3)
    samples = x.reshape(count, -1, *size).op("GridSample", normalised)
    samples = samples * mask.reshape(count, 1, prod(taps), -1) if mask else samples
    columns = samples.reshape(batch, channels * prod(taps), *grid)
    return columns.op("Conv", w.reshape(w.shape[0], -1, 1, 1), bias, group=site.get("group", 1))


@operator("Col2Im")
def fold(site: Site, x: Tensor, image: Tensor, block: Tensor) -> Results:
    """Each pixel is the sum of one column's element, or none, for each place in the block."""
    sizes, taps = image.array.tolist(), tuple(block.array.tolist())
    rank, (batch, _, columns) = len(sizes), x.shape
    strides, dilations = (site.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = site.get("pads", [0] * 2 * rank)
    padded = [size + before + after for size, before, after in zip(sizes, pads, pads[rank:])]
    grid = [
        (n - span) // stride + 1 for n, span, stride in zip(padded, _spans(site, taps), strides)
    ]
    x, terms = x.reshape(batch, -1, prod(taps), columns).op("Pad", [0] * 7 + [1]), []
    for number, tap in enumerate(np.ndindex(taps)):
        sources = np.full(padded, columns)
        places = [t * d + s * np.arange(n) for t, d, s, n in zip(tap, dilations, strides, grid)]
        sources[np.ix_(*places)] = np.arange(columns).reshape(grid)
        inside = tuple(slice(before, before + size) for before, size in zip(pads, sizes))
        terms.append(x.op("Gather", np.int64(number), axis=2).take(sources[inside], 2))
    return reduce(add, terms)
