"""The rule for running sums and scans, under every policy. The paper has no such stages.

The time loop runs in order. Axes along which no element needs another go outside it, where each
thread runs through time by itself. All others stay inside it, and the innermost is a vector.
"""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import takewhile
from math import prod

from ..ir import time_loops
from ..ir.expr import variables
from ..ir.graph import Axis
from ..ir.hardware import Hardware
from ..ir.nest import Nest, Stage
from ..ir.recurrence import time_of
from ..ir.sizes import Blank, ceil_div
from ..ir.steps import Annotate, Inline, Pack, Relayout, Reorder, Split, Steps
from ..ir.time_loops import together
from .ansor.annotation import marked
from .choices import Choice
from .cpu.vector_reduction import SHARED_WORK
from .gpu.annotation import BUSY_THREADS, block_sizes, lines_on_threads, size_near
from .rule import ApplyAndStop, Draft, Rule, Skip, Verdict
from .sketch import Annotation

_INTERLEAVED = (1, 2, 4)  # lines that one thread advances side by side, to hide latency


class TimeLoop(Rule):
    name = "recurrence"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not stage.node.is_recurrent:
            return Skip(f"{stage.name} is not part of a running sum or a scan.")
        stages, time = together(draft.nest, stage), stage.node.axes[time_of(stage.node)].name
        if stage.name != stages[-1].name:
            return ApplyAndStop(f"{stage.name} shares the time loop of {stages[-1].name}.")
        reason = f"each step of {stage.name} needs earlier ones, so {time} runs in order"
        if apart := _apart(draft.nest, stage):
            names = ", ".join(axis.name for axis in apart)
            return ApplyAndStop(f"{reason}; along {names}, no element needs another.")
        return ApplyAndStop(f"{reason}, and only the work within one step can be shared out.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        if stage.name != together(draft.nest, stage)[-1].name:
            return [draft]
        draft = replace(draft, promise=draft.promise + 1)
        for cell in together(draft.nest, stage):
            draft = draft.then(Inline(cell.name)) if _is_read_once(draft.nest, cell) else draft
        stages = together(draft.nest, stage)
        if draft.hardware.kind == "gpu":
            return [_on_a_gpu(draft, stages)]
        apart, drafts = _apart(draft.nest, stage), []
        if apart:
            drafts.append(_threads_outside(draft, stages, apart).labelled("threads outside time"))
        few = prod(axis.extent for axis in apart) < 4 * draft.hardware.cores
        if not apart or (few and max(map(_work, stages)) >= SHARED_WORK):
            drafts.append(_threads_inside(draft, stages).labelled("one step at a time"))
        return drafts


def sparing(annotations: Sequence[Annotation], but: Container[Annotation] = ()) -> list[Annotation]:
    """The annotations, made to leave alone the stages whose loops the rule has settled."""

    def spare(annotation: Annotation) -> Annotation:
        def spared(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
            return () if stage.node.is_recurrent else annotation(nest, stage, hardware)

        return annotation if annotation in but else spared

    return [*map(spare, annotations)]


def _apart(nest: Nest, stage: Stage) -> list[Axis]:
    names = time_loops.apart(nest, stage)
    return [axis for axis in stage.node.axes if axis.name in names and axis.extent > 1]


def _is_read_once(nest: Nest, cell: Stage) -> bool:
    readers = [nest[name].node for name in nest.readers(cell.name)]
    reads = [read for node in readers for read in set(node.reads) if read.tensor == cell.name]
    once = len(reads) == 1 and readers[0].size * readers[0].reduce_size <= cell.node.size
    return once and not (cell.node.hints.stored or cell.node.reducer)


def _work(stage: Stage) -> int:
    """Of one step."""
    return stage.node.size * stage.node.reduce_size // stage.node.shape[time_of(stage.node)]


def _on_a_gpu(draft: Draft, stages: list[Stage]) -> Draft:
    nest, hardware = draft.nest, draft.hardware
    lines = prod(axis.extent for axis in _apart(nest, stages[-1]))
    sizes, ideal = block_sizes(lines, hardware), min(BUSY_THREADS, lines // hardware.cores)
    choice = Choice(
        f"{stages[-1].name}.threads",
        stages[-1].name,
        "option",
        sizes,
        steps=lambda threads: lines_on_threads(nest, stages, threads),
        construct=lambda context: size_near(sizes, ideal, context.variant),
    )
    return draft.choosing(choice)


def _threads_outside(draft: Draft, stages: list[Stage], apart: list[Axis]) -> Draft:
    """A thread takes a block of the last independent axis through all the steps."""
    last, hardware, (*whole, cut) = stages[-1].node, draft.hardware, apart
    time, lanes = last.axes[time_of(last)], hardware.lanes(last.dtype)
    share = ceil_div(cut.extent, ceil_div(hardware.cores, prod(axis.extent for axis in whole)))
    in_vectors = cut == [axis for axis in last.axes if axis.extent > 1][-1]
    if in_vectors:
        sizes = {min(lanes * ceil_div(share, lanes), lanes << n, cut.extent) for n in range(11)}
    else:
        sizes = {min(n, share) for n in _INTERLEAVED}
    best = sorted(sizes, reverse=True)
    if in_vectors and not all(_streams(stage, cut) for stage in stages):
        best.reverse()  # each lane reads a row of its own, and few rows stay in the cache

    name = f"{last.name}.{cut.name}"
    outer = [*(axis.name for axis in whole), f"{cut.name}.0"]
    draft = draft.choosing(
        Choice(
            name, last.name, "tile", sorted(sizes), construct=lambda c: best[c.variant % len(best)]
        )
    )
    for stage in stages:
        inner = [
            f"{cut.name}.1" if axis == cut else axis.name
            for axis in sorted(stage.node.axes, key=lambda axis: axis.extent > 1)
            if axis not in (*whole, time)
        ]
        draft = draft.then(
            Split(stage.name, cut.name, (Blank.of(name),)),
            Reorder(stage.name, (*outer, time.name, *inner)),
        )
        draft = _within_a_step(draft, stage, inner, None if in_vectors else f"{cut.name}.1")
    steps = tuple(step for stage in stages for step in marked(stage.name, outer, "parallel"))
    return _maybe_parallel(draft, stages[-1], steps, sum(map(_work, stages)) * time.extent)


def _threads_inside(draft: Draft, stages: list[Stage]) -> Draft:
    """The threads share each stage of a step, and wait for one another after it."""
    for stage in stages:
        node, hardware = stage.node, draft.hardware
        time = node.axes[time_of(node)]
        axes = sorted((axis for axis in node.axes if axis != time), key=lambda a: a.extent > 1)
        inner = [axis.name for axis in axes]
        draft = draft.then(Reorder(stage.name, (time.name, *inner)))
        if _work(stage) >= SHARED_WORK and axes and not node.reducer:
            grain = hardware.lanes(node.dtype) * 16
            if prod(axis.extent for axis in axes[:-1]) < hardware.cores:
                stretch = ceil_div(axes[-1].extent, grain * hardware.cores) * grain
                draft = draft.then(Split(stage.name, inner[-1], (stretch,)))
                inner[-1:] = f"{inner[-1]}.0", f"{inner[-1]}.1"
        draft = _within_a_step(draft, stage, inner, None)
        after = draft.nest[stage.name].loops[1:]
        free = takewhile(lambda loop: not (loop.reduce or loop.annotation), after)
        if (outer := [loop.name for loop in free]) and _work(stage) >= SHARED_WORK:
            steps = marked(stage.name, outer, "parallel")
            draft = _maybe_parallel(draft, stage, steps, _work(stage) // 4)
    return draft


def _within_a_step(draft: Draft, stage: Stage, loops: list[str], lines: str | None) -> Draft:
    """Make the last of these loops a vector, and unroll `lines`. A reduction goes around both."""
    node, name = stage.node, stage.name
    unrolled = [loop for loop in loops if loop == lines and (node.reducer or loop == loops[-1])]
    draft = draft.then(*(Annotate(name, loop, "unroll") for loop in unrolled))
    if not loops or loops[-1] == lines:
        return draft
    vector = loops[-1]
    if node.reducer:
        lanes, tile = draft.hardware.lanes(node.dtype), f"{name}.lanes"
        sizes = [lanes, 2 * lanes, 4 * lanes]
        choice = Choice(tile, name, "tile", sizes, construct=lambda c: sizes[1 - c.variant % 3])
        outer = [loop for loop in loops[:-1] if loop not in unrolled]
        reduction = (axis.name for axis in node.reduce_axes)
        draft = draft.choosing(choice, *_packing(stage, vector.partition(".")[0])).then(
            Split(name, vector, (Blank.of(tile),)),
            Reorder(name, (*outer, f"{vector}.0", *reduction, *unrolled, f"{vector}.1")),
        )
        vector += ".1"
    return draft.then(Annotate(name, vector, "vectorize"))


def _packing(stage: Stage, lanes: str) -> list[Choice]:
    """Weights are read again at every step, so they may be copied into the order of the tiles."""
    node, time = stage.node, stage.node.axes[time_of(stage.node)].name

    def choice(tensor: str) -> Choice:
        pack = f"{tensor}.for.{stage.name}"
        steps = Pack(stage.name, tensor, pack), Relayout(pack, stage.name)
        return Choice(pack, stage.name, "option", (0, 1), lambda on: steps * on, lambda _: 1)

    return [
        choice(read.tensor)
        for read in dict.fromkeys(node.reads)
        if time not in variables(read) and not Pack.obstacle(node, read.tensor)
        if lanes in (axis.name for axis in Pack.axes(node, read))
    ]


def _streams(stage: Stage, axis: Axis) -> bool:
    """Whether the axis runs along the memory of all that it reads."""
    return not any(axis.name in variables(i) for read in stage.node.reads for i in read.args[:-1])


def _maybe_parallel(draft: Draft, stage: Stage, steps: Steps, work: int) -> Draft:
    if draft.hardware.cores == 1:
        return draft
    choice = Choice(
        f"{stage.name}.parallel",
        stage.name,
        "parallel",
        (0, 1),
        steps=lambda on: steps * on,
        construct=lambda _: int(work >= SHARED_WORK),
    )
    return draft.choosing(choice)
