"""From a nest to loop-level TIR on a CPU: tails, chunks, prefetches, folds and buffers."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te

import ansor_explorer as ax
from ansor_explorer import workloads
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.lowering.build import MAIN, build
from ansor_explorer.backend.lowering.loops import Loops
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.lowering.statements import Fetch, For
from ansor_explorer.backend.runtime.cpu import Cpu
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.source import hot_loop, source
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.numeric import evaluate
from ansor_explorer.ir.printing import text
from ansor_explorer.ir.steps import (
    Annotate,
    Chunk,
    ComputeAt,
    Peel,
    Reorder,
    Rfactor,
    Split,
    replay,
)
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.space.cpu.finishing import finished

MACHINE = resolve(threads=2)
LANES = MACHINE.hardware.lanes("float32")


def built_tir(graph, steps, machine=MACHINE):
    return source(graph, steps, machine, "tir")


def vector_widths(tir):
    return [int(width) for width in re.findall(r"T\.vectorized\((\d+)\)", tir)]


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype("float32")


def mirrored(rows, columns):
    x = te.placeholder((rows, columns), name="X")
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2, "D")
    graph = to_graph([x, te.compute(x.shape, lambda i, j: doubled[i, columns - 1 - j], "Y")])
    steps = ComputeAt("D", "Y", "i"), Annotate("Y", "i", "parallel")
    return graph, finished(graph, steps, MACHINE.hardware)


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
    function = lower(graph, (Annotate("Y", "i", "parallel"), Chunk("Y", 14)), MACHINE.hardware)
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
def test_peeling_leaves_no_test_at_a_border_or_a_tail(columns):
    x = te.placeholder((5, columns), name="X")
    shifted = te.compute(x.shape, lambda i, j: te.if_then_else(j >= 3, x[i, j - 3], 9.0), "Y")
    graph = to_graph([x, shifted])
    steps = Split("Y", "j", (16,)), Reorder("Y", ("j.0", "i")), Annotate("Y", "j.1", "vectorize")
    assert "T.if_then_else" in built_tir(graph, steps)
    steps += (Peel("Y"),)
    assert not re.search(r"if", built_tir(graph, steps))
    given, room = whole_numbers(5, columns), np.full((6, columns), -7, "float32")
    compile_kernel(graph, steps, MACHINE)(given, out=room[:5])
    assert_array_equal(room[:5], np.pad(given, ((0, 0), (3, 0)), constant_values=9)[:, :columns])
    assert (room[5] == -7).all()


def test_a_buffer_that_is_filled_between_peeled_producers_outlives_their_cases():
    x = te.placeholder((40,), name="X")
    a = te.compute(x.shape, lambda i: te.if_then_else(i >= 3, x[i - 3], 9.0), "A")
    b = te.compute(x.shape, lambda i: te.if_then_else(i < 37, a[i] * x[i + 3], 7.0), "B")
    graph = to_graph([x, te.compute(x.shape, lambda i: b[i] + 1, "Y")])
    steps = Split("Y", "i", (1, 8)), ComputeAt("B", "Y", "i.1"), ComputeAt("A", "Y", "i.0")
    steps += Annotate("A", "i", "vectorize"), Annotate("B", "i", "vectorize"), Peel("A"), Peel("B")
    kernel, given = compile_kernel(graph, steps, MACHINE), whole_numbers(40)
    products = np.pad(given, (3, 0), constant_values=9)[:37] * given[3:]
    assert_array_equal(kernel(given), np.pad(products, (0, 3), constant_values=7) + 1)


def test_accumulators_stay_vectors_where_the_loop_of_tiles_is_parallel():
    x, k = te.placeholder((9, 77), name="X"), te.reduce_axis((0, 9), "k")
    graph = to_graph([x, te.compute((77,), lambda j: te.sum(x[k, j], k), "S")])
    steps = (
        Split("S", "j", (32,)),
        Reorder("S", ("k", "j.1")),
        Annotate("S", "j.0", "parallel"),
        Annotate("S", "j.1", "vectorize"),
        Peel("S"),
    )
    tir = built_tir(graph, steps)
    assert tir.count("if ") == 1 and set(vector_widths(tir)) == {LANES, 13 % LANES} - {1}
    given = whole_numbers(9, 77)
    assert_array_equal(compile_kernel(graph, steps, MACHINE)(given), given.sum(axis=0))


@pytest.mark.parametrize("columns", [17, 31, 63, 301])
def test_a_row_ends_in_a_narrower_vector_and_writes_no_further(columns):
    x = te.placeholder((3, columns), name="X")
    graph = to_graph([x, te.compute(x.shape, lambda i, j: x[i, columns - 1 - j] + j, "Y")])
    steps = Annotate("Y", "j", "vectorize"), Peel("Y")
    tir = built_tir(graph, steps)
    assert "if " not in tir and vector_widths(tir) == [n for n in (LANES, columns % LANES) if n > 1]
    given, room = whole_numbers(3, columns), np.full((4, columns), -99, "float32")
    compile_kernel(graph, steps, MACHINE)(given, out=room[:3])
    assert_array_equal(room[:3], given[:, ::-1] + np.arange(columns))
    assert (room[3] == -99).all()


def test_a_tensor_takes_over_memory_only_when_nothing_reads_it_any_more():
    x = te.placeholder((40, 13), name="X")
    first = te.compute(x.shape, lambda i, j: x[i, j] + 1, "F")
    second = te.compute(x.shape, lambda i, j: first[i, j] * 3, "S")
    third = te.compute(x.shape, lambda i, j: second[39 - i, j], "T")
    graph = to_graph([x, te.compute(x.shape, lambda i, j: third[i, j] + second[i, j], "Y")])
    steps = tuple(Annotate(stage, "j", "vectorize") for stage in "FSTY")
    steps = finished(graph, steps, MACHINE.hardware)
    assert built_tir(graph, steps).count("T.alloc_buffer") == 2
    given = whole_numbers(40, 13)
    assert_array_equal(compile_kernel(graph, steps, MACHINE)(given), (given[::-1] + given + 2) * 3)


@pytest.mark.parametrize("partials", [4, 12, 32])
@pytest.mark.parametrize(("reducer", "expected"), [(te.sum, np.sum), (te.min, np.min)])
def test_partial_results_are_folded_in_halves(reducer, expected, partials):
    x, k = te.placeholder((7, 96), name="X"), te.reduce_axis((0, 96), "k")
    graph = to_graph([x, te.compute((7,), lambda i: reducer(x[i, k], k), "S")])
    steps = (Rfactor("S", ("k",), partials, "inner"),)
    assert "S_halves" in built_tir(graph, steps)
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
    asked = re.findall(r'"ax_prefetch\w+", T.address_of\((\w+)', built_tir(graph, steps, machine))
    assert len(set(asked)) == hints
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


def test_the_tail_of_a_microkernel_is_a_smaller_one_with_no_tests():
    graph, steps, machine = first_product("haswell", 509, 64, 257)
    assert Peel("C.local", ("i",)) in steps
    tir = built_tir(graph, steps, machine)
    assert "T.unroll(6)" in tir and "T.unroll(5)" in tir and not re.search(r"if .* < ", tir)


@pytest.mark.parametrize("n", [14, 15])
@pytest.mark.parametrize("tile", [1, 2, 4])
def test_an_index_that_is_halved_while_it_runs_backwards_is_right(n, tile):
    x = te.placeholder((8,), name="X")
    y = te.compute((n + 1,), lambda i: x[(n - i) // 2], "Y")
    program = ax.naive([x, y]).then(Split("Y", "i", [tile]), Annotate("Y", "i.1", "unroll"))
    given = np.arange(8, dtype="float32")
    assert_array_equal(program.compile()(given), given[(n - np.arange(n + 1)) // 2])


def test_the_tiles_of_a_fused_reduction_may_overlap():
    x, r, s = te.placeholder((40,), name="X"), te.reduce_axis((0, 3)), te.reduce_axis((0, 5))
    first = te.compute((38,), lambda i: te.sum(x[i + r], r), "F")
    second = te.compute((34,), lambda i: te.sum(first[i + s], s), "S")
    program = ax.naive([x, second]).then(Split("S", "i", [8]), ComputeAt("F", "S", "i.0"))
    assert list(program.loops.query("stage == 'F'").extent) == [12, 3]
    given = whole_numbers(40)
    expected = np.convolve(np.convolve(given, np.ones(3), "valid"), np.ones(5), "valid")
    assert_array_equal(program.compile()(given), expected)
    with pytest.raises(
        ax.Error, match=r"TVM schedule cannot say.*tiles of the reduction F overlap"
    ):
        program.schedule()
    assert "def build()" in program.source("python")


def test_the_nest_and_the_steps_show_all_that_a_softmax_is_given():
    steps = [Annotate("softmax", "i", "parallel")]
    steps += [ComputeAt(stage, "softmax", "i") for stage in ("sum", "exp", "max")]
    steps += [Annotate(stage, "j", "vectorize") for stage in ("exp", "softmax")]
    program = ax.naive("softmax:4000,1001", target=MACHINE.config).then(*steps)
    assert [str(step) for step in program.steps[len(steps) :]] == [
        "use vector maths in softmax",
        "use vector maths in exp",
        "peel the tails of j off softmax",
        "peel the tails of j off exp",
        "prefetch X in exp, 1001 elements ahead",
        "prefetch softmax in exp, 0 elements ahead",
        "share out the parallel loop of softmax in 32 chunks",
    ]
    for shown in (
        "# softmax: threads take the parallel loop in 32 chunks",
        "# exp: tails of j peeled off",
        "# exp: prefetch X, 1001 elements ahead",
        "exp[i, j] = simd_exp_nonpositive(X[i, j] - max[i])",
        "softmax[i, j] = exp[i, j] * (1 / sum[i])",
    ):
        assert shown in str(program)


def test_a_producer_inside_a_vector_loop_is_refused():
    graph, _ = mirrored(4, 16)
    with pytest.raises(ax.Error, match="inside j, a vector loop of Y"):
        built_tir(graph, (ComputeAt("D", "Y", "j"), Annotate("Y", "j", "vectorize")))


def fetched(body, values):
    """The byte that each prefetch asks for, in order."""
    for statement in body:
        if isinstance(statement, Fetch):
            yield 4 * int(evaluate(statement.element.args[0], values)) + statement.ahead
        elif isinstance(statement, For) and statement.kind != "vectorize":
            for value in range(statement.extent):
                yield from fetched(statement.body, values | {statement.var: np.int32(value)})


@pytest.mark.parametrize(("rows", "asks"), [(24, True), (1, False)])
def test_the_loops_over_one_block_of_weights_ask_evenly_for_the_next(rows, asks):
    graph = replace(to_graph(workloads.matmul(rows, 384, 96).tensors()), constants=("B",))
    hardware = Hardware("cpu", 2)
    [steps] = first_guesses(graph, hardware, 1)
    nest = replay(graph, steps)
    places = [*fetched(Loops(nest, hardware).root(nest["C"]), {})]
    assert bool(places) == asks == ("prefetch B.pack, a block ahead" in text(nest))
    if asks:
        assert {place // 64 for place in places} >= {*range(places[0] // 64, 384 * 96 * 4 // 64)}
        assert 0 < places[0] <= 384 * 96 * 4 // 2 and np.median(np.diff(places)) <= 64
        a, b = whole_numbers(rows, 96), whole_numbers(96, 384)
        assert_array_equal(compile_kernel(graph, steps, MACHINE, {"B": b})(a), a @ b)
