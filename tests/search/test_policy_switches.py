"""Any one switch of a policy can be flipped, and rounds are still planned."""

from dataclasses import fields
from random import Random

import numpy as np
import pytest

from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.model.estimate import estimate
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy
from ansor_explorer.workloads.tasks import define

SWITCHES = [field.name for field in fields(Policy) if field.type == "bool"]


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("base", ["default", "ansor"])
def test_a_policy_with_one_switch_flipped_plans_valid_programs(base, switch):
    policy = Policy.named(base, **{switch: not getattr(Policy.named(base), switch)})
    weights = {"W": np.ones((3, 3, 32, 48), "float32")}
    hardware = resolve({"kind": "llvm", "num-cores": 4}).hardware
    for (task,) in define("conv2d:1,8,8,32,48,3,1,1", weights), define("softmax:24,100"):
        sketches = space_of(task.graph, hardware, policy).sketches
        drawn = [each for sketch in sketches for each in sketch.sample(2, Random(0))]
        assert all(np.isfinite(estimate([(c.nest, c.decisions) for c in drawn], hardware)))
        if policy.small_rounds:  # the paper's population takes seconds
            assert len(set(first_guesses(task.graph, hardware, 4, policy))) == 4
