"""What building does to a scheduled function on a CPU."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te

from ansor_explorer import workloads
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.lowering.build import MAIN, build, scheduled, split_functions
from ansor_explorer.backend.lowering.source import hot_loop, source
from ansor_explorer.backend.runtime.device import Cpu
from ansor_explorer.backend.runtime.kernel import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.steps import Annotate, ComputeAt, Reorder, Rfactor, Split
from ansor_explorer.search.guesses import first_guesses

MACHINE = resolve(threads=2)


def built_tir(graph, steps, machine=MACHINE):
    return split_functions(graph, scheduled(graph, steps, machine.hardware), machine)[0].script()


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype("float32")


def mirrored(rows, columns):
    x = te.placeholder((rows, columns), name="X")
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2, "D")
    graph = to_graph([x, te.compute(x.shape, lambda i, j: doubled[i, columns - 1 - j], "Y")])
    return graph, (ComputeAt("D", "Y", "i"), Annotate("Y", "i", "parallel"))


@pytest.mark.parametrize("rows", [64, 77, 131])
@pytest.mark.parametrize(("columns", "shared_out"), [(300, False), (9000, True)])
def test_the_turns_of_a_parallel_loop_are_all_done_and_no_more(rows, columns, shared_out):
    graph, steps = mirrored(rows, columns)
    assert ("ax_take" in built_tir(graph, steps)) == shared_out
    given = np.arange(rows * columns, dtype="float32").reshape(rows, columns)
    room = np.full((rows + 9, columns), -1, "float32")
    compile_kernel(graph, steps, MACHINE)(given, out=room[:rows])
    assert_array_equal(room[:rows], 2 * given[:, ::-1])
    assert (room[rows:] == -1).all()


@pytest.mark.parametrize("threads", [1, 2, 3, 11])
def test_no_chunk_is_done_twice_however_many_threads_run_the_kernel(threads):
    x = te.placeholder((97, 20_000), name="X")
    graph = to_graph([x, te.compute(x.shape, lambda i, j: x[i, j] + 1, "Y")])
    function = scheduled(graph, (Annotate("Y", "i", "parallel"),), MACHINE.hardware)
    module, device = build(graph, function, MACHINE).module, Cpu(threads)

    def count_in_place():
        counts = np.zeros((97, 20_000), "float32")
        for _ in range(20):
            device.call(module[MAIN], [counts, counts], ())
        return counts

    with ThreadPoolExecutor(2) as callers:  # each caller has a pool, and flags, of its own
        for counts in [callers.submit(count_in_place) for _ in range(2)]:
            assert (counts.result() == 20).all()


@pytest.mark.parametrize("columns", [17, 31, 45, 77])
def test_inner_tiles_lose_their_guards_and_the_last_keeps_them(columns):
    x = te.placeholder((5, columns), name="X")
    shifted = te.compute(x.shape, lambda i, j: te.if_then_else(j >= 3, x[i, j - 3], 9.0), "Y")
    graph = to_graph([x, shifted])
    steps = Split("Y", "j", (16,)), Reorder("Y", ("j.0", "i")), Annotate("Y", "j.1", "vectorize")
    assert "T.if_then_else(T.bool(True)" in built_tir(graph, steps)
    given, room = whole_numbers(5, columns), np.full((6, columns), -7, "float32")
    compile_kernel(graph, steps, MACHINE)(given, out=room[:5])
    assert_array_equal(room[:5], np.pad(given, ((0, 0), (3, 0)), constant_values=9)[:, :columns])
    assert (room[5] == -7).all()


def test_accumulators_stay_vectors_where_the_loop_of_tiles_cannot_be_peeled():
    x, k = te.placeholder((9, 77), name="X"), te.reduce_axis((0, 9), "k")
    graph = to_graph([x, te.compute((77,), lambda j: te.sum(x[k, j], k), "S")])
    steps = (
        Split("S", "j", (32,)),
        Reorder("S", ("k", "j.1")),
        Annotate("S", "j.0", "parallel"),
        Annotate("S", "j.1", "vectorize"),
    )
    assert built_tir(graph, steps).count('T.sblock("S_update")') == 2
    given = whole_numbers(9, 77)
    assert_array_equal(compile_kernel(graph, steps, MACHINE)(given), given.sum(axis=0))


@pytest.mark.parametrize("columns", [17, 31, 63, 301])
def test_a_row_ends_in_a_whole_vector_and_writes_no_further(columns):
    x = te.placeholder((3, columns), name="X")
    graph = to_graph([x, te.compute(x.shape, lambda i, j: x[i, columns - 1 - j] + j, "Y")])
    steps = (Annotate("Y", "j", "vectorize"),)
    assert "T.where" not in built_tir(graph, steps)
    given, room = whole_numbers(3, columns), np.full((4, columns), -99, "float32")
    compile_kernel(graph, steps, MACHINE)(given, out=room[:3])
    assert_array_equal(room[:3], given[:, ::-1] + np.arange(columns))
    assert (room[3] == -99).all()


def test_the_last_vector_changes_no_element_twice_where_a_stage_works_in_place():
    x = te.placeholder((40, 13), name="X")
    first = te.compute(x.shape, lambda i, j: x[i, j] + 1, "F")
    second = te.compute(x.shape, lambda i, j: first[i, j] * 3, "S")
    graph = to_graph([x, te.compute(x.shape, lambda i, j: second[39 - i, j], "Y")])
    steps = tuple(Annotate(stage, "j", "vectorize") for stage in "FSY")
    given = whole_numbers(40, 13)
    assert_array_equal(compile_kernel(graph, steps, MACHINE)(given), (given[::-1] + 1) * 3)


@pytest.mark.parametrize("partials", [4, 12, 32])
@pytest.mark.parametrize(("reducer", "expected"), [(te.sum, np.sum), (te.min, np.min)])
def test_partial_results_are_folded_in_halves(reducer, expected, partials):
    x, k = te.placeholder((7, 96), name="X"), te.reduce_axis((0, 96), "k")
    graph = to_graph([x, te.compute((7,), lambda i: reducer(x[i, k], k), "S")])
    steps = (Rfactor("S", ("k",), partials, "inner"),)
    assert "T.Shuffle" in built_tir(graph, steps)
    given = whole_numbers(7, 96) * np.arange(96, dtype="float32")
    assert_array_equal(compile_kernel(graph, steps, MACHINE)(given), expected(given, axis=1))


def test_a_reducer_that_only_ends_in_an_addition_is_not_folded_as_a_sum():
    compound = te.comm_reducer(lambda a, b: a * b + a + b, lambda dtype: np.float32(0).item())
    x, k = te.placeholder((3, 8), name="X"), te.reduce_axis((0, 8), "k")
    rates = te.compute(x.shape, lambda i, j: x[i, j] * 0.25, "R")
    graph = to_graph([x, te.compute((3,), lambda i: compound(rates[i, k], k), "S")])
    given = whole_numbers(3, 8)
    assert_allclose(compile_kernel(graph, (), MACHINE)(given), (1 + given / 4).prod(axis=1) - 1)


@pytest.mark.parametrize(("l2_bytes", "hints"), [(16 << 10, 2), (1 << 20, 0)])
def test_a_softmax_fetches_rows_ahead_if_they_are_not_in_the_cache(l2_bytes, hints):
    machine = MACHINE._replace(hardware=replace(MACHINE.hardware, l2_bytes=l2_bytes))
    graph = to_graph(workloads.softmax(90, 500).tensors())
    (steps,) = first_guesses(graph, machine.hardware, 1)
    assert built_tir(graph, steps, machine).count("T.prefetch") == hints
    given = whole_numbers(90, 500)
    expected = np.exp(given) / np.exp(given).sum(axis=1, keepdims=True)
    assert_allclose(compile_kernel(graph, steps, machine)(given), expected, rtol=1e-5)


def first_product(mcpu, *shape):
    graph = to_graph(workloads.matmul(*shape).tensors())
    machine = resolve({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": mcpu, "num-cores": 2})
    return graph, first_guesses(graph, machine.hardware, 1)[0], machine


@pytest.mark.parametrize(
    ("mcpu", "depth", "fetched"),
    [("skylake-avx512", 300, True), ("skylake-avx512", 30, False), ("haswell", 300, False)],
)
def test_large_panels_of_wide_vectors_are_fetched_ahead(mcpu, depth, fetched):
    graph, steps, machine = first_product(mcpu, 50, 200, depth)
    assert ("prefetcht0" in source(graph, steps, machine, "asm")) == fetched
    a, b = whole_numbers(50, depth), whole_numbers(depth, 200)
    here = MACHINE._replace(hardware=machine.hardware)
    assert_array_equal(compile_kernel(graph, steps, here)(a, b), a @ b)


def test_fetching_ahead_makes_no_tile_store_its_results_in_every_step():
    graph, steps, machine = first_product("skylake-avx512", 600, 512, 4000)
    blocked = [s for s in first_guesses(graph, machine.hardware, 4) if "k.1.1" in repr(s)]
    for each in steps, blocked[0]:
        assembly = source(graph, each, machine, "asm")
        loop = hot_loop(assembly)
        assert "prefetcht0" in assembly and loop.instructions < 2 * loop.fmas


def test_a_tile_of_wide_vectors_goes_straight_from_its_registers_to_the_output():
    graph, steps, machine = first_product("skylake-avx512", 84, 256, 64)
    llvm = source(graph, steps, machine, "llvm")
    sizes = [int(size) for size in re.findall(r"call .*\(i32 1, i32 \S+, i64 (\d+)", llvm)]
    assert sizes and min(sizes) > 32 * 64  # only the panel is left to the allocator


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "int64"])
def test_every_kind_of_number_can_be_folded_to_a_scalar(dtype):
    x, k = te.placeholder((128,), dtype, "X"), te.reduce_axis((0, 128), "k")
    graph = to_graph([x, te.compute((), lambda: te.max(x[k], k), "S")])
    given = np.random.default_rng(0).permutation(128).astype(dtype)
    assert compile_kernel(graph, (Rfactor("S", ("k",), 32, "inner"),), MACHINE)(given) == 127


@pytest.mark.parametrize("placing", [(), (ComputeAt("S", "Y", "i"),)])
def test_a_fold_of_constants_is_done_ahead_of_time_or_finds_its_terms(placing):
    x, w, k = (
        te.placeholder((4,), name="X"),
        te.placeholder((4, 16), name="W"),
        te.reduce_axis((0, 16)),
    )
    doubled = te.compute(w.shape, lambda i, j: w[i, j] * 2, "D")
    first = te.compute((4,), lambda i: w[i, 0] + 1, "F")
    sums = te.compute((4,), lambda i: te.sum(doubled[i, k], k), "S")
    graph = to_graph([x, w, te.compute((4,), lambda i: x[i] * sums[i] + first[i], "Y")])
    given, weights = whole_numbers(4), whole_numbers(4, 16)
    kernel = compile_kernel(replace(graph, constants=("W",)), placing, MACHINE, {"W": weights})
    assert_array_equal(kernel(given), given * 2 * weights.sum(axis=1) + weights[:, 0] + 1)
