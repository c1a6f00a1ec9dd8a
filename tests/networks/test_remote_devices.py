"""Measuring through a real tracker and real servers, all on 127.0.0.1."""

import os
import socket
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest
import tvm
from ports import free_port

import ansor_explorer as ax
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.measure import remote
from ansor_explorer.measure.cases import make_cases
from ansor_explorer.measure.harness import Harness
from ansor_explorer.measure.remote_jobs import RemoteBench, _keys, _RemoteDevice
from ansor_explorer.workloads.tasks import define

pytest.importorskip("tornado")

HOST = "127.0.0.1"


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


class Service:
    """One of TVM's commands, as the manual starts it."""

    def __init__(self, module, log, *arguments):
        self.port, self.log = free_port(), log
        where = ["--host", HOST, "--port", str(self.port), "--port-end", str(self.port + 1)]
        # TVM imports PyTorch wherever it can, which takes seconds.
        (log.parent / "torch.py").write_text("raise ImportError")
        environment = os.environ | {"PYTHONPATH": str(log.parent)}
        with log.open("w") as file:
            command = [sys.executable, "-m", f"tvm.exec.{module}", *where, *arguments]
            self.process = subprocess.Popen(command, stdout=file, stderr=file, env=environment)

    def count(self, text):
        return self.log.read_text().count(text)

    def end(self):
        if self.process.poll() is None:
            ours = psutil.Process(self.process.pid)
            for process in [ours, *ours.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    from tvm import rpc

    folder = tmp_path_factory.mktemp("pool")
    tracker = Service("rpc_tracker", folder / "tracker.log")
    address, servers = f"{HOST}:{tracker.port}", []
    try:
        joining = "--tracker", address, "--key", "board"
        servers += [Service("rpc_server", folder / f"{n}.log", *joining) for n in range(2)]
        wait_until(lambda: tracker.count("bind to"))
        client = rpc.connect_tracker(HOST, tracker.port)
        wait_until(lambda: len(client.summary()["server_info"]) == 2)
        yield address, servers
    finally:
        for service in [*servers, tracker]:
            service.end()


def test_a_search_uses_both_servers_and_loses_no_trial_when_one_ends(pool):
    address, (doomed, survivor) = pool
    weights = np.random.default_rng(0).standard_normal((16, 32), "float32")
    measure = ax.Measure(tracker=address, key="board")
    run = ax.tune(
        "matmul:8,32,16", constants={"B": weights}, trials=4, measure=measure, progress=False
    )
    assert doomed.count("load_module") and survivor.count("load_module")

    sessions = doomed.count("start serving")
    run.resume(trials=6)
    wait_until(lambda: doomed.count("start serving") > sessions)
    doomed.end()  # in the middle of a session
    run.wait()

    assert run.state == "finished"
    assert list(run.trials.status) == ["ok"] * 10
    assert run.trials.confirmed_s.notna().any()
    a = np.ones((8, 16), "float32")
    np.testing.assert_allclose(run.compile()(a), a @ weights, atol=1e-5)


def test_an_unknown_key_is_named_with_the_known_ones(pool, monkeypatch):
    monkeypatch.setattr(remote, "WAIT_S", 0.1)
    with pytest.raises(ax.Error, match=r"no device with the key phone\. Its keys are: board"):
        ax.tune("matmul:8,8,8", measure=ax.Measure(tracker=pool[0], key="phone"), progress=False)


def test_a_tracker_that_is_not_there_is_named_at_once():
    with socket.socket() as silent:  # ours, and not listening
        silent.bind((HOST, 0))
        measure = ax.Measure(tracker=f"{HOST}:{silent.getsockname()[1]}", key="board")
        with pytest.raises(ax.Error, match=f"No tracker answers at {measure.tracker}"):
            ax.tune("matmul:8,8,8", measure=measure, progress=False)
    with pytest.raises(ax.Error, match="go together"):
        ax.Measure(key="board")
    with pytest.raises(ax.Error, match="host:port"):
        ax.Measure(tracker="9190", key="board")


def test_a_program_for_an_arm_board_is_cross_compiled_here(tmp_path):
    target = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a72", "num-cores": 4}
    [program] = ax.sketches("matmul:32,32,32", target=target)[0].sample(1, seed=0)
    bench = RemoteBench(resolve(target), ax.Measure(), None)
    outcome, built = bench.build(define("matmul:32,32,32")[0].graph, program.steps, tmp_path)
    assert outcome.status == "ok"
    with tarfile.open(built.module) as archive:
        header = archive.extractfile(archive.getmembers()[0]).read(20)
    assert (header[:4], header[18]) == (b"\x7fELF", 183)  # the number of AArch64


def test_a_cold_timing_flushes_every_array_after_the_timers_own_first_call(tmp_path):
    from tvm import rpc

    graph, machine, flushed = define("matmul:4,4,4")[0].graph, resolve(threads=1), []
    _, built = RemoteBench(machine, ax.Measure(compiler="c++"), None).build(graph, (), tmp_path)
    ones = np.ones((4, 4), "float32")
    cases = make_cases(graph, {"A": ones, "B": ones}, 0)

    def timed():
        (session := rpc.LocalSession()).upload(str(built.module))
        harness = Harness(graph, cases, _RemoteDevice(session, machine), cold=True)
        harness.sampler(replace(built, module=session.load_module(built.module.name)))(1)

    def flush(spared, *arrays):
        flushed.append([array.numpy()[0, 0] for array in arrays])

    real = tvm.get_global_func(name := "cache_flush_cpu_non_first_arg")
    tvm.register_global_func(name, flush, override=True)
    try:
        with ThreadPoolExecutor(1) as thread:  # whose pool of threads the device may size
            thread.submit(timed).result()
    finally:
        tvm.register_global_func(name, real, override=True)
    assert flushed == [[1, 1, 4]]


@pytest.mark.slow
def test_a_device_behind_a_proxy_is_found_and_used(pool, tmp_path):
    proxy = Service("rpc_proxy", tmp_path / "proxy.log", "--tracker", pool[0], "--web-port", "0")
    services = [proxy]
    try:
        wait_until(lambda: proxy.count("bind to"))
        through = "--through-proxy", "--port", str(proxy.port), "--key", "hidden"
        services.append(Service("rpc_server", tmp_path / "server.log", *through))
        wait_until(lambda: proxy.count("Handler ready"))
        measure = ax.Measure(tracker=pool[0], key="hidden", cache="cold")
        run = ax.tune("matmul:8,8,8", trials=1, measure=measure, progress=False)
        assert list(run.trials.status) == ["ok"]
    finally:
        for service in reversed(services):
            service.end()


def test_the_keys_that_a_proxy_lists_are_devices_too():
    names = "server:board", "server:proxy[phone,tablet]", "server:proxy"
    assert [*map(_keys, names)] == [["board"], ["phone", "tablet"], ["proxy"]]
