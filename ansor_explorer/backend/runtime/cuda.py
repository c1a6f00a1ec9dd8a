"""A CUDA device, through TVM's own runtime, which launches on the default stream."""

from collections.abc import Sequence

from ...errors import Error
from ...ir.hardware import Hardware
from ..targets import cuda_compiler
from ..targets.cuda import arch_of, find, runs
from .device import WITHOUT_A_DEVICE, Tensor, TvmDevice


class Cuda(TvmDevice):
    def __init__(self, hardware: Hardware, arch: str) -> None:
        try:
            self._place = find()
            cuda_compiler.find()
        except Error as error:
            raise Error(f"CUDA code cannot run here. {error} {WITHOUT_A_DEVICE}") from error
        if not runs(self._place, arch):
            raise Error(
                f"Code for {arch} cannot run on this machine's {self._place.device_name}, which "
                f'is {arch_of(self._place)}. Use target="cuda" to tune for it.'
            )
        self._l2_bytes = hardware.l2_bytes
        self._flood: list[Tensor] = []

    def evict(self, tensors: Sequence[Tensor]) -> None:
        self._flood = self._flood or [self.allocate((self._l2_bytes,), "uint8") for _ in range(2)]
        self._flood[0].copyto(self._flood[1])
        self.synchronize()
