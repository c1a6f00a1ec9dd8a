"""The measurer on real workers, with programs that really crash, hang and miscalculate."""

import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from definitions import as_lowered
from tvm import te, tirx

from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import Error, FileError
from ansor_explorer.ir.steps import Annotate
from ansor_explorer.measure import pool, workshop
from ansor_explorer.measure.local import LocalMeasurer
from ansor_explorer.measure.options import Measure
from ansor_explorer.workloads.tasks import define

TASK = "matmul:32,32,32"


def never():
    return False


def program(fault):
    """Steps that tell the lowering below what to get wrong."""
    return (Annotate("C", fault, "unroll"),)


def measurer(task=TASK, baseline=None, **options):
    def lowering(graph, steps, hardware):
        fault = steps[0].loop
        if fault == "unschedulable":
            raise ValueError("x" * 3000)
        if fault == "slow build":
            time.sleep(60)
        a, b = (te.placeholder(graph[name].shape, name=name) for name in "AB")
        k = te.reduce_axis((0, {"wrong": 31, "slow": 2**13}.get(fault, 32)), "k")

        def element(i, j):
            term = a[i, k % 32] * b[k % 32, j]
            if call := {"crash": ("raise", 11), "hang": ("sleep", 1000)}.get(fault):
                term += tirx.call_extern("int32", *call).astype("float32")
            return te.sum(term / 2**8 if fault == "slow" else term, k)

        function = te.create_prim_func([a, b, te.compute((32, 32), element, "C")])
        if fault == "idle":
            return as_lowered(function.with_body(tirx.Evaluate(0)))
        return lower(graph, (), hardware) if fault.startswith("right") else as_lowered(function)

    tasks = define(task, baseline=baseline)
    return closing(LocalMeasurer(tasks, resolve(), Measure(**options), lowering=lowering))


def workers():
    return psutil.Process(pool.warm_up()._process.pid).children()


def test_each_bad_program_costs_one_trial_and_keeps_its_reason():
    faults = ["right", "wrong", "crash", "right 2", "hang", "idle", "unschedulable", "right 3"]
    with measurer(run_seconds=0.5) as m:
        outcomes = dict(zip(faults, m.measure(TASK, list(map(program, faults)), 1.0, never)))
    assert [outcome.status for outcome in outcomes.values()] == [
        "ok", "wrong_answer", "crash", "ok", "run_timeout", "wrong_answer", "schedule_error", "ok",
    ]  # fmt: skip
    assert all((o.latency_s is not None) == (o.status == "ok") for o in outcomes.values())
    assert "1,024 of the 1,024 checked elements of C differ" in outcomes["wrong"].error
    assert "SIGSEGV" in outcomes["crash"].error
    assert "run limit of 0.5 s" in outcomes["hang"].error
    assert "ax.Measure(run_seconds=" in outcomes["hang"].error
    assert "C[0, 0] was not written" in outcomes["idle"].error
    assert "x" * 3000 in outcomes["unschedulable"].error
    assert outcomes["right"].output_error == 0


def test_a_build_over_its_limit_names_the_limit():
    with measurer(build_seconds=0.001) as m:
        (outcome,) = m.measure(TASK, [program("right")], None, never)
    assert outcome.status == "build_timeout"
    assert "build limit of 0.001 s" in outcome.error and "build_seconds=" in outcome.error


def test_a_loser_is_run_once_and_retiming_tells_programs_apart():
    fast, slow, crash = map(program, ("right", "slow", "crash"))
    with measurer() as m:
        first, second = m.measure(TASK, [fast, slow], None, never)
        timings = m.retime(TASK, [slow, crash, fast], 0.05, never)
    assert first.spread is not None
    assert (second.status, second.spread) == ("ok", None)
    assert timings[1] is None and timings[2] < timings[0]  # it does 256 times the work


def test_later_programs_are_timed_beside_the_first_and_a_hopeless_one_is_cut_short():
    with measurer() as m:
        first, _ = m.measure(TASK, [program("right"), program("right 3")], None, never)
        programs = [*map(program, ("hang", "slow build", "right 2"))]
        hung, stuck, second = m.measure(TASK, programs, first.latency_s, never, cuts=True)
        race = m.race(TASK, [program("slow"), program("right 2")], 0.05, never)
    assert first.pace == 1 != second.pace and race.pace
    assert hung.status == "run_timeout" and "cut short after 0.5 s" in hung.error
    assert stuck.status == "build_timeout" and "as the usual build" in stuck.error
    assert race.latencies_s[1] < race.latencies_s[0]


def test_a_resumed_search_keeps_the_scale_of_the_earlier_one():
    with measurer() as m:
        m.resume(TASK, program("right"), 0.04)  # as if it had taken that long
        (same,) = m.measure(TASK, [program("right 2")], 0.04, never)
    assert same.steady_s > 10 * same.latency_s


def test_baselines_that_find_no_time_say_so():
    with measurer() as m:
        found = m.baselines(TASK, 0.1, lambda: True)
    assert [(each.name, each.latency_s) for each in found] == [("NumPy", None), ("untuned", None)]
    assert all("ended before its turn" in each.error for each in found)


@pytest.mark.parametrize("fault", ["hang", "slow build"])
def test_halting_drops_the_work_and_its_workers_and_measuring_can_go_on(fault):
    halt, before = threading.Event(), set(workers())
    with measurer(build_seconds=100, run_seconds=100, cache="cold") as m:
        list(m.measure(TASK, [program("right")], None, never))
        threading.Timer(0.7, halt.set).start()
        assert list(m.measure(TASK, [program(fault)], None, halt.is_set)) == []
        assert set(workers()) <= before
        assert [o.status for o in m.measure(TASK, [program("right")], None, never)] == ["ok"]
    assert set(workers()) <= before


def test_workers_are_replaced_after_a_number_of_jobs(monkeypatch):
    monkeypatch.setattr(workshop, "_JOBS_PER_WORKER", 1)
    with measurer() as m:
        before = set(workers())
        list(m.measure(TASK, [program("right")], None, never))
        first = set(workers()) - before
        list(m.measure(TASK, [program("right 2")], None, never))
        assert first - set(workers())


def test_a_closure_is_raced_on_the_kernels_inputs_and_its_failure_is_kept(tmp_path):
    def mine(a, b):
        np.save(tmp_path / "seen.npy", a @ b)

    with measurer(baseline=mine) as m:
        library, untuned = m.baselines(TASK, 0.1, never)
    assert (library.name, untuned.name) == ("mine", "untuned")
    assert library.latency_s > 0 and untuned.latency_s > 0
    assert np.load(tmp_path / "seen.npy").shape == (32, 32)

    with measurer(baseline=lambda a, b: 1 / 0) as m:
        library, _ = m.baselines(TASK, 0.1, never)
    assert library.latency_s is None and "ZeroDivisionError" in library.error

    lock = threading.Lock()
    with pytest.raises(Error, match="`baseline` cannot be sent to a worker"):
        measurer(baseline=lambda a, b: lock.locked())


def test_a_slow_untuned_program_is_extrapolated_and_says_so():
    with measurer("matmul:512,512,512") as m:
        library, untuned = m.baselines("matmul:512,512,512", 0.2, never)
        roofline = m.roofline(never)
    assert (library.name, untuned.name) == ("NumPy", "untuned (extrapolated)")
    assert untuned.latency_s > 0 and not untuned.at_least
    assert roofline.peak_gflops > 0 and roofline.bandwidth_gbs > 0


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_workers_end_with_their_parent_and_leave_no_files(ending):
    script = (
        "from ansor_explorer.measure import pool\n"
        "worker = pool.Worker((), lambda: False)\n"
        "print(pool.warm_up().folder, flush=True)\n"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        folder = parent.stdout.readline().strip()
        family = psutil.Process(parent.pid).children(recursive=True)
        assert len(family) == 2
        parent.kill() if ending == "kill" else parent.communicate("\n")

    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(running, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(running, family))
    assert not os.path.exists(folder)


@pytest.mark.parametrize("options", [{"run_seconds": 0}, {"build_seconds": "5"}, {"cache": "hot"}])
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(Error, match=next(iter(options))):
        Measure(**options)


def test_a_baseline_is_not_charged_for_its_slow_first_call():
    started = []

    def lazy(a, b):
        time.sleep(0 if started else 1.05)
        started.append(True)

    with measurer(baseline=lazy) as m:
        library, _ = m.baselines(TASK, 0.1, never)
    assert library.latency_s < 0.5


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limit")
def test_a_limit_on_file_sizes_is_named_as_the_cause():
    server = psutil.Process(pool.warm_up()._process.pid)
    before = server.rlimit(psutil.RLIMIT_FSIZE)
    server.rlimit(psutil.RLIMIT_FSIZE, (4096, before[1]))
    try:
        with measurer() as m, pytest.raises(FileError, match=r"File too large\. Check `ulimit -f`"):
            list(m.measure(TASK, [program("right")], None, never))
    finally:
        server.rlimit(psutil.RLIMIT_FSIZE, before)
