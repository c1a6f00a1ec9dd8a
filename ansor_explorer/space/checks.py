"""What makes a program invalid. A reason is short and general: rejections are counted by it."""

from math import prod

from ..ir.bounds import Bounds
from ..ir.formulas import Open
from ..ir.hardware import Hardware
from ..ir.open_sizes import symbolic
from ..ir.printing import listing
from .rule import Rule
from .sketch import Check

MAX_RECOMPUTATION = 1000


def has_one_size(bounds: Bounds, hardware: Hardware) -> str | None:
    if bounds.ragged:
        return "an attached stage would change its size from one tile to the next"
    return None


def has_no_nested_parallelism(bounds: Bounds, hardware: Hardware) -> str | None:
    nest = bounds.nest
    for stage in nest.computed:
        if sum(loop.annotation == "parallel" for _, loop in nest.loops_of(stage.name)) > 1:
            return "one parallel loop is inside another"
    return None


def recomputes_within_reason(bounds: Bounds, hardware: Hardware) -> str | None:
    """Such a program could only run into the time limit."""
    nest = bounds.nest
    needed = sum(node.size * node.reduce_size for node in nest.graph.nodes)
    for stage in nest.computed:
        if stage.site and stage.scope != "shared":  # threads share those
            loops = nest.loops_of(stage.name)
            if prod(bounds.extent(*loop) for loop in loops) > MAX_RECOMPUTATION * needed:
                return "an attached stage would be recomputed over and over"
    return None


def takes_any_size(bounds: Bounds, hardware: Hardware) -> str | None:
    """What holds at the nominal sizes need not hold at all others."""
    if not bounds.nest.graph.sizes:
        return None
    bounds = Bounds(symbolic(bounds.nest), bounds.decisions)
    loops = [(stage.name, loop) for stage in bounds.nest.computed for loop in stage.loops]
    if any(x[1].annotation == "unroll" and isinstance(bounds.extent(*x), Open) for x in loops):
        return "a loop with an open extent cannot be unrolled"
    return has_one_size(bounds, hardware)


def of_rule(rule: Rule) -> Check:
    """A user's rule may veto programs."""
    return lambda bounds, hardware: rule.rejects(listing(bounds.nest, bounds.decisions))


COMMON = (has_one_size, has_no_nested_parallelism, recomputes_within_reason, takes_any_size)
