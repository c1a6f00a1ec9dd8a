"""What NVIDIA's driver says of the first visible GPU. No question here opens a context on it."""

import ctypes
from typing import NamedTuple

from ...errors import Error

_MODE, _MAJOR, _MINOR = 20, 75, 76  # CUDA's numbers for these attributes
_EXCLUSIVE_PROCESS = 3


class Gpu(NamedTuple):
    name: str
    uuid: str
    capability: tuple[int, int]
    cuda_version: tuple[int, int]  # the latest that its driver serves
    exclusive: bool  # one process at a time may use it
    in_use_here: bool  # by this process


def first_gpu() -> Gpu:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Error("There is no NVIDIA driver (libcuda.so.1), so no GPU to run on.") from None

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            name = ctypes.c_char_p(b"an unknown error")
            driver.cuGetErrorName(code, ctypes.byref(name))
            raise Error(
                f"NVIDIA's driver shows no usable device ({(name.value or b'').decode()}, {code}). "
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES."
            )

    def number(function: str, *arguments: int) -> int:
        call(function, ctypes.byref(answer := ctypes.c_int()), *arguments)
        return answer.value

    call("cuInit", 0)
    device, version = number("cuDeviceGet", 0), number("cuDriverGetVersion")
    mode, major, minor = (
        number("cuDeviceGetAttribute", attribute, device) for attribute in (_MODE, _MAJOR, _MINOR)
    )
    call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), device)
    call("cuDeviceGetUuid", uuid := ctypes.create_string_buffer(16), device)
    flags, active = ctypes.c_uint(), ctypes.c_int()
    call("cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(active))
    return Gpu(
        name.value.decode(errors="replace"),
        uuid.raw.hex(),
        (major, minor),
        (version // 1000, version % 1000 // 10),
        mode == _EXCLUSIVE_PROCESS,
        bool(active.value),
    )
