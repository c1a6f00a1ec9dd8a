"""What the operating system says about this machine's processor. Nothing here needs TVM."""

import ctypes
import math
import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import proclimits
import psutil

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_UNITS = {"K": 1 << 10, "M": 1 << 20}


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def usable_cores() -> int:
    """The CPUs that this process may run on, or fewer if a quota gives it less time."""
    cores = len(allowed_cpus())
    return min(cores, math.ceil(proclimits.get_cpu_limit() or cores))


def usable_bytes() -> int:
    """The memory that is free on the machine, or what a container's limit leaves if less."""
    free, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    return min(free, budget.available) if budget else free


@cache
def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return _sysctl("machdep.cpu.brand_string") or platform.machine()


@cache
def cache_sizes() -> dict[str, int]:
    """Those of `Hardware`'s cache fields that can be found out."""
    sizes: dict[str, int] = {}
    for folder in _CACHES.glob("index*"):
        with suppress(OSError, ValueError, KeyError):
            kind, level, size, line = (
                (folder / name).read_text().strip()
                for name in ("type", "level", "size", "coherency_line_size")
            )
            if kind != "Instruction" and level in ("1", "2", "3"):
                sizes[f"l{level}_bytes"] = int(size[:-1]) * _UNITS[size[-1]]
                sizes["cache_line_bytes"] = int(line)
    keys = {
        "l1_bytes": "l1dcachesize",
        "l2_bytes": "l2cachesize",
        "cache_line_bytes": "cachelinesize",
    }
    for field, key in keys.items():
        # On Apple silicon the plain keys describe the efficiency cores.
        if (answer := _sysctl(f"hw.perflevel0.{key}") or _sysctl(f"hw.{key}")).isdigit():
            sizes[field] = int(answer)
    if "l2_bytes" in sizes and (sharing := _sysctl("hw.perflevel0.cpusperl2")).isdigit():
        sizes["l2_bytes"] //= max(1, int(sharing))
    return {field: size for field, size in sizes.items() if size > 0}


def may_use_tile_registers() -> bool:
    """Ask for AMX's, as a kernel does. Linux grants them from 5.16, but not in every sandbox."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    if platform.system() != "Linux":
        return False
    return (
        ctypes.CDLL(None).syscall(*map(ctypes.c_long, (arch_prctl, request_permission, tile_data)))
        == 0
    )


def _sysctl(key: str) -> str:
    if platform.system() != "Darwin":
        return ""
    return subprocess.run(
        ["/usr/sbin/sysctl", "-n", key], capture_output=True, text=True
    ).stdout.strip()
