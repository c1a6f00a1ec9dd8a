"""Random annotation on the CPU (section 4.2 of the paper).

Tile sizes are drawn first, as the sketch's own choices. Each function here then looks at one stage
and offers one more decision.
"""

from collections.abc import Sequence
from itertools import takewhile

from ...ir.expr import Const, Var
from ...ir.hardware import Hardware
from ...ir.nest import Loop, Nest, Stage
from ...ir.sizes import Blank
from ...ir.steps import Annotate, ComputeAt, Fuse, Pack, Relayout, Steps, UnrollLimit
from ..choices import Choice, Context
from . import analysis

ROOT = "root"
MAX_VECTOR = 16
UNROLL_LIMITS = {"cpu": (0, 16, 64, 512), "gpu": (0, 16, 64, 512, 1024)}


def compute_location(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """Leave a simple stage at the root, or move it into a loop of its consumer."""
    target = analysis.single_consumer(nest, stage)
    if not is_movable(nest, stage) or target is None or target.node.is_recurrent:
        return ()
    found = _locations(nest, stage, target)
    places = {place(step): step for step in found if holds_all_consumers(nest, step)}
    if not places:
        return ()
    return Choice(
        f"{stage.name}.location",
        stage.name,
        "location",
        (ROOT, *places),
        steps=lambda value: () if value == ROOT else (places[value],),
        # Ansor also draws "inline", which leaves the stage where it is.
        draw=lambda context: context.rng.choice([ROOT, ROOT, *places]),
    )


def parallel(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """Fuse outer space loops until there is work for every core, and run them in parallel."""
    around = nest.loops_around(stage.name)
    loops = fusible_outer_loops(nest, stage)
    if not loops or any(loop.annotation == "parallel" for _, loop in around):
        return ()

    def draw(context: Context) -> int:
        bounds, tasks, count = context.bounds(), 1, 0
        if any(bounds.extent(owner, loop) > 1 for owner, loop in around):
            return 0
        while count < len(loops) and tasks <= 16 * hardware.cores:
            tasks *= bounds.extent(stage.name, loops[count])
            count += 1
        return count if tasks > 1 else 0

    return Choice(
        f"{stage.name}.parallel",
        stage.name,
        "parallel",
        range(len(loops) + 1),
        steps=lambda count: marked(stage.name, [x.name for x in loops[:count]], "parallel"),
        draw=draw,
    )


def unroll(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """Give a reduction a blank unrolling limit, for `unroll_limit` to fill."""
    if not stage.node.reduce_axes or stage.unroll_limit is not None:
        return ()
    return (UnrollLimit(stage.name, Blank.of(f"{stage.name}.unroll")),)


def unroll_limit(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    if not isinstance(stage.unroll_limit, Blank):
        return ()
    return Choice(f"{stage.name}.unroll", stage.name, "unroll", UNROLL_LIMITS[hardware.kind])


def vectorize(nest: Nest, stage: Stage, hardware: Hardware) -> Choice | Steps:
    """Fuse some innermost space loops, of 16 iterations at most, into one vector."""
    loops = list(takewhile(lambda loop: is_free(nest, stage, loop), reversed(stage.loops)))
    loops = loops[:1] if stage.is_tiled else loops
    if not loops:
        return ()

    def draw(context: Context) -> int:
        lanes, count = 1, 0
        for loop in loops:
            lanes *= context.bounds().extent(stage.name, loop)
            count += lanes <= MAX_VECTOR
        return context.rng.randint(1, count - 1) if count > 1 else count

    return Choice(
        f"{stage.name}.vectorize",
        stage.name,
        "vectorize",
        range(len(loops) + 1),
        steps=lambda count: marked(stage.name, [x.name for x in loops[:count]][::-1], "vectorize"),
        draw=draw,
    )


def rewrite_layout(nest: Nest, stage: Stage, hardware: Hardware) -> Steps:
    """Store the constants that a tiled stage reads in the order in which it reads them."""
    steps: Steps = ()
    for read in dict.fromkeys(stage.node.reads if analysis.has_data_reuse(stage) else ()):
        plain = [index for index in read.args if not isinstance(index, Const)]
        if (
            read.tensor in nest.fixed
            and nest.readers(read.tensor) == (stage.name,)
            and all(isinstance(index, Var) for index in plain)
            and len(set(plain)) == len(plain)
            and not Pack.obstacle(stage.node, read.tensor)
        ):
            pack = nest.unused_name(f"{read.tensor}.pack")
            steps += (Pack(stage.name, read.tensor), Relayout(pack, stage.name))
    return steps


def is_movable(nest: Nest, stage: Stage) -> bool:
    fixed = stage.site or stage.is_tiled or stage.role == "pack" or stage.name in nest.precomputed
    reuses = analysis.has_data_reuse(stage) and stage.role != "rfactor"
    return not (fixed or reuses or stage.node.is_recurrent or analysis.is_output(nest, stage))


def is_free(nest: Nest, stage: Stage, loop: Loop) -> bool:
    """Whether this is a space loop with no mark and no stage inside it."""
    return not (loop.reduce or loop.annotation or nest.attached_at(stage.name, loop))


def fusible_outer_loops(nest: Nest, stage: Stage) -> tuple[Loop, ...]:
    count = len(list(takewhile(lambda loop: is_free(nest, stage, loop), stage.loops)))
    holding = [x for x in stage.loops[count : count + 1] if not (x.reduce or x.annotation)]
    return (*stage.loops[:count], *holding)


def fused(stage: str, loops: Sequence[str]) -> tuple[Steps, str]:
    """The steps that make one loop of these, and its name."""
    return (Fuse(stage, tuple(loops)),) if len(loops) > 1 else (), "@".join(loops)


def marked(stage: str, loops: Sequence[str], annotation: str) -> Steps:
    fuse, loop = fused(stage, loops)
    return (*fuse, Annotate(stage, loop, annotation)) if loops else ()


def place(step: ComputeAt) -> str:
    return f"{step.loop} of {step.host}"


def holds_all_consumers(nest: Nest, step: ComputeAt) -> bool:
    site = step.apply(nest)[step.stage].site
    assert site is not None
    home = nest.loops_down_to(site)
    consumers = nest.consumers(step.stage)
    return all(c == step.host or nest.loops_around(c)[: len(home)] == home for c in consumers)


def is_unit(stage: Stage, loop: Loop) -> bool:
    """Whether a loop has extent 1 whatever is decided, since its axis does."""
    axes = stage.node.axes + stage.node.reduce_axes
    units = {axis.name for axis in axes if axis.extent == 1} - set(stage.blank_axes)
    return all(part.partition(".")[0] in units for part in loop.parts)


def _locations(nest: Nest, stage: Stage, target: Stage) -> list[ComputeAt]:
    found, reducing = [], False
    for loop in target.loops:
        reducing |= loop.reduce
        if loop.annotation == "unroll" or (reducing and not (loop.reduce and target.is_tiled)):
            break
        shrunk = target.site and not loop.reduce and loop.name.endswith(".0")
        if not (shrunk or is_unit(target, loop)):
            found.append(ComputeAt(stage.name, target.name, loop.name))
            if nest.attached_at(target.name, loop):
                break
    if target.site:
        owner = nest[target.site.stage]
        for loop in takewhile(lambda loop: is_free(nest, owner, loop), owner.loops):
            if not is_unit(owner, loop):
                found.append(ComputeAt(stage.name, owner.name, loop.name))
    return found
