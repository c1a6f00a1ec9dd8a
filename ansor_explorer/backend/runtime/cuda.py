"""A CUDA device, through TVM's own runtime, which launches on the default stream."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from msgspec.structs import replace

from ...errors import Error
from ...ir.hardware import Hardware
from ..targets import cuda_compiler
from .device import WITHOUT_A_DEVICE, Device, Tensor


def find() -> Any:
    """TVM's handle on the first visible device, or an error that names what is missing."""
    if tvm.get_global_func("device_api.cuda", allow_missing=True) is None:
        _load_runtime()
    if not (device := tvm.cuda(0)).exist:
        raise Error(
            "NVIDIA's driver shows no device to CUDA 13. Check nvidia-smi (the driver must be 580 "
            "or later) and CUDA_VISIBLE_DEVICES."
        )
    return device


def arch_of(device: Any) -> str:
    return f"sm_{device.compute_version.replace('.', '')}"


def runs(device: Any, arch: str) -> bool:
    """Machine code runs on its own generation, from its own minor version up."""
    own, wanted = (int(name[3:].rstrip("af")) for name in (arch_of(device), arch))
    return own // 10 == wanted // 10 and own >= wanted


def limits(device: Any, common: Hardware) -> Hardware:
    return replace(
        common,
        name=str(device.device_name),
        cores=device.multi_processor_count,
        l2_bytes=device.l2_cache_size_bytes,
        warp_size=device.warp_size,
        max_threads_per_block=device.max_threads_per_block,
        shared_bytes_per_block=device.max_shared_memory_per_block,
    )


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


def _load_runtime() -> None:
    """TVM tries on import and says nothing if it fails. Nor does it look where pip installs."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Error("There is no NVIDIA driver (libcuda.so.1), so no GPU to run on.") from None
    with suppress(ImportError, RuntimeError):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cudart")
    try:
        ctypes.CDLL(str(Path(tvm.__file__).with_name("lib") / "libtvm_runtime_cuda.so"))
    except OSError as error:
        raise Error(
            f"TVM's CUDA runtime does not load ({error}): pip install 'ansor-explorer[cuda]'."
        ) from None
