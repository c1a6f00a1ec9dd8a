"""Who waits for whom on a shared machine."""

import os
import pwd
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ansor_explorer.measure import lock
from ansor_explorer.measure.lock import machine_lock, patience


def is_free(device=""):
    with machine_lock(lambda: False, device) as granted:
        return granted


@pytest.fixture
def holder():
    script = "from ansor_explorer.measure.lock import *\nwith machine_lock(): print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", script], **pipes) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_two_gpus_do_not_take_turns_but_each_does_with_the_processor():
    with machine_lock(device="first"):
        assert (is_free("second"), is_free("first"), is_free()) == (True, False, False)
    with machine_lock():
        assert not is_free("first")
    assert is_free()


def test_searches_on_cores_of_their_own_share_only_a_gpu(monkeypatch):
    monkeypatch.setattr(lock, "allowed_cpus", lambda: [0, 1])
    with machine_lock(device="first"):
        monkeypatch.setattr(lock, "allowed_cpus", lambda: [2, 3])
        assert (is_free(), is_free("first")) == (True, False)
        monkeypatch.setattr(lock, "allowed_cpus", lambda: [1, 2])
        assert not is_free()


def test_a_holder_is_named_and_is_passed_once_it_is_stopped(holder, monkeypatch):
    named = []
    with machine_lock(lambda: False, waiting_for=named.append) as granted:
        assert not granted
    assert named == [f"process {holder.pid} of {pwd.getpwuid(os.getuid()).pw_name}"]
    holder.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(lock, "_SILENT_S", 0.3)
    with machine_lock(patience(60)) as granted:
        assert granted


def test_a_holder_at_work_keeps_its_claim_and_a_killed_one_loses_it_at_once(holder):
    (claim,) = Path(f"{lock.lock_path()}.claims").iterdir()
    os.utime(claim, (0, 0))
    while claim.stat().st_mtime == 0:
        time.sleep(0.01)
    assert not is_free()
    holder.kill()
    holder.wait()
    assert is_free()
    os.utime(claim, (0, 0))
    assert is_free() and not claim.exists()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv(lock.LOCK_VARIABLE, str(tmp_path / "lock"))
