"""Candidates that would be built alike count as one, and interleaving makes another program."""

from collections import defaultdict
from random import Random

import numpy as np
import pytest
import tvm_ffi
from tvm import te

import ansor_explorer as ax
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.search.descent import neighbours
from ansor_explorer.search.parts import space_of
from ansor_explorer.workloads.tasks import define

CPU = Hardware("cpu", 2)


@pytest.mark.parametrize("workload", ["softmax:200,300", "conv1d:1,40,24,32", "matmul:60,70,80"])
def test_neighbours_with_one_identity_are_lowered_alike(workload):
    graph, codes = define(workload)[0].graph, defaultdict(list)
    start = space_of(graph, CPU, ax.Policy()).sketches[0].candidate({})
    for each in start, *neighbours(start, Random(0), tiles=False):
        if not each.rejection():
            main = lower(graph, each.steps, CPU).main
            codes[each.identity()].append(tvm_ffi.structural_hash(main))
    assert all(len(set(same)) == 1 for same in codes.values())
    assert 1 < len(codes) < sum(map(len, codes.values()))


@pytest.mark.parametrize("vectors", [2, 3, 6])
def test_interleaved_vectors_give_the_same_answer_also_in_a_tail(vectors):
    x = te.placeholder((5, 203), name="X")
    y = te.compute(x.shape, lambda i, j: te.exp(x[i, j]), "Y")
    marked = ax.naive([x, y]).then(ax.steps.Annotate("Y", "j", "vectorize"))
    program = marked.then(ax.steps.Interleave("Y", vectors))
    data = np.random.default_rng(0).standard_normal((5, 203), "float32")
    assert (program.compile()(data) == marked.compile()(data)).all()
    assert f"{vectors} vectors interleaved" in str(program)
    assert program.source("asm") != marked.source("asm")
    with pytest.raises(ax.Error, match="neither streamed nor transposed"):
        program.then(ax.steps.Stream("Y"))
    with pytest.raises(ax.Error, match="no vector loop"):
        ax.naive([x, y]).then(ax.steps.Interleave("Y", vectors))
