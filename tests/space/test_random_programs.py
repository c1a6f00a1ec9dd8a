"""Whatever the search can reach computes its definition, and is shown as TVM built it."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from random_graphs import (
    assert_computes_its_definition,
    assert_shows_what_is_built,
    random_graph,
)

from ansor_explorer.errors import StepError
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy
from ansor_explorer.space.ansor.crossover import crossover
from ansor_explorer.space.cpu import finishing

MET_FAULTS = 1023, 1044, 1086, 1094, 1212, 2033, 8226

MACHINES = (
    Hardware("cpu", 2),
    Hardware("cpu", 8, vector_bytes=64, vector_registers=32, l1_bytes=64),  # every panel is large
    Hardware("cpu", 2, vector_bytes=16, l1_bytes=1024, l2_bytes=2048),  # small graphs are large
)


@pytest.fixture(autouse=True)
def small_loops_are_shared_out_too(monkeypatch):
    monkeypatch.setattr(finishing, "CHUNK_WORK", 64)


def reachable_programs(graph, hardware, policy, rng):
    """A sampled program, a constructed or second one, a mutant and a child of two of them."""
    space = space_of(graph, hardware, Policy.named(policy))
    (sketch,) = rng.choices(space.sketches, [3**s.promise for s in space.sketches])
    if graph.sizes and not any(sketch.draw(Random(n), Counter()) for n in range(50)):
        return []  # its tiles have one size only at some extents
    first, mutant = sketch.sample(2, rng)
    second = sketch.draw(rng, Counter(), variant=rng.randrange(4))
    child = None
    with suppress(StepError):
        child = crossover(first, mutant, rng)
        for mutate in rng.choices(list(space.recipe.mutations), k=6):
            mutant = mutate(mutant, rng) or mutant
    valid = [c for c in (first, second, mutant, child) if c and not c.rejection()]
    return list({c.key: c for c in valid}.values())


def check_graph(seed, open_sizes=False):
    graph, rng, hardware = random_graph(seed, open_sizes), Random(seed), MACHINES[seed % 3]
    count = 0
    for policy in ("ansor", "default"):
        for program in reachable_programs(graph, hardware, policy, rng):
            try:
                if not open_sizes:  # their fused loops are lowered part by part
                    assert_shows_what_is_built(graph, program.steps, hardware)
                assert_computes_its_definition(graph, program.steps, hardware)
            except Exception as error:
                error.add_note(f"seed {seed}, {policy}: {program.decisions}\n{program}")
                raise
            count += 1
    return count


@pytest.mark.parametrize("seed", [*range(12), *range(3000, 3008), *range(8000, 8008), *MET_FAULTS])
def test_programs_of_a_random_graph_are_right_and_shown_as_built(seed):
    assert check_graph(seed) >= 2


@pytest.mark.parametrize("seed", [*range(4), *range(3000, 3003), *range(8000, 8003)])
def test_programs_with_open_sizes_are_right_around_their_tiles_and_between_fences(seed):
    assert check_graph(seed, open_sizes=True) >= 2


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_thousand_programs_with_open_sizes_are_right():
    seeds = *range(4, 100), *range(3003, 3050), *range(8003, 8060)
    assert sum(check_graph(seed, open_sizes=True) for seed in seeds) >= 1000


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_two_thousand_programs_are_right_and_shown_as_built():
    seeds = *range(12, 24), *range(1000, 1320), *range(3008, 3100), *range(8008, 8200)
    assert sum(map(check_graph, seeds)) >= 2000
