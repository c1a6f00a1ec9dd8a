"""The default policy's annotations: the paper's decisions, with values that suit the hardware.

Each choice can also be constructed, which is how the first candidates come to be good ones.
"""

from collections import defaultdict
from dataclasses import replace
from math import prod

from ...errors import StepError
from ...ir.bounds import Bounds
from ...ir.expr import Call, Op, variables
from ...ir.hardware import Hardware
from ...ir.indices import is_contiguous
from ...ir.narrow import as_one_read
from ...ir.nest import Loop, Nest, Stage
from ...ir.sizes import ceil_div
from ...ir.steps import Annotate, ComputeAt, Inline, Reorder, Split, Steps
from .. import checks
from ..ansor import analysis, annotation
from ..ansor.annotation import ROOT
from ..choices import Choice, Context
from ..space import MANY_STAGES, stage_count
from .vector_reduction import SHARED_WORK

INLINE = "inline"
FEW_READS = 16


def compute_location(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """Any loop that holds all of a stage's consumers will do. For softmax, that is the row loop."""
    consumers = nest.consumers(stage.name)
    if (
        not annotation.is_movable(nest, stage)
        or not consumers
        or stage_count(nest.graph) > MANY_STAGES
    ):
        return ()
    last = nest[consumers[-1]]
    places: dict[str, ComputeAt] = {}
    for owner, loop in nest.loops_of(last.name):
        if loop.annotation or (loop.reduce and not nest[owner].is_tiled) or loop == last.loops[-1]:
            break
        step = ComputeAt(stage.name, owner, loop.name)
        if not annotation.is_unit(nest[owner], loop) and annotation.holds_all_consumers(nest, step):
            places[annotation.place(step)] = step
    inlinable = not (stage.node.reduce_axes or stage.node.hints.stored or nest.holds_any(stage))
    inlinable = inlinable and not analysis.bloats(nest, stage)

    def construct(context: Context) -> str:
        if inlinable and _is_cheap_inline(nest, stage):
            return INLINE
        if inlinable and context.variant % 4 != 2 and _is_dear_copy(nest, stage):
            return INLINE
        fitting = (p for p in reversed(places) if _pays(nest, places[p], hardware, context))
        return ROOT if context.variant % 4 == 3 else next(fitting, ROOT)

    steps: dict[str, Steps] = {ROOT: (), INLINE: (Inline(stage.name),)} if inlinable else {ROOT: ()}
    steps |= {where: (step,) for where, step in places.items()}
    name = f"{stage.name}.location"
    return Choice(name, stage.name, "location", [*steps], steps.__getitem__, construct=construct)


def vectorize(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """Vectorise the innermost loop, however long. Lowering cuts it into the hardware's vectors."""
    real = [loop for loop in stage.loops if not annotation.is_unit(stage, loop)]
    if not real or not annotation.is_free(nest, stage, real[-1]):
        return ()
    if any(loop.annotation == "vectorize" for loop in stage.loops):
        return ()
    loop, behind = real[-1].name, stage.loops[stage.loops.index(real[-1]) + 1 :]
    if any(nest.attached_at(stage.name, unit) for unit in behind):
        return ()
    steps: Steps = (Reorder(stage.name, (*(x.name for x in behind), loop)),) if behind else ()
    if len(real) == 1 and not stage.site and not stage.tilings and stage.node.size >= SHARED_WORK:
        grain = 16 * hardware.lanes(stage.node.dtype)  # leave an outer loop for the threads
        stretch = ceil_div(stage.node.size, grain * 4 * hardware.cores) * grain
        steps, loop = (*steps, Split(stage.name, loop, (stretch,))), f"{loop}.1"
    marked = (*steps, Annotate(stage.name, loop, "vectorize"))
    return Choice(
        f"{stage.name}.vectorize",
        stage.name,
        "vectorize",
        (0, 1),
        steps=lambda value: marked if value else steps,
        draw=lambda context: int(context.rng.random() < 0.9),
        construct=lambda context: 1,
    )


def parallel(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """As in the paper, but small work stays on one thread and only outer stages are offered."""
    choice = annotation.parallel(nest, stage, hardware)
    around = nest.loops_around(stage.name)
    if not isinstance(choice, Choice) or stage.name in nest.precomputed or hardware.cores == 1:
        return ()
    if any(not annotation.is_unit(nest[owner], loop) for owner, loop in around):
        return ()
    loops = annotation.fusible_outer_loops(nest, stage)
    work = sum(s.node.size * s.node.reduce_size for s in nest.inside(stage))

    def construct(context: Context) -> int:
        if work < SHARED_WORK:
            return 0
        tasks = 1
        for count, loop in enumerate(loops, 1):
            tasks *= context.bounds().extent(stage.name, loop)
            if tasks >= 0.97 * ceil_div(tasks, hardware.cores) * hardware.cores:
                return count
        return len(loops) if tasks > 1 else 0

    return replace(choice, construct=construct)


def unroll(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """As in the paper, for the stages whose rule has not unrolled them itself."""
    marked = any(loop.annotation == "unroll" for loop in stage.loops)
    return () if marked else annotation.unroll(nest, stage, hardware)


def unroll_limit(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    choice = annotation.unroll_limit(nest, stage, hardware)
    return replace(choice, construct=lambda _: 16) if isinstance(choice, Choice) else choice


def _is_cheap_inline(nest: Nest, stage: Stage) -> bool:
    """A mere rearrangement is best left to a pack that copies anyway, or a stage with no reuse."""
    if as_one_read(nest.body(stage.name)):
        return True
    parts = list(stage.node.walk())
    branches = any(isinstance(part, Op) and part.op == "if_then_else" for part in parts)
    calls = any(isinstance(part, Call) for part in parts) and not stage.role
    consumers = [nest[name] for name in nest.consumers(stage.name)]
    once = len(consumers) == 1 and (
        consumers[0].node.size * consumers[0].node.reduce_size <= 1.1 * stage.node.size
    )
    if (
        once and len(stage.node.reads) > 1
    ):  # each of its reads would be strided if the consumer's is
        reader = consumers[0].node
        last = [axis.name for axis in reader.axes + reader.reduce_axes if axis.extent > 1][-1:]
        found = [read for read in nest.reads(reader.name) if read.tensor == stage.name]
        once = all(is_contiguous(stage.node, read, axis) for read in found for axis in last)
    return not branches and (once or (not calls and all(c.role == "pack" for c in consumers)))


def _is_dear_copy(nest: Nest, stage: Stage) -> bool:
    """True of padding whose elements are each read a few times, with one test for a whole vector.

    Its copy would then take about as long as the pooling or the depthwise convolution after it.
    """
    parts, consumers = list(stage.node.walk()), nest.consumers(stage.name)
    tests = [part.args[0] for part in parts if isinstance(part, Op) and part.op == "if_then_else"]
    if not tests or len(consumers) > 1 or any(isinstance(part, Call) for part in parts):
        return False
    lanes, reader = [a.name for a in stage.node.axes if a.extent > 1][-1:], nest[consumers[0]].node
    few = reader.reduce_size > 1 and reader.size * reader.reduce_size <= FEW_READS * stage.node.size
    return few and all(variables(test).isdisjoint(lanes) for test in tests)


def recomputation(nest: Nest, name: str, context: Context) -> tuple[int, int] | None:
    """A stage's iterations in all, and those within it at one time; None if it is not valid."""
    try:
        bounds = Bounds(nest, defaultdict(lambda: 1, context.decided))
    except StepError:
        return None
    node = nest[name].node
    inside = max(
        s.node.reduce_size * prod(bounds.extents[s.name, a.name] for a in s.node.axes)
        for s in nest.inside(nest[name])
    )
    own = prod(bounds.extents[name, axis.name] for axis in node.axes)
    around = prod(bounds.extent(*loop) for loop in nest.loops_around(name))
    return None if bounds.ragged else (around * own, inside)


def _pays(nest: Nest, step: ComputeAt, hardware: Hardware, context: Context) -> bool:
    """Whether a stage, moved here, recomputes little, keeps its vectors and leaves the threads."""
    moved = step.apply(nest)
    stage, around = moved[step.stage], moved.loops_around(step.stage)
    try:
        bounds = Bounds(moved, defaultdict(lambda: 1, context.decided))
    except StepError:
        return False

    def count(loops: list[tuple[str, Loop]]) -> int:
        return prod(bounds.extent(*loop) for loop in loops)

    own = count([(stage.name, loop) for loop in stage.loops])
    owner = nest[step.host].node
    inside = max(own, owner.size * owner.reduce_size // count(list(around)))
    root = nest[around[0][0]]
    outer = [(root.name, loop) for loop in annotation.fusible_outer_loops(nest, root)]
    threads = count([loop for loop in outer if loop in around])
    last = [axis for axis in stage.node.axes if axis.extent > 1][-1:]
    large = not stage.node.reduce_axes and stage.node.size >= owner.size
    return (
        not (large and any(bounds.extents[stage.name, axis.name] == 1 for axis in last))
        and count(list(around)) * own <= 1.35 * stage.node.size * stage.node.reduce_size
        and inside >= 8 * hardware.lanes(stage.node.dtype)
        and threads >= min(hardware.cores, count(outer))
        and not any(check(bounds, hardware) for check in checks.COMMON)
    )
