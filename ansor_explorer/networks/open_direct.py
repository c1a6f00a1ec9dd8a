"""A network with open sizes on this machine's processor. A new size only needs other memory."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ..backend.runtime.arrays import placed
from ..backend.runtime.outputs import LARGE
from ..backend.runtime.tasks import Loaded
from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.expr import Expr, dtype_bytes
from ..ir.formulas import formula_of, value_of
from ..ir.graph import Axis, Node
from ..ir.indices import number
from ..ir.valid_sizes import check_sizes, solved, sources
from .direct import Direct
from .parts import Parts, Slot

_RECENT_SHAPES, _RECENT_OUTPUTS = 1024, 16
_GROWTH = 1.5  # a decoder's cache is longer in every call


@dataclass(eq=False)
class _Memory:
    """It holds one tensor after another, and grows to the largest."""

    needs: set[Expr] = field(default_factory=set)  # in bytes
    size: int = -1
    tensor: Any = None


class OpenDirect(Direct):
    def __init__(self, parts: Parts, machine: Machine, tasks: Mapping[str, Loaded]) -> None:
        assert parts.script
        self._nodes = [*map(open_node, parts.example.inputs, parts.script.inputs)]
        self._sources, self._memories = sources(self._nodes), list[_Memory]()
        self._calling, self._sizes = threading.Lock(), dict[str, int]()
        self.sizes_of = lru_cache(_RECENT_SHAPES)(self._solved)
        self._shaped = lru_cache(_RECENT_OUTPUTS * len(parts.script.outputs))(super()._maker)
        super().__init__(parts, machine, tasks)

    def __call__(self, inputs: list[Any]) -> list[Any]:
        sizes, needs = self.sizes_of(*[x.shape for x in inputs])
        with self._calling:
            self._sizes = sizes
            for memory, size in zip(self._memories, needs):
                if size > memory.size:
                    memory.size = max(size, int(_GROWTH * memory.size))
                    memory.tensor = self.device.upload(placed((memory.size + 1,), np.uint8))
            return super().__call__(inputs)

    def _solved(self, *shapes: Sequence[int]) -> tuple[dict[str, int], list[int]]:
        """The sizes, and the bytes that each memory needs then."""
        named = {node.name: shape for node, shape in zip(self._nodes, shapes)}
        sizes = solved(self._nodes, self._sources, named)
        for name, graph in self._parts.tasks.items():
            try:
                check_sizes(graph, sizes) if graph.sizes else None
            except Error as error:
                raise Error(f"{error} That is in the task {name}.") from None
        known = {need: value_of(need, sizes) for need in self._needs}
        return sizes, [max(map(known.__getitem__, each.needs)) for each in self._memories]

    def _plan(self) -> None:
        for size in self._parts.sizes:
            self._place(size, lambda name=size.name: self._sizes[name])  # type: ignore[misc]
        super()._plan()
        self._needs = {need for memory in self._memories for need in memory.needs}

    def _memory(self, free: list[Any], node: Node) -> Any:
        if not free:
            self._memories.append(memory := _Memory())
            self._place(memory, lambda: memory.tensor)
            free.append(memory)
        free[-1].needs.add(number(prod(a.length for a in node.axes) * dtype_bytes(node.dtype)))
        return free.pop()

    def _maker(self, slot: Slot) -> Callable[[], Any]:
        extents, width = [*map(number, slot.shape)], dtype_bytes(slot.dtype)
        empty, dtype = self._module.empty, self._dtype(slot.dtype)

        @lru_cache(_RECENT_SHAPES)
        def shape_at(*sizes: tuple[str, int]) -> tuple[int, ...]:
            return tuple([value_of(extent, dict(sizes)) for extent in extents])

        def make() -> Any:
            if prod(shape := shape_at(*self._sizes.items())) * width < LARGE:
                return empty(shape, dtype=dtype, device="cpu")
            return self._shaped(Slot(slot.name, shape, slot.dtype))()

        return make

    def _dtype(self, name: str) -> Any:
        return np.dtype(name) if self._module is np else getattr(self._module, name)


def open_node(name: str, slot: Slot) -> Node:
    axes = (
        Axis(f"i{at}", 2 if formula_of(n) else n, formula_of(n)) for at, n in enumerate(slot.shape)
    )
    return Node(name, slot.dtype, tuple(axes))


def direct(parts: Parts, machine: Machine, tasks: Mapping[str, Loaded]) -> Direct:
    return (OpenDirect if parts.sizes else Direct)(parts, machine, tasks)
