"""Padding, convolutions and pooling, over any number of axes after the channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ...ir.expr import is_float, reads
from .arrays import Array, Indices, Shape, pointwise
from .builder import Builder
from .operators import along, concatenated, widened
from .values import Value, all_of, where


@dataclass(frozen=True)
class Window:
    """How it slides along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int
    steps: int  # the length of the result

    @property
    def span(self) -> int:
        return (self.steps - 1) * self.stride + (self.size - 1) * self.dilation + 1


def padded(x: Array, borders: Sequence[tuple[int, int]], fill: Any = 0) -> Array:
    """`borders` are for the last axes. A negative one crops."""
    borders = [*[(0, 0)] * (x.rank - len(borders)), *borders]

    def at(i: Indices) -> Value:
        tests = []
        for own, extent, (before, after) in zip(i, x.shape, borders):
            tests += [own >= before] * (before > 0) + [own < before + extent] * (after > 0)
        inner = x.at([own - before for own, (before, _) in zip(i, borders)])
        return where(all_of(tests), inner, fill)

    return Array(tuple(n + sum(pair) for n, pair in zip(x.shape, borders)), x.dtype, at)


def mirrored(x: Array, borders: Sequence[tuple[int, int]], slope: int) -> Array:
    """Padded with its reflection (`slope` 1) or with its edge (0)."""
    for dim, (before, after) in enumerate(borders, x.rank - len(borders)):
        last, cut = x.shape[dim] - 1, max(0, -before)
        parts = [
            along(x, dim, before, lambda i, n=before: (n - i) * slope),  # type: ignore[misc]
            along(x, dim, last + 1 - cut + min(0, after), lambda i, n=cut: i + n),  # type: ignore[misc]
            along(x, dim, after, lambda i, n=last: n - (i + 1) * slope),  # type: ignore[misc]
        ]
        x = concatenated([part for part in parts if part.shape[dim] > 0], dim)
    return x


def convolution(
    b: Builder, x: Array, weight: Array, windows: Sequence[Window], groups: int
) -> Array:
    image = _bordered(b, widened(x), windows, 0)
    weight, (filters, depth) = b.plain(widened(weight)), weight.shape[:2]

    def term(i: Indices, k: Indices) -> Value:
        channel = k[0] if groups == 1 else i[1] // (filters // groups) * depth + k[0]
        return image.at([i[0], channel, *_slid(windows, i[2:], k[1:])]) * weight.at([i[1], *k])

    shape = (x.shape[0], filters, *(window.steps for window in windows))
    return _filtered(b, shape, weight.shape[1:], term)


def transposed_convolution(
    b: Builder, x: Array, weight: Array, windows: Sequence[Window], groups: int
) -> Array:
    """Each result gathers the pixels that reach it, so no term is a product with a spread zero.

    Along the last axis those are chosen by a condition, which a microkernel unrolls away.
    """
    depth, width = x.shape[1] // groups, weight.shape[1]
    phased = [
        w.stride > 1 and w.dilation == 1 and n < len(windows) - 1 for n, w in enumerate(windows)
    ]
    taps = [-(-w.size // w.stride) if p else w.size for w, p in zip(windows, phased)]
    steps = [w.steps for w in windows]
    steps[-1] += -steps[-1] % windows[-1].stride
    borders = [
        (
            -((w.padding - (w.size - 1) * w.dilation) // w.stride),
            (m - 1 + w.padding) // w.stride + 1 - n,
        )
        for w, n, m in zip(windows, x.shape[2:], steps)
    ]
    borders = [(max(0, before), max(0, after)) for before, after in borders]
    image, source = b.store(padded(widened(x), borders), "pad", exact=True), widened(weight)
    if x.shape[1] > 1:
        b.flow.filters[reads(image.element)[0].tensor] = "i1"

    def entry(i: Indices) -> Value:
        places = [at if p else w.size - 1 - at for w, at, p in zip(windows, i, phased)]
        own = [i[-2], i[-1]] if groups == 1 else [i[-1] // width * depth + i[-2], i[-1] % width]
        inside = all_of(at < w.size for w, at, p in zip(windows, i, phased) if p)
        return where(inside, source.at([*own, *places]), 0)

    sizes = [n * w.stride if p else n for w, n, p in zip(windows, taps, phased)]
    weight = b.store(
        Array((*sizes, depth, groups * width), source.dtype, entry), "taps", exact=True
    )

    def term(i: Indices, k: Indices) -> Value:
        channel = k[-1] if groups == 1 else i[1] // width * depth + k[-1]
        pixels, entries, real, hits = [], [], [], []
        for w, at, tap, count, by_phase, (before, _) in zip(
            windows, i[2:], k, taps, phased, borders
        ):
            start = at + (w.padding + before * w.stride)
            if by_phase:
                pixels.append(start // w.stride - tap)
                entries.append(start % w.stride + tap * w.stride)
                real += [entries[-1] < w.size] * (count * w.stride > w.size)
            else:
                entries.append(tap)
                place = start + tap * w.dilation - (w.size - 1) * w.dilation
                pixels.append(place // w.stride)
                hits += [(place % w.stride).equals(0)] * (w.stride > 1)
        pixel = where(all_of(real), where(all_of(hits), image.at([i[0], channel, *pixels]), 0), 0)
        return pixel * weight.at([*entries, k[-1], i[1]])

    shape = (x.shape[0], groups * width, *steps)
    return along(_filtered(b, shape, [*taps, depth], term), -1, windows[-1].steps, lambda i: i)


def max_pool(b: Builder, x: Array, windows: Sequence[Window]) -> Array:
    x = widened(x)
    return _pooled(b, "max", x, windows, -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min)


def average_pool(
    b: Builder, x: Array, windows: Sequence[Window], counts_padding: bool, divisor: int | None
) -> Array:
    counts = np.ones((), x.dtype)
    for w, extent in zip(windows, x.shape[-len(windows) :]):
        starts, margin = np.arange(w.steps) * w.stride - w.padding, w.padding * counts_padding
        inside = np.minimum(starts + w.size, extent + margin) - np.maximum(starts, -margin)
        counts = np.multiply.outer(counts, inside)
    total = _pooled(b, "+", widened(x), windows, 0)
    shares = b.constant(np.asarray(1 / (counts * 0 + divisor if divisor else counts), total.dtype))
    return pointwise(lambda v, share: v * share, total, shares)


def even_windows(x: Array, shape: Shape) -> list[Window] | None:
    """Those of adaptive pooling to these last axes, if all have one size."""
    pairs = list(zip(x.shape[-len(shape) :], shape))
    if any(extent % steps for extent, steps in pairs):
        return None
    return [Window(extent // steps, extent // steps, 0, 1, steps) for extent, steps in pairs]


def resampled(b: Builder, x: Array, matrices: Sequence[np.ndarray]) -> Array:
    """Each of the last axes, multiplied by a matrix with few entries in a row."""
    for dim, matrix in reversed(list(enumerate(matrices, x.rank - len(matrices)))):
        x = _resampled(b, x, dim, matrix)
    return x


def _resampled(b: Builder, x: Array, dim: int, matrix: np.ndarray) -> Array:
    (steps, extent), taps = matrix.shape, int((matrix != 0).sum(1).max())
    places = np.argsort(matrix == 0, axis=1, kind="stable")[:, :taps]
    factors = np.take_along_axis(matrix, places, 1)
    places = np.where(factors == 0, places[:, :1], places)
    picks, times = (factors == 1).all(), steps // extent
    if picks and times and np.array_equal(places[:, 0], np.arange(steps) // times):
        return along(x, dim, steps, lambda i: i // times)
    x, table = b.plain(x), b.weight(places.astype("int32"))
    weights = b.constant(factors.astype(widened(x).dtype))

    def at(i: Indices, k: Indices) -> Value:
        value = x.at([*i[:dim], table.at([i[dim], *k]), *i[dim + 1 :]])
        return value if picks else value.to(weights.dtype) * weights.at([i[dim], *k])

    shape = (*x.shape[:dim], steps, *x.shape[dim + 1 :])
    return b.array(b.node(shape, at, "", "+", [taps], exact=True), shape)


def _pooled(b: Builder, operator: str, x: Array, windows: Sequence[Window], fill: Any) -> Array:
    image, kept = _bordered(b, x, windows, fill), x.rank - len(windows)

    def term(i: Indices, k: Indices) -> Value:
        return image.at([*i[:kept], *_slid(windows, i[kept:], k)])

    shape = (*x.shape[:kept], *(window.steps for window in windows))
    return b.reduce(operator, shape, [window.size for window in windows], term, "pool")


def _bordered(b: Builder, x: Array, windows: Sequence[Window], fill: Any) -> Array:
    extents = x.shape[-len(windows) :]
    borders = [
        (w.padding, max(w.padding, w.span - w.padding - n)) for w, n in zip(windows, extents)
    ]
    return _stored(b, padded(x, borders, fill), any(map(any, borders)))


def _stored(b: Builder, x: Array, is_padded: bool) -> Array:
    return b.store(x, "pad", exact=True) if is_padded else b.plain(x)


def _slid(windows: Sequence[Window], at: Indices, taps: Indices) -> Indices:
    return [i * w.stride + k * w.dilation for w, i, k in zip(windows, at, taps)]


def _filtered(b: Builder, shape: Shape, over: Sequence[int], term: Any) -> Array:
    node = b.node(shape, term, "conv", "+", over, exact=True)
    if shape[1] > 1 and prod(shape[2:]) > 1:
        b.flow.filters[node.name] = "i1"
    return b.array(node, shape)
