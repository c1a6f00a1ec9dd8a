"""The loops of a recurrence in a nest.

Its stages stay at the root and share their outer loops, down to the time loop. Inside that, each
has loops of its own, which may run in any order, in parallel or in vectors.
"""

from collections.abc import Iterator, Mapping
from typing import Protocol, TypeVar

from ..errors import StepError
from .indices import affine
from .nest import BINDINGS, Loop, Nest, Stage, Tiling
from .recurrence import independent_axes, lag, recurrences, time_of


class _Listed(Protocol):
    @property
    def stage(self) -> str: ...
    @property
    def loop(self) -> Loop | None: ...


Extent = TypeVar("Extent")
Line = TypeVar("Line", bound=_Listed)


def together(nest: Nest, stage: Stage) -> list[Stage]:
    """The stages with loops in the recurrence of this one, or it alone if it is in none."""
    if not (own := stage.node.recurrence):
        return [stage]
    return [s for s in nest.computed if s.node.recurrence and s.node.recurrence.name == own.name]


def apart(nest: Nest, stage: Stage) -> list[str]:
    """The axes that may lie outside the time loop. Inlined stages have a say in that too."""
    assert stage.node.recurrence is not None
    members = recurrences(each.node for each in nest.stages)[stage.node.recurrence.name]
    return independent_axes(members)


def passes(nest: Nest, roots: list[Stage]) -> list[list[Stage]]:
    """The root stages in the order in which they run, with those of a recurrence as one."""
    return [group for stage in roots if (group := together(nest, stage))[-1].name == stage.name]


def shared_loops(stage: Stage) -> tuple[Loop, ...]:
    """The time loop and the loops around it."""
    if not stage.node.recurrence:
        return ()
    return stage.loops[: stage.position(stage.node.recurrence.axis) + 1]


def owner(stage: Stage, loop: Loop) -> str:
    """Whose loop it is: the recurrence's, if its stages share it."""
    own = stage.node.recurrence
    return f"{own.name} steps" if own and loop in shared_loops(stage) else stage.name


def window(nest: Nest, stage: Stage) -> int | None:
    """How many steps of the stage are ever needed at once, if that is fewer than all."""
    if not stage.node.recurrence or stage.name in nest.graph.params:
        return None
    at, members = time_of(stage.node), {each.name for each in together(nest, stage)}
    steps, oldest = stage.node.shape[at], 0
    for consumer in nest.consumers(stage.name):
        for read in (read for read in nest.reads(consumer) if read.tensor == stage.name):
            moving, step = affine(read.args[at])
            if consumer in members:
                oldest = max(oldest, lag(read, stage.node) or 0)
            else:
                oldest = max(oldest, steps if moving else steps - 1 - step)
    return oldest + 1 if oldest + 1 < steps else None


def kept(nest: Nest, stage: Stage, extents: Mapping[str, Extent]) -> dict[str, Extent | int]:
    """The extents of a stage's buffer, with its time axis cut down to the window."""
    own, steps = stage.node.recurrence, window(nest, stage)
    return {**extents, own.axis: steps} if own and steps else {**extents}


def time_notes(nest: Nest, stage: Stage) -> Iterator[str]:
    """What a listing says of the stage beside its loops."""
    if stage.node.recurrence and stage.name == together(nest, stage)[0].name:
        yield f"{stage.node.recurrence.axis} runs in order"
    if steps := window(nest, stage):
        yield "only the current step is kept" if steps == 1 else f"the last {steps} steps are kept"


def woven(stages: list[Stage], listings: list[Iterator[Line]]) -> list[Line]:
    """The lines of stages that run together, with the loops that they share shown once."""
    placed: list[tuple[int, Line]] = []
    for stage, lines in zip(stages, listings):
        depth, shared = 0, shared_loops(stage)
        for line in lines:
            depth += (is_shared := line.stage == stage.name and line.loop in shared)
            placed += [] if is_shared and stage is not stages[0] else [(depth, line)]
    return [line for _, line in sorted(placed, key=lambda each: each[0])]


def check_order(nest: Nest) -> None:
    """Refuse a nest in which a step of a recurrence could come before one that it needs."""
    for members in recurrences(stage.node for stage in nest.stages).values():
        _check_reads(nest, {node.name for node in members}, nest.index(members[-1].name))
        stages, free = together(nest, nest[members[-1].name]), independent_axes(members)
        for stage in reversed(stages):
            if reason := _misplaced(stage, stages[-1], free):
                raise StepError(f"{stage.name} is part of a recurrence, so {reason}.")


def _check_reads(nest: Nest, members: set[str], end: int) -> None:
    """The recurrence runs where its last stage stands, so no other stage can be part of a step."""
    for at, stage in enumerate(nest.stages):
        for read in stage.node.reads:
            inside, source = stage.name in members, read.tensor in members
            if inside != source and (nest.index(read.tensor) > at if inside else at < end):
                outsider = read.tensor if inside else stage.name
                raise StepError(f"{outsider} would have to be computed anew at each time step.")


def _misplaced(stage: Stage, last: Stage, independent: list[str]) -> str | None:
    node = stage.node
    time = node.axes[time_of(node)].name
    if stage.site or stage.padded or stage.laid_out_for:
        return "it stays at the root, and its buffer as it is"
    if not any(Loop((time,), annotation=mark) in stage.loops for mark in ("", "unroll")):
        return f"its time loop {time} stays whole, and runs in order"
    *around, _ = shared = shared_loops(stage)
    axes = stage.axes_of(part for loop in around for part in loop.parts)
    for axis in node.axes + node.reduce_axes:
        if axis.name in axes and axis.name not in independent:
            return f"{axis.name} stays inside the time loop: each step needs all of the one before"
    if any(loop.annotation == "vectorize" for loop in around):
        return "its vectors lie inside the time loop"
    if any(loop.annotation in BINDINGS for loop in stage.loops[len(shared) :]):
        return "its GPU threads lie outside the time loop, since they do not wait for one another"
    if shared != last.loops[: len(shared)] or _splits(stage, axes) != _splits(last, axes):
        return f"its loops down to {time} must be those of {last.name}"
    return None


def _splits(stage: Stage, parts: set[str]) -> set[Tiling]:
    return {tiling for tiling in stage.tilings if not parts.isdisjoint(tiling.pieces)}
