"""Where kernels run. All that differs between a CPU and an accelerator is behind `Device`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np

Tensor = Any  # memory on the device, which a loaded function takes

WITHOUT_A_DEVICE = (
    "Without one, ax.sketches(workload, target=...) still gives sketches, sampled programs and "
    'their CUDA and OpenCL source, and target="cpu" searches. `ansor-explorer doctor` lists what '
    "works here."
)


class Device(ABC):
    @abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """Memory for a tensor that stays on the device."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Tensor:
        """A contiguous array on the device. The two may or may not share their memory."""

    @abstractmethod
    def download(self, tensor: Tensor, array: np.ndarray) -> None:
        """Bring the array up to date with the tensor that `upload` made of it."""

    def enter(self) -> None:  # noqa: B027
        """Get ready to launch kernels from the calling thread. Only a CPU has anything to do."""

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that launches kernels, from any thread."""
        self.enter()
        return function(*arguments)

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for every kernel launched so far."""

    @abstractmethod
    def evict(self, tensors: Sequence[Tensor]) -> None:
        """Push the tensors out of the caches."""

    def load(self, module: Any, name: str) -> Callable[..., None]:
        """The function of a built module that launches a kernel on this device's tensors."""
        return module[name]

    def call(
        self, function: Callable[..., None], arrays: Sequence[Any], written: Sequence[int]
    ) -> None:
        """Run a function on NumPy arrays and tensors, and update the arrays that it writes."""
        tensors = [self.upload(a) if isinstance(a, np.ndarray) else a for a in arrays]
        self.run(function, *tensors)
        self.synchronize()
        for position in written:
            self.download(tensors[position], arrays[position])

    @contextmanager
    def steadied(self) -> Iterator[None]:
        """While launches are timed: do what makes their timings repeatable."""
        yield

    def time(self, launch: Callable[[], object], number: int) -> float:
        """The mean seconds of `number` launches, one after another."""
        start = perf_counter()
        for _ in range(number):
            launch()
        self.synchronize()
        return (perf_counter() - start) / number


class TvmDevice(Device):
    """One with memory of its own, which TVM's runtime looks after."""

    _place: Any

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        import tvm

        return tvm.runtime.empty(shape, dtype, self._place)

    def upload(self, array: np.ndarray) -> Tensor:
        return self.allocate(array.shape, array.dtype.name).copyfrom(array)

    def download(self, tensor: Tensor, array: np.ndarray) -> None:
        array[...] = tensor.numpy()

    def synchronize(self) -> None:
        self._place.sync()
