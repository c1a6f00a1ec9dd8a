"""What the fusion rules make of the kernels that they are for."""

import platform
import re

import numpy as np
import pytest
from checking import check
from tvm import te, tirx

import ansor_explorer as ax
from ansor_explorer import steps
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.lowering.loops import Loops
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.expr import dtype_bytes
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.numeric import evaluate, mesh
from ansor_explorer.ir.steps import replay
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.search.parts import space_of
from ansor_explorer.workloads.tasks import define

AVX2 = Hardware("cpu", 2)


def first(workload, hardware=AVX2):
    graph = define(workload)[0].graph
    return replay(graph, first_guesses(graph, hardware, 1)[0])


def buffer_bytes(nest):
    placed, own = (
        Loops(nest, AVX2).placed,
        [s for s in nest.computed if s.name not in nest.graph.params],
    )
    return sum(placed[s.name].size * dtype_bytes(s.node.dtype) for s in own)


def share_computed(nest, stage):
    axes = stage.node.axes + stage.node.reduce_axes
    grid = mesh({axis.name: np.arange(axis.extent) for axis in axes})
    tests = [evaluate(test, grid) for test in nest.needed.get(stage.name, ())]
    return np.mean(np.prod(np.broadcast_arrays(*tests, True), axis=0))


def test_attention_needs_memory_in_proportion_to_its_inputs():
    short, long = (buffer_bytes(first(f"causal_attention:1,2,{n},64")) for n in (1024, 4096))
    assert long <= 4.2 * short and long < 4096 * 4096 * 4 / 8


def test_causal_attention_computes_about_half_of_both_products():
    nest = first("causal_attention:1,2,1024,64")
    products = [s for s in nest.computed if s.node.size * s.node.reduce_size == 2 * 1024**2 * 64]
    assert len(products) == 2
    assert all(0.5 < share_computed(nest, stage) < 0.6 for stage in products)


def test_nearest_centre_never_holds_its_distances():
    assert buffer_bytes(first("nearest_centre:20000,256,64")) < 20000 * 256 * 4 / 20


def test_all_pairs_forces_store_nothing_for_a_pair():
    assert buffer_bytes(first("nbody_forces:2000")) < 2000 * 64


def test_an_image_pipeline_is_one_pass_and_has_few_sketches():
    nest = first("harris_corners:1000,1500")
    assert len([stage for stage in nest.computed if not stage.site]) == 1
    assert len(space_of(nest.graph, AVX2, ax.Policy()).sketches) <= 40


def test_outputs_that_share_data_share_their_tiles():
    X = te.placeholder((4096, 2048), name="X")
    A = te.compute(X.shape, lambda i, j: X[i, j] + 1, "A")
    B = te.compute(X.shape, lambda i, j: X[i, j] * A[i, j], "B")
    fused = [s for s in space_of(to_graph([X, A, B]), AVX2, ax.Policy()).sketches if s.family]
    assert [sketch.nest["A"].site.stage for sketch in fused] == ["B"]


def test_an_output_cannot_sit_in_tiles_that_its_readers_overstep():
    X = te.placeholder((64,), name="X")
    A = te.compute(X.shape, lambda i: X[i] + 1, "A")
    B = te.compute(X.shape, lambda i: A[i] + A[te.min(i + 1, 63)], "B")
    beside = steps.Split("B", "i", (8,)), steps.ComputeBeside("A", "B", "i.0", ("i",))
    with pytest.raises(ax.Error, match="from one tile to the next"):
        ax.naive([X, A, B]).then(*beside).compile()


def masked_maximum(fill, ahead):
    X, k = te.placeholder((64, 64), name="X"), te.reduce_axis((0, 64), "k")
    low = tirx.const(fill, "float32")
    M = te.compute(X.shape, lambda i, j: te.if_then_else(j <= i + ahead, X[i, j], low), "M")
    return to_graph([X, te.compute((64,), lambda i: te.max(M[i, k], k), "Y")])


@pytest.mark.parametrize(
    ("fill", "skips"), [(-np.inf, True), (-1e9, True), (-100, False), (0, False)]
)
def test_a_maximum_skips_only_what_cannot_win(fill, skips):
    graph, program = masked_maximum(fill, 0), (steps.SkipMasked("M", "i", 8), steps.Peel("Y"))
    assert bool(replay(graph, program).needed["Y"]) == skips
    assert check(graph, program).status == "ok"


def test_a_sum_whose_terms_are_all_skipped_is_zero():
    X, k = te.placeholder((48, 12), name="X"), te.reduce_axis((0, 12), "k")
    band = te.compute(X.shape, lambda i, j: te.if_then_else(i - j < 16, X[i, j], 0.0), "band")
    graph = to_graph([X, te.compute((48,), lambda i: te.sum(band[i, k], k), "Y")])
    program = steps.SkipMasked("band", "i", 16), steps.Peel("Y")
    assert replay(graph, program).needed["Y"]
    assert check(graph, program).status == "ok"


def test_a_mask_that_leaves_a_row_empty_is_not_skipped():
    with pytest.raises(ax.Error, match="no condition"):
        replay(masked_maximum(-1e9, -20), [steps.SkipMasked("M", "i", 8)])


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")


def assembly(workload, *more):
    graph = define(workload)[0].graph
    chosen = first_guesses(graph, resolve().hardware, 1)[0]
    return ax.naive(workload).then(*chosen, *more).source("asm")


@on_x86
def test_a_permutation_is_transposed_in_registers():
    assert not re.search(r"insertps|pinsrd|gather", assembly("permute:8,32,8,64"))


@on_x86
def test_a_clamped_border_leaves_the_interior_in_vectors():
    X = te.placeholder((64, 512), name="X")
    Y = te.compute(X.shape, lambda y, x: X[y, te.max(x - 1, 0)] + X[y, (x + 1) % 512], "Y")
    code = assembly([X, Y])
    assert "addps" in code and len(re.findall(r"insertps|gather|addss", code)) < 12


@on_x86
def test_streaming_stores_are_right_at_any_alignment():
    X = te.placeholder((300, 1000), name="X")
    tensors = [X, te.compute(X.shape, lambda i, j: X[i, j] * 2, "Y")]
    marks = steps.Annotate("Y", "i", "parallel"), steps.Annotate("Y", "j", "vectorize")
    program = ax.naive(tensors).then(*marks, steps.Stream("Y"))
    assert "movnt" in program.source("asm")
    kernel, x = program.compile(), np.random.default_rng(0).random((300, 1000), "f")
    for out in None, np.empty(x.size + 1, "f")[1:].reshape(x.shape):
        np.testing.assert_array_equal(kernel(x, out=out), 2 * x)


def test_a_large_result_is_aligned_and_its_memory_reused_only_once_it_is_dropped():
    X = te.placeholder((300, 1000), name="X")
    kernel = ax.naive([X, te.compute(X.shape, lambda i, j: X[i, j] * 2, "Y")]).compile()
    ones = np.ones((300, 1000), "f")
    row = kernel(ones)[0]
    address, others = row.ctypes.data, [kernel(3 * ones) for _ in range(4)]
    assert address % 64 == 0 and (row == 2).all()
    assert len({address, *(other.ctypes.data for other in others)}) == 5
    del row
    assert kernel(ones).ctypes.data == address
