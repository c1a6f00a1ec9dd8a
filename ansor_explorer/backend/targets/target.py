"""From what the user calls a target to what TVM builds for and what the search reasons about."""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from numbers import Integral
from typing import Any, NamedTuple

from ...errors import Error
from ...ir.hardware import Hardware
from ...ir.instructions import BUILT_IN
from ..loading import load_tvm
from .processor import cache_sizes, may_use_tile_registers, processor_name, usable_cores

FFI_VERSION = "0.1.14.post1"
_MAX_THREADS = 4096
_TRIPLE = re.compile(r"(x86_64|i[36]86|aarch64|arm(64|v[678][al]?)?|riscv(32|64))(-|$)")


class Machine(NamedTuple):
    label: str  # under which its trials are listed
    config: dict[str, Any]  # the TVM target, as plain data
    hardware: Hardware


def resolve(target: Any = "cpu", threads: int | None = None) -> Machine:
    """`threads` overrides the target's "num-cores", and defaults to the cores that we may use."""
    check_ffi_version()
    if threads is not None:
        _check_threads(threads, "threads")
    config = _config(target)
    if config["kind"] == "llvm":
        return _cpu(config, threads)
    if config["kind"] in ("cuda", "opencl"):
        from .gpu import describe

        return Machine(config["kind"], *describe(config))
    raise Error(f'There is no search for {config["kind"]} targets. Use "cpu", "cuda" or "opencl".')


def check_ffi_version() -> None:
    if (found := version("apache-tvm-ffi")) != FFI_VERSION:
        raise Error(
            f"apache-tvm-ffi is at {found}, with which TVM crashes when it saves a module. "
            f"Run: pip install apache-tvm-ffi=={FFI_VERSION}"
        )


def tvm_target(config: Mapping[str, Any]) -> Any:
    import tvm

    if not _TRIPLE.match(triple := str(config.get("mtriple", "x86_64"))):  # or LLVM would crash
        raise Error(f"The mtriple {triple!r} is not for an x86, ARM or RISC-V processor.")
    try:
        return tvm.target.Target(dict(config))
    except (RuntimeError, TypeError, ValueError) as error:
        raise Error(f"TVM does not accept the target {dict(config)}: {error}") from None


def foreign_parts(config: Mapping[str, Any]) -> list[str]:
    """What code for this CPU target would need that this machine lacks."""
    if _architecture(config) != _architecture({}):
        return [_architecture(config)]
    return sorted(name for name in _features(config) if _host_features().get(name) is False)


def flushes_cache_lines(config: Mapping[str, Any]) -> bool:
    """Whether TVM's flush works on this CPU. On Apple silicon it is an illegal instruction."""
    from tvm.target import codegen

    on_apple = "apple" in str(config.get("mtriple") or codegen.llvm_get_system_triple())
    return _architecture(config) in (("x86_64",) if on_apple else ("x86_64", "aarch64"))


def packing_machine(machine: Machine) -> Machine:
    """Who packs the constants: the machine itself, or this one if it cannot run that one's code."""
    foreign = machine.hardware.kind == "cpu" and foreign_parts(machine.config)
    return resolve() if foreign else machine


def _config(target: Any) -> dict[str, Any]:
    tvm = load_tvm()
    if isinstance(target, str) and target in ("cpu", "llvm", "cuda", "opencl"):
        return {"kind": "llvm" if target == "cpu" else target}
    if isinstance(target, tvm.target.Target):
        return _plain(target)
    if isinstance(target, str) and target.lstrip().startswith("{"):
        try:
            target = json.loads(target)
        except ValueError as error:
            raise Error(f"The target {target} is not valid JSON: {error}") from None
    if isinstance(target, Mapping) and "kind" in target:
        config = _plain(tvm_target(target))
        if config["kind"] in ("cuda", "opencl"):  # the device knows better than TVM's defaults
            return {key: value for key, value in config.items() if key in target}
        return config
    raise Error(
        f'The target {target!r} is not known. Use "cpu", "cuda", "opencl", a TVM Target, or its '
        'dict, such as {"kind": "llvm", "mcpu": "skylake-avx512", "num-cores": 4}.'
    )


def _plain(target: Any) -> dict[str, Any]:
    config = json.loads(str(target))
    derived = ("keys", "feature.")
    return {key: v for key, v in config.items() if v != "" and not key.startswith(derived)}


def _check_threads(count: Any, name: str) -> None:
    whole = isinstance(count, Integral) and not isinstance(count, bool)
    if not (whole and 1 <= count <= _MAX_THREADS):
        raise Error(f"{name} must be a whole number from 1 to {_MAX_THREADS}, not {count!r}.")


def _cpu(config: dict[str, Any], threads: int | None) -> Machine:
    from tvm.target import codegen

    config["num-cores"] = int(threads or config.get("num-cores", usable_cores()))
    _check_threads(config["num-cores"], "num-cores")
    # TVM's level 3 unrolls further by itself: far slower to compile, and no faster to run.
    config.setdefault("opt-level", 2)
    host = str(codegen.llvm_get_system_cpu())
    native = _architecture(config) == _architecture({})
    if native and config.setdefault("mcpu", host) in (host, "native"):
        config["mcpu"] = host
        # A virtual machine may hide instructions that its processor's model has, and a processor
        # newer than LLVM has some that its model is not known for.
        model, actual = _features({"kind": "llvm", "mcpu": host}), _host_features()
        changes = [f"-{name}" for name in sorted(model) if actual.get(name) is False]
        wanted = ["avx2", "fma", "avx512f", *(n for entry in BUILT_IN for n in entry.needs)]
        changes += [f"+{n}" for n in wanted if actual.get(n) and n not in model]
        if changes:
            config["mattr"] = list(dict.fromkeys([*changes, *config.get("mattr", [])]))
    elif "mcpu" in config:
        generic = tvm_target({key: value for key, value in config.items() if key != "mcpu"})
        if config["mcpu"] not in codegen.llvm_get_cpu_archlist(generic):
            raise Error(f"LLVM knows no {_architecture(config)} processor {config['mcpu']!r}.")

    features, own = _features(config), config.get("mcpu") == host
    vector_bytes = 64 if "avx512f" in features else 32 if "avx" in features else 16
    many_registers = "avx512f" in features or _architecture(config) in ("aarch64", "riscv64")
    name = config.get("mcpu", _architecture(config))
    hardware = Hardware(
        "cpu",
        cores=config["num-cores"],
        name=processor_name() if own else name,
        vector_bytes=vector_bytes,
        vector_registers=32 if many_registers else 16,
        features=tuple(sorted(features)),
        **({} if foreign_parts(config) else cache_sizes()),
    )
    return Machine("cpu" if own else f"cpu-{name}", config, hardware)


def _architecture(config: Mapping[str, Any]) -> str:
    from tvm.target import codegen

    name = str(config.get("mtriple") or codegen.llvm_get_system_triple()).partition("-")[0]
    return "aarch64" if name == "arm64" else name


def _features(config: Mapping[str, Any]) -> set[str]:
    from tvm.target import codegen

    return set(map(str, codegen.llvm_get_cpu_features(tvm_target(config))))


@cache
def _host_features() -> dict[str, bool]:
    import tvm

    found = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    features = {str(name): bool(present) for name, present in found.items()}
    if features.get("amx-tile") and not may_use_tile_registers():
        features |= {name: False for name in features if name.startswith("amx")}
    return features
