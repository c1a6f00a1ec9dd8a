"""The paper's annotations for GPUs, with values that suit the device and can be constructed."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from ...ir.graph import Graph
from ...ir.hardware import Hardware
from ...ir.nest import Nest, Stage
from ...ir.recurrence import time_of
from ...ir.steps import Fuse, Reorder, Step, Steps
from ...ir.time_loops import apart, passes
from ..ansor import annotation, gpu_annotation
from ..ansor.gpu_annotation import count_elements, elementwise, is_unbound, on_threads
from ..choices import Choice, Context

BUSY_THREADS = 256
"""Enough threads in one block to hide the time that a load takes."""


def bind_elements_to_fill(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """Each element gets a thread, and the size of the blocks is a decision."""
    if not is_unbound(stage):
        return ()
    elements = count_elements(nest, stage)
    sizes = block_sizes(elements, hardware)
    ideal = min(BUSY_THREADS, elements // hardware.cores)
    return Choice(
        f"{stage.name}.threads",
        stage.name,
        "option",
        sizes,
        steps=lambda threads: elementwise(nest, stage, threads),
        construct=lambda context: size_near(sizes, ideal, context.variant),
    )


def untuned_steps(graph: Graph, hardware: Hardware) -> Steps:
    """The least that runs on a GPU: a kernel for each stage and a thread for each element."""
    nest, threads = Nest.naive(graph), min(BUSY_THREADS, hardware.max_threads_per_block)
    steps: Steps = ()
    for stages in passes(nest, nest.computed):
        if stages[0].node.is_recurrent:
            steps += lines_on_threads(nest, stages, threads)
        else:
            steps += elementwise(nest, stages[0], threads)
    return steps


def lines_on_threads(nest: Nest, stages: list[Stage], threads: int) -> Steps:
    """A recurrence is one kernel, in which a thread takes one independent line through time."""
    last = stages[-1].node
    names, time = apart(nest, stages[-1]), last.axes[time_of(last)].name
    lines, steps = prod(axis.extent for axis in last.axes if axis.name in names), list[Step]()
    for stage in stages:
        rest = [loop.name for loop in stage.loops if loop.name not in (*names, time)]
        fuse, loop = annotation.fused(stage.name, names)
        steps += [Reorder(stage.name, (*names, time, *rest)), *fuse]
        if not names:
            steps.append(unit := Fuse(stage.name, ()))
            loop = unit.apply(nest)[stage.name].loops[0].name
        steps += on_threads(stage.name, loop, lines, threads)
    return tuple(steps)


def block_sizes(work: int, hardware: Hardware) -> list[int]:
    """One warp, two, four and so on, as far as the device and the work go."""
    sizes = [min(hardware.warp_size, hardware.max_threads_per_block)]
    while sizes[-1] < work and 2 * sizes[-1] <= min(1024, hardware.max_threads_per_block):
        sizes.append(2 * sizes[-1])
    return sizes


def size_near(sizes: Sequence[int], ideal: int, variant: int) -> int:
    """The largest size within the ideal and, for later variants, those around it."""
    at = sum(size <= ideal for size in sizes) - 1 + (0, 1, -1, 2)[variant % 4]
    return sizes[max(0, min(at, len(sizes) - 1))]


def fetch_width(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """A constructed program fetches the widest vectors that its tiles allow."""
    choice = gpu_annotation.fetch_width(nest, stage, hardware)
    if not isinstance(choice, Choice):
        return choice
    row, widths = [axis for axis in stage.node.axes if axis.extent > 1][-1], choice.options({})

    def widest(context: Context) -> int:
        extent = context.bounds().extents[stage.name, row.name]
        return max(width for width in widths if extent % width == 0)

    return replace(choice, construct=widest)


def wide_fetch(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """So does a sample."""
    choice = fetch_width(nest, stage, hardware)
    return replace(choice, draw=choice.construct) if isinstance(choice, Choice) else choice


def unroll_limit(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    choice = annotation.unroll_limit(nest, stage, hardware)
    return replace(choice, construct=lambda _: 64) if isinstance(choice, Choice) else choice
