"""`ansor-explorer doctor --gpu`: three short searches, each checked and raced against PyTorch."""

import platform
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from tvm import relax, te

from .api import tune
from .backend.runtime.opening import open_device
from .backend.targets import cuda_compiler, cuda_driver, opencl
from .backend.targets.target import Machine, resolve
from .errors import Error, explain
from .measure.lock import machine_lock, patience
from .measure.timing import repeat, typical
from .networks.model import Network
from .run.doctor import Finding, cause_of
from .run.run import Run
from .views.units import seconds

_TOLERANCE = 1e-4  # of the output's scale
_LAP_S, _LAPS = 0.03, 5


class _Case(NamedTuple):
    name: str
    workload: Callable[[], Any]
    inputs: list[np.ndarray]
    weights: list[np.ndarray]
    formula: Callable[..., Any]  # of the inputs and the weights, for NumPy and PyTorch alike


def report(target: str | None, size: int, trials: int) -> Iterator[Finding]:
    versions = (f"{name} {version(name)}" for name in ("ansor-explorer", "apache-tvm"))
    system = f"Python {platform.python_version()}, {platform.platform()}"
    yield Finding("system", True, f"{', '.join(versions)}, {system}", True)
    machine = None
    for name in [target] if target else ["cuda", "opencl"]:
        try:
            detail = _described(candidate := resolve(name))
        except Exception as error:
            yield Finding(name, False, cause_of(error), essential=bool(target) or name != "cuda")
        else:
            yield Finding(name, True, detail, True)
            machine = candidate
            break
    if machine is None:
        return

    # All the searches come first: once this process uses the GPU, it may be shut to the workers.
    searched = []
    for case in _cases(size):
        try:
            run = tune(case.workload(), target=name, trials=trials, seed=0, progress=False)
            searched.append((case, run))
            yield _search_finding(case, run)
        except Exception as error:
            yield Finding(f"{case.name} search", False, explain(error), True)
    for case, run in reversed(searched):  # compiling a network may need workers too
        try:
            yield Finding(case.name, True, _raced(case, run, machine), True)
        except Exception as error:
            yield Finding(case.name, False, explain(error), True)


def _described(machine: Machine) -> str:
    if machine.hardware.kind != "gpu":
        raise Error('--gpu takes the target "cuda" or "opencl".')
    open_device(machine)
    device = f"{machine.hardware.name}, {machine.hardware.cores} compute units"
    if machine.config["kind"] == "opencl":
        return f"{device}, driver {opencl.find().driver_version}"
    gpu, compiler = cuda_driver.first_gpu(), cuda_compiler.find().name
    driver = "driver for CUDA {}.{}".format(*gpu.cuda_version)
    mode = ", exclusive-process mode" * gpu.exclusive
    return f"{device}, {machine.config['arch']}, {driver}, {compiler}{mode}"


def _cases(n: int) -> list[_Case]:
    random = np.random.default_rng(0)
    a, b, first, second = random.standard_normal((4, n, n), "float32") / np.float32(n**0.25)
    bias, rows = b[0].copy(), a[: max(1, n // 8)]

    def fused() -> list[Any]:
        x, w, shift = (te.placeholder(v.shape, name=s) for v, s in zip((a, b, bias), "XWb"))
        k = te.reduce_axis((0, n), "k")
        y = te.compute((n, n), lambda i, j: te.sum(x[i, k] * w[k, j], k), "Y")
        return [x, w, shift, te.compute((n, n), lambda i, j: te.max(y[i, j] + shift[j], 0), "Z")]

    def network() -> Network:
        builder, op = relax.BlockBuilder(), relax.op
        x = relax.Var("x", relax.TensorType(rows.shape, "float32"))
        with builder.function("main", [x]):
            hidden = op.nn.relu(op.add(op.matmul(x, relax.const(first)), relax.const(bias)))
            builder.emit_func_output(op.add(op.matmul(hidden, relax.const(second)), x))
        return Network.from_relax(builder.get())

    def layer(x: Any, w: Any, shift: Any) -> Any:
        return (x @ w + shift).clip(0)

    def layers(x: Any, w: Any, shift: Any, v: Any) -> Any:
        return layer(x, w, shift) @ v + x

    return [
        _Case("product", lambda: f"matmul:{n},{n},{n}", [a, b], [], lambda x, w: x @ w),
        _Case("fused", fused, [a, b, bias], [], layer),
        _Case("network", network, [rows], [first, bias, second], layers),
    ]


def _search_finding(case: _Case, run: Run) -> Finding:
    failed = run.trials[run.trials.status != "ok"]
    detail = f"{len(run.trials) - len(failed)} of {len(run.trials)} trials right"
    for status, count in Counter(failed.status).items():
        detail += f"\n{count} {status}, such as: {failed.error[failed.status == status].iloc[0]}"
    works = len(failed) < len(run.trials) and all(failed.status.str.endswith("timeout"))
    return Finding(f"{case.name} search", works, detail, True)


def _raced(case: _Case, run: Run, machine: Machine) -> str:
    kernel = run.compile()
    wanted = case.formula(*(array.astype(float) for array in (*case.inputs, *case.weights)))
    calls: list[Callable[[], Any]] = [partial(kernel, *case.inputs)]
    error = _checked(calls[0](), wanted)
    how, rival = "from and to NumPy arrays", "PyTorch is not installed"
    with suppress(ImportError):
        import torch

        place = "cuda" if machine.config["kind"] == "cuda" and torch.cuda.is_available() else "cpu"
        torch.set_float32_matmul_precision("highest")  # our kernels use no tensor cores either
        weights = [torch.from_numpy(array).to(place) for array in case.weights]
        inputs = [torch.from_numpy(array) for array in case.inputs]
        resident = place == "cuda" and not weights  # a network takes only NumPy arrays
        if resident:
            inputs, how = [x.to(place) for x in inputs], "on tensors on the GPU"
            calls = [partial(kernel, *inputs)]
            error = max(error, _checked(torch.from_dlpack(calls[0]()).cpu().numpy(), wanted))

        def theirs() -> object:
            result = case.formula(*(x.to(place) for x in inputs), *weights)
            if not resident:
                return result.cpu()
            torch.cuda.synchronize()
            return result

        calls.append(theirs)
        rival = f"PyTorch {torch.__version__} on the {'GPU' if place == 'cuda' else 'CPU'}"
    ours_s, *theirs_s = _interleaved(calls)
    if theirs_s:
        rival = f"{rival}: {seconds(theirs_s[0])}, so ours is {theirs_s[0] / ours_s:.2f}× as fast"
    return f"error {error:.1g}; {seconds(ours_s)} a call {how}; {rival}"


def _checked(got: np.ndarray, wanted: np.ndarray) -> float:
    error = float(np.abs(got - wanted).max() / np.abs(wanted).max())
    if not error <= _TOLERANCE:
        raise Error(f"The result differs from NumPy's by {error:.2g} of its scale.")
    return error


def _interleaved(calls: list[Any]) -> list[float]:
    def sample(call: Callable[[], object], number: int) -> float:
        start = perf_counter()
        for _ in range(number):
            call()
        return (perf_counter() - start) / number

    with machine_lock(patience(5)):
        timings = [[sample(call, 1)] for call in calls]  # a first call may load a library
        for _ in range(_LAPS):
            for call, found in zip(calls, timings):
                found.append(typical(repeat(partial(sample, call), _LAP_S, min(found))))
    return [typical(found[1:]) for found in timings]
