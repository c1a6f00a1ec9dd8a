import numpy as np
import pytest
from model_programs import CPU, F32, GPU, matmul, population, tiled_matmul

from ansor_explorer.ir.expr import Const, Op, Read, Var
from ansor_explorer.ir.graph import Axis, Graph, Node
from ansor_explorer.ir.steps import (
    Annotate,
    CacheRead,
    CacheWrite,
    Chunk,
    ComputeAt,
    Fuse,
    Pack,
    Prefetch,
    Relayout,
    Reorder,
    Split,
    Transpose,
    VectorMath,
    replay,
)
from ansor_explorer.model.features import FEATURES, Features, extract


def values(nest, decisions=None, hardware=CPU):
    """Each statement's features by name, before the logarithm."""
    rows = extract([(nest, decisions or {})], hardware).rows.astype(float)
    return [dict(zip((feature.name for feature in FEATURES), 2**row - 1)) for row in rows]


def assert_has(row, prefix="", **expected):
    assert {name: row[prefix + name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_ansors_164_features_keep_their_positions_and_ours_follow():
    names = [feature.name for feature in FEATURES]
    assert len(set(names)) == len(names) == 172
    assert names[164:] == [
        "tails", "vector_math", "prefetches", "chunks", "transposes", "streams", "masked",
        "interleaved",
    ]  # fmt: skip
    assert [names[at] for at in (15, 16, 27, 38, 49, 56, 57, 146, 147, 157, 161, 163)] == [
        "select", "vectorize_count", "unroll_count", "parallel_count", "is_gpu", "vthread",
        "buffer0_read", "buffer4_stride", "intensity_1", "allocation_bytes", "iterations",
        "unroll_limit",
    ]  # fmt: skip


def test_a_matmul_has_the_reference_values_of_the_original():
    steps = [
        Split("C", "i", (16,)),
        Split("C", "j", (8,)),
        Reorder("C", ("i.0", "j.0", "k", "j.1", "i.1")),
        Annotate("C", "j.1", "vectorize"),
        Annotate("C", "i.0", "parallel"),
        Annotate("C", "j.0", "parallel"),
        Annotate("C", "k", "unroll"),
    ]
    (row,) = values(replay(matmul(512), steps))
    c, a, b = "buffer0_", "buffer1_", "buffer2_"
    assert_has(row, c, read_write=1, bytes=4 * 512**3, loop_reuse=1, reuse_count=512)
    assert_has(row, c, reuse_distance_iterations=128, reuse_distance_bytes=608)
    assert_has(row, a, read=1, stride=512, lines=512**3, reuse_count=8)
    assert_has(row, b, unique_bytes=4 * 512**2, stride=0, lines=512**3 / 16 / 16)
    assert_has(row, parallel_count=2, parallel_product=2048, parallel_innermost=64)
    assert_has(row, unroll_count=1, unroll_product=512, vectorize_product=8, vectorize_mixed=1)
    assert_has(row, float_mul=512**3, float_add_sub=512**3, float_mad=0, loops=5, is_gpu=0)
    assert_has(row, intensity_10=2 * 512**3 / (3 * 4 * 512**2), buffer3_bytes=0)


def test_a_fused_loop_counts_once_and_a_loop_of_extent_one_not_at_all():
    decisions = {"i": (1, 4), "j": (2, 1), "k": (8,), "unroll": 64}
    (row,) = values(tiled_matmul(64), decisions)
    assert_has(row, parallel_count=1, parallel_innermost=16 * 32, vectorize_none=1)
    assert_has(row, loops=5, unroll_limit=64, iterations=64**3)


def test_an_attached_stage_is_allocated_per_tile_and_reused_by_its_consumer():
    steps = [CacheWrite("C"), Split("C", "i", (4,)), ComputeAt("C.local", "C", "i.0")]
    local, copy = values(replay(matmul(32), steps))
    assert_has(local, "allocation_", bytes=4 * 32 * 4, elements=32 * 32, outer=8, inner=4 * 32**2)
    assert_has(copy, "buffer0_", write=1, no_reuse=1, bytes_per_reuse=2 * 4 * 32**2)
    assert_has(copy, "buffer1_", serial_reuse=1, reuse_count=2, unique_bytes=4 * 32 * 4)


def test_a_packed_constant_costs_nothing_and_is_walked_contiguously():
    decisions = {"i": (1, 1), "j": (1, 1), "k": (64,), "unroll": 0}  # k is innermost
    (plain,) = values(tiled_matmul(64), decisions)
    packing = {"before": [Pack("C", "B")], "after": [Relayout("B.pack", "C")]}
    (packed,) = values(tiled_matmul(64, constants=("B",), **packing), decisions)
    assert_has(plain, "buffer0_", stride=64, lines=64**3)
    assert_has(packed, "buffer0_", stride=1, lines=64**3 / 16)


def test_threads_that_fetch_a_shared_tile_together_are_counted_once():
    steps = [
        CacheRead("B", "shared", ("C",)),
        Split("C", "j", (32,)),
        Split("C", "k", (8,)),
        Fuse("C", ("i", "j.0")),
        Annotate("C", "i@j.0", "blockIdx.x"),
        Annotate("C", "j.1", "threadIdx.x"),
        ComputeAt("B.shared", "C", "k.0"),
        Fuse("B.shared", ("k", "j")),
        Split("B.shared", "k@j", (32,)),
        Annotate("B.shared", "k@j.1", "threadIdx.x"),
    ]
    fetch, compute = values(replay(matmul(64), steps), hardware=GPU)
    assert_has(compute, **{"is_gpu": 1, "blockIdx.x": 128, "threadIdx.x": 32, "vthread": 1})
    assert_has(fetch, **{"threadIdx.x": 32, "iterations": 128 * 8 * 8 * 32})
    assert_has(fetch, allocation_bytes=8 * 32 * 4, buffer1_unique_bytes=64 * 64 * 4)


def test_a_program_whose_tiles_need_regions_of_varying_size_is_not_valid():
    x = Node("X", F32, (Axis("i", 8),))
    y = Node("Y", F32, x.axes, Op("+", (Read("X", (Var("i"),), F32), Const(1.0, F32)), F32))
    z = Node("Z", F32, (Axis("i", 24),), Read("Y", (Op("//", (Var("i"), Const(3)), "int32"),), F32))
    graph = Graph((x, y, z), ("X", "Z"))
    nests = [replay(graph, [Split("Z", "i", (n,)), ComputeAt("Y", "Z", "i.0")]) for n in (6, 4)]
    assert extract([(nest, {}) for nest in nests], CPU).valid.tolist() == [True, False]


def test_a_population_has_the_features_of_its_members_taken_one_by_one():
    programs = [*population(30), (replay(matmul(8), [CacheWrite("C")]), {}), *population(5, n=64)]
    together = extract(programs, CPU)
    apart = Features.concatenate([extract([program], CPU) for program in programs])
    np.testing.assert_allclose(together.rows, apart.rows, rtol=1e-5)
    assert together.owner.tolist() == apart.owner.tolist() == sorted([*range(36), 30])

    some = together.take([30, 2, 30])
    assert (len(some), some.owner.tolist()) == (3, [0, 0, 1, 2, 2])
    np.testing.assert_array_equal(some.rows, together.rows[[30, 31, 2, 30, 31]])


def test_no_programs_and_scalar_stages_have_features_too():
    assert extract([], CPU).rows.shape == (0, 172)
    double = Node("Y", F32, (), Op("*", (Read("X", (), F32), Const(2.0, F32)), F32))
    (row,) = values(replay(Graph((Node("X", F32, ()), double), ("X", "Y")), []))
    assert_has(row, iterations=1, loops=0, float_mul=1, buffer1_unique_bytes=4)


def test_the_finishing_steps_are_features():
    steps = Split("C", "i", (7,)), Annotate("C", "i.0", "parallel")
    finishing = Chunk("C", 6), Prefetch("C", "B", 64), VectorMath("C"), Transpose("C")
    graph = matmul(32)
    plain, finished = (replay(graph, each) for each in (steps, steps + finishing))
    rows = 2 ** extract([(replay(graph, ()), {}), (plain, {}), (finished, {})], CPU).rows - 1
    assert rows[:, 164:].round().tolist() == [[0] * 8, [1] + [0] * 7, [1, 1, 1, 6, 1, 0, 0, 0]]
