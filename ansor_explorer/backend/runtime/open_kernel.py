"""A kernel with open sizes, which it reads off the arrays of each call."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from ...errors import Error
from ...ir.valid_sizes import check_sizes, solved, sources
from ..lowering.build import Built
from .device import Device
from .kernel import Kernel

_RECENT_SHAPES = 32  # each keeps the memory of its latest large results


class OpenKernel(Kernel):
    """`kernel(*inputs, out=None)`, for arrays of any sizes that agree. Nothing is built again."""

    def __init__(self, built: Built, device: Device, constants: Mapping[str, np.ndarray]) -> None:
        super().__init__(built, device, constants)
        self._takes_sizes = built.takes_sizes
        self._given = [slot[-1] for slot in self._inputs]
        self._needs_out = len(sources(self._given)) < len(built.graph.sizes)
        if self._needs_out:
            self._given += [slot[-1] for slot in self._outputs]
        self._sources = sources(self._given)
        self._at = lru_cache(_RECENT_SHAPES)(self._for_shapes)

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        given = (*inputs, *self._outs(out)) if self._needs_out else inputs
        return self._at(*[getattr(x, "shape", ()) for x in given])(*inputs, out=out)

    def _outs(self, out: Any) -> tuple[Any, ...]:
        given = tuple(out) if isinstance(out, tuple | list) else (out,)
        if out is None or len(given) != len(self._outputs):
            names = ", ".join(self._graph.outputs)
            raise Error(f"The inputs do not tell all the sizes. Give `out=` an array for {names}.")
        return given

    def _for_shapes(self, *shapes: tuple[int, ...]) -> Callable[..., Any]:
        if (count := len(shapes) - len(self._outputs) * self._needs_out) != len(self._inputs):
            raise Error(self._count_problem(count))
        named = {node.name: shape for node, shape in zip(self._given, shapes)}
        sizes = solved(self._given, self._sources, named)
        if len(sizes) < len(self._graph.sizes):
            raise Error("The shapes of this task's tensors do not tell its sizes. Use its network.")
        check_sizes(self._graph, sizes)
        kernel = Kernel.__new__(Kernel)
        vars(kernel).update(vars(self))
        kernel._arrange(sizes)
        if self._takes_sizes:
            kernel._function = partial(self._function, *(sizes[s.name] for s in self._graph.sizes))
        elif not all(sizes.values()):
            kernel._function = lambda *arrays: self._function(*map(_compact, arrays))
        return kernel.__call__


def _compact(array: Any) -> Any:
    """An empty NumPy array has strides of 0, which a library takes for a strided one's."""
    if not isinstance(array, np.ndarray) or array.size:
        return array
    strides = [array.itemsize * prod(array.shape[at + 1 :]) for at in range(array.ndim)]
    return np.lib.stride_tricks.as_strided(array, strides=strides)
