"""What really happens to a search: its script ends, it is interrupted or killed, the disk fills."""

import random
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import psutil
import pytest
from waiting import still_running, trials_in, until

import ansor_explorer as ax
from ansor_explorer.measure import pool


@contextmanager
def script(text, path):
    """A Python script with no `__main__` guard, in which `ax` and `path` are defined."""
    file = path.with_suffix(".py")
    file.write_text(f"import ansor_explorer as ax\npath = {str(path)!r}\n{text}")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, file], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def test_a_script_that_never_cleans_up_exits_and_leaves_no_children(tmp_path):
    text = (
        "ax.tune('matmul:32,32,32', trials=8, path=path)\n"
        "ax.explore('matmul:32,32,32', trials=500, path=path)\n"
    )
    with script(text, path := tmp_path / "run.ansor") as process:
        until(lambda: trials_in(path))
        workers = descendants(process)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors) == (0, False)
    assert "100%" in errors and len(errors.splitlines()) < 20
    assert workers
    until(lambda: not still_running(workers), seconds=5)
    assert ax.load(path)._state.events[-1].state == "stopped"


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.timeout(900)
def test_kills_lose_no_finished_trial_and_leave_no_process(tmp_path, kills):
    text = (
        "run, told = ax.explore('matmul:96,96,96', trials=5000, path=path).run, -1\n"
        "while run.wait(0.01).state == 'running':\n"
        "    if told != (told := len(run._state.trials)):\n"
        "        print(told, flush=True)\n"
    )
    path, chance, kept = tmp_path / "run.ansor", random.Random(0), []
    for kill in range(kills):
        with script(text, path) as process:
            told = int(process.stdout.readline())
            assert told >= len(kept)
            while kill % 4 != 3 and told == len(kept):  # some die before their first trial
                told = int(process.stdout.readline())
            time.sleep(chance.uniform(0, 1.5))
            workers = descendants(process)
            process.send_signal(signal.SIGKILL)
            told = max([told, *map(int, process.stdout)])
        assert workers
        until(lambda workers=workers: not still_running(workers), seconds=5)
        run = ax.load(path)
        steps = [program.steps for program in run.trials.program]
        assert run.state == "stopped"
        assert steps[: len(kept)] == kept and len(set(steps)) == len(steps) >= told
        kept = steps


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_memory_levels_off_over_a_long_search():
    run, this = ax.explore("matmul:48,48,48", trials=1000, seed=0).run, psutil.Process()
    peaks = defaultdict(lambda: [0, 0])  # of this process and its workers, by hundreds of trials
    while run.wait(0.5).state == "running":
        with suppress(psutil.NoSuchProcess):
            workers = max(child.memory_info().rss for child in this.children(recursive=True))
            peak = peaks[len(run.trials) // 100]
            peak[:] = map(max, peak, (this.memory_info().rss, workers))
    for early, late in zip(peaks[4], peaks[9]):
        assert 0 < late < early + (100 << 20)


def test_a_full_disk_stops_the_search_with_a_clear_message_and_an_intact_file(
    pretend, tmp_path, small_disk
):
    path = tmp_path / "run.ansor"
    pool.warm_up()  # or the workers of later tests would inherit the limit
    with small_disk(60_000), pytest.raises(ax.Error, match=r"run\.ansor: the disk is full"):
        ax.tune("matmul:64,64,64", trials=5000, path=path, progress=False)
    run = ax.load(path)
    assert path.read_bytes().endswith(b"}\n") and not run._state.notes
    assert 0 < len(run.trials) < 100
    again = ax.tune("matmul:64,64,64", trials=3, path=path, progress=False)
    assert len(again.trials) == len(run.trials) + 3


def test_a_file_that_another_process_is_writing_is_refused(tmp_path):
    text = (
        "from ansor_explorer.journal.file import Writer\n"
        "import pathlib, time\n"
        "writer = Writer(pathlib.Path(path))\n"
        "print(flush=True)\n"
        "time.sleep(60)\n"
    )
    with script(text, path := tmp_path / "run.ansor") as process:
        process.stdout.readline()
        with pytest.raises(ax.Error, match="Another search is writing"):
            ax.tune("matmul:8,8,8", trials=1, path=path)


@pytest.mark.parametrize(("limit", "status"), [("run", "run_timeout"), ("build", "build_timeout")])
def test_when_every_trial_times_out_the_error_names_the_limit_to_raise(tmp_path, limit, status):
    measure, path = ax.Measure(**{f"{limit}_seconds": 1e-5}), tmp_path / "run.ansor"
    with pytest.raises(ax.Error, match=rf"Measure\({limit}_seconds="):
        ax.tune("matmul:256,256,256", trials=2, measure=measure, path=path, progress=False)
    assert list(ax.load(path).trials.status) == [status] * 2
