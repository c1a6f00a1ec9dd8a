"""The values of a recurrence in float64, with no account of rounding, so that a step is quick."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..errors import DefinitionError
from ..ir.expr import BRANCHES, Const, Expr, Op, Read, Var, factors, reads, variables
from ..ir.graph import Node
from ..ir.indices import affine, element
from ..ir.numeric import Array, literal, mesh, operate, wide
from ..ir.recurrence import independent_axes, lag, time_of
from .rounding import contract

Points = dict[str, np.ndarray]
"""The positions to evaluate on each of a stage's axes."""

MOST_STEPS = 1 << 17
_FOLDS: dict[str, Callable[..., Array]] = {"*": np.prod, "min": np.min, "max": np.max}


def solve(
    members: Sequence[Node],
    grids: Mapping[str, Points],
    tensors: Mapping[str, Array],
    noise: Mapping[str, Array],
) -> dict[str, Array]:
    """Each member on its grid, with its `noise` added at every step.

    A grid has the first steps, and all of every axis that is not independent.
    """
    last = members[-1]
    steps = len(grids[last.name][last.axes[time_of(last)].name])
    if parts := linear_parts(members):
        grid = _Stepper(last, grids[last.name], tensors, {}, ())
        scale, shift = (np.broadcast_to(grid.of(part)(slice(None)), grid.shape) for part in parts)
        return {last.name: _doubling(scale, shift + noise.get(last.name, 0), time_of(last))}
    if steps > MOST_STEPS:
        raise DefinitionError(
            f"The recurrence {last.name} takes {steps:,} steps, one after another, and only "
            f"{MOST_STEPS:,} can be checked. Tune it on a shorter sequence, or in two stages."
        )

    found = {
        node.name: np.zeros([len(at) for at in grids[node.name].values()], wide(node.dtype))
        for node in members
    }
    stages = [
        (node.name, (slice(None),) * time_of(node), stepper.stage())
        for node in members
        for stepper in [_Stepper(node, grids[node.name], tensors, found, independent_axes(members))]
    ]
    for step in range(steps):
        now = slice(step, step + 1)
        for name, before, values in stages:
            found[name][(*before, now)] = values(now)
            if name in noise:
                found[name][(*before, now)] += noise[name][(*before, now)]
    return found


def linear_parts(members: Sequence[Node]) -> tuple[Expr, Expr] | None:
    """a and b, if the recurrence is `S[t] = a * S[t - 1] + b`, as a running sum or product is."""
    node = members[0]
    if len(members) > 1 or node.body is None or node.dtype == "bool":
        return None
    zero, one, own = Const(0, node.dtype), Const(1, node.dtype), element(node).args

    def is_free(expr: Expr) -> bool:
        return all(read.tensor != node.name for read in reads(expr))

    def split(expr: Expr) -> tuple[Expr, Expr] | None:
        if is_free(expr):
            return zero, expr
        if isinstance(expr, Read):
            moved = sum(affine(a) != affine(b) for a, b in zip(expr.args, own))
            return (one, zero) if moved == 1 and lag(expr, node) == 1 else None
        if not isinstance(expr, Op) or len(expr.args) < 2:
            return None
        *tests, left, right = expr.args
        if expr.op == "*" and is_free(right):
            left, right = right, left
        if expr.op == "*" and is_free(left):
            first: tuple[Expr, Expr] | None = left, left
        elif expr.op in ("+", "-", *BRANCHES) and all(map(is_free, tests)):
            first = split(left)
        else:
            return None
        if first is None or (second := split(right)) is None:
            return None
        a, b = (Op(expr.op, (*tests, x, y), expr.dtype) for x, y in zip(first, second))
        return a, b

    return split(node.body)


def _doubling(scale: Array, shift: Array, time: int) -> Array:
    """Each step is composed with the one before, then with the two before those, and so on."""
    if np.all(np.moveaxis(scale, time, 0)[1:] == 1):
        return np.cumsum(shift, time, shift.dtype)
    a, b = (np.moveaxis(part, time, 0).copy() for part in (scale, shift))
    for reach in (1 << n for n in range((len(a) - 1).bit_length())):
        b[reach:] += a[reach:] * b[:-reach]
        a[reach:] *= a[:-reach].copy()
    return np.moveaxis(b, 0, time)


class _Stepper:
    """Makes of a member's expressions functions from a slice of the steps to their values."""

    def __init__(
        self,
        node: Node,
        points: Points,
        tensors: Mapping[str, Array],
        members: Mapping[str, Array],
        independent: Sequence[str],
    ) -> None:
        self._node, self._tensors, self._members = node, tensors, members
        self._time, self.shape = node.axes[time_of(node)].name, [*map(len, points.values())]
        self._axes = mesh(points | {a.name: np.arange(a.extent) for a in node.reduce_axes})
        # A member's array holds only the points of its grid along these.
        self._places = {
            name: np.arange(self._axes[name].size).reshape(self._axes[name].shape)
            for name in independent
        }

    def stage(self) -> Callable[[slice], Array]:
        node = self._node
        assert node.body is not None
        if node.reducer is None:
            return self.of(node.body)
        kept, lengths = len(node.axes), [axis.extent for axis in node.reduce_axes]
        start, operator = self.of(node.reducer.start), str(node.reducer.operator)
        parts = [*map(self.of, factors(node.body) if operator == "+" else [node.body])]
        combine = node.reducer.combine
        assert isinstance(combine, Op)

        def values(now: slice) -> Array:
            terms = [part(now) for part in parts]
            if operator == "+":
                total = contract(terms, kept, lengths)
            else:
                whole = terms[0] * np.ones((*[1] * kept, *lengths), terms[0].dtype)
                total = _FOLDS[operator](whole, tuple(range(kept, whole.ndim)))
            return operate(combine, [start(now), total])

        return values

    def of(self, expr: Expr) -> Callable[[slice], Array]:
        function = self._function(expr)
        return function if self._time in variables(expr) else _always(function(slice(0)))

    def _function(self, expr: Expr) -> Callable[[slice], Array]:
        if isinstance(expr, Const):
            return _always(literal(expr))
        if isinstance(expr, Var):
            at = self._axes[expr.name].astype(expr.dtype)
            before = (slice(None),) * time_of(self._node)
            return (lambda now: at[(*before, now)]) if expr.name == self._time else _always(at)
        args = [*map(self.of, expr.args)]
        if not isinstance(expr, Read):
            return lambda now: operate(expr, [arg(now) for arg in args])
        array, dtype = {**self._tensors, **self._members}[expr.tensor], wide(expr.dtype)
        for n, index in enumerate(expr.args if expr.tensor in self._members else ()):
            for name, places in self._places.items():
                if affine(index) == affine(Var(name)) and array.shape[n] == places.size:
                    args[n] = _always(places)

        def read(now: slice) -> Array:  # what a guard keeps out of range wraps, and is not used
            taken = array[tuple(arg(now) % n for arg, n in zip(args, array.shape))]
            return np.asarray(taken, dtype)

        return read


def _always(value: Array) -> Callable[[slice], Array]:
    return lambda now: value
