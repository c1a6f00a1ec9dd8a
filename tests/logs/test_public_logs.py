"""Real logs, against the facts that came with them and the nests that the original printed."""

import json
import re
import shutil

import numpy as np
import pytest
from log_definitions import conv2d, last_axis, matmul, numpy_conv2d, relu, softmax
from tvm import te

import ansor_explorer as ax

DEFINITIONS = {
    "ansor_v02_cpu_matmul_add_128.json": lambda: matmul(128, 128, 128, add=True),
    "ansor_v03_cpu_matmul_add_1024.json": lambda: matmul(1024, 1024, 1024, add=True),
    "ansor_v06_cpu_matmul_1000x800x700.json": lambda: matmul(1000, 800, 700),
    "ansor_v06_cpu_conv2d_224.json": lambda: conv2d(1, 3, 224, 64),
    "ansor_v06_cpu_relu_4096.json": lambda: relu(4096),
    "ansor_v02_cuda_conv2d_bias_relu.json": lambda: conv2d(1, 512, 7, 512, bias_relu=True),
    "ansor_v06_cuda_conv2d_28.json": lambda: conv2d(128, 128, 28, 128),
    "ansor_v06_cuda_matvec_mostly_failed.json": lambda: matmul(1, 1024, 1024),
    "ansor_v06_cuda_reduce_sum.json": lambda: last_axis(te.sum, 128, 512, 1024),
    "ms_cpu_reduce_sum": lambda: last_axis(te.sum, 128, 512, 1024),
}


def load(shared, name):
    return ax.load(shared / "logs" / name, workload=DEFINITIONS[name]())


def outline(text):
    """The loops as a tree of annotations and extents. Ansor lists siblings in another order."""
    path = [[]]
    for line in text.splitlines():
        del path[(len(line) - len(line.lstrip())) // 2 + 1 :]
        if loop := re.fullmatch(r" *(\S+) \S+ (?:\(.*,(\d+)\)|in \[(\d+)\])", line):
            path[-1].append([f"{loop[1]} {loop[2] or loop[3]}"])
            path.append(path[-1][-1])
        elif unroll := re.search(r"(?:auto_unroll:|unroll up to) (\d+)", line):
            path[-1].append(f"unroll up to {unroll[1]}")
        elif "=" in line:
            path[-1].append("stage" + re.search(r"\.(local|shared|rf)|$", line.split()[0])[0])

    def ordered(tree):
        return tree if isinstance(tree, str) else sorted(map(ordered, tree), key=str)

    return ordered(path[0])


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_every_log_opens_with_its_counts_and_best_times(shared):
    rows = re.findall(
        r"^\| `((?:ansor|ms)_[^`]+)` ((?:\|[^|\n]*){10})\|$",
        (shared / "logs/SOURCES.md").read_text(),
        re.M,
    )
    assert len(rows) == 17
    for name, cells in rows:
        *_, count, failed, workloads, best = cells.split("|")
        run = ax.load(shared / "logs" / name)
        found = len(run.trials), sum(run.trials.status != "ok"), len(run.tasks)
        assert found == (int(count), int(failed.split()[0]), int(workloads)), name
        total_ms = float(best.split("sum")[-1].split()[0])
        assert run.tasks.best_s.sum() * 1e3 == pytest.approx(total_ms, rel=1e-5), name


def test_an_autotvm_log_is_named_as_such(shared):
    with pytest.raises(ax.Error, match="is an AutoTVM log"):
        ax.load(shared / "logs/other_format_autotvm_matmul.json")


def test_a_search_of_a_network_has_the_sketches_that_ansor_derives(shared):
    trials = ax.load(shared / "logs/ansor_v06_cpu_resnet18_search.json").trials
    counts = trials.groupby("task").sketch.nunique()
    assert counts["7d79c516:[1,1000],[1,1000]"] == 9  # a softmax
    assert sum(counts == 3) == 22


def test_the_nests_are_those_that_the_original_printed(shared):
    expected, runs = records(shared / "reference/nests.jsonl"), {}
    assert len(expected) == 154
    for each in expected:
        name = each["log"]
        if name not in runs:
            comments = (shared / "logs" / name).read_text().count("# ")
            runs[name] = load(shared, name), comments
        run, comments = runs[name]
        program = run.program(each["line"] - 1 - comments)
        assert outline(str(program)) == outline(each["nest"]), (name, each["line"])


def test_rfactor_and_cross_thread_nests_are_those_that_the_original_printed(shared, tmp_path):
    expected = records(shared / "reference/reductions.jsonl")
    path = tmp_path / "reductions.json"
    path.write_text("".join(json.dumps(each["record"]) + "\n" for each in expected))
    run = ax.load(path, [last_axis(te.min, 10, 1024), matmul(8, 512, 8), softmax(12, 1024)])
    assert len(run.trials) == 42
    for program, each in zip(run.trials.program, expected):
        assert outline(str(program)) == outline(each["nest"]), program.trial


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("ansor_v02_cpu_matmul_add_128.json", lambda a, b, c: a @ b + c),
        ("ansor_v06_cpu_conv2d_224.json", numpy_conv2d),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("ansor_v03_cpu_matmul_add_1024.json", lambda a, b, c: a @ b + c),
                ("ansor_v06_cpu_matmul_1000x800x700.json", np.matmul),
                ("ansor_v06_cpu_relu_4096.json", lambda a: np.maximum(a, 0)),
                ("ms_cpu_reduce_sum", lambda a: a.sum(axis=-1)),
            ]
        ),
    ],
)
def test_the_best_record_of_a_cpu_log_compiles_and_is_right(shared, name, answer):
    rng = np.random.default_rng(0)
    shapes = [[int(n) for n in tensor.shape] for tensor in DEFINITIONS[name]()[:-1]]
    inputs = [rng.integers(-3, 4, shape, np.int8).astype(np.float32) for shape in shapes]
    np.testing.assert_array_equal(load(shared, name).best.compile()(*inputs), answer(*inputs))


def test_every_cpu_trace_of_metaschedule_becomes_a_nest(shared):
    trials = load(shared, "ms_cpu_reduce_sum").trials
    assert set(trials.replay_error) == {""}
    assert all("parallel" in set(program.loops.annotation) for program in trials.program)
    assert trials.program[0].loops.extent.tolist() == [128 * 512, 512, 2, 128 * 512, 2]


def test_an_old_database_shows_all_its_records_and_says_what_cannot_be_replayed(shared, tmp_path):
    folder = shutil.copytree(shared / "logs/ms_metal_llm_kernels", tmp_path / "db")
    file = folder / "database_tuning_record.json"
    file.chmod(0o644)
    file.write_text(file.read_text().replace('"GetLoops"', '"Teleport"', 1))
    trials = ax.load(folder).trials
    assert len(trials) == trials.latency_s.count() == 19
    assert trials.task[10] == "10: float32[1,1,4096] float32[4096,4096] float32[1,1,4096]"
    assert "Teleport, is unknown" in trials.replay_error[0]
    assert "only CPU traces are replayed" in trials.replay_error[10]
    assert "v36, v37, v38 = SamplePerfectTile(l5, 3, 64) → 128, 8, 4" in str(trials.program[10])
