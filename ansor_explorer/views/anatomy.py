"""What makes a program fast or slow, as a few named facts that two programs can be compared by."""

from collections.abc import Iterable, Iterator
from math import prod

from ..ir.bounds import Bounds
from ..ir.expr import Call, dtype_bytes
from ..ir.hardware import Hardware
from ..ir.nest import BLOCKS, THREADS, Loop, Nest, Stage
from ..ir.open_sizes import described, nominal
from ..model.cpu_costs import traffic
from ..model.table import tabulate
from .units import counted, digits, size

Fact = tuple[str, str, str]
"""Its name, its value and a sentence of help."""

_TRAFFIC = """Not measured: the cache lines that all stages fetch in one call. A loop reuses its \
data if one iteration fits in {}, and what fits whole stays from call to call"""
_TILE = """The results that one iteration of the innermost reduction loop updates. A tile that \
fills the SIMD registers, and no more, keeps the arithmetic units busy"""


def as_json(found: Iterable[Fact]) -> list[dict[str, str]]:
    return [{"name": name, "value": value, "help": help} for name, value, help in found]


def heaviest(nest: Nest) -> Stage:
    """The stage that does the most work in each call."""
    fixed = nest.precomputed
    return max(nest.computed, key=lambda s: (s.name not in fixed, s.node.flops, s.node.size))


def enclosing(bounds: Bounds, stage: Stage) -> list[tuple[str, Loop, int]]:
    """The listed loops around a stage's statement, outermost first, with owner and extent."""
    loops = bounds.nest.loops_of(stage.name)
    return [(owner, loop, int(n)) for owner, loop in loops if (n := bounds.extent(owner, loop)) > 1]


def recomputations(nest: Nest) -> dict[str, float]:
    """For each attached or inlined stage that does arithmetic, how many times over it is done."""
    bounds, updates = Bounds(nest), dict[str, float]()
    stages = [stage for stage in nest.stages if not stage.node.is_input]
    for stage in reversed(stages):
        if stage.has_loops:
            updates[stage.name] = prod(n for *_, n in enclosing(bounds, stage))
        else:
            reads = ((s.name, read.tensor) for s in stages for read in set(s.node.reads))
            updates[stage.name] = sum(updates[s] for s, tensor in reads if tensor == stage.name)
    return {
        s.name: updates[s.name] / (s.node.size * s.node.reduce_size)
        for s in stages
        if s.node.flops or any(isinstance(part, Call) for part in s.node.walk())
        if not s.role and (s.site or not s.has_loops)
    }


def facts(nest: Nest, hardware: Hardware) -> Iterator[Fact]:
    bounds, stage = Bounds(nest), heaviest(nest)
    if sizes := nest.graph.sizes:
        help = "The kernel takes any size. Bytes, counts and the Tiles tab are those at these"
        yield "shown with", described(nominal(sizes)), help
    yield from (_on_gpu if hardware.kind == "gpu" else _on_cpu)(bounds, stage, hardware)
    yield from _reuse(bounds, stage)
    yield from _storage(bounds, stage)


def _marked(bounds: Bounds, stage: Stage, *annotations: str) -> int:
    return prod(n for _, loop, n in enclosing(bounds, stage) if loop.annotation in annotations)


def _on_cpu(bounds: Bounds, stage: Stage, hardware: Hardware) -> Iterator[Fact]:
    tasks, width = (_marked(bounds, stage, mark) for mark in ("parallel", "vectorize"))
    help = f"How the work of {stage.name} is shared out among {counted(hardware.cores, 'thread')}"
    yield "parallel", f"{tasks:,} iterations" if tasks > 1 else "no", help
    help = f"The SIMD loop of {stage.name}. A register has {hardware.lanes(stage.node.dtype)} lanes"
    yield "vector loop", f"{width} wide" if width > 1 else "none", help
    fetched = traffic(tabulate([(bounds.nest, {})])[0], hardware)
    for cache, room in ("L1", hardware.l1_bytes), ("L2", hardware.l2_bytes):
        total, help = int(fetched[cache][0].sum()), _TRAFFIC.format(size(room))
        yield f"modelled traffic into {cache}", size(total) if total else "none", help


def _on_gpu(bounds: Bounds, stage: Stage, hardware: Hardware) -> Iterator[Fact]:
    blocks, threads, virtual = (_marked(bounds, stage, *m) for m in (BLOCKS, THREADS, ["vthread"]))
    yield "grid", counted(blocks, "block"), f"Of {stage.name}'s kernel"
    yield "block", counted(threads, "thread"), f"At most {hardware.max_threads_per_block:,} here"
    yield "virtual threads", str(virtual), "Strided tiles that one thread interleaves"
    for scope, help in (
        ("shared", f"At most {size(hardware.shared_bytes_per_block)} here"),
        ("local", "For each thread; it stays in registers while it is small"),
    ):
        held = (s for s in bounds.nest.computed if s.scope == scope)
        yield f"{scope} memory", size(sum(map(bounds.buffer_bytes, held))), help


def _reuse(bounds: Bounds, stage: Stage) -> Iterator[Fact]:
    """What one iteration of the innermost reduction loop updates, and what it loads for that."""
    loops = enclosing(bounds, stage)
    reducing = [at for at, (_, loop, _) in enumerate(loops) if loop.reduce]
    if not reducing or not stage.node.reduce_axes:
        return
    outer, inner = loops[: reducing[-1] + 1], loops[reducing[-1] + 1 :]
    tile = [extent for _, _, extent in inner]
    held = size(prod(tile) * dtype_bytes(stage.node.dtype))
    yield "accumulator tile", f"{'×'.join(map(str, tile)) or 1} ({held})", _TILE
    fixed = {(owner, part) for owner, loop, _ in outer for part in loop.parts}
    operands = {read.tensor for read in bounds.nest.reads(stage.name)}
    if loads := sum(prod(s.width for s in bounds.region(t, [stage.name], fixed)) for t in operands):
        help = "How many results each element that is loaded in that iteration goes into"
        yield "updates per load", digits(prod(tile) / loads), help


def _storage(bounds: Bounds, stage: Stage) -> Iterator[Fact]:
    nest = bounds.nest
    called = [s for s in nest.computed if s.name not in nest.precomputed]
    if packed := [s.name for s in nest.computed if s.role == "pack"]:
        yield "packed", ", ".join(packed), "Operands copied into the order in which they are read"
    whole = [s for s in called if not s.site and s.name not in nest.graph.params]
    help = "Tensors that are stored whole between passes, rather than fused into their consumers"
    yield "intermediates", size(sum(map(bounds.buffer_bytes, whole))) if whole else "none", help
    iterations = prod(extent for _, _, extent in enclosing(bounds, stage))
    extra = iterations / (stage.node.size * stage.node.reduce_size) - 1
    if extra >= 0.005:
        yield "extra work", f"{extra:.0%}", f"Padding, or elements of {stage.name} computed again"
