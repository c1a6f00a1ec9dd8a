import pytest
from definitions import matmul
from random_graphs import assert_computes_its_definition, assert_shows_what_is_built

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.errors import StepError
from ansor_explorer.ir import printing
from ansor_explorer.ir.bounds import Bounds
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.layout import layout
from ansor_explorer.ir.steps import replay
from ansor_explorer.journal.events import decode_steps, encode_steps
from ansor_explorer.steps import (
    Annotate,
    CacheRead,
    CacheWrite,
    ComputeAt,
    Fuse,
    Inline,
    Pack,
    Pad,
    Relayout,
    Reorder,
    Rfactor,
    Split,
)

GRAPH, HARDWARE = to_graph(matmul(13, 40, 12)), Hardware("cpu", 2)

PANELS = (
    CacheWrite("C"),
    Split("C", "i", (4,)),
    Split("C", "j", (16,)),
    Reorder("C", ("j.0", "i.0", "i.1", "j.1")),
    ComputeAt("C.local", "C", "i.0"),
    Reorder("C.local", ("k", "i", "j")),
    Annotate("C.local", "j", "vectorize"),
    Annotate("C", "j.0", "parallel"),
    Pad("C.local"),
    Pack("C.local", "B"),
    Relayout("B.pack", "C.local"),
    ComputeAt("B.pack", "C", "j.0"),
)


def test_an_attached_stage_shrinks_to_its_tile():
    assert printing.text(replay(GRAPH, PANELS)).splitlines() == [
        "parallel j.0 in [3]",
        "  for k in [12]",
        "    for j in [16]",
        "      B.pack[k, j] = B[k, j]",
        "  for i.0 in [4]",
        "    for k in [12]",
        "      for i in [4]",
        "        vectorize j in [16]",
        "          C.local[i, j] += A[i, k] * B.pack[k, j]",
        "    for i.1 in [4]",
        "      for j.1 in [16]",
        "        C[i, j] = C.local[i, j]",
    ]


def test_a_pack_is_stored_panel_by_panel_with_its_padding():
    nest = replay(GRAPH, PANELS)
    whole, two_panels = ({"k": 12, "j": columns} for columns in (48, 32))
    assert layout(Bounds(nest), nest["B.pack"], whole) == [("j", 16, 3), ("k", 1, 12), ("j", 1, 16)]
    assert layout(Bounds(nest), nest["B.pack"], two_panels)[0] == ("j", 16, 2)


def test_a_loops_footprint_is_what_all_its_iterations_touch():
    nest = replay(GRAPH, PANELS)
    touched = printing.footprint(Bounds(nest), "C.local", nest["C.local"].loops[0])
    assert touched == {"A": 4 * 12 * 4, "B.pack": 12 * 16 * 4, "C.local": 4 * 16 * 4}


BY_HAND = [
    *(PANELS[:count] for count in range(len(PANELS) + 1)),
    (Split("C", "j", (3,), remainder_outermost=False), Split("C", "k", (5,))),
    (Fuse("C", ("i", "j")), Split("C", "i@j", (7,)), Annotate("C", "i@j.0", "parallel")),
    (CacheRead("A", "local", ("C",)), ComputeAt("A.local", "C", "i")),
    (Rfactor("C", ("k",), 4, "inner"), Rfactor("C.rf", ("k_o",), 3, "outer")),
    (Pack("C", "B"), Inline("B.pack")),
]


@pytest.mark.parametrize("steps", BY_HAND)
def test_steps_taken_by_hand_keep_the_product_and_survive_a_file(steps):
    assert_shows_what_is_built(GRAPH, steps, HARDWARE)
    assert_computes_its_definition(GRAPH, steps, HARDWARE)
    assert decode_steps(encode_steps(steps)) == steps


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Split("C", "x", (2,)), "stage C has no loop x. Its loops are: i, j, k"),
        (Split("D", "i", (2,)), "there is no stage D"),
        (Split("A", "i", (2,)), "it is an input"),
        (Split("C", "i", (0,)), "each at least 1"),
        (Fuse("C", ("j", "k")), "space and reduction loops cannot be fused"),
        (Fuse("C", ("j", "i")), "must follow one another"),
        (Annotate("C", "k", "parallel"), "use rfactor"),
        (Inline("C"), "an output has to be stored"),
        (Rfactor("C", ("k",), 5, "outer"), "12 is not a multiple of 5"),
        (Pad("C"), "add a write cache first"),
    ],
)
def test_a_step_that_does_not_fit_says_why(step, words):
    with pytest.raises(StepError, match=f"^step 1 .*{words}"):
        replay(GRAPH, [step])
