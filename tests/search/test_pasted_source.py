import re
import subprocess
import sys

import numpy as np
import pytest
import tvm

import ansor_explorer as ax
from ansor_explorer.search.guesses import first_guesses

CHECK = """
import sys
assert "ansor_explorer" not in sys.modules
print(tvm.ir.save_json(sch.mod["main"]))
"""


def test_the_best_programs_source_rebuilds_it_in_a_process_with_tvm_alone():
    best = ax.tune("matmul:61,67,37", trials=4, progress=False).best
    done = subprocess.run(
        [sys.executable, "-"], input=best.source("python") + CHECK, text=True, capture_output=True
    )
    assert done.stderr == ""
    tvm.ir.assert_structural_equal(tvm.ir.load_json(done.stdout), best.schedule().mod["main"])


@pytest.mark.parametrize("policy", ["default", "ansor"])
@pytest.mark.parametrize("workload", ["conv_layer:1,7,7,5,12,3,1,1", "softmax:small", "norm:small"])
def test_sampled_programs_paste_and_their_traces_replay(workload, policy):
    constants = {"W": np.ones((3, 3, 5, 12), "float32")} if "conv" in workload else None
    for sketch in ax.sketches(workload, policy=policy, constants=constants)[:3]:
        (program,), pasted = sketch.sample(1, seed=0), {}
        exec(program.source("python"), pasted)
        tvm.ir.assert_structural_equal(pasted["sch"].mod, program.schedule().mod)
        fresh = tvm.s_tir.Schedule(pasted["main"])
        program.schedule().trace.apply_to_schedule(fresh, remove_postproc=False)
        tvm.ir.assert_structural_equal(fresh.mod, program.schedule().mod)


ALONE = """
import sys
import numpy as np
arrays = [np.load(path) for path in sys.argv[1:]]
build()["main"](*arrays)
np.save(sys.argv[-1], arrays[-1])
assert "ansor_explorer" not in sys.modules
"""


def first_program(workload, constants=None):
    naive = ax.naive(workload, constants=constants)
    (steps,) = first_guesses(naive._graph, naive._hardware, 1)
    return naive.then(*steps)


def instructions(assembly):
    return re.findall(r"^\t([a-z]\w+)", assembly, re.M)


@pytest.mark.parametrize(
    "workload", ["softmax:2000,301", "matmul:209,161,77", "conv2d:1,15,15,8,24,3,1,1"]
)
def test_the_script_builds_the_instructions_that_were_measured(workload, monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "2")
    program, pasted = first_program(workload), {}
    exec(program.source("python"), pasted)
    assert pasted["kernel"]["main"].script() == program.source("tir")
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):  # as in our own calls
        built = pasted["build"]().inspect_source("asm")
    assert instructions(built) == instructions(program.source("asm"))


def test_an_exported_script_packs_its_constants_and_runs_with_tvm_alone(tmp_path):
    rng = np.random.default_rng(0)
    shapes = (1, 9, 9, 64), (3, 3, 64, 64), (1, 9, 9, 64)
    x, w, _ = arrays = [rng.integers(-2, 3, shape).astype("float32") for shape in shapes]
    program = first_program("conv2d:1,9,9,64,64,3,1,1", {"W": w})
    program.export(tmp_path / "kernel.py")
    paths = [tmp_path / f"{name}.npy" for name in "xwy"]
    for path, array in zip(paths, arrays):
        np.save(path, array)
    script = (tmp_path / "kernel.py").read_text() + ALONE
    subprocess.run([sys.executable, "-", *paths], input=script, text=True, check=True)
    assert "ahead of time" in str(program)
    np.testing.assert_array_equal(np.load(paths[-1]), program.compile()(x))
