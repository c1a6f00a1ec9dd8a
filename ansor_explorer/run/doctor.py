"""What works on this machine. Each target is tried with a real kernel, in a worker process."""

import os
import shutil
import sys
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
        ("cost model", _xgboost, True),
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
            yield Finding(subject, False, cause_of(error), essential)


def cause_of(error: Exception) -> str:
    return str(error.__cause__ if isinstance(error.__cause__, Error) else error).strip()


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


def _xgboost() -> str:
    try:
        import xgboost
    except Exception as error:
        advice = "On macOS it needs OpenMP: brew install libomp." * (sys.platform == "darwin")
        raise Error(f"XGBoost does not load. {advice}\n{error}") from None
    return f"XGBoost {xgboost.__version__}"


def _cuda_compiler() -> str:
    from ..backend.targets import cuda_compiler
    from ..backend.targets.gpu import DEFAULT_ARCH

    cuda_compiler.check(DEFAULT_ARCH)
    return cuda_compiler.find().name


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
