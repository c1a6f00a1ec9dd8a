"""TVM's MetaSchedule as a peer: a search that is ended on the clock, and its fastest kernels.

    python benchmarks/metaschedule_peer.py CASE FOLDER     searches until it is ended

It has its default space, model and runner, all cores, and may lay out weights as it likes.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import numpy as np
import tvm
from tvm import s_tir, te, tirx
from tvm.s_tir import meta_schedule

from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.workloads.catalogue import parse

RECORDS, ARRIVALS = "database_tuning_record.json", "arrivals.json"


def search(case: str, seconds: float, folder: Path) -> None:
    """Fill the folder with a database, and note when each record arrived. Imports are not timed."""
    folder.mkdir(parents=True)
    threads = {"TVM_NUM_THREADS": str(resolve().hardware.cores)}
    with (folder / "output.txt").open("w") as output:
        process = subprocess.Popen(
            [sys.executable, __file__, case, folder],
            env=os.environ | threads,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    arrivals: list[float] = []
    try:
        while process.poll() is None and not (folder / "logs").exists():
            time.sleep(0.1)
        start = time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds:
            ended = process.poll()  # with 0 if it finds nothing new to measure
            if (folder / RECORDS).exists():
                count = (folder / RECORDS).read_bytes().count(b"\n")
                arrivals += [elapsed] * (count - len(arrivals))
            if ended:
                raise SystemExit(f"MetaSchedule failed: see {folder / 'output.txt'}")
            if ended is not None:
                break
            time.sleep(1)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    whole = (folder / RECORDS).read_text().splitlines(keepends=True)[: len(arrivals)]
    (folder / RECORDS).write_text("".join(whole))
    (folder / ARRIVALS).write_text(json.dumps(arrivals))


def progress(folder: Path) -> tuple[list[float], list[float]]:
    """When each record arrived, and the best latency by then."""
    records = map(json.loads, (folder / RECORDS).read_text().splitlines())
    latencies = [np.mean(run_secs) for _, (_, run_secs, *_) in records]
    return json.loads((folder / ARRIVALS).read_text()), np.minimum.accumulate(latencies).tolist()


def fastest(folder: Path, count: int) -> list[Callable[[], object]]:
    """Calls of its best kernels, on aligned tensors of the shapes that each has chosen."""
    records = meta_schedule.database.JSONDatabase(work_dir=str(folder)).get_all_tuning_records()
    rng, calls = np.random.default_rng(0), []
    for record in sorted(records, key=lambda r: np.mean([float(s) for s in r.run_secs]))[:count]:
        schedule = s_tir.Schedule(record.workload.mod)
        record.trace.apply_to_schedule(schedule, remove_postproc=False)
        shapes = [
            tuple(map(int, p.shape)) for p in _with_packed_weights(schedule.mod)["main"].params
        ]
        tensors = [tvm.runtime.tensor(rng.random(shape, "float32")) for shape in shapes]
        calls.append(partial(_build(schedule.mod, record.target, None)["main"], *tensors))
    return calls


def _with_packed_weights(module: tvm.IRModule) -> tvm.IRModule:
    return s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)


def _build(module: tvm.IRModule, target: tvm.target.Target, _: object) -> tvm.runtime.Module:
    """The default would import every tensor intrinsic within each build's time limit."""
    return tirx.build(_with_packed_weights(module), target)


def _import_x86_intrinsics_alone() -> None:
    """Those for GPUs take minutes to register."""
    package = module_from_spec(ModuleSpec("tvm.s_tir.tensor_intrin", None, is_package=True))
    package.__path__.append(str(Path(s_tir.__file__).with_name("tensor_intrin")))
    sys.modules[package.__name__] = package
    importlib.import_module(f"{package.__name__}.x86")


def _tune(case: str, folder: str) -> None:
    _import_x86_intrinsics_alone()
    entry, machine = parse(case), resolve()
    tensors, cores = entry.tensors(), machine.hardware.cores
    function = te.create_prim_func(tensors)
    if not case.startswith("matmul"):
        weights = [n for n, tensor in enumerate(tensors) if tensor.name in entry.weights]
        function = function.with_attr("layout_free_buffers", weights)
    meta_schedule.tune_tir(
        function,
        tvm.target.Target({k: v for k, v in machine.config.items() if k != "opt-level"}),
        folder,
        max_trials_global=100_000,
        builder=meta_schedule.builder.LocalBuilder(
            max_workers=cores, timeout_sec=60, f_build=_build
        ),
        num_tuning_cores=cores,
        seed=0,
    )


if __name__ == "__main__":
    _tune(*sys.argv[1:])
