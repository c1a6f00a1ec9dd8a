"""The documented names, on real searches."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tvm
from click.testing import CliRunner
from numpy.testing import assert_allclose
from tvm import te

import ansor_explorer as ax
from ansor_explorer.cli import main
from ansor_explorer.search.measurer import Outcome

rng = np.random.default_rng(0)
A, B = rng.random((32, 64), np.float32), rng.random((64, 48), np.float32)


def test_importing_the_package_and_opening_a_run_load_nothing_heavy(tuned):
    script = (
        "import sys, ansor_explorer as ax\n"
        "heavy = {'tvm', 'pandas', 'xgboost', 'ipywidgets'}\n"
        "assert not (heavy | {'numpy'}) & sys.modules.keys()\n"
        "print(ax.load(sys.argv[1]).best)\n"
        "assert not heavy & sys.modules.keys()\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tuned.path], text=True)
    assert printed == f"{tuned.best}\n"


def test_a_first_explore_returns_while_tvm_is_still_loading_but_refuses_a_bad_name_itself():
    script = (
        "import sys, ansor_explorer as ax\n"
        "try: ax.explore('matmull:8,8,8')\n"
        "except ax.Error: print('refused', 'tvm' in sys.modules)\n"
        "run = ax.explore('matmul:8,8,8', trials=2).run\n"
        "print(run.state, len(run.tasks))\n"
        "print(run.wait().state, len(ax.load(run.path).trials), run.best.task)\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "refused False\nrunning 0\nfinished 2 matmul:8,8,8\n"


def test_every_public_name_is_there():
    assert all(getattr(ax, name) for name in ax.__all__)
    assert not hasattr(ax, "no_such_name")


def test_the_best_kernel_computes_the_product(tuned):
    assert tuned.state == "finished"
    assert_allclose(tuned.compile()(A, B), A @ B, rtol=1e-5)


def test_the_table_has_a_row_for_each_trial(tuned):
    trials = tuned.trials
    assert list(trials.index) == list(range(10))
    assert set(trials.task) == {"matmul:32,48,64"}
    assert set(trials.target) == {"cpu"}
    assert (trials.latency_s.notna() == (trials.status == "ok")).all()
    assert_allclose(trials.gflops, 2 * 32 * 48 * 64 / trials.latency_s / 1e9)
    assert trials.elapsed_s.is_monotonic_increasing
    assert tuned.best == trials.program[tuned.best.trial]
    assert tuned.tasks.best_s[0] == trials.confirmed_s[tuned.best.trial]


def test_a_loaded_run_is_the_run_that_was_saved(tuned, tmp_path):
    tuned.export(tmp_path / "copy.ansor")
    for path in tuned.path, tmp_path / "copy.ansor":
        loaded = ax.load(path)
        pd.testing.assert_frame_equal(loaded.trials, tuned.trials)
        assert str(loaded) == str(tuned)
    assert loaded.best.source("asm") == tuned.best.source("asm")
    assert_allclose(loaded.compile()(A, B), A @ B, rtol=1e-5)


def test_the_summary_sets_the_best_beside_numpy_and_the_untuned_program(tuned):
    [task] = tuned.tasks.itertuples()
    assert (task.library, task.library_s > 0, task.untuned_s > 0) == ("NumPy", True, True)
    for words in "NumPy: ", "untuned: ", "spread", "thread", "warm cache":
        assert words in str(tuned)


def test_plain_llvm_means_this_cpus_own_instructions():
    [plain, own] = (
        ax.sketches("matmul:64,64,64", target=target)[0].sample(1, seed=0)[0]._machine
        for target in ("llvm", "cpu")
    )
    assert plain == own
    assert plain.config["mcpu"] != "generic"


def test_measuring_again_gives_a_time_with_its_conditions(tuned):
    timing = ax.load(tuned.path).best.measure()
    assert 0 < timing < 1
    assert (timing.threads, timing.cache) == (tuned._state.searches[0].hardware.cores, "warm")
    assert "spread" in repr(timing)


def test_a_sampled_program_can_be_read_scheduled_and_run():
    sketch = ax.sketches("matmul:32,48,64", policy="ansor")["S1"]
    assert "?" in str(sketch)
    assert sketch.sample(3, seed=1) == sketch.sample(3, seed=1)
    [program] = sketch.sample(1, seed=1)
    loops = program.loops
    assert loops.extent.prod() == 32 * 48 * 64
    assert list(loops.depth) == list(range(len(loops)))
    assert isinstance(program.schedule(), tvm.s_tir.Schedule)
    assert_allclose(program.compile()(A, B), A @ B, rtol=1e-5)


def test_an_unchecked_program_that_fails_in_a_worker_is_not_handed_over(pretend):
    pretend.outcome = lambda task, steps: Outcome("wrong_answer", error="C[0, 0] is 7")
    with pytest.raises(ax.Error, match=r"wrong answer.*C\[0, 0\] is 7"):
        ax.sketches("matmul:8,8,8")[0].sample(1)[0].compile()


def test_constants_are_bound_and_a_loaded_run_asks_for_them():
    run = ax.tune("matmul:32,48,64", trials=2, constants={"B": B}, progress=False)
    assert_allclose(run.compile()(A), A @ B, rtol=1e-5)
    with pytest.raises(ax.Error, match=r"needs B.*constants="):
        ax.load(run.path).compile()
    with pytest.raises(ax.Error, match="no constant W"):
        ax.load(run.path, constants={"W": B})
    assert_allclose(ax.load(run.path, constants={"B": 2 * B}).compile()(A), A @ B * 2, rtol=1e-5)


def test_a_long_sum_is_also_tried_in_parallel_parts_and_raced_against_the_users_call():
    x, k = te.placeholder((4, 1 << 18), name="X"), te.reduce_axis((0, 1 << 18), "k")
    sums = te.compute((4,), lambda i: te.sum(x[i, k], k), name="S")
    run = ax.tune([x, sums], trials=8, seed=0, baseline=lambda x: x.sum(1), progress=False)
    loops = pd.concat([program.loops for program in run.trials.program])
    assert ((loops.stage == "S.rf") & (loops.annotation == "parallel")).any()
    assert run.tasks.library_s[0] > 0


def test_an_exported_library_runs_with_tvm_alone(tuned, tmp_path):
    tuned.export(tmp_path / "mm.so")
    tensors = [tvm.runtime.tensor(array) for array in (A, B, np.zeros((32, 48), np.float32))]
    tvm.runtime.load_module(str(tmp_path / "mm.so"))["main"](*tensors)
    assert_allclose(tensors[2].numpy(), A @ B, rtol=1e-5)


def test_text_in_a_csv_file_is_never_a_formula(pretend, tmp_path):
    errors = ["=HYPERLINK(1)", " +1", "@SUM(A1)", "-2", "fine\r=1"]
    outcomes = iter([Outcome("ok", 0.5), *(Outcome("crash", error=error) for error in errors)])
    pretend.outcome = lambda task, steps: next(outcomes, Outcome("ok", 0.5))
    ax.tune("matmul:64,64,64", trials=6, progress=False).export(tmp_path / "trials.csv")
    with open(tmp_path / "trials.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["error"] for row in rows] == ["", *(f"'{e}" for e in errors[:4]), "fine\r=1"]
    assert (rows[0]["trial"], rows[0]["latency_s"]) == ("0", "0.5")


def test_a_failed_export_leaves_the_old_file(tuned, tmp_path):
    (tmp_path / "kernel.cu").write_text("mine")
    with pytest.raises(ax.Error):
        tuned.best.export(tmp_path / "kernel.cu")
    with pytest.raises(ax.Error, match=r"It can be \.ansor, \.html, \.csv, \.so"):
        tuned.export(tmp_path / "run.pdf")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kernel.cu", "mine")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trails": 3}, "Did you mean trials"),
        ({"trials": 0}, "trials must be a whole number, 1 or more"),
        ({"trials": 2.5}, "trials must be a whole number"),
        ({"seconds": float("nan")}, "seconds must be a finite number"),
        ({"seconds": "10"}, "seconds must be a finite number"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"policy": "best"}, "policy"),
        ({"target": "tpu"}, "tpu"),
        ({"measure": {"cache": "cold"}}, r"ax\.Measure"),
        ({"constants": [B]}, "constants must be a dict"),
        ({"constants": {"B": B}}, r"B must be float32 of shape \(8, 8\)"),
        ({"rules": "tile"}, "rules"),
        ({"rules": [print]}, "rule"),
        ({"baseline": 3}, "baseline"),
        ({"warm_start": 3}, "warm_start"),
        ({"warm_start": "no-such.ansor"}, "Cannot read .*no-such.ansor"),
        ({"path": 3}, "path must be"),
        ({"path": "."}, "not a plain file"),
    ],
    ids=str,
)
def test_a_bad_option_is_named_before_anything_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ax.Error, match=message):
        ax.tune("matmul:8,8,8", **{"path": "run.ansor"} | options)
    assert list(tmp_path.iterdir()) == []


def test_a_workload_beyond_the_memory_limit_is_refused_at_once():
    with pytest.raises(ax.Error, match="GiB"):
        ax.tune("matmul:100000,100000,100000")


def test_the_command_line_tunes_shows_and_exports(tmp_path):
    def command(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    path = tmp_path / "cli.ansor"
    done = command("tune", "matmul:16,16,16", "--trials", 3, "--policy", "random", "--out", path)
    shown, run = command("show", path), ax.load(path)
    assert (done.exit_code, shown.exit_code, len(run.trials)) == (0, 0, 3)
    assert str(run) in shown.stdout and str(run.best) in shown.stdout
    assert shown.stdout in done.stdout

    assert command("export", path, tmp_path / "run.html").exit_code == 0
    assert "matmul:16,16,16" in (tmp_path / "run.html").read_text()

    missing = command("show", tmp_path / "missing.ansor")
    assert missing.exit_code == 1
    assert missing.stderr.startswith("Error: Cannot read")
