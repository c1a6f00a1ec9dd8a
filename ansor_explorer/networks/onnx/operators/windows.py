"""Convolutions and poolings. Their padding is worked out here, and the rest is left to TVM."""

from functools import reduce
from math import ceil, prod
from operator import add
from typing import Any

import numpy as np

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
def padded_to_the_same(site: Site, x: Tensor, *more: Tensor) -> Results:
    if not site.get("auto_pad", "").startswith("SAME") or site.wants(1):
        return None
    spans = _spans(site, site.get("kernel_shape") or more[0].shape[2:])
    totals = [
        max(0, (ceil(length / stride) - 1) * stride + span - length)
        for length, stride, span in zip(x.shape[2:], site.get("strides", [1] * len(spans)), spans)
    ]
    pads = _halves(totals, site.get("auto_pad") == "SAME_UPPER")
    return x.op(site.kind, *more, **_explicit(site, "ceil_mode", pads=pads))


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
