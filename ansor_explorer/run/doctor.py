"""What works on this machine. Each target is tried with a real kernel, in a worker process."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from ..backend.targets.target import check_ffi_version, resolve
from ..errors import Error
from ..measure.pool import warm_up

_PROBE = "matmul:32,32,32"


class Finding(NamedTuple):
    subject: str
    works: bool
    detail: str  # what was found, or what to do about it
    essential: bool


def examine() -> Iterator[Finding]:
    probes: list[tuple[str, Callable[[], str], bool]] = [
        ("TVM", _tvm, True),
        ("CPU search", partial(_target, "cpu"), True),
        ("explorer", _extension, False),
        ("CUDA compiler", _cuda_compiler, False),
        ("CUDA search", partial(_target, "cuda"), False),
        ("OpenCL search", partial(_target, "opencl"), False),
        (".so export", _cxx, False),
        ("ONNX models", partial(_extra, "onnx", "onnx", "onnxruntime"), False),
        ("PyTorch models", partial(_extra, "torch", "torch"), False),
    ]
    for subject, probe, essential in probes:
        try:
            yield Finding(subject, True, probe(), essential)
        except Exception as error:  # a broken installation can raise anything
            cause = error.__cause__ if isinstance(error.__cause__, Error) else error
            yield Finding(subject, False, str(cause).strip(), essential)


def _tvm() -> str:
    warm_up()
    import tvm

    check_ffi_version()
    return tvm.__version__


def _target(name: str) -> str:
    from ..measure.local import LocalMeasurer
    from ..search.guesses import first_guesses
    from ..workloads.tasks import define

    machine, (task,) = resolve(name), define(_PROBE)
    hardware = machine.hardware
    with closing(LocalMeasurer([task], machine)) as measurer:
        (outcome,) = measurer.measure(task.name, first_guesses(task.graph, hardware, 1), None, bool)
    if outcome.status != "ok":
        raise Error(f"A small kernel failed on {hardware.name}: {outcome.error}")
    units = "threads" if hardware.kind == "cpu" else "compute units"
    return f"{hardware.name}, {hardware.cores} {units}; a small kernel gave the right answer"


def _cuda_compiler() -> str:
    from ..backend.targets import cuda_compiler
    from ..backend.targets.gpu import DEFAULT_ARCH

    compiler = cuda_compiler.find()
    compiler.compile("__global__ void probe(float* x) { *x = 1; }", DEFAULT_ARCH)
    return compiler.name


def _extension() -> str:
    from jupyter_core.paths import jupyter_path

    if not any(Path(place, "ansor-explorer").is_dir() for place in jupyter_path("labextensions")):
        raise Error("JupyterLab does not find the extension. Reinstall ansor-explorer beside it.")
    return f"in JupyterLab {version('jupyterlab')}"


def _cxx() -> str:
    names = (os.environ.get("CXX", "c++"), "g++", "clang++")
    if found := next(filter(None, map(shutil.which, names)), None):
        return f"with {found}"
    raise Error("There is no C++ compiler on the PATH. Install one (on Debian, g++).")


def _extra(extra: str, *packages: str) -> str:
    try:
        return ", ".join(f"{package} {version(package)}" for package in packages)
    except PackageNotFoundError:
        raise Error(f"pip install 'ansor-explorer[{extra}]'") from None
