"""Going on from a file, and searches in which much goes wrong."""

import gzip
import sys

import numpy as np
import pytest
from tvm import te

import ansor_explorer as ax
from ansor_explorer.journal import events as ev
from ansor_explorer.search.measurer import Outcome

WORKLOAD = "matmul:64,64,64"


@pytest.fixture
def tune(pretend, tmp_path):
    def tune(workload=WORKLOAD, **options):
        return ax.tune(workload, **{"path": tmp_path / "run.ansor", "progress": False} | options)

    return tune


def test_a_cut_trial_is_reported_and_the_others_are_kept_and_not_measured_again(tune):
    path = tune(trials=20, seed=0).path
    data = path.read_bytes()
    last = data.rindex(b'{"event":"trial_measured"')
    cut = data[: (last + data.index(b"\n", last)) // 2]
    path.write_bytes(cut)
    note = f"Line {len(cut.splitlines())} was cut short"
    assert len(ax.load(path).trials) == 19
    assert note in str(ax.load(path))

    with pytest.warns(UserWarning, match=note):
        run = tune(trials=20, seed=0)
    assert path.read_bytes().startswith(cut + b'\n{"event":"search_started"')
    assert len({program.steps for program in run.trials.program}) == 39
    assert list(ax.load(path).trials.index) == list(range(39))


def test_the_model_is_trained_on_the_old_trials_before_a_resumed_search_proposes_any(tune):
    first = tune(trials=128)
    second = tune(trials=8, policy=ax.Policy.named("ansor"))
    new = second._state.events[len(first._state.events) :]
    trained, planned = [e for e in new if isinstance(e, ev.ModelTrained | ev.RoundPlanned)][:2]
    assert (trained.samples, planned.ranker) == (128, "model")
    assert second.trials.predicted[128:].notna().all()
    assert second.trials.elapsed_s.is_monotonic_increasing
    assert second.tasks.best_s[0] <= first.tasks.best_s[0]


def test_the_summary_says_which_search_the_best_came_from(tune, pretend):
    first = tune(trials=10)
    known, usual = {program.steps for program in first.trials.program}, pretend.latency
    pretend.latency = lambda steps: usual(steps) if steps in known else 1.0
    second = tune(trials=10)
    assert second.best == first.best
    assert list(second.trials.search) == [0] * 10 + [1] * 10
    assert "10 trials came from earlier searches" in str(second)
    assert f"trial {first.best.trial} in search 1 of 2" in str(second)
    assert len(first.trials) == 10


def test_a_file_that_cannot_be_gone_on_from_is_refused_and_left_alone(tune):
    path = tune(trials=2).path
    run = path.read_bytes()
    for data, workload, message in [
        (run, "matmul:64,64,32", "another definition: matmul:64,64,64, not matmul:64,64,32"),
        (run + run, WORKLOAD, "several run files joined"),
        (gzip.compress(run), WORKLOAD, "gunzip"),
        (b"my notes", WORKLOAD, "not the start of a run file"),
        (b'{"i": [], "r": []}\n', WORKLOAD, "warm_start"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ax.Error, match=message):
            tune(workload, trials=2)
        assert path.read_bytes() == data


def test_the_same_definition_under_another_name_goes_on(tune):
    tune(trials=2)
    run = tune(ax.workloads.matmul(64, 64, 64).tensors(), trials=2)
    assert list(run.trials.task) == [WORKLOAD] * 4


def test_a_warm_start_tries_the_earlier_best_and_says_so(tune, tmp_path):
    earlier = tune(trials=12)
    run = tune(trials=12, warm_start=earlier.path, path=tmp_path / "next.ansor")
    warm = run.trials[run.trials.origin == "warm_start"]
    assert earlier.best.steps in [program.steps for program in warm.program]


def test_when_every_trial_fails_the_search_ends_early_with_the_whole_first_error(
    tune, pretend, tmp_path
):
    error = "The compiler says: " + "no " * 1000 + "."
    pretend.outcome = lambda task, steps: Outcome("build_error", error=error)
    with pytest.raises(ax.Error) as raised:
        tune("matmul:32,32,32", trials=500)
    run = ax.load(tmp_path / "run.ansor")
    assert run.state == "failed"
    assert 0 < len(run.trials) < 100
    assert error in str(raised.value)
    assert str(len(run.trials)) in str(raised.value)
    assert set(run.trials.error) == {error}


def test_a_task_that_always_fails_is_set_aside_and_the_others_share_its_trials(tune, pretend):
    usual, tasks = pretend.outcome, [f"matmul:{n},{n},{n}" for n in (32, 48, 64)]
    pretend.outcome = lambda task, steps: (
        Outcome("build_error", error="no") if task == tasks[1] else usual(task, steps)
    )
    run = tune(tasks, trials=96)
    table = run.tasks.set_index("task")
    assert table.trials.sum() == 96
    assert table.failed[tasks[1]] == table.trials[tasks[1]] <= 32
    assert table.best_s.notna().tolist() == [True, False, True]
    with pytest.raises(ax.Error, match="best_of"):
        _ = run.best


def test_a_missing_xgboost_is_named_before_any_trial(tune, pretend, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(ax.Error, match="needs XGBoost"):
        tune(trials=50)
    assert pretend.spans == []
    assert len(tune(trials=3, policy="random").trials) == 3


def test_a_bug_in_the_search_fails_the_run_and_keeps_its_traceback(tune, pretend, tmp_path):
    pretend.outcome = lambda task, steps: 1 / 0
    with pytest.raises(ZeroDivisionError):
        tune(trials=5)
    assert "ZeroDivisionError" in str(ax.load(tmp_path / "run.ansor"))


def test_renaming_tensors_and_axes_does_not_make_another_definition(tmp_path):
    def tuned(a, b, axis):
        A, B, k = (
            te.placeholder((8, 32), name=a),
            te.placeholder((32,), name=b),
            te.reduce_axis((0, 32), axis),
        )
        tensors = [A, B, te.compute((8,), lambda i: te.sum(A[i, k] * B[k], k), a + b)]
        fixed = {b: np.full(32, 2, "f")}
        return ax.tune(
            tensors, trials=1, constants=fixed, path=tmp_path / "r.ansor", progress=False
        )

    tuned("A", "B", "k")
    run = tuned("B", "weights", "depth")
    assert len(run.trials) == 2
    assert (run.compile()(np.ones((8, 32), "f")) == 64).all()


def test_a_file_with_only_its_header_has_not_finished(tmp_path):
    ax.tune("matmul:4,4,4", trials=1, path=(path := tmp_path / "r.ansor"), progress=False)
    path.write_text(path.read_text().splitlines(keepends=True)[0])
    assert ax.load(path).state == "stopped"


def test_a_wrong_argument_of_a_step_is_named():
    with pytest.raises(
        ax.Error, match="In Split, `lengths` takes a list, each a whole number, not 16"
    ):
        ax.naive("matmul:32,32,32").then(ax.steps.Split("C", "i", 16))
