"""The stages of a recurrence in one time loop, and their buffers as rings of a few steps."""

from dataclasses import replace

import msgspec

from ...ir.expr import Read
from ...ir.indices import index_op
from ...ir.nest import Nest
from ...ir.recurrence import time_of
from ...ir.time_loops import window
from .statements import Body, For


def joined(bodies: list[Body]) -> Body:
    """One body after another, inside the loops that they all end in."""
    loops = [body[-1] for body in bodies if isinstance(body[-1], For)]
    if len(bodies) == 1 or len(loops) < len(bodies) or len({loop.var for loop in loops}) > 1:
        return tuple(statement for body in bodies for statement in body)
    before = (statement for body in bodies for statement in body[:-1])
    kind = min(loop.kind for loop in loops)  # unrolled only if the limits of all allow it
    chunks = max(loop.chunks for loop in loops)
    inside = joined([loop.body for loop in loops])
    return (*before, replace(loops[-1], kind=kind, chunks=chunks, body=inside))


def in_window(nest: Nest, read: Read) -> Read:
    """Where only the last few steps are kept, each takes the place of the oldest."""
    stage = nest[read.tensor]
    if not (steps := window(nest, stage)):
        return read
    args, at = list(read.args), time_of(stage.node)
    args[at] = index_op("floormod", args[at], steps)
    return msgspec.structs.replace(read, args=tuple(args))
