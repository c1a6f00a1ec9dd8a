"""What the derivation rules want to know about a stage (the paper's table 1 and its predicates)."""

from functools import lru_cache

from ...ir.expr import BRANCHES, Call, Expr, Op, Read, Var, variables
from ...ir.hardware import Hardware
from ...ir.indices import affine
from ...ir.nest import Nest, Stage

MOST_PARTS, DEEPEST = 8000, 64


def is_output(nest: Nest, stage: Stage) -> bool:
    return not stage.node.is_input and stage.name in nest.graph.params


def simple_axes(stage: Stage, read: Read) -> list[int] | None:
    """The space axes that a read goes by, if each index is at most an axis plus a constant."""
    positions = {axis.name: at for at, axis in enumerate(stage.node.axes)}
    used = []
    for index in read.args:
        match affine(index)[0]:
            case ():
                pass
            case ((Var(name), 1),) if name in positions:
                used.append(positions[name])
            case _:
                return None
    return used


def inlining_obstacle(stage: Stage) -> str | None:
    """Why a stage is not "strictly inlinable": a cheap function of one element of each input."""
    if stage.node.hints.stored:
        return "all its readers must see the very same values"
    if stage.role == "operand":
        return "it brings an operand into the form that an instruction takes"
    if not stage.node.reads:
        return None
    for part in stage.node.walk():
        if isinstance(part, Op) and part.op in BRANCHES:
            return "it branches, and the branch would end up in its reader's inner loop"
        if isinstance(part, Call) and part.function == "exp":
            return "exp costs too much to compute more than once"
    for read in stage.node.reads:
        axes = simple_axes(stage, read)
        if axes is None or axes != sorted(set(axes)):
            return f"it does not read {read.tensor} element by element, in order"
    return None


def bloats(nest: Nest, stage: Stage) -> bool:
    """Whether inlining it would make a consumer too large. Each stencil of a chain triples it."""
    parts, depth = _measures(nest.body(stage.name))
    for name in nest.consumers(stage.name):
        times = sum(read.tensor == stage.name for read in nest.reads(name))
        own_parts, own_depth = _measures(nest.body(name))
        if own_parts + times * parts > MOST_PARTS or own_depth + depth > DEEPEST:
            return True
    return False


@lru_cache(maxsize=8192)
def _measures(body: Expr) -> tuple[int, int]:
    """Its parts, and how deep they nest."""
    parts, depths = zip((0, 0), *map(_measures, getattr(body, "args", ())))
    return 1 + sum(parts), 1 + max(depths)


def reused_inputs(stage: Stage) -> list[str]:
    """The tensors of which one element serves several elements of the stage."""
    space = {axis.name for axis in stage.node.axes if axis.extent > 1}
    used: dict[str, frozenset[str]] = {}
    for read in stage.node.reads:
        used[read.tensor] = used.get(read.tensor, frozenset()) | variables(read)
    return [tensor for tensor, names in used.items() if space - names]


def has_data_reuse(stage: Stage) -> bool:
    """Whether tiling pays: true of a product or a convolution, false of pooling or a row sum."""
    enough = 1 if stage.node.reduce_axes else 2
    return not stage.node.hints.const_tensor and len(reused_inputs(stage)) >= enough


def has_more_reduction_parallel(stage: Stage, hardware: Hardware) -> bool:
    space, reduction = stage.node.size, stage.node.reduce_size
    if has_data_reuse(stage):
        return reduction > 1 and space <= reduction and space <= 16 * hardware.cores
    return reduction > max(1, hardware.cores)


def matches_elementwise(nest: Nest, producer: Stage, consumer: Stage) -> bool:
    """Whether a chain of stages leads from one to the other, each reading just the same element."""
    stage = producer
    while stage.name != consumer.name:
        readers = nest.readers(stage.name)
        if len(readers) != 1 or is_output(nest, stage):
            return False
        reader = nest[readers[0]]
        if reader.node.shape != stage.node.shape:
            return False
        for read in reader.node.reads:
            pairs = ((i, Var(a.name)) for i, a in zip(read.args, reader.node.axes) if a.extent > 1)
            if read.tensor == stage.name and any(affine(i) != affine(own) for i, own in pairs):
                return False
        stage = reader
    return True


def fusible_consumer(nest: Nest, stage: Stage) -> Stage | None:
    """The one consumer, if it can take the stage's tiles as they are finished."""
    consumers = nest.consumers(stage.name)
    if len(consumers) != 1:
        return None
    consumer = nest[consumers[0]]
    both_reduce = stage.node.reduce_axes and consumer.node.reduce_axes
    free = consumer.loops == Stage.naive(consumer.node).loops and consumer.role != "pack"
    if both_reduce or consumer.scope == "shared" or consumer.node.is_recurrent or not free:
        return None
    return consumer if matches_elementwise(nest, stage, consumer) else None


def single_consumer(nest: Nest, stage: Stage) -> Stage | None:
    """The only consumer or, if there are several, the stage whose loops hold them all."""
    consumers = [nest[name] for name in nest.consumers(stage.name)]
    if len(consumers) == 1:
        return consumers[0]
    owners = {consumer.site.stage if consumer.site else consumer.name for consumer in consumers}
    return nest[owners.pop()] if len(owners) == 1 else None
