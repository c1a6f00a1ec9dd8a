"""Containers, Windows and Apple silicon, as far as Linux can pose as them."""

import subprocess
import sys
import threading

import numpy as np
import proclimits
import psutil
import pytest
import tvm

import ansor_explorer as ax
from ansor_explorer.backend.runtime import cpu
from ansor_explorer.backend.runtime.opening import compile_kernel, open_device
from ansor_explorer.backend.targets import processor
from ansor_explorer.backend.targets.target import flushes_cache_lines, resolve
from ansor_explorer.ir.steps import Annotate
from ansor_explorer.measure import workshop
from ansor_explorer.run import doctor
from ansor_explorer.workloads.tasks import define

V2 = {
    "cpu.max": "100000 100000", "memory.max": 600 << 20, "memory.current": 100 << 20,
    "memory.stat": "inactive_file 0",
}  # fmt: skip
V1 = {
    "cpu.cfs_quota_us": 100000, "cpu.cfs_period_us": 100000, "memory.limit_in_bytes": 600 << 20,
    "memory.usage_in_bytes": 100 << 20, "memory.stat": "total_inactive_file 0",
}  # fmt: skip


@pytest.mark.skipif(sys.platform != "linux" or psutil.cpu_count() < 2, reason="needs cgroups")
@pytest.mark.parametrize(
    ("member", "mount", "files"),
    [("0::", "cgroup2 cgroup2 rw", V2), ("1:cpu,memory:", "cgroup cgroup rw,cpu,memory", V1)],
    ids=["v2", "v1"],
)
def test_the_limits_of_a_systemd_slice_size_the_threads_and_the_workers(
    member, mount, files, tmp_path, monkeypatch
):
    (tmp_path / "user.slice" / "run.scope").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "user.slice" / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"{member}/user.slice/run.scope\n")
    (tmp_path / "mounts").write_text(f"30 20 0:26 / {tmp_path} rw - {mount}\n")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mounts")
    proclimits.clear_cache()
    try:
        assert resolve().hardware.cores == 1
        assert processor.usable_bytes() == 500 << 20
        monkeypatch.setattr(workshop, "usable_cores", lambda: 8)
        assert workshop._worker_count(define("matmul:8,8,8")) == 1
    finally:
        proclimits.clear_cache()


def test_windows_reads_a_run_and_is_sent_to_wsl_to_search(tmp_path):
    run = ax.tune("matmul:8,8,8", trials=1, policy="random", progress=False)
    script = f"""
import os, sys, subprocess, psutil, pandas, tvm
sys.modules["fcntl"] = sys.modules["resource"] = sys.modules["pwd"] = None
del os.fork, os.pread, os.getuid, os.killpg, os.sched_getaffinity
import concurrent.futures.thread
del os.register_at_fork
import ansor_explorer as ax
run = ax.load({str(run.path)!r})
print(run.state, len(run.trials), "for " in str(run.best), "prim_func" in run.best.source("tir"))
try:
    ax.tune("matmul:8,8,8")
except ax.Error as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "finished 1 True True",
        "Measuring needs Linux or macOS. On Windows, use WSL.",
    ], done.stderr


def test_apple_silicon_evicts_without_the_instruction_that_it_forbids(monkeypatch):
    triples = "arm64-apple-darwin", "aarch64-linux-gnu", "riscv64-linux-gnu"
    assert [flushes_cache_lines({"mtriple": each}) for each in triples] == [False, True, False]
    monkeypatch.setattr("ansor_explorer.backend.runtime.opening.flushes_cache_lines", lambda _: 0)
    device = open_device(resolve())
    monkeypatch.setattr(tvm, "get_global_func", pytest.fail)
    device.evict([device.allocate((4,), "float32")])
    assert device._flood[1, -1] == 254


def test_apple_silicon_is_tuned_for_the_caches_of_its_performance_cores(monkeypatch):
    m1 = {
        "hw.l1dcachesize": 64 << 10, "hw.l2cachesize": 4 << 20, "hw.cachelinesize": 128,
        "hw.perflevel0.l1dcachesize": 128 << 10, "hw.perflevel0.l2cachesize": 12 << 20,
        "hw.perflevel0.cpusperl2": 4,
    }  # fmt: skip
    monkeypatch.setattr(processor, "_sysctl", lambda key: str(m1.get(key, "")))
    sizes = processor.cache_sizes.__wrapped__()
    assert (sizes["l1_bytes"], sizes["l2_bytes"]) == (128 << 10, 3 << 20)


def test_the_doctor_tells_a_mac_that_xgboost_needs_libomp(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ax.Error, match="brew install libomp"):
        doctor._xgboost()


def test_short_lived_threads_that_call_a_kernel_leave_no_threads_behind(monkeypatch):
    graph, ones, sums = define("matmul:8,8,8")[0].graph, np.ones((8, 8), "float32"), []
    steps = (Annotate("C", graph["C"].axes[0].name, "parallel"),)
    kernel = compile_kernel(graph, steps, resolve("cpu", 2))
    monkeypatch.setattr(cpu, "_YOUNG_S", 600)  # however slow this machine is
    monkeypatch.setattr(cpu, "_deputies", cpu.ThreadPoolExecutor(1))
    counts = []
    for _ in range(40):
        (thread := threading.Thread(target=lambda: sums.append(kernel(ones, ones).sum()))).start()
        thread.join()
        counts.append(psutil.Process().num_threads())
    assert sums == [512] * 40 and min(counts[-10:]) <= counts[0] + 4
