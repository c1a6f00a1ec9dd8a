"""Any one switch of a policy can be turned the other way, and rounds are still planned."""

from dataclasses import fields
from random import Random

import numpy as np
import pytest

from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.search.planner import Planner
from ansor_explorer.search.policy import Policy
from ansor_explorer.search.ranking import Ranker
from ansor_explorer.search.task import Task, space_of
from ansor_explorer.workloads.tasks import define

SWITCHES = [field.name for field in fields(Policy) if field.type == "bool"]


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("base", ["default", "ansor"])
def test_a_policy_with_one_switch_turned_plans_valid_programs(base, switch):
    policy = Policy.named(base, **{switch: not getattr(Policy.named(base), switch)})
    weights = {"W": np.ones((3, 3, 32, 48), "float32")}
    hardware = resolve({"kind": "llvm", "num-cores": 4}).hardware
    for (task,) in define("conv2d:1,8,8,32,48,3,1,1", weights), define("softmax:24,100"):
        space, ranker = space_of(task.graph, hardware, policy), Ranker(policy, hardware, 0)
        drawn = [each for sketch in space.sketches for each in sketch.sample(2, Random(0))]
        planner = Planner(Task("", task.graph), space, policy, ranker, Random(0))
        if policy.small_rounds:  # the paper's population takes seconds
            drawn += planner.sample(4, bool).picked.values()
        assert drawn and not any(candidate.rejection() for candidate in drawn)
