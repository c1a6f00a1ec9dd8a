"""Each line of the linked code knows its statements, and tracing changes no instruction."""

import re

import pytest
from tvm import te, topi

import ansor_explorer as ax
from ansor_explorer.backend.lowering.build import build
from ansor_explorer.backend.source import innermost_loops, is_instruction
from ansor_explorer.backend.tracing import listings, traced, with_line_table
from ansor_explorer.views.listing import covered, lines
from ansor_explorer.views.registry import answer
from ansor_explorer.views.scene import Scene


def sample(workload, **options):
    return ax.sketches(workload, **options)[0].sample(1, seed=0)[0]


@pytest.mark.parametrize(
    "workload",
    [
        "matmul:96,96,96",
        "softmax:64,200",
        pytest.param("harris_corners:small", marks=pytest.mark.slow),
    ],
)
def test_the_linked_code_is_the_kernels_own_and_every_stage_is_found_in_it(workload):
    program = sample(workload)
    graph, machine, nest = program._graph, program._machine, program._nest
    origins, tir, assembly = listings(graph, program.steps, machine)
    assert [text for text, _ in tir] == program.source("tir").splitlines()
    assert {number for _, own in tir for number in own} == set(origins)
    assert {origin.stage for origin in origins.values()} == {s.name for s in nest.computed}

    lowered = traced(graph, program.steps, machine).lowered
    located = with_line_table(build(graph, lowered, machine).module).inspect_source("asm")
    instructions = [line for line in assembly if is_instruction(line[0])]
    assert [text for text, _ in instructions] == [*filter(is_instruction, located.splitlines())]
    arithmetic = [own for text, own in instructions if re.match(r"\s*v?(fmadd|mulps|fmla)", text)]
    assert arithmetic and all(own and not origins[own[0]].starts for own in arithmetic)


def test_a_reduction_loop_does_not_hold_the_start_of_its_accumulators():
    nest = ax.naive("matmul:8,8,8")._nest
    starts = [(x["text"][0], ("C", True) in held) for x, held in zip(lines(nest), covered(nest))]
    assert starts == [("i", True), ("j", True), ("k", False), ("C", True)]


def test_cuda_is_linked_stage_by_stage():
    program = sample("matmul:64,64,64", target={"kind": "cuda", "arch": "sm_90"})
    origins, _, cuda = listings(program._graph, program.steps, program._machine)
    stages = {origins[number].stage for _, own in cuda for number in own}
    assert stages == {stage.name for stage in program._nest.computed}


def test_an_outer_loop_that_branches_back_from_within_an_inner_one_is_not_the_hot_loop():
    assembly = ".LBB0_1:\n vaddps %xmm1\n.LBB0_2:\n vaddps %xmm0\n je .LBB0_1\n jmp .LBB0_2"
    assert [place for _, place in innermost_loops(assembly)] == [(2, 5)]


def test_a_running_sum_is_drawn_once_among_its_tiles():
    x = te.placeholder((8, 64), name="X")
    run = ax.tune([x, topi.cumsum(x, axis=1)], trials=1, progress=False)
    drawn = answer(Scene(run._state), "tiles", {"trial": 0})["answer"]["tensors"]
    assert [tensor["written"] for tensor in drawn] == [False, True]
