"""Views and writes in place. A tensor is strides into a storage, and a storage holds an array."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from ...ir.expr import Var
from ...ir.indices import affine
from .arrays import Array, Indices, Shape, dense_strides, strided_indices
from .values import Unsupported, Value, all_of, index, where


class View(NamedTuple):
    shape: Shape
    strides: Shape  # in elements
    offset: int

    @property
    def order(self) -> list[int]:
        """Its axes, from the outermost in memory."""
        return sorted(range(len(self.shape)), key=lambda at: -self.strides[at])

    def covers(self, size: int) -> bool:
        """Whether it has each element of a storage of this size once."""
        order = [at for at in self.order if self.shape[at] > 1]
        dense = dense_strides([self.shape[at] for at in order])
        whole = prod(self.shape) == size and not self.offset
        return whole and dense == tuple(self.strides[at] for at in order)


def read(storage: Array, view: View) -> Array:
    return storage.strided(*view)


def filled(view: View, values: Array) -> Array:
    """The storage that a view covers."""
    return values.broadcast(view.shape).permuted(view.order)


def written(storage: Array, view: View, values: Array) -> Array:
    """The storage once part of it has been overwritten."""
    storage = storage.reshaped(_shape_around(view, storage.size) or storage.shape)
    places = [affine(each) for each in strided_indices(storage.shape, *view)]
    if any(len(terms) > 1 or not isinstance(t, Var) for terms, _ in places for t, _ in terms):
        raise Unsupported
    source = values.broadcast(view.shape)

    def at(i: Indices) -> Value:
        found, tests = dict[int, Value](), []
        for own, extent, (terms, start) in zip(i, storage.shape, places):
            if not terms:
                tests += [own.equals(start)] * (extent > 1)
                continue
            [(var, step)] = terms
            axis = int(var.name[1:])  # type: ignore[union-attr]
            last, walked = (
                start + step * (view.shape[axis] - 1),
                own - start if step > 0 else start - own,
            )
            tests += [own >= min(start, last)] * (min(start, last) > 0)
            tests += [own <= max(start, last)] * (max(start, last) < extent - 1)
            tests += [(walked % abs(step)).equals(0)] * (abs(step) > 1)
            tests += [found[axis].equals(walked // abs(step))] if axis in found else []
            found[axis] = walked // abs(step)
        inner = [found.get(axis, index(0)) for axis in range(len(view.shape))]
        return where(all_of(tests), source.at(inner), storage.at(i))

    return Array(storage.shape, storage.dtype, at)


def _shape_around(view: View, size: int) -> Sequence[int] | None:
    """A shape of the storage in which the view is a slice, since a node may have joined axes."""
    steps = {abs(step) for step, extent in zip(view.strides, view.shape) if extent > 1}
    ends = sorted({size, *steps, 1}, reverse=True)
    pairs = list(pairwise(ends))
    return None if any(a % b for a, b in pairs) else [a // b for a, b in pairs]
