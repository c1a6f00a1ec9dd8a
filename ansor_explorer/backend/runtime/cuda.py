"""A CUDA device, through TVM's own runtime, which launches on the default stream."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tvm

from ...errors import Error
from ...ir.hardware import Hardware
from ..targets import cuda_compiler
from ..targets.cuda import arch_of, find, runs
from .device import WITHOUT_A_DEVICE, Device, Tensor


class Cuda(Device):
    def __init__(self, hardware: Hardware, arch: str) -> None:
        try:
            self._device = find()
            cuda_compiler.find()
        except Error as error:
            raise Error(f"CUDA code cannot run here. {error} {WITHOUT_A_DEVICE}") from error
        if not runs(self._device, arch):
            raise Error(
                f"Code for {arch} cannot run on this machine's {self._device.device_name}, which "
                f'is {arch_of(self._device)}. Use target="cuda" to tune for it.'
            )
        self._l2_bytes = hardware.l2_bytes
        self._flood: list[Tensor] = []

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return tvm.runtime.empty(shape, dtype, self._device)

    def upload(self, array: np.ndarray) -> Tensor:
        return self.allocate(array.shape, array.dtype.name).copyfrom(array)

    def download(self, tensor: Tensor, array: np.ndarray) -> None:
        array[...] = tensor.numpy()

    def enter(self) -> None:
        """A built function selects the device of its arguments."""

    def synchronize(self) -> None:
        self._device.sync()

    def evict(self, tensors: Sequence[Tensor]) -> None:
        self._flood = self._flood or [self.allocate((self._l2_bytes,), "uint8") for _ in range(2)]
        self._flood[0].copyto(self._flood[1])
        self.synchronize()
