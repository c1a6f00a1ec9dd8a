"""Operators that only move elements about, and those that tell a shape."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from tvm import relax

from ..tensors import Results, Site, Tensor, operator


@operator("Shape")
def shape(site: Site, x: Tensor) -> Results:
    return Tensor(x.maker, np.array(x.shape[site.get("start") : site.get("end")], "int64"))


@operator("Size")
def size(site: Site, x: Tensor) -> Results:
    return Tensor(x.maker, np.array(prod(x.shape), "int64"))


@operator("Concat")
def concatenate(site: Site, *parts: Tensor) -> Results:
    first, *rest = [each for each in parts if each.shape[site.get("axis", 1)]] or parts[:1]
    if len(rest) + 1 == len(parts) > 1:
        return None
    return first.op("Concat", *rest, axis=site.get("axis", 1)) if rest else first


@operator("Split")
def split(site: Site, x: Tensor, given: Tensor | None = None) -> Results:
    """TVM cannot make an empty part."""
    if 0 not in (lengths := given.array.tolist() if given else site.get("split", ())):
        return None
    ends = np.cumsum(lengths).tolist()
    return [x.part(site.get("axis", 0), end - n, end) for n, end in zip(lengths, ends)]


@operator("TopK")
def top(site: Site, x: Tensor, *count: Tensor) -> Results:
    """TVM sorts few kinds of whole number."""
    if x.dtype.kind == "f" or x.dtype in ("int32", "int64"):
        return None
    keys = x.astype("int64")
    if x.dtype == "uint64":
        keys = keys.through(relax.op.bitwise_xor, keys.like(np.iinfo("int64").min))
    _, places = x.maker.by_tvm(replace(site, inputs=[keys, *count], outputs=["top", "places"]))
    return [x.op("GatherElements", places, axis=site.get("axis", -1)), places]


@operator("Unique")
def unique(site: Site, x: Tensor) -> Results:
    flat = x if "axis" in site.attributes else x.reshape(-1)
    return x.maker.by_tvm(replace(site, inputs=[flat]))


@operator("Expand")
def expand(site: Site, x: Tensor, shape: Tensor) -> Results:
    wanted = np.broadcast_shapes(x.shape, tuple(shape.array.tolist()))
    return x if wanted == x.shape else x.through(relax.op.broadcast_to, wanted)


@operator("Pad")
def pad(site: Site, *_: Any) -> Results:
    """TVM pads with a known value, and only outwards."""
    x, widths, value, axes = site.padded(4)
    mode = site.get("mode", "constant")
    if widths is None or (min(widths.array, default=0) >= 0 and (not value or value.is_known)):
        return None
    for axis, (before, after) in zip(
        axes.array.tolist() if axes else range(x.ndim), widths.array.reshape(2, -1).T.tolist()
    ):
        length = x.shape[axis]
        if mode != "constant":
            kept = np.arange(max(0, -before), length - max(0, -after))
            x = x.take(np.pad(kept, (max(0, before), max(0, after)), mode), axis % x.ndim)
        elif before or after:
            places = np.arange(-before, length + after)
            nearest = places.clip(0, length - 1)
            inside = Tensor(x.maker, places == nearest).along(axis, x.ndim)
            filling = value.reshape() if value else x.like(0)
            x = inside.op("Where", x.take(nearest, axis % x.ndim), filling)
    return x


@operator("OneHot")
def one_hot(site: Site, indices: Tensor, depth: Tensor, values: Tensor) -> Results:
    count, axis = int(depth.array.item()), site.get("axis", -1)
    chosen = indices.astype("int64").op("Unsqueeze", [axis])
    classes = chosen.like(np.arange(count)).along(axis, chosen.ndim)
    hot = chosen.op("Equal", classes).op("Or", chosen.op("Equal", classes - count))
    return hot.op("Where", values.take(1, 0), values.take(0, 0))


@operator("NonMaxSuppression")
def suppress(site: Site, *_: Any) -> Results:
    """TVM drops a box whose overlap equals the threshold, and ONNX keeps it."""
    boxes, scores, most, overlap, least = site.padded(5)
    if overlap and overlap.is_known:
        overlap = overlap.like(np.nextafter(overlap.array, np.float32(2)))
    return boxes.maker.by_tvm(replace(site, inputs=[boxes, scores, most, overlap, least]))


@operator("EyeLike")
def eye(site: Site, x: Tensor) -> Results:
    return Tensor(x.maker, replace(site, inputs=[x.like(np.zeros(x.shape))]).computed()[0])


@operator("GatherND")
def gather(site: Site, x: Tensor, indices: Tensor) -> Results:
    """As a gather of rows, whose indices are checked like any other's."""
    batch, depth = site.get("batch_dims", 0), indices.shape[-1]
    extents, wide = x.shape[batch : batch + depth], indices.astype("int64")
    wide = wide.op("Less", 0).op("Where", wide + list(extents), wide)
    strides = [prod(extents[at + 1 :]) for at in range(depth)]
    rows = (wide * strides).op("ReduceSum", [-1], keepdims=0)
    starts = np.arange(prod(x.shape[:batch])) * prod(extents)
    rows = rows + starts.reshape(x.shape[:batch] + (1,) * (rows.ndim - batch))
    return x.reshape(-1, *x.shape[batch + depth :]).through(relax.op.take, rows, 0)


@operator("CumProd")
def running_product(site: Site, x: Tensor, axis: Tensor) -> Results:
    at = axis.array.item() % x.ndim

    def turned(y: Tensor) -> Tensor:
        return y.through(relax.op.flip, at) if site.get("reverse", 0) else y

    exclusive = bool(site.get("exclusive", 0))
    return turned(turned(x).through(relax.op.cumprod, at, exclusive=exclusive))


@operator("ReverseSequence")
def reverse(site: Site, x: Tensor, lengths: Tensor) -> Results:
    time, batch = site.get("time_axis", 0), site.get("batch_axis", 1)
    steps = lengths.like(np.arange(x.shape[time])).along(time, x.ndim)
    ends = lengths.along(batch, x.ndim)
    places = steps.op("Less", ends).op("Where", ends - 1 - steps, steps)
    return x.op("GatherElements", places.op("Expand", list(x.shape)), axis=time)


@operator("TensorScatter")
def update_cache(site: Site, cache: Tensor, update: Tensor, first: Tensor | None = None) -> Results:
    axis = site.get("axis", -2) % cache.ndim
    length, new = cache.shape[axis], update.shape[axis]
    places = Tensor(cache.maker, np.arange(length, dtype="int64")).along(axis, cache.ndim)
    places = places - first.along(0, cache.ndim) if first else places
    places = places.op("Mod", length) if site.get("mode") == "circular" else places
    nearest = places.op("Max", 0).op("Min", new - 1)
    written = update.op("GatherElements", nearest.op("Expand", list(cache.shape)), axis=axis)
    return nearest.op("Equal", places).op("Where", written, cache)
