from random import Random

import pytest
from checking import check

import ansor_explorer as ax
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.search.parts import space_of
from ansor_explorer.workloads.catalogue import operators
from ansor_explorer.workloads.tasks import define

SMALL = [operator.presets["small"] for operator in operators()]
PAPER = [text for op in operators() for label, text in op.presets.items() if "paper" in label]


def first_program_outcome(workload, policy):
    (task,), machine = define(workload), resolve()
    sketches = space_of(task.graph, machine.hardware, ax.Policy.named(policy)).sketches
    if policy == "default":
        program = max(sketches, key=lambda sketch: sketch.promise).candidate({})
    else:
        (program,) = Random(0).choice(sketches).sample(1, Random(0))
    outcome = check(task.graph, program.steps, machine)
    return outcome.status, outcome.error


@pytest.mark.parametrize("policy", ["default", "ansor"])
@pytest.mark.parametrize("workload", SMALL)
def test_every_entry_has_a_correct_program(workload, policy):
    assert first_program_outcome(workload, policy) == ("ok", "")


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["default", "ansor"])
@pytest.mark.parametrize("workload", SMALL)
def test_every_entry_tunes_with_nearly_all_trials_ok(workload, policy):
    run = ax.tune(workload, trials=32, policy=policy, seed=0, progress=False)
    trials = run.trials
    assert len(trials) == 32 or "used up" in str(run)
    assert (trials["status"] == "ok").mean() >= 0.95, set(trials["error"])


@pytest.mark.slow
@pytest.mark.parametrize("workload", PAPER)
def test_every_shape_of_the_paper_has_a_correct_program(workload):
    assert first_program_outcome(workload, "default") == ("ok", "")
