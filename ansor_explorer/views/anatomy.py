"""What makes a program fast or slow, as a few named facts that two programs can be compared by."""

from collections.abc import Iterable, Iterator
from math import prod

from ..ir import printing
from ..ir.bounds import Bounds
from ..ir.expr import dtype_bytes
from ..ir.hardware import Hardware
from ..ir.nest import BLOCKS, THREADS, Loop, Nest, Stage
from .units import counted, digits, size

Fact = tuple[str, str, str]
"""Its name, its value and a sentence of help."""


def as_json(found: Iterable[Fact]) -> list[dict[str, str]]:
    return [{"name": name, "value": value, "help": help} for name, value, help in found]


def heaviest(nest: Nest) -> Stage:
    """The stage that does the most work in each call."""
    return max(
        (stage for stage in nest.stages if stage.has_loops),
        key=lambda s: (s.name not in nest.precomputed, s.node.flops, s.node.size),
    )


def enclosing(bounds: Bounds, stage: Stage) -> list[tuple[str, Loop, int]]:
    """The listed loops around a stage's statement, outermost first, with owner and extent."""
    loops = [*bounds.nest.loops_around(stage.name), *((stage.name, loop) for loop in stage.loops)]
    sized = [(owner, loop, int(bounds.extent(owner, loop))) for owner, loop in loops]
    return [entry for entry in sized if entry[2] > 1]


def facts(nest: Nest, hardware: Hardware) -> Iterator[Fact]:
    bounds = Bounds(nest)
    stage = heaviest(nest)
    yield from (_on_gpu if hardware.kind == "gpu" else _on_cpu)(bounds, stage, hardware)
    yield from _reuse(bounds, stage)
    yield from _storage(bounds, stage)


def _marked(bounds: Bounds, stage: Stage, *annotations: str) -> int:
    return prod(n for _, loop, n in enclosing(bounds, stage) if loop.annotation in annotations)


def _on_cpu(bounds: Bounds, stage: Stage, hardware: Hardware) -> Iterator[Fact]:
    chunks = _marked(bounds, stage, "parallel")
    yield (
        "parallel",
        f"{chunks:,} chunks" if chunks > 1 else "no",
        f"How the work of {stage.name} is shared out among {counted(hardware.cores, 'thread')}",
    )
    width, lanes = _marked(bounds, stage, "vectorize"), hardware.lanes(stage.node.dtype)
    yield (
        "vector loop",
        f"{width} wide" if width > 1 else "none",
        f"The vectorised loop of {stage.name}. One register holds {lanes} elements",
    )
    for cache, room in ("L1", hardware.l1_bytes), ("L2", hardware.l2_bytes):
        yield (
            f"traffic into {cache}",
            size(_traffic(bounds, stage, room)),
            f"An estimate: the largest loop around {stage.name} whose data fits in {size(room)} "
            "fetches that data anew each time it runs",
        )


def _traffic(bounds: Bounds, stage: Stage, room: int) -> int:
    """Bytes fetched into a cache, which keeps what one turn of a loop touches if that fits."""
    runs, fetched = 1, 0
    for owner, loop, extent in enclosing(bounds, stage):
        touched = sum(printing.footprint(bounds, owner, loop).values())
        if touched <= room:
            return int(fetched or touched)
        fetched = runs * touched
        runs *= extent
    return int(fetched)


def _on_gpu(bounds: Bounds, stage: Stage, hardware: Hardware) -> Iterator[Fact]:
    yield "grid", counted(_marked(bounds, stage, *BLOCKS), "block"), f"Of {stage.name}'s kernel"
    yield (
        "block",
        counted(_marked(bounds, stage, *THREADS), "thread"),
        f"The device allows {hardware.max_threads_per_block:,}",
    )
    yield (
        "virtual threads",
        str(_marked(bounds, stage, "vthread")),
        "Strided tiles that one thread interleaves",
    )
    for scope, name, help in (
        ("shared", "shared memory", f"The device allows {size(hardware.shared_bytes_per_block)}"),
        ("local", "local memory", "For each thread; it stays in registers while it is small"),
    ):
        held = (s for s in bounds.nest.stages if s.has_loops and s.scope == scope)
        yield name, size(sum(bounds.buffer_bytes(s) for s in held)), help


def _reuse(bounds: Bounds, stage: Stage) -> Iterator[Fact]:
    """What one turn of the innermost reduction loop updates, and what it loads for that."""
    loops = enclosing(bounds, stage)
    reducing = [at for at, (_, loop, _) in enumerate(loops) if loop.reduce]
    if not reducing or not stage.node.reduce_axes:
        return
    outer, inner = loops[: reducing[-1] + 1], loops[reducing[-1] + 1 :]
    tile = [extent for _, _, extent in inner]
    yield (
        "accumulator tile",
        f"{'×'.join(map(str, tile)) or 1} ({size(prod(tile) * dtype_bytes(stage.node.dtype))})",
        "The results that one turn of the innermost reduction loop updates. A tile that fills "
        "the vector registers, and no more, keeps the arithmetic units busy",
    )
    fixed = {(owner, part) for owner, loop, _ in outer for part in loop.parts}
    operands = {read.tensor for read in bounds.nest.reads(stage.name)}
    loads = sum(prod(s.width for s in bounds.region(t, [stage.name], fixed)) for t in operands)
    if loads:
        yield (
            "updates per load",
            digits(prod(tile) / loads),
            "How many results each element that is loaded in that turn goes into",
        )


def _storage(bounds: Bounds, stage: Stage) -> Iterator[Fact]:
    nest = bounds.nest
    called = [s for s in nest.stages if s.has_loops and s.name not in nest.precomputed]
    if packed := [s.name for s in nest.stages if s.role == "pack" and s.has_loops]:
        yield "packed", ", ".join(packed), "Operands copied into the order in which they are read"
    whole = [s for s in called if not s.site and s.name not in nest.graph.params]
    yield (
        "intermediates",
        size(sum(bounds.buffer_bytes(s) for s in whole)) if whole else "none",
        "Tensors that are stored whole between passes, rather than fused into their readers",
    )
    turns = prod(extent for _, _, extent in enclosing(bounds, stage))
    extra = turns / (stage.node.size * stage.node.reduce_size) - 1
    if extra >= 0.005:
        yield "extra work", f"{extra:.0%}", f"Padding, or elements of {stage.name} computed again"
