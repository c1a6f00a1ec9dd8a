"""CUDA's machine code in TVM's modules, made by `cuda_compiler` and never by TVM's wrappers.

With its CUDA runtime, TVM asks a global function to compile. Without, it keeps the source, for the
device to compile with fast maths. Its module then carries our cubin as text instead, which
`unpack` turns into the real thing in the object file.
"""

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from threading import RLock
from typing import Any

import tvm
import tvm_ffi

from ..targets import cuda_compiler

_COMPILE, _REWRITE = "tvm_callback_cuda_compile", "tvm_callback_cuda_postproc"
_KEPT = 40
# A saved module is its kind, its size, its format, its kernels' signatures and its code.
_CARRIED = re.compile(rb"(\x04\0{7}cuda.{8})\x04\0{7}cuda(.*?).{8}//cubin ([0-9a-f]+);", re.S)
_hooked = RLock()

recent: dict[tuple[str, str], bytes] = {}
"""By source and arch. One worker hands these to another, which then need not compile."""


def compiled_for(config: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Inside it, TVM's CUDA builds go through `cuda_compiler`."""
    if config["kind"] != "cuda":
        return nullcontext()
    arch = config["arch"]
    if tvm.get_global_func("ffi.Module.create.cuda", allow_missing=True):
        return _hook(_COMPILE, lambda source: _cubin(str(source), arch))
    return _hook(_REWRITE, lambda source, _: f"//cubin {_cubin(str(source), arch).hex()};")


def not_compiled() -> AbstractContextManager[None]:
    """Inside it, a CUDA build gives only source."""
    return _hook(_COMPILE, lambda source: b"not compiled")


def unpack(object_file: Path) -> None:
    """Rewrite the modules that carry a cubin as text. Each keeps its size, so nothing moves."""

    def sized(data: bytes) -> bytes:
        return struct.pack("<Q", len(data)) + data

    def module(found: re.Match[bytes]) -> bytes:
        start, signatures, text = found.groups()
        saved = start + sized(b"cubin") + signatures + sized(bytes.fromhex(text.decode()))
        return saved.ljust(len(found[0]), b"\0")

    if b"//cubin " in (data := object_file.read_bytes()):
        object_file.write_bytes(_CARRIED.sub(module, data))


def _cubin(source: str, arch: str) -> bytes:
    cubin = recent.pop((source, arch), None) or cuda_compiler.find().compile(source, arch).cubin
    recent[source, arch] = cubin
    for key in list(recent)[:-_KEPT]:
        del recent[key]
    return cubin


@contextmanager
def _hook(name: str, function: Callable[..., object]) -> Iterator[None]:
    with _hooked:
        usual = tvm.get_global_func(name, allow_missing=True)
        tvm.register_global_func(name, function, override=True)
        try:
            yield
        finally:
            if usual is None:
                tvm_ffi.remove_global_func(name)
            else:
                tvm.register_global_func(name, usual, override=True)
