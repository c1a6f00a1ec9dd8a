"""Fused groups, transposes, masks and streaming stores compute their definitions."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from random_graphs import assert_computes_its_definition, assert_shows_what_is_built
from random_pipelines import random_pipeline

from ansor_explorer.errors import StepError
from ansor_explorer.ir import steps
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy
from ansor_explorer.space.mutations import any_decision

MET_FAULTS = 48, 136, 599

MACHINES = (  # their caches are small, so that small graphs need tiles
    Hardware("cpu", 2, l1_bytes=2048, l2_bytes=1024, l3_bytes=4096),
    Hardware("cpu", 4, vector_bytes=64, vector_registers=32, l1_bytes=4096, l2_bytes=32768),
    Hardware("cpu", 2, vector_bytes=16, l1_bytes=512, l2_bytes=512),
)


def programs(seed):
    """A constructed program and a mutant of a sample, from a fused sketch if there is one."""
    graph, rng, hardware = random_pipeline(seed), Random(seed), MACHINES[seed % 3]
    sketches = space_of(graph, hardware, Policy()).sketches
    (sketch,) = rng.choices(sketches, [3**s.promise * 100 ** bool(s.family) for s in sketches])
    first, (mutant,) = sketch.draw(rng, Counter(), rng.randrange(4)), sketch.sample(1, rng)
    with suppress(StepError):
        for _ in range(3):
            mutant = any_decision(mutant, rng) or mutant
    return graph, hardware, [c for c in (first, mutant) if c and not c.rejection()]


def check_pipeline(seed):
    graph, hardware, found = programs(seed)
    for program in found:
        try:
            assert_shows_what_is_built(graph, program.steps, hardware)
            assert_computes_its_definition(graph, program.steps, hardware)
        except Exception as error:
            error.add_note(f"seed {seed}: {program.decisions}\n{program}")
            raise
    return len(found)


@pytest.mark.parametrize("seed", [*range(24), *MET_FAULTS])
def test_programs_of_a_random_pipeline_are_right_and_shown_as_built(seed):
    assert check_pipeline(seed)


def test_those_seeds_reach_every_step_of_fusion():
    taken = {type(step) for seed in range(24) for c in programs(seed)[2] for step in c.steps}
    fusing = steps.Expand, steps.ComputeBeside, steps.SkipMasked, steps.Transpose, steps.Stream
    assert taken >= {*fusing, steps.Interleave}


@pytest.mark.slow
@pytest.mark.timeout(7200)
def test_a_thousand_pipelines_are_right_and_shown_as_built():
    assert sum(map(check_pipeline, range(1000))) >= 1800
