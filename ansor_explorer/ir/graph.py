"""The compute graph: what a workload computes, with no word on how."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from math import prod
from typing import Any, cast

import msgspec
import numpy as np
from ml_dtypes import finfo

from .expr import BRANCHES, LOGIC, Const, Expr, Op, Operator, Read, Size, Var, is_float, reads, walk
from .formulas import formula_of, opened

ACCUMULATOR, VALUE = "acc", "value"
"""The names of the two variables in a reducer's `combine`."""


class Axis(msgspec.Struct, frozen=True, array_like=True):
    """A loop variable that runs from 0 to `extent` - 1."""

    name: str
    extent: int
    formula: Expr | None = None  # if the extent follows open sizes, and is just its nominal value

    @classmethod
    def derived(cls, name: str, extent: Callable[..., int], *axes: Axis) -> Axis:
        """An axis whose extent is a function of those of others."""
        formula = formula_of(extent(*(axis.length for axis in axes)))
        return cls(name, extent(*(axis.extent for axis in axes)), formula)

    @property
    def length(self) -> int:
        """Its extent at any size."""
        return opened(self.formula) if self.formula else self.extent

    @property
    def end(self) -> Expr:
        """Its extent, to use in an expression."""
        if formula := formula_of(self.extent):
            return formula
        return Size(self.extent, formula=self.formula) if self.formula else Const(self.extent)

    def named(self, name: str) -> Axis:
        return Axis(name, self.extent, self.formula)


class OpenSize(msgspec.Struct, frozen=True, array_like=True):
    """A size that each call has anew."""

    name: str
    typical: tuple[int, ...]  # programs are timed at these
    nominal: int  # and derived for this


class Reducer(msgspec.Struct, frozen=True):
    """How a reduction folds: `acc` starts as `identity` and becomes `combine` for each `value`."""

    combine: Expr
    identity: Expr

    @classmethod
    def plain(cls, operator: str, dtype: str) -> Reducer:
        """The sum, product, minimum or maximum, from its neutral element."""
        limits = finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
        start = {"+": 0, "*": 1, "min": limits.max, "max": limits.min}[operator]
        combine = Op(cast(Operator, operator), (Var(ACCUMULATOR, dtype), Var(VALUE, dtype)), dtype)
        return cls(combine, Const(float(start) if is_float(dtype) else int(start), dtype))

    @property
    def operator(self) -> str | None:
        """`+`, `*`, `min` or `max` if the reducer is just that, otherwise None."""
        match self.combine:
            case Op("+" | "*" | "min" | "max" as op, (Var(a), Var(b))) if a != b:
                return op
        return None

    @property
    def is_sum(self) -> bool:
        start = self.identity
        return self.operator == "+" and isinstance(start, Const) and start.number == 0

    @property
    def is_splittable(self) -> bool:
        """Whether parts can be reduced apart: any order will do, and `identity` is neutral."""
        start, operator = self.identity, self.operator
        if operator is None or not isinstance(start, Const) or start.dtype == "bool":
            return False
        infinite = {"min": "inf", "max": "-inf"}.get(operator)
        return start.value == infinite or start == self.plain(operator, start.dtype).identity

    @property
    def start(self) -> Expr:
        """TVM starts a maximum from the lowest number, which minus infinity could not beat."""
        infinite: Any = {"min": "inf", "max": "-inf"}.get(self.operator or "")
        floats = infinite and self.is_splittable and is_float(self.identity.dtype)
        return Const(infinite, self.identity.dtype) if floats else self.identity


class Hints(msgspec.Struct, frozen=True, omit_defaults=True):
    """Ansor's stage attributes, each of which lists axis names, and one of ours."""

    const_tensor: tuple[str, ...] = ()  # auto_scheduler_simplify_const_tensor_indices
    no_split: tuple[str, ...] = ()  # auto_scheduler_no_split_at_inner
    always_unroll: tuple[str, ...] = ()  # auto_scheduler_always_unroll_inner
    stored: bool = False  # never inlined: all its readers must see the very same values


class Recurrence(msgspec.Struct, frozen=True, array_like=True):
    """A node's part in a running sum or a scan (see `recurrence`)."""

    name: str  # the same for all nodes that advance together
    axis: str  # their time axis
    is_state: bool = False  # whether later steps and other stages may read it


class Node(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A tensor: an input if it has no body, else `name[axes] = reducer(body over reduce_axes)`."""

    name: str
    dtype: str
    axes: tuple[Axis, ...]
    body: Expr | None = None
    reduce_axes: tuple[Axis, ...] = ()
    reducer: Reducer | None = None
    hints: Hints = Hints()
    recurrence: Recurrence | None = None
    scalar: bool = False  # an input with no axes that is given as a number

    @property
    def is_recurrent(self) -> bool:
        """Whether it is computed in a time loop, which only the rule for those may schedule."""
        return self.recurrence is not None

    @property
    def is_state(self) -> bool:
        return self.recurrence is not None and self.recurrence.is_state

    @property
    def is_input(self) -> bool:
        return self.body is None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def reduce_size(self) -> int:
        return prod(axis.extent for axis in self.reduce_axes)

    @property
    def reads(self) -> tuple[Read, ...]:
        return () if self.body is None else reads(self.body)

    @property
    def formulas(self) -> tuple[Expr, ...]:
        """Those of its open extents, and of the sizes in its body."""
        return _formulas(self)

    def walk(self) -> Iterator[Expr]:
        """Every part of its body."""
        return iter(()) if self.body is None else walk(self.body)

    @property
    def flops(self) -> int:
        """Ansor's count: arithmetic and comparisons on values, not on indices or in calls."""
        if self.body is None:
            return 0
        parts = [self.body, self.reducer.combine] if self.reducer else [self.body]
        each = sum(_operations(part, is_float(self.dtype)) for part in parts)
        return each * self.size * self.reduce_size


class Graph(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """Nodes in Ansor's stage order: depth first from the outputs, producers before readers.

    Node names are unique, and so are the axis names within a node. The nodes of a recurrence follow
    one another, and may also read earlier steps of themselves and of those after them.
    """

    nodes: tuple[Node, ...]
    params: tuple[str, ...]  # the inputs and outputs, in the order that the function takes them
    constants: tuple[str, ...] = ()  # the inputs whose values are fixed at tuning time
    index_dtype: str = "int32"  # of TVM's loop variables and shapes
    sizes: tuple[OpenSize, ...] = ()

    def __getitem__(self, name: str) -> Node:
        return _by_name(self)[name]

    @property
    def inputs(self) -> tuple[str, ...]:
        """The input parameters, constants included."""
        return tuple(name for name in self.params if self[name].is_input)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.params if not self[name].is_input)

    @property
    def flops(self) -> int:
        return sum(node.flops for node in self.nodes)

    @property
    def digest(self) -> str:
        """It is part of tasks' names, so an axis with no formula counts as it did without any."""
        return hashlib.sha256(msgspec.json.encode(self).replace(b",null]", b"]")).hexdigest()


@lru_cache(maxsize=8192)
def _formulas(node: Node) -> tuple[Expr, ...]:
    parts = (*node.axes, *node.reduce_axes, *node.walk())
    return tuple(x.formula for x in parts if isinstance(x, Axis | Size) and x.formula)


@lru_cache(maxsize=64)
def _by_name(graph: Graph) -> dict[str, Node]:
    return {node.name: node for node in graph.nodes}


def _operations(expr: Expr, floating: bool) -> int:
    if isinstance(expr, Var | Const | Read):
        return 0
    counts = [_operations(arg, floating) for arg in expr.args]
    if instruction := getattr(expr, "instruction", None):
        return 2 * instruction.depth - 1
    if not isinstance(expr, Op) or expr.op in LOGIC:
        return sum(counts)
    if expr.op in BRANCHES:
        return counts[0] + max(counts[1:])
    return sum(counts) + (expr.on_floats == floating)
