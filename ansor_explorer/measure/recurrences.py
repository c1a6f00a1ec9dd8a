"""A recurrence's values, and how far rounding may have moved them.

Bounds that are carried from step to step soon say nothing: in `s + a * (x - s)` they grow, where
the true error shrinks. So only the rounding of each single step is bounded. The recurrence is then
run again with that much added at every step, and the tolerance follows from how far it drifts.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from ..ir.expr import COMPARISONS, Call, Cast, Expr, Op, is_float
from ..ir.graph import Node
from ..ir.numeric import Array
from ..ir.recurrence import independent_axes, time_of
from .rounding import Value
from .stepping import Points, solve

Evaluate = Callable[[Node, Mapping[str, Value]], Value]
"""A member on its grid, all steps at once, given the members on theirs."""

_SAFETY = 8  # a kernel's rounding is at most this much worse than the drift that was seen
_JUMP = 64  # a step that can magnify an error so much may take another branch
_STEPPED = {"floor", "ceil", "trunc", "round", "nearbyint", "fmod", "copysign", "reinterpret"}


def states(
    members: Sequence[Node],
    grids: Mapping[str, Points],
    tensors: Mapping[str, Value],
    evaluate: Evaluate,
) -> dict[str, Value]:
    """Each state on its grid."""
    arrays = {name: each.value for name, each in tensors.items()}
    values = solve(members, grids, arrays, {})
    found = {node.name: Value(values[node.name]) for node in members if node.is_state}
    rounding = _one_step(members, found, evaluate)
    if not any(map(np.any, rounding.values())):
        return found

    floats = [node for node in members if node.is_state and is_float(node.dtype)]
    drift = {node.name: rounding[node.name] for node in floats}
    random = np.random.default_rng(0)
    for signs in ([1], [-1, 1]):  # all one way is the worst for an average, but not for a wave
        noise = {name: rounding[name] * random.choice(signs, d.shape) for name, d in drift.items()}
        moved = solve(members, grids, arrays, noise)
        for name in drift:
            apart = np.where(moved[name] == values[name], 0, np.abs(moved[name] - values[name]))
            drift[name] = np.maximum(drift[name], apart)
    for node in floats:
        error = _SAFETY * np.maximum.accumulate(drift[node.name], time_of(node))
        found[node.name] = Value(values[node.name], error)
    if len(floats) < len(found) or any(_may_jump(part) for n in members for part in n.walk()):
        return _unknown_after_jumps(members, found, _one_step(members, found, evaluate))
    return found


def _one_step(
    members: Sequence[Node], given: Mapping[str, Value], evaluate: Evaluate
) -> dict[str, Array]:
    """The error of each state, if the states that it reads are as given."""
    known, errors = dict(given), {}
    for node in members:
        result = evaluate(node, known)
        if node.is_state:
            errors[node.name] = np.broadcast_to(result.slack, result.value.shape)
        else:
            known[node.name] = result
    return errors


def _may_jump(part: Expr) -> bool:
    if isinstance(part, Op):
        return part.op in (*COMPARISONS, "%", "//", "floormod") and part.on_floats
    if isinstance(part, Cast):
        return is_float(part.args[0].dtype) and not is_float(part.dtype)
    return isinstance(part, Call) and part.function in _STEPPED


def _unknown_after_jumps(
    members: Sequence[Node], found: dict[str, Value], bounds: Mapping[str, Array]
) -> dict[str, Value]:
    """Once rounding may have tipped a branch, nothing is known of the later steps of that line."""
    nodes = [node for node in members if node.is_state]
    line = [nodes[0].axes[time_of(nodes[0])].name, *independent_axes(members)]

    def by_line(node: Node, array: Array) -> Array:
        """A view with the time axis and the independent ones first."""
        names = [axis.name for axis in node.axes]
        return np.moveaxis(array, [names.index(name) for name in line], range(len(line)))

    def largest(node: Node, array: Array) -> Array:
        array = by_line(node, np.broadcast_to(array, found[node.name].value.shape))
        return array.max(tuple(range(len(line), array.ndim)))

    usual = _JUMP * reduce(np.maximum, (largest(n, found[n.name].slack) for n in nodes))
    jumps = (largest(n, bounds[n.name]) > usual * is_float(n.dtype) for n in nodes)
    lost = np.logical_or.accumulate(reduce(np.logical_or, jumps))
    for node in nodes if lost.any() else ():
        value = found[node.name].value
        error = np.zeros(value.shape) + found[node.name].slack
        by_line(node, error)[lost] = np.inf
        found[node.name] = Value(value, error)
    return found
