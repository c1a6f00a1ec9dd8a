import subprocess
import sys

import numpy as np
import pytest
import tvm

import ansor_explorer as ax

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
