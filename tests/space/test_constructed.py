"""The first candidates, as the hardware calls for them."""

from collections import Counter
from random import Random

import pytest
from random_graphs import assert_computes_its_definition
from tvm import te

import ansor_explorer as ax
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.steps import Pack
from ansor_explorer.model.estimate import estimate
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy
from ansor_explorer.workloads.tasks import define

AVX2 = Hardware("cpu", 2)
AVX512 = Hardware("cpu", 2, vector_bytes=64, vector_registers=32, l2_bytes=1 << 20)


def constructed(text, sketch="S1", variant=0, hardware=AVX2):
    graph = define(text)[0].graph
    return graph, space_of(graph, hardware, Policy())[sketch].draw(Random(0), Counter(), variant)


@pytest.mark.parametrize(
    ("text", "inlined"),
    [
        ("depthwise_conv2d:1,11,12,48,3,1,1", True),
        ("max_pool2d:1,13,12,40,3,2,1", True),
        ("max_pool2d:1,13,40,4,3,1,1,layout=nchw", False),  # its test differs from lane to lane
        ("conv2d:1,11,12,16,32,3,1,1", False),  # every filter reads the copy
    ],
)
def test_padding_is_not_copied_for_a_reader_that_does_little_with_it(text, inlined):
    graph, program = constructed(text)
    assert (program.decisions["pad.location"] == "inline") == inlined
    assert_computes_its_definition(graph, program.steps, AVX2)


def test_threads_share_a_shallow_product_by_rows_and_a_deep_one_by_columns():
    def columns_in_a_block(text):
        decisions = constructed(text)[1].decisions
        return decisions["C.local.j.tiles"] * decisions["C.local.registers"][-1]

    assert columns_in_a_block("matmul:900,192,16") == 192
    assert columns_in_a_block("matmul:60,192,900") < 192


@pytest.mark.parametrize(("depth", "tall"), [(1024, False), (3072, False), (1000, True)])
def test_rows_that_meet_in_one_set_of_the_cache_are_few(depth, tall):
    _, program = constructed(f"matmul:280,32,{depth}", hardware=AVX512)
    assert (program.decisions["C.local.registers"][0] > 6) == tall


@pytest.mark.parametrize(("columns", "crowded"), [(2048, True), (2112, False)])
def test_the_estimate_wants_a_copy_of_rows_that_meet_in_few_sets_of_the_cache(columns, crowded):
    _, first = constructed(f"matmul:3000,{columns},2048", hardware=AVX512)
    packed, in_place = (
        first.sketch.candidate(first.decisions | {"B.pack": where})
        for where in ("for each block", "no copy")
    )
    with_copy, without = estimate([(c.nest, c.decisions) for c in (packed, in_place)], AVX512)
    assert (without > 1.2 * with_copy) == crowded


def test_a_tile_that_cannot_be_padded_divides_the_row():
    _, program = constructed("transposed_conv2d:1,8,8,32,128", hardware=AVX512)
    assert 128 % program.decisions["conv.local.registers"][-1] == 0


def test_a_sliding_window_has_registers_for_the_inputs_that_it_keeps():
    _, program = constructed("depthwise_conv2d:1,60,60,64,3,1,1")
    height, rows, width = program.decisions["conv.local.registers"]
    assert rows > 1 and width >= 16
    assert (height * (2 * rows - 1) + 1) * width // 8 <= AVX2.vector_registers


@pytest.mark.parametrize("text", ["matmul:1,77,131", "matmul:13,40,269", "dense:5,24,521"])
@pytest.mark.parametrize("variant", [0, 1])
def test_a_reduction_with_no_useful_divisor_is_blocked_with_a_short_last_pass(text, variant):
    graph, program = constructed(text, "S2", variant)
    (depth,) = (size for name, size in program.decisions.items() if name.endswith(".depth"))
    assert int(text.rpartition(",")[2]) % depth
    assert_computes_its_definition(graph, program.steps, AVX2)


@pytest.mark.parametrize(("scaled", "packs"), [(True, {"S", "B"}), (False, {"B"})])
def test_the_first_guess_does_not_work_out_an_operand_at_every_step(scaled, packs):
    a, b = te.placeholder((60, 50), name="A"), te.placeholder((50, 96), name="B")
    rows = te.compute(a.shape, lambda i, k: te.max(a[i, k] / 4, 0.0), "S") if scaled else a
    k = te.reduce_axis((0, 50), "k")
    graph = to_graph([a, b, te.compute((60, 96), lambda i, j: te.sum(rows[i, k] * b[k, j], k))])
    (steps,) = first_guesses(graph, AVX2, 1)
    assert {step.tensor for step in steps if isinstance(step, Pack)} == packs
    assert_computes_its_definition(graph, steps, AVX2)


def test_a_strided_input_is_not_mistaken_for_one_that_needs_a_copy():
    (steps,) = first_guesses(define("conv2d:1,28,28,64,96,1,2,0")[0].graph, AVX2, 1)
    assert "X" not in {step.tensor for step in steps if isinstance(step, Pack)}


def test_the_estimate_knows_that_rows_a_page_apart_crowd_the_l2_cache_too():
    _, first = constructed("matmul:4096,4096,4096", "S2", variant=3)
    packed, in_place = (
        first.sketch.candidate(first.decisions | {"B.pack": where})
        for where in ("for each block", "no copy")
    )
    with_copy, without = estimate([(c.nest, c.decisions) for c in (packed, in_place)], AVX2)
    assert without > 1.5 * with_copy


def test_a_scale_and_a_shift_are_an_epilogue_and_an_outer_product_is_tiled():
    def rules_at_the_output(tensors):
        leaves = space_of(to_graph(tensors), AVX2, Policy()).leaves
        return {leaf.path()[1].rule for leaf in leaves if not leaf.draft.family}

    a, b, c = ax.workloads.matmul(64, 64, 64).tensors()
    scale, shift = (te.placeholder((64,), name=name) for name in ("scale", "shift"))
    scaled = te.compute(c.shape, lambda i, j: c[i, j] * scale[j] + shift[j], "Y")
    outer = te.compute(c.shape, lambda i, j: scale[i] * shift[j], "Y")
    assert rules_at_the_output([a, b, scale, shift, scaled]) == {"broadcasts"}
    assert rules_at_the_output([scale, shift, outer]) == {"cache write", "tile"}
