"""CUDA source to machine code, with NVRTC or nvcc, and what ptxas says of it. It needs no device.

TVM's own wrappers throw that report away, and turn on fast maths, which flushes small numbers to
zero and makes division approximate.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ...errors import Error

_KERNEL = re.compile(
    r"Function properties for (\w+).*?(\d+) bytes spill stores.*?Used (\d+) registers([^\n]*)", re.S
)
_STANDARD_HEADERS = re.compile(r"#include <cuda/std/cstdint>.*?namespace std \{.*?\}", re.S)
_INTEGER_TYPES = """
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned int uint32_t;
typedef long long int64_t; typedef unsigned long long uint64_t;
"""


class Usage(NamedTuple):
    """What ptxas gave one kernel."""

    kernel: str
    registers: int  # for each thread
    shared_bytes: int
    spilled_bytes: int  # for each thread


class Compiled(NamedTuple):
    cubin: bytes
    log: str

    @property
    def usage(self) -> list[Usage]:
        found = []
        for kernel, spilled, registers, rest in _KERNEL.findall(self.log):
            shared = re.search(r"(\d+) bytes smem", rest)
            found.append(
                Usage(kernel, int(registers), int(shared[1]) if shared else 0, int(spilled))
            )
        return found


class Compiler(NamedTuple):
    name: str
    compile: Callable[[str, str], Compiled]  # from source and arch


@cache
def find() -> Compiler:
    """NVRTC, which is the quicker, unless TVM's own switch asks for nvcc."""
    prefers_nvcc = os.environ.get("TVM_CUDA_COMPILE_MODE", "").lower() == "nvcc"
    if compiler := (nvcc() if prefers_nvcc else None) or nvrtc() or nvcc():
        return compiler
    raise Error(
        "There is no CUDA compiler: pip install 'ansor-explorer[cuda]', or put nvcc on the PATH."
    )


@cache
def check(arch: str) -> None:
    """Refuse at once an architecture for which every build would fail."""
    compiler = find()
    try:
        compiler.compile('extern "C" __global__ void probe(float* x) { *x = 1; }', arch)
    except Error as error:
        raise Error(f"{compiler.name} cannot compile for {arch}. {error}") from None


def nvcc() -> Compiler | None:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    places = ["nvcc", *(str(Path(home, "bin", "nvcc")) for home in homes if home)]
    program = next(filter(None, map(shutil.which, places)), None)
    return Compiler("nvcc", partial(_with_nvcc, program)) if program else None


def nvrtc() -> Compiler | None:
    with suppress(ImportError, RuntimeError):
        from cuda.bindings import nvrtc as api
        from cuda.pathfinder import find_nvidia_header_directory

        _, major, minor = api.nvrtcVersion()
        headers = [find_nvidia_header_directory(part) for part in ("cudart", "cccl")]
        if all(headers):
            return Compiler(f"NVRTC {major}.{minor}", partial(_with_nvrtc, headers))
    return None


def _with_nvcc(program: str, source: str, arch: str) -> Compiled:
    with tempfile.TemporaryDirectory(prefix="ansor-nvcc-") as folder:
        Path(folder, "kernels.cu").write_text(source)
        command = [program, f"-arch={arch}", "-cubin", "-w", "-Xptxas=-v", "kernels.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(f"nvcc failed:\n{done.stdout}{done.stderr}")
        return Compiled(Path(folder, "kernels.cubin").read_bytes(), done.stdout + done.stderr)


def _with_nvrtc(headers: list[str], source: str, arch: str) -> Compiled:
    from cuda.bindings import nvrtc as api

    options = [f"-arch={arch}", "-default-device", "-w", "--ptxas-options=-v"]
    options += [f"-I{folder}" for folder in headers]
    if api.nvrtcVersion()[1:] >= (12, 9):  # what comes from its cache has no report
        options.append("--no-cache")
    # TVM asks for the C++ library to get a few integer types, and reading it is most of the work.
    lean = _STANDARD_HEADERS.sub(_INTEGER_TYPES, source, count=1)
    source = source if "std::" in lean else lean
    _, program = api.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, None, None)
    try:
        (status,) = api.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = bytearray(api.nvrtcGetProgramLogSize(program)[1])
        api.nvrtcGetProgramLog(program, log)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status != api.nvrtcResult.NVRTC_SUCCESS:
            raise Error(f"NVRTC failed:\n{text}")
        cubin = bytearray(api.nvrtcGetCUBINSize(program)[1])
        api.nvrtcGetCUBIN(program, cubin)
        return Compiled(bytes(cubin), text)
    finally:
        api.nvrtcDestroyProgram(program)
