"""The machine code of programs, kept in the cache as shared libraries."""

import hashlib
import os
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec
import tvm_ffi

from ..backend.runtime.tasks import Loaded, load_runtime
from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.graph import Graph
from ..ir.steps import Steps
from ..journal.events import encode_steps
from .cache import Cache


class _Library(msgspec.Struct):
    name: str  # a hash of its bytes: loading a damaged one could end the process
    packed: list[tuple[list[int], str]]


def kept_library(cache: Cache, graph: Graph, steps: Steps) -> Loaded | None:
    library = cache.read("libraries", _key(graph, steps), _Library)
    with suppress(OSError, RuntimeError):
        if (
            library
            and _hash(path := cache.folder / "libraries" / f"{library.name}.so") == library.name
        ):
            load_runtime()
            return Loaded(tvm_ffi.load_module(str(path)), library.packed)
    return None


def keep_library(
    cache: Cache, graph: Graph, steps: Steps, loaded: Loaded, machine: Machine
) -> None:
    """Without a linker nothing is kept, and each process compiles the program again."""
    from ..backend.runtime.exporting import write_library

    folder = cache.folder / "libraries"
    with suppress(Error, OSError):
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            write_library(loaded.module, machine, path := Path(temporary, "task.so"), None)
            os.replace(path, folder / f"{(name := _hash(path))}.so")
        packed = [(list(shape), dtype) for shape, dtype in loaded.packed]
        cache.write("libraries", _key(graph, steps), _Library(name, packed))


def _key(graph: Graph, steps: Steps) -> tuple:
    return graph, encode_steps(steps), version("ansor-explorer")


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
