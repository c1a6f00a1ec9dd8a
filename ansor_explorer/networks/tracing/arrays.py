"""A tensor as a function from indices to a value. Composing those makes no node and no copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ...ir.expr import Const, Expr, Read, Var, substitute
from ...ir.graph import Axis, Node
from ...ir.indices import linear, unfused
from ..flow import ranges_of
from .values import Value, constant, index

Shape = tuple[int, ...]
Indices = Sequence[Value]


@dataclass(frozen=True, eq=False)
class Array:
    shape: Shape
    dtype: str
    at: Callable[[Indices], Value]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def element(self) -> Expr:
        """Its value at axes of its own."""
        return self.at(indices_of(axes_of(self.shape, "v"))).expr

    def map(self, function: Callable[[Value], Value]) -> Array:
        return pointwise(function, self)

    def to(self, dtype: str) -> Array:
        return Array(self.shape, dtype, lambda i: self.at(i).to(dtype))

    def moved(self, shape: Sequence[int], source: Callable[[Indices], Indices]) -> Array:
        """Its elements under another shape. `source` says where each comes from."""
        return Array(tuple(shape), self.dtype, lambda i: self.at(source(i)))

    def broadcast(self, shape: Sequence[int]) -> Array:
        def source(i: Indices) -> Indices:
            return [at if n > 1 else index(0) for at, n in zip(i[len(i) - self.rank :], self.shape)]

        return self.moved(shape, source)

    def permuted(self, order: Sequence[int]) -> Array:
        back = [list(order).index(at) for at in range(self.rank)]
        return self.moved([self.shape[at] for at in order], lambda i: [i[at] for at in back])

    def reshaped(self, shape: Sequence[int]) -> Array:
        return self if tuple(shape) == self.shape else self.strided(shape, dense_strides(shape))

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
        """A view of its elements in C's order."""
        axes, digits = axes_of(shape, "v"), strided_indices(self.shape, shape, strides, offset)

        def source(i: Indices) -> Indices:
            values = {axis.name: at.expr for axis, at in zip(axes, i)}
            return [Value(substitute(digit, values)) for digit in digits]

        return self.moved(shape, source)


def strided_indices(
    base: Sequence[int], shape: Sequence[int], strides: Sequence[int], offset: int
) -> list[Expr]:
    """Where in the base an element of a view lies, by the view's `axes_of(shape, "v")`."""
    axes, theirs = axes_of(shape, "v"), axes_of(base, "b")
    terms = [(Var(a.name), step) for a, step in zip(axes, strides) if a.extent > 1 and step]
    digits = unfused(linear(terms, offset), [axis for axis in theirs if axis.extent > 1])
    return [ranges_of(axes).index(digits.get(axis.name, Const(0))) for axis in theirs]


def axes_of(shape: Sequence[int], letter: str) -> tuple[Axis, ...]:
    return tuple(Axis(f"{letter}{at}", int(extent)) for at, extent in enumerate(shape))


def indices_of(axes: Sequence[Axis]) -> list[Value]:
    return [Value(Var(axis.name)) if axis.extent > 1 else index(0) for axis in axes]


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(prod(shape[at + 1 :]) for at in range(len(shape)))


def of_node(node: Node) -> Array:
    def at(i: Indices) -> Value:
        return Value(Read(node.name, tuple(each.expr for each in i), node.dtype))

    return Array(node.shape, node.dtype, at)


def full(shape: Sequence[int], number: Any, dtype: str) -> Array:
    return Array(tuple(shape), dtype, lambda _: constant(number, dtype))


def pointwise(function: Callable[..., Value], *operands: Any) -> Array:
    """Arrays are broadcast against one another. Any other operand is passed as it is."""
    arrays = [each for each in operands if isinstance(each, Array)]
    rank = max(each.rank for each in arrays)
    shape = tuple(map(max, zip(*((1,) * (rank - a.rank) + a.shape for a in arrays))))
    spread = [x.broadcast(shape) if isinstance(x, Array) else x for x in operands]

    def at(i: Indices) -> Value:
        return function(*(x.at(i) if isinstance(x, Array) else x for x in spread))

    return Array(shape, at(indices_of(axes_of(shape, "v"))).dtype, at)
