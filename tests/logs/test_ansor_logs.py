import gzip
import json
import random

import numpy as np
import pytest
from log_definitions import conv2d, last_axis, matmul
from log_samples import TILED, damaged, opens_or_refuses, record, write
from tvm import te

import ansor_explorer as ax

NAME = "mm:64,16,32"


def test_a_log_with_no_definition_shows_history_failures_sketches_and_steps(tmp_path):
    retiled = [*TILED[:1], ["SP", 2, 0, 64, [1, 2, 8], 1], *TILED[2:]]
    lines = [
        record(times=[0.002, 0.004], at=100),
        record(retiled, times=[0.001], at=103),
        record([["AN", 2, 0, 3]], times=[1e10], error=6, at=110),
    ]
    run = ax.load(write(tmp_path, lines))
    assert run.trials[["task", "sketch", "status", "elapsed_s"]].values.tolist() == [
        [NAME, "S1", "ok", 0.5], [NAME, "S1", "ok", 3.5], [NAME, "S2", "build_timeout", 10.5],
    ]  # fmt: skip
    assert run.trials.latency_s[:2].tolist() == [0.003, 0.001]
    assert run.best.trial == 1
    assert "split axis0 of stage2.local into … × 1 × 2 × 8" in str(run.best)
    assert "split axis0 of stage2 into … × 16" in str(run.best)
    with pytest.raises(ax.Error, match="workload="):
        run.best.compile()


@pytest.mark.parametrize("fields", [2, 3, 4, 5, 6])
def test_with_its_definition_a_record_of_any_version_has_its_loops(tmp_path, fields):
    loops = ax.load(write(tmp_path, [record(fields=fields)]), matmul(64, 16, 32)).best.loops
    assert loops.extent.tolist() == [8, 2, 4, 4, 2, 4, 2, 8, 16, 16]
    assert loops.annotation[loops.annotation != ""].tolist() == ["parallel", *["vectorize"] * 2]


def test_a_fuse_a_split_and_an_rfactor_become_one_step_that_computes_the_sum(tmp_path):
    a, r, s = te.placeholder((6, 8), name="A"), te.reduce_axis((0, 6)), te.reduce_axis((0, 8), "s")
    total = te.compute((1,), lambda i: te.sum(a[r, s], [r, s]), name="total")
    steps = [["FU", 1, [1, 2]], ["SP", 1, 1, 48, [4], 1], ["RF", 1, 2, 1], ["RE", 1, [0, 2, 1]]]
    best = ax.load(write(tmp_path, [record(steps)]), [a, total]).best
    assert [type(step).__name__ for step in best.steps] == ["Rfactor", "Reorder"]
    assert best.loops.extent.tolist() == [12, 4, 4]
    assert best.compile()(np.arange(48, dtype=np.float32).reshape(6, 8)).tolist() == [1128]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (lambda: matmul(64, 16, 48), r'Line 1: step 3, \["SP", 2, 4, 32\]: .* extent 48, not 32'),
        (lambda: last_axis(te.sum, 64, 16), r'step 1, \["CHW", 2, "local"\]: there is no stage 2'),
        (lambda: conv2d(1, 3, 8, 4), r"step 1, .* it is an input"),
    ],
)
def test_a_definition_that_does_not_fit_is_an_error_that_names_the_step(
    tmp_path, definition, message
):
    with pytest.raises(ax.Error, match=message):
        ax.load(write(tmp_path, [record()]), definition())


def test_each_definition_finds_its_own_workload_and_the_rest_stay_undefined(tmp_path):
    lines = [record([["AN", 2, 0, 3]], key=["mm", n, n, n]) for n in (8, 12, 20)]
    trials = ax.load(write(tmp_path, lines), [matmul(20, 20, 20), matmul(8, 8, 8)]).trials
    assert [trials.program[n].loops.extent[0] for n in (0, 2)] == [8, 20]
    assert trials.task[1] == "mm:12,12,12"


def test_a_record_that_cannot_be_replayed_is_kept_with_the_reason(tmp_path):
    lines = [record(), record([["SA", 2, 0, 16, 1]]), record([["AN", 2, 7, 3]], error=1)]
    trials = ax.load(write(tmp_path, lines), matmul(64, 16, 32)).trials
    assert trials.replay_error[0] == ""
    assert "align i of matmul" in trials.replay_error[1]
    with pytest.raises(ax.Error, match=r"cannot be replayed: step 1, .* has 3 loops"):
        trials.program[2].schedule()


def test_the_best_record_is_chosen_for_each_target_apart(tmp_path):
    lines = [
        record(times=[0.001], target="cuda -keys=cuda,gpu"),
        record(times=[0.005], target="llvm -keys=cpu "),
        record(times=[0.003], target="llvm -keys=cpu -link-params=0"),
        record(times=[1e10], error=4),
    ]
    run = ax.load(write(tmp_path, lines))
    assert dict(zip(run.tasks.target, run.tasks.best_s)) == {"cuda": 0.001, "cpu": 0.003}
    assert run.best_of(target="cpu").trial == 2
    with pytest.raises(ax.Error, match="no such task and target"):
        run.best_of(target="opencl")
    other = record(target="llvm -mcpu=cortex-a53")
    assert "cpu (cortex-a53)" in set(ax.load(write(tmp_path, [*lines, other])).tasks.target)


@pytest.mark.parametrize(
    "saved",
    [
        lambda a, b: a + b"\r\n" + b + b"\r\n",
        lambda a, b: b"\xef\xbb\xbf" + a + b"\n\xef\xbb\xbf" + b,
        lambda a, b: b"# tuned\n\n" + a + b"\n \n# again\n" + b + b"\n",
        lambda a, b: gzip.compress(a + b"\n") + gzip.compress(b + b"\n"),
        lambda a, b: a + b"\n" + b + b"\n" + a[:70],
    ],
    ids=["crlf", "joined with marks", "comments", "gzip", "cut"],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, saved):
    path = tmp_path / "log"
    path.write_bytes(saved(*(json.dumps(record(times=[t])).encode() for t in (0.2, 0.1))))
    assert ax.load(path).trials.latency_s.tolist() == [0.2, 0.1]


def test_a_cut_or_damaged_line_is_reported_by_its_number(tmp_path):
    line, path = json.dumps(record()), tmp_path / "log.json"
    path.write_text(f"{line}\n{line[:50]}")
    assert "Line 2 was cut short" in str(ax.load(path))
    path.write_text(f"{line}\n\n{line[:50]}\n{line}\n")
    with pytest.raises(ax.Error, match="line 3: this is not an Ansor record"):
        ax.load(path)


def test_names_that_double_with_every_step_are_refused(tmp_path):
    steps = [["SP", 2, 0, 0, [1], 1], ["FU", 2, [0, 1]]] * 200
    with pytest.raises(ax.Error, match="split and fused too often"):
        ax.load(write(tmp_path, [record(steps)]))


def test_a_log_exported_as_a_run_file_keeps_its_programs(tmp_path):
    run = ax.load(write(tmp_path, [record()]), matmul(64, 16, 32))
    run.export(tmp_path / "run.ansor")
    assert str(ax.load(tmp_path / "run.ansor").best) == str(run.best)


def test_a_search_that_starts_from_a_log_measures_its_best_program_first(tmp_path):
    path = write(tmp_path, [record([["AN", 2, 0, 3]], times=[0.5]), record()])
    run = ax.tune(matmul(64, 16, 32), trials=2, warm_start=path, progress=False)
    assert run.trials[["origin", "status"]].values.tolist() == [["warm_start", "ok"]] * 2
    assert str(run.program(0)) == str(ax.load(path, matmul(64, 16, 32)).best)


def test_damaged_logs_open_or_raise_our_error(tmp_path):
    rng = random.Random(0)
    rfactor = [["FU", 2, [2]], ["SP", 2, 2, 16, [4], 1], ["RF", 2, 3, 2], ["CR", 2]]
    fetch = [["CHR", 0, "shared", [2]], ["CA", 1, 3, 4], ["FFSP", 1, 0, [1, 2], 1, 1], ["CI", 1]]
    samples = [record(), record(rfactor), record([*TILED[:5], *fetch])]
    opened = [
        opens_or_refuses(write(tmp_path, [damaged(rng.choice(samples), rng)]), n % 2)
        for n in range(600)
    ]
    assert 50 < sum(opened) < 550
