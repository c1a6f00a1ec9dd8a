"""Where a kernel's time goes and what its steps bought, measured on real programs."""

import platform
import re
import shutil
import sys

import pytest

import ansor_explorer as ax
from ansor_explorer.backend.targets.processor import usable_cores
from ansor_explorer.measure.profile import Profile, ablations
from ansor_explorer.steps import Annotate, CacheWrite, ComputeAt, Reorder, Split
from ansor_explorer.views.measured import measured

samples = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("cc"),
    reason="sampling needs Linux on x86-64, and a C compiler",
)
MICROKERNEL = [
    CacheWrite("C"),
    Split("C", "i", [4]),
    Split("C", "j", [16]),
    Reorder("C", ["j.0", "i.0", "i.1", "j.1"]),
    ComputeAt("C.local", "C", "i.0"),
    Reorder("C.local", ["k", "i", "j"]),
    Annotate("C.local", "i", "unroll"),
    Annotate("C.local", "j", "vectorize"),
]


def test_a_step_is_left_out_only_if_the_others_can_do_without_it():
    program = ax.naive("matmul:512,512,512").then(*MICROKERNEL)
    rests = ablations(program._graph, program.steps)
    assert [str(step) for (step,) in rests] == [
        "reorder C to j.0, i.0, i.1, j.1",
        "reorder C.local to k, i, j",
        "mark i of C.local as unroll",
        "mark j of C.local as vectorize",
    ]
    assert all(len(rest) == len(program.steps) - 1 for rest in rests.values())


def test_without_samples_the_reason_is_given_and_the_limit_is_called_modelled():
    program = ax.naive("matmul:64,64,64").then(Annotate("C", "i", "parallel"))
    without = {(CacheWrite(s),): r for s, r in zip("ABC", (1.02, "run timeout", 0.5))}
    found = measured(program._nest, program._hardware, Profile(1e-3, 2, None, "No cc.", without))
    assert (found["sampling"], found["stages"]) == ("No cc.", [])
    assert "What limits it, modelled" in found["limit"]
    assert {each["value"] for each in found["without"]} == {"a tie", "run timeout", "2× faster"}
    gpu = ax.sketches("matmul:64,64,64", target={"kind": "cuda", "arch": "sm_90"})[0]
    with pytest.raises(ax.Error, match="this machine's CPU"):
        gpu.sample(1, 0)[0]._profile()


@samples
def test_an_explanation_measures_each_stage_and_what_a_step_bought():
    steps = Reorder("C", ["k", "j"]), Annotate("C", "j", "vectorize")
    text = str(ax.naive("matmul:128,256,256").then(*steps).explain(measure=True))
    assert int(re.search(r"measured time +share\nC +(\d+)%", text)[1]) >= 90
    assert re.search(r"mark j of C as vectorize +([\d.]+× (slower|faster)|a tie)", text)
    assert "samples of the program counter" in text


@samples
@pytest.mark.slow
@pytest.mark.parametrize(
    "workload", ["matmul:512,512,512", "softmax:1024,1024", "harris_corners:typical"]
)
def test_the_stages_shares_add_up_to_the_kernels_time(workload):
    found = ax.tune(workload, trials=6, seed=0, progress=False).best._profile().samples
    assert 0.9 <= sum(found.shares.values()) <= 1 + 1e-9


@samples
@pytest.mark.slow
@pytest.mark.skipif(usable_cores() < 2, reason="one core is never idle")
@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (MICROKERNEL, "(measured|modelled): idle threads"),
        ([Annotate("C", "i", "parallel")], "modelled: waiting for accumulators"),
        ([Reorder("C", ["j", "k", "i"]), Annotate("C", "j", "parallel")], r"modelled: L\d misses"),
    ],
)
def test_a_program_that_was_slowed_on_purpose_is_told_the_cause(steps, cause):
    size = 512 if "misses" in cause else 80
    program = ax.naive(f"matmul:512,{size},{size}").then(*steps)
    assert re.search(f"What limits it, {cause}", str(program.explain(measure=True)))
