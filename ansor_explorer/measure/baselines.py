"""What a tuned program is compared with: the untuned one, and the limits of the machine."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
from msgspec.structs import replace

from ..backend.lowering.build import MAIN, build, compiled
from ..backend.lowering.lower import lower
from ..backend.lowering.matrices import in_matrices
from ..backend.lowering.statements import Allocate, For, Store
from ..backend.lowering.tir import prim_func
from ..backend.runtime.arrays import placed
from ..backend.runtime.device import Device
from ..backend.runtime.kernel import Kernel
from ..backend.targets.target import Machine
from ..ir.expr import Const, Expr, Op, Read, Var
from ..ir.graph import Axis, Graph, Node, Reducer
from ..ir.indices import linear
from ..ir.instructions import Dot, Instruction
from ..ir.narrow import cast
from ..ir.sizes import ceil_div
from .timing import repeat

_ITERATIONS_PER_S = 3e8  # a cautious guess, which decides whether to try a whole run


def is_short(graph: Graph, seconds: float) -> bool:
    """Whether the untuned program should run through in this time."""
    if any(node.is_recurrent for node in graph.nodes):  # its stages cannot be timed one by one
        return True
    return sum(map(_iterations, graph.nodes)) <= _ITERATIONS_PER_S * seconds


def _iterations(node: Node) -> int:
    return 0 if node.is_input else node.size * node.reduce_size


def extrapolated_untuned_s(graph: Graph, machine: Machine, device: Device, seconds: float) -> float:
    """Time the first rows of each heavy stage and scale up. Light stages count as free."""
    least = min(0.05, 1 / len(graph.nodes)) * sum(map(_iterations, graph.nodes))
    heavy = [node for node in graph.nodes if _iterations(node) >= least]
    estimate = 0.0
    for node in heavy:
        part = _first_rows(node, int(_ITERATIONS_PER_S * seconds / len(heavy) / 4))
        names = dict.fromkeys(read.tensor for read in node.reads)
        sources = [Node(name, graph[name].dtype, graph[name].axes) for name in names]
        alone = Graph((*sources, part), (*names, part.name), index_dtype=graph.index_dtype)
        kernel = Kernel(build(alone, lower(alone, (), machine.hardware), machine), device, {})
        # Integers may be indices, of which 0 is always valid.
        arrays = [np.full(n.shape, "float" in n.dtype, n.dtype) for n in sources]
        launch = partial(kernel, *arrays, out=np.zeros(part.shape, part.dtype))
        fastest = min(device.time(launch, 1) for _ in range(2))
        estimate += fastest * _iterations(node) / _iterations(part)
    return estimate


def _first_rows(node: Node, limit: int) -> Node:
    """The stage with its outer loops cut short. The tensors that it reads keep their strides."""
    axes = [*node.axes, *node.reduce_axes]
    for n, axis in enumerate(axes):
        inner = prod(each.extent for each in axes[n + 1 :])
        axes[n] = Axis(axis.name, min(axis.extent, max(1, limit // inner)))
    rank = len(node.axes)
    return replace(node, axes=tuple(axes[:rank]), reduce_axes=tuple(axes[rank:]))


def peak_gflops(machine: Machine, device: Device) -> float:
    launch, flops = multiply_adds(machine, device)
    return flops / _fastest_s(launch, device) / 1e9


def multiply_adds(machine: Machine, device: Device) -> tuple[Callable[[], None], int]:
    """A kernel of independent chains of multiply-adds on registers alone, and its operations."""
    threads, lanes = machine.hardware.cores, machine.hardware.lanes("float32")
    chains, length = machine.hardware.vector_registers * 3 // 4, 200_000

    held = _element("held", c=lanes, lane=1)
    stored = _element("x", t=chains * lanes, c=lanes, lane=1)

    def whole(target: Read, value: Expr) -> For:
        return For(
            "c", "unroll", chains, (For("lane", "vectorize", lanes, (Store(target, value),)),)
        )

    steps = For("step", "", length, (whole(held, _affine(held, 0.75, 1.5)),))
    memory = Allocate("held", chains * lanes, "float32", "global")
    loop = For("t", "parallel", threads, (memory, whole(held, stored), steps, whole(stored, held)))
    array = np.ones(threads * chains * lanes, "float32")
    return _launcher(loop, array, machine, device), 2 * array.size * length


def peak_gops(entry: Instruction, machine: Machine, device: Device) -> float:
    """The instruction over and over, in a large microkernel, on operands in the L1 cache."""
    hardware, laps, steps = machine.hardware, 2000, 4 if entry.most else 64
    width, vectors = hardware.lanes(entry.sums), hardware.vector_registers // 8
    rows, lanes, words = entry.most or (6, vectors * width, 1)
    kept, room = rows * lanes, (lanes + ceil_div(rows, width) * width) * words

    def whole(store: Store) -> For:
        vectors = For("j", "unroll", lanes // width, (For("lane", "vectorize", width, (store,)),))
        return For("i", "unroll", rows, (vectors,))

    held = _element("held", entry.sums, i=lanes, j=width, lane=1)
    a = _element("x", "int32", lanes * words, step=room, i=words, k=1)
    b = _element("x", "int32", step=room, k=lanes, j=width, lane=1)
    adding = Store(held, Dot(entry.name, (a, b), entry.sums, entry), Reducer.plain("+", entry.sums))
    lap = For("step", "", steps, (For("k", "unroll", words, (whole(adding),)),))
    result = Store(
        _element("x", "int32", steps * room, t=kept, i=lanes, j=width, lane=1), cast(held, "int32")
    )
    body = (
        Allocate("held", kept, entry.sums, "global"),
        whole(Store(held, Const(0, entry.sums))),
        *in_matrices((For("lap", "", laps, (lap,)),), hardware),
        whole(result),
    )
    array = placed((steps * room + hardware.cores * kept,), "int32")
    array[:] = 0
    launch = _launcher(For("t", "parallel", hardware.cores, body), array, machine, device)
    operations = 2 * hardware.cores * laps * steps * kept * words * entry.depth
    return operations / _fastest_s(launch, device) / 1e9


def bandwidth_gbs(machine: Machine, device: Device) -> float:
    """Reading and writing back an array well beyond the caches."""
    row = 4096
    rows = min(max(4 * machine.hardware.l3_bytes, 64 << 20), 256 << 20) // (4 * row)

    lanes = machine.hardware.lanes("float32")
    x = _element("x", i=row, j=lanes, lane=1)
    vector = For("lane", "vectorize", lanes, (Store(x, _affine(x, 0.5, 1.0)),))
    loop = For("i", "parallel", rows, (For("j", "", row // lanes, (vector,)),))
    array = np.zeros(rows * row, "float32")
    return 2 * array.nbytes / _fastest_s(_launcher(loop, array, machine, device), device) / 1e9


def _element(tensor: str, dtype: str = "float32", start: int = 0, **strides: int) -> Read:
    return Read(tensor, (linear([(Var(var), n) for var, n in strides.items()], start),), dtype)


def _affine(x: Read, factor: float, offset: float) -> Expr:
    product = Op("*", (x, Const(factor, x.dtype)), x.dtype)
    return Op("+", (product, Const(offset, x.dtype)), x.dtype)


def _launcher(loop: For, array: np.ndarray, machine: Machine, device: Device) -> Callable[[], None]:
    function = prim_func({"x": (array.shape, array.dtype.name)}, (loop,), machine.hardware, "int32")
    module = compiled({MAIN: function}, machine)
    device.enter()
    return partial(device.load(module, MAIN), device.upload(array))


def _fastest_s(launch: Callable[[], None], device: Device) -> float:
    return min(repeat(partial(device.time, launch), 0.03, device.time(launch, 1), fewest=3))
