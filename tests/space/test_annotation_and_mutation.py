from collections import Counter
from itertools import pairwise
from math import prod
from random import Random

import pytest
from definitions import matmul
from msgspec.structs import replace

import ansor_explorer as ax
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.search.parts import space_of
from ansor_explorer.space.ansor import mutation
from ansor_explorer.space.ansor.crossover import crossover
from ansor_explorer.space.choices import Factorisations

AVX2, AVX512 = Hardware("cpu", 4), Hardware("cpu", 4, vector_bytes=64, vector_registers=32)


def space(tensors, policy="ansor", hardware=AVX2, constants=(), **changes):
    graph = replace(to_graph(tensors), constants=tuple(constants))
    return space_of(graph, hardware, ax.Policy.named(policy, **changes))


@pytest.fixture(scope="module")
def convolutions():
    sketch = space(ax.workloads.conv2d(1, 28, 28, 32, 64, 3, 1, 1).tensors())["S2"]
    return sketch.sample(150, Random(0))


def changed(parent, child):
    return {name for name, value in child.decisions.items() if parent.decisions.get(name) != value}


def test_tile_sizes_are_all_the_factorisations_with_a_short_innermost_tile():
    inner = sorted(sizes[1:] for sizes in Factorisations(4, 3))
    assert inner == [(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (4, 1)]
    assert list(Factorisations(67 * 2, 2)) == [(67, 2), (134, 1)]


def test_samples_are_annotated_as_the_paper_says(convolutions):
    assert {c.decisions["conv.local.unroll"] for c in convolutions} == {0, 16, 64, 512}
    assert len({c.decisions["pad.location"] for c in convolutions}) > 8
    widths = [
        int(line.split("[")[1].rstrip("]"))
        for candidate in convolutions
        for line in str(candidate).splitlines()
        if line.lstrip().startswith("vectorize")
    ]
    assert max(widths) == 16


def test_a_tile_mutation_moves_one_factor_within_one_loop(convolutions):
    long_loops = space(matmul(4096, 4096, 4096))["S1"].sample(50, Random(0))  # can outgrow 64
    for seed, parent in enumerate([*convolutions, *long_loops]):
        child = mutation.tile_size(parent, Random(seed))
        (name,) = changed(parent, child)
        old, new = parent.decisions[name], child.decisions[name]
        assert prod(old) == prod(new) and new[-1] <= 64
        assert sum(a != b for a, b in zip(old, new)) == 2
        assert (child.parents, child.origin) == ((parent,), "mutated")


@pytest.mark.parametrize(
    ("mutate", "suffix"),
    [
        (mutation.unroll_limit, ".unroll"),
        (mutation.compute_location, ".location"),
        (mutation.parallel, ".parallel"),
    ],
)
def test_each_other_mutation_changes_its_own_kind_of_decision(convolutions, mutate, suffix):
    pairs = [(p, child) for p in convolutions if (child := mutate(p, Random(0)))]
    assert len(pairs) > 50
    assert all(any(name.endswith(suffix) for name in changed(*pair)) for pair in pairs)


def test_crossover_takes_all_of_a_stages_tiles_from_one_parent(convolutions):
    sources = Counter()
    for seed, (mother, father) in enumerate(pairwise(convolutions)):
        if child := crossover(mother, father, Random(seed)):
            tiles = [c.name for c in child.choices if c.kind == "tile"]
            same = [all(p.decisions[n] == child.decisions[n] for n in tiles) for p in child.parents]
            sources[tuple(same)] += 1
    assert sources.keys() == {(True, False), (False, True)}


def test_the_limited_space_is_one_sketch_with_no_location_or_unrolling_to_choose():
    (sketch,) = space(
        ax.workloads.conv2d(1, 8, 8, 8, 8, 3, 1, 1).tensors(), limited_space=True
    ).sketches
    kinds = {choice.kind for choice in sketch.sample(1, Random(0))[0].choices}
    assert kinds == {"tile", "parallel", "vectorize"}


@pytest.mark.parametrize("hardware", [AVX2, AVX512])
@pytest.mark.parametrize(
    "tensors", [lambda: matmul(509, 1021, 257), ax.workloads.conv2d(1, 56, 56, 64, 64).tensors]
)
def test_a_constructed_tile_keeps_the_core_busy_and_fits_its_registers(tensors, hardware):
    first = space(tensors(), "default", hardware)["S1"].candidate({})
    (*rows, width), *_ = (v for name, v in first.decisions.items() if name.endswith(".registers"))
    vectors, rest = divmod(width, hardware.lanes("float32"))
    assert rest == 0
    assert 8 <= prod(rows) * vectors <= hardware.vector_registers - vectors - 1


@pytest.mark.parametrize("policy", ["ansor", "default"])
def test_a_constant_is_packed_ahead_of_time(policy):
    program = space(matmul(64, 64, 64), policy, constants=["B"])["S1"].candidate({})
    assert program.nest.precomputed == {"B.pack"}
    assert program.nest["B.pack"].laid_out_for in ("C", "C.local")
