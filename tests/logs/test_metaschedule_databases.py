import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from log_definitions import conv2d, matmul, numpy_conv2d
from log_samples import damaged, opens_or_refuses, record, write

import ansor_explorer as ax

RECORDS = "database_tuning_record.json"
TRACE = [
    ["GetBlock", [], ["matmul", "main"], ["b0"]],
    ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]],
    ["SamplePerfectTile", ["l1"], [2, 64], ["v4", "v5"]],
    ["Split", ["l1", "v4", "v5"], [1], ["l6", "l7"]],
    ["SamplePerfectTile", ["l2"], [2, 64], ["v8", "v9"]],
    ["Split", ["l2", "v8", "v9"], [1], ["l10", "l11"]],
    ["Reorder", ["l6", "l10", "l3", "l7", "l11"], [], []],
    ["CacheWrite", ["b0"], [0, "global"], ["b12"]],
    ["ReverseComputeAt", ["b12", "l10"], [1, -1], []],
    ["SampleCategorical", [], [[0, 16, 64], [0.3, 0.3, 0.4]], ["v13"]],
    ["EnterPostproc", [], [], []],
    ["GetLoops", ["b0"], [], ["l14", "l15", "l16", "l17", "l18"]],
    ["Fuse", ["l14", "l15"], [1], ["l19"]],
    ["Parallel", ["l19"], [], []],
    ["Vectorize", ["l18"], [], []],
    ["Annotate", ["l19", "v13"], ["pragma_auto_unroll_max_step"], []],
]


def tuning(times=(0.001,), rows=(16, 4), trace=TRACE):
    tensors = [["TENSOR", "float32", shape] for shape in ([64, 16], [16, 32], [64, 32])]
    decisions = [[2, list(rows)], [4, [4, 8]], [9, 2]]
    return [0, [[trace, decisions], times and list(times), {"kind": "llvm"}, tensors]]


def test_a_database_opens_by_its_folder_or_either_file_with_times_traces_and_shapes(tmp_path):
    write(tmp_path, [tuning([0.3]), tuning([0.1], (32, 2)), tuning([1e10]), tuning(None)], RECORDS)
    workloads = write(tmp_path, [["123", "not loaded"]], "database_workload.json")
    for path in (tmp_path, tmp_path / RECORDS, workloads):
        run = ax.load(path)
        assert run.trials.status.tolist() == ["ok", "ok", "unknown", "unknown"]
        assert set(run.trials.task) == {"0: float32[64,16] float32[16,32] float32[64,32]"}
        assert set(run.trials.sketch) == {"S1"}
        assert "v4, v5 = SamplePerfectTile(l1, 2, 64) → 32, 2" in str(run.best)


def test_with_its_definition_a_trace_becomes_a_program(tmp_path):
    write(tmp_path, [tuning()], RECORDS)
    best = ax.load(tmp_path, matmul(64, 16, 32)).best
    assert best.loops.extent.tolist() == [64, 16, 4, 8, 4, 8]
    assert "unroll up to 64" in str(best)
    a, b = np.ones((64, 16), np.float32), np.arange(512, dtype=np.float32).reshape(16, 32)
    np.testing.assert_array_equal(best.compile()(a, b), a @ b)
    with pytest.raises(ax.Error, match=r"step 3, .*SamplePerfectTile.* extent 48, not 64"):
        ax.load(tmp_path, matmul(48, 16, 32))


def test_one_unknown_instruction_marks_its_record_and_spares_the_others(tmp_path):
    write(tmp_path, [tuning(trace=[*TRACE, ["Teleport", [], [], []]]), tuning()], RECORDS)
    run = ax.load(tmp_path, matmul(64, 16, 32))
    assert "1 of 2 records cannot be replayed. Line 1: instruction 17, Teleport" in str(run)
    assert len(run.program(1).loops) == 6


def test_a_folder_with_no_database_is_refused(tmp_path):
    with pytest.raises(ax.Error, match="not a MetaSchedule database"):
        ax.load(tmp_path)


def test_damaged_databases_open_or_raise_our_error(tmp_path):
    rng = random.Random(0)
    opened = [
        opens_or_refuses(write(tmp_path, [damaged(tuning(), rng)], RECORDS), n % 2)
        for n in range(600)
    ]
    assert 50 < sum(opened) < 550


STOCK_TVM = """
import sys
import numpy as np, tvm
from tvm.s_tir.meta_schedule.database import JSONDatabase
from log_definitions import conv2d, matmul

for folder, tensors in zip(sys.argv[1:], [matmul(64, 16, 32), conv2d(1, 3, 7, 5)]):
    module = tvm.IRModule({"main": tvm.te.create_prim_func(tensors)})
    database = JSONDatabase(work_dir=folder)
    schedule = database.query_schedule(module, tvm.target.Target("llvm"), "main")
    open(folder + "/applied", "w").write(tvm.ir.save_json(schedule.mod))
shapes = [[int(n) for n in tensor.shape] for tensor in tensors]
arrays = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in shapes]
tvm.tirx.build(schedule.mod, target="llvm")(*arrays)
np.save(folder + "/result.npy", arrays[-1].numpy())
assert "ansor_explorer" not in sys.modules
"""


def test_stock_tvm_applies_an_exported_database_and_gets_our_program(tmp_path):
    import tvm
    import tvm_ffi

    runs = {
        tmp_path / "imported": ax.load(write(tmp_path, [record()]), matmul(64, 16, 32)),
        tmp_path / "tuned": ax.tune(conv2d(1, 3, 7, 5), trials=2, seed=0, progress=False),
    }
    for folder, run in runs.items():
        run.export(folder)
    subprocess.run([sys.executable, "-c", STOCK_TVM, *runs], cwd=Path(__file__).parent, check=True)
    for folder, run in runs.items():
        applied = tvm.ir.load_json((folder / "applied").read_text())
        assert tvm_ffi.structural_equal(applied, run.best.schedule().mod)
        assert ax.load(folder).tasks.best_s[0] == pytest.approx(run.tasks.best_s[0])
    answer = numpy_conv2d(np.ones((1, 3, 7, 7)), np.ones((5, 3, 3, 3)))
    np.testing.assert_array_equal(np.load(tmp_path / "tuned/result.npy"), answer)
