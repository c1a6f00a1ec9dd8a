"""Programs in narrow types are right, and in integers exact, with each instruction of the table.

One that this machine lacks runs as its stand-in: plain arithmetic on the same words and tiles.
"""

from collections import Counter
from functools import partial
from random import Random

import pytest
from checking import check
from msgspec.structs import replace
from narrow_graphs import random_narrow_graph, random_quantised_graph

from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.steps import Tensorize, Unpack
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy

FEATURES = (
    ("avx2", "avx512vnni", "avx512bf16"),
    ("avx2",),
    ("avx512vnni", "amx-int8", "amx-bf16"),
    ("dotprod", "i8mm"),
)


def check_programs(graph, seed, step):
    """A constructed one and a sampled one, of sketches that begin with the step."""
    machine, rng = resolve(), Random(seed)
    imagined = replace(machine.hardware, features=FEATURES[seed % len(FEATURES)])
    sketches = space_of(graph, imagined, Policy()).sketches
    sketches = [each for each in sketches if each.steps and isinstance(each.steps[0], step)]
    if not sketches:
        return 0
    best, other = rng.choices(sketches, [8**each.promise for each in sketches], k=2)
    programs = [*filter(None, [best.draw(rng, Counter(), seed % 3)]), *other.sample(1, rng)]
    for program in programs:
        try:
            outcome = check(graph, program.steps, machine, lowering=partial(lower, stand_ins=True))
            assert outcome.status == "ok", outcome.error
            assert outcome.output_error == 0 or "float" in graph[graph.outputs[0]].dtype
        except Exception as error:
            error.add_note(f"seed {seed}\n{program}")
            raise
    return len(programs)


def check_seed(seed):
    if seed % 10 > 7:
        return check_programs(random_quantised_graph(seed), seed, Unpack)
    return check_programs(random_narrow_graph(seed, open_sizes=seed % 10 == 7), seed, Tensorize)


def test_programs_in_narrow_types_compute_their_definitions():
    assert sum(map(check_seed, range(12))) >= 16


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_six_hundred_programs_in_narrow_types_do():
    assert sum(map(check_seed, range(12, 420))) >= 600
