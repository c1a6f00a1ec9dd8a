"""Resize, as a weighted sum of a few neighbours along one axis after another.

Which neighbours, and with which weights, is found by letting the model's own runtime resize a few
test patterns. So every mode agrees with it, down to how it rounds a coordinate.
"""

from dataclasses import replace
from functools import reduce
from math import ceil
from operator import add
from typing import Any

import numpy as np
from tvm import relax

from ....ir.expr import is_float
from ..tensors import Results, Site, Tensor, operator

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


@operator("Resize", "Upsample")
def resize(site: Site, x: Tensor, *more: Any) -> Results:
    if site.kind == "Upsample" or site.opset < 11:
        factors = more[0] if more else Tensor(x.maker, np.array(site.get("scales"), "float32"))
        older = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        if site.kind == "Upsample" or (factors.array >= 1).all():
            return x.op("Resize", None, factors, mode=site.get("mode", "nearest"), **older)
        site = replace(site, inputs=[x, factors])
    axes = [axis % x.ndim for axis in site.get("axes", range(x.ndim))]
    result, outside = x, np.zeros([1] * x.ndim, bool)
    for axis in axes:
        if _is_untouched(site, axes.index(axis), x.shape[axis]):
            continue
        places, weights, beyond = _neighbours(site, axes, axis)
        result = _resampled(result, axis, places, weights)
        outside = outside | beyond.reshape([-1 if at == axis else 1 for at in range(x.ndim)])
    if outside.any():
        filling = x.like(site.get("extrapolation_value", 0.0))
        return Tensor(x.maker, outside).op("Where", filling, result)
    return result if result.dtype == x.dtype else result.astype(x.dtype)


def _operands(site: Site) -> list[np.ndarray | None]:
    """The region, the scales and the sizes."""
    given = site.padded(4)[1:] if site.opset >= 11 else [None, site.inputs[1], None]
    return [x.array if x and x.array.size else None for x in given]


def _is_untouched(site: Site, at: int, length: int) -> bool:
    region, scales, sizes = _operands(site)
    cropping = site.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if cropping and region is not None and list(region.reshape(2, -1)[:, at]) != [0, 1]:
        return False
    if sizes is None:
        return scales is not None and scales[at] == 1
    return sizes[at] == length and site.get("keep_aspect_ratio_policy", "stretch") == "stretch"


def _neighbours(site: Site, axes: list[int], axis: int) -> tuple[np.ndarray, ...]:
    """For each result along the axis: places and weights, a row for each tap, and if it is outside.

    A comb that is 1 at every so many places shows the weights, and a ramp shows where they are.
    """
    length = site.padded(1)[0].shape[axis]
    [centres] = _probed(site, axes, axis, np.arange(length)[None])
    reach = max(1, length / len(centres)) if site.get("antialias", 0) else 1
    period = ceil(_TAPS[site.get("mode", "nearest")] * reach) + 4
    teeth = np.arange(period)[:, None]
    weights = np.nan_to_num(_probed(site, axes, axis, np.arange(length) % period == teeth))
    places = teeth + period * np.round((np.nan_to_num(centres) - teeth) / period)
    order = np.argsort(np.where(weights == 0, np.inf, places), axis=0)
    order = order[: max(1, np.count_nonzero(weights, axis=0).max())]
    places, weights = (np.take_along_axis(each, order, 0) for each in (places, weights))
    places = np.where(weights == 0, places[0], places)  # so that no far NaN is multiplied by 0
    return np.clip(places, 0, length - 1).astype(int), weights, np.isnan(centres)


def _probed(site: Site, axes: list[int], axis: int, rows: np.ndarray) -> np.ndarray:
    """Each row, resized as this axis is. What is outside the region becomes NaN."""
    x, (region, scales, sizes) = site.padded(1)[0], _operands(site)
    tied = sizes is not None and site.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    kept = [*(each for each in axes if tied and each != axis), axis]
    chosen = [axes.index(each) for each in kept]
    shape = [len(rows), 1, *[1] * (len(kept) == 1), *(x.shape[each] for each in kept)]
    pattern = np.broadcast_to(rows.reshape(len(rows), *[1] * (len(shape) - 2), -1), shape)
    lead, attributes = len(shape) - len(kept), dict(site.attributes)
    attributes.pop("axes", None)
    if tied:
        lead, attributes["axes"] = 0, range(lead, len(shape))
    if region is not None:
        starts, ends = region.reshape(2, -1)[:, chosen]
        region = np.array([*[0] * lead, *starts, *[1] * lead, *ends], "float32")
    scales = scales if scales is None else np.array([*[1] * lead, *scales[chosen]], "float32")
    sizes = sizes if sizes is None else np.array([*shape[:lead], *sizes[chosen]], "int64")
    operands = [scales]
    if site.opset >= 11:
        nothing = np.zeros(0, "float32") if site.opset < 13 else None
        operands = [*(nothing if each is None else each for each in (region, scales)), sizes]
        attributes["extrapolation_value"] = np.nan
    arrays = [pattern.astype("float32"), *operands]
    inputs = [None if each is None else Tensor(x.maker, each) for each in arrays]
    [result] = replace(site, inputs=inputs, attributes=attributes).computed()
    middle = [extent // 2 for extent in result.shape[1:-1]]
    return result[:, *middle]


def _resampled(x: Tensor, axis: int, places: np.ndarray, weights: np.ndarray) -> Tensor:
    if len(places) == 1 and np.isin(weights, (0, 1)).all():
        times = places.size // x.shape[axis]
        if np.array_equal(places[0], np.arange(x.shape[axis]).repeat(times)):
            return x if times == 1 else x.through(relax.op.repeat, times, axis)
        return x.take(places[0], axis)
    x = x if is_float(x.dtype.name) else x.astype("float32")
    terms = (x.take(p, axis) * x.like(w).along(axis, x.ndim) for p, w in zip(places, weights))
    return reduce(add, terms)
