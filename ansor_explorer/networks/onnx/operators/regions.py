"""RoiAlign with a fixed number of samples in each bin."""

from functools import reduce
from itertools import product
from operator import add

import numpy as np

from ..tensors import Results, Site, Tensor, operator


@operator("RoiAlign")
def align(site: Site, x: Tensor, regions: Tensor, images: Tensor) -> Results:
    if not (samples := site.get("sampling_ratio", 0)):
        return None
    usual = "half_pixel" if site.opset >= 16 else "output_half_pixel"
    centred = site.get("coordinate_transformation_mode", usual) == "half_pixel"
    corners = regions * site.get("spatial_scale", 1.0) - 0.5 * centred
    (_, channels, height, width), count = x.shape, regions.shape[0]
    bins = site.get("output_height", 1), site.get("output_width", 1)

    def neighbours(at: int, length: int, points: int) -> list[tuple[Tensor, Tensor]]:
        """The places on either side of each sample along one axis, and their weights."""
        start = corners.part(1, at, at + 1)
        extent = corners.part(1, at + 2, at + 3) - start
        extent = extent if centred else extent.op("Max", 1)
        place = start + extent * x.like((np.arange(points) + 0.5) / points)
        near = place.op("Clip", -1, length).op("Equal", place).astype(x.dtype)
        place = place.op("Clip", 0, length - 1)
        low, shape = place.op("Floor"), (count, 1, -1, 1) if at == 0 else (count, -1, 1, 1)
        pairs = (low, 1 - (place - low)), ((low + 1).op("Min", length - 1), place - low)
        return [(p.astype("int64").reshape(*shape), (w * near).reshape(*shape)) for p, w in pairs]

    pixels = x.transpose(0, 2, 3, 1).reshape(-1, channels)
    first = images.reshape(count, 1, 1, 1) * height
    sides = neighbours(1, height, bins[0] * samples), neighbours(0, width, bins[1] * samples)
    terms = [
        pixels.op("Gather", ((first + row) * width + column).op("Squeeze", [3])) * (down * across)
        for (row, down), (column, across) in product(*sides)
    ]
    largest = site.get("mode", "avg") == "max"
    values = terms[0].op("Max", *terms[1:]) if largest else reduce(add, terms)
    binned = values.reshape(count, bins[0], samples, bins[1], samples, channels)
    pooled = binned.op("ReduceMax" if largest else "ReduceMean", [2, 4], keepdims=0)
    return pooled.transpose(0, 3, 1, 2)
