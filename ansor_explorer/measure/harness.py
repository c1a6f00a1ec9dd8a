"""One task's arrays on a device, where built programs are checked and timed."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..backend.lowering.build import MAIN, Built
from ..backend.runtime.arrays import placed
from ..backend.runtime.device import Device, Tensor
from ..backend.runtime.outputs import LARGE
from ..ir.expr import dtype_bytes
from ..ir.graph import Graph, Node
from ..ir.hardware import PAGE
from .cases import Case
from .timing import Sampler

# Where the C allocator puts a large NumPy array. Timing there gives the latency that users see,
# and the same one in every worker.
_ordinary = partial(placed, offset=16, boundary=PAGE)


class Harness:
    def __init__(
        self,
        graph: Graph,
        cases: Sequence[Case],
        device: Device,
        cold: bool,
        sizes: Sequence[int] = (),
        beside: "Harness | None" = None,
        place: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """Where sizes are open, it has one set of them, and shares constants with the others."""
        self._graph, self._device, self._cold, self._sizes = graph, device, cold, sizes
        self._outputs = {name: _output(graph[name]) for name in graph.outputs}
        self._outputs = {name: place(y) if place else y for name, y in self._outputs.items()}
        self._beside = beside
        shared = {name: beside._inputs[0][name] for name in graph.constants} if beside else {}
        self._expected = [case.expected for case in cases]
        self._blind = any(all(e[n].unchecked == 1 for e in self._expected) for n in self._outputs)
        self._special = cases[0].special
        self._inputs: list[dict[str, np.ndarray]] = [
            {n: shared[n] if n in shared else (place or _copy)(a) for n, a in case.inputs.items()}
            for case in cases
        ]
        arrays = self._inputs[0] | self._outputs
        self._tensors = {name: device.upload(array) for name, array in arrays.items()}
        self._packed: tuple[Built | None, list[Tensor]] = None, []  # for the latest program
        self._same_constants = all(  # unless they are made up, as a network's weights are
            np.array_equal(inputs[name], self._inputs[0][name])
            for inputs in self._inputs[1:]
            for name in graph.constants
        )
        self._accepted: dict[tuple[int, str], tuple[np.ndarray, float]] = {}

    @property
    def inputs(self) -> list[np.ndarray]:
        """The arrays that programs are timed on."""
        return [self._inputs[0][name] for name in self._graph.inputs]

    def check(
        self, built: Built, guard: Callable[[Sampler], Sampler]
    ) -> tuple[float, float | None]:
        """The seconds of a first run, and the output's largest error. Raises `WrongAnswer`.

        There is no error to give if some output has no finite value to compare with.
        """
        device, errors = self._device, []
        for case, (inputs, expected) in reversed([*enumerate(zip(self._inputs, self._expected))]):
            for name, output in self._outputs.items():
                expected[name].spoil(output)
            tensors = {name: device.upload(a) for name, a in (inputs | self._outputs).items()}
            seconds = guard(self.sampler(built, tensors))(1)
            for name, output in self._outputs.items():
                device.download(tensors[name], output)
                errors.append(self._error(case, name))
        return seconds, None if self._blind else max(errors)

    def _error(self, case: int, name: str) -> float:
        """Most programs round alike, and it is far quicker to compare bits than to judge them."""
        output, known = self._outputs[name], self._accepted.get((case, name))
        bits = output.view(f"u{output.itemsize}")
        if known is None or not np.array_equal(bits, known[0]):
            error = self._expected[case][name].compare(output)
            if known is None:
                self._accepted[case, name] = bits.copy(), error
            return error
        return known[1]

    def special_difference(self, built: Built, guard: Callable[[Sampler], Sampler]) -> str:
        """Where the program differs from NumPy when some inputs are NaN or infinite, if it does."""
        if not self._special:
            return ""
        inputs, changes = self._inputs[0], self._special.changes
        usual = [(name, place, inputs[name].flat[place]) for name, place, _ in changes]
        try:
            for name, place, value in changes:
                inputs[name].flat[place] = value
            tensors = {n: self._device.upload(a) for n, a in (inputs | self._outputs).items()}
            guard(self.sampler(built, tensors))(1)
        finally:
            for name, place, value in usual:
                inputs[name].flat[place] = value
        for name, output in self._outputs.items():
            self._device.download(tensors[name], output)
        return self._special.difference(self._outputs)

    def library_sampler(self, prepare: Callable[..., Callable[[], object]]) -> Sampler:
        return self.sampler_of(prepare(self.inputs))

    def sampler_of(self, launch: Callable[[], object], more: Sequence[Tensor] = ()) -> Sampler:
        """Times a call on this harness's arrays, with the caches as the user asked."""
        device, touched = self._device, [*self._tensors.values(), *more]

        def cold(number: int) -> float:
            device.evict(touched)
            return device.time(launch, 1)

        return cold if self._cold else partial(device.time, launch)

    def sampler(self, built: Built, tensors: dict[str, Tensor] | None = None) -> Sampler:
        tensors = tensors or self._tensors
        packer = self._beside or self
        if packer._packed[0] is not built or not self._same_constants:
            packer._packed = built, built.pack(self._device, tensors)
        packed = packer._packed[1]
        arguments = [*self._sizes, *(tensors[name] for name in self._graph.params), *packed]
        self._device.enter()
        return self.sampler_of(partial(self._device.load(built.module, MAIN), *arguments), packed)


def _output(node: Node) -> np.ndarray:
    """Placed as a kernel places its result."""
    large = node.size * dtype_bytes(node.dtype) >= LARGE
    return _ordinary(node.shape, node.dtype, offset=64 if large else 16)


def _copy(array: np.ndarray) -> np.ndarray:
    copy = _ordinary(array.shape, array.dtype)
    copy[...] = array
    return copy
