"""Chains and fans of many stages keep a budget, and can be interrupted in every phase."""

import time
from itertools import count
from random import Random

import pytest
from tvm import te

import ansor_explorer as ax
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.ir.expr import walk
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.search import search
from ansor_explorer.search.parts import space_of
from ansor_explorer.space.halting import Halted, halting

CPU = Hardware("cpu", 2)


def stencil(x, name):
    return te.compute(x.shape, lambda i, j: (x[i, j] + x[i, (j + 1) % 8] + x[i, 7 - j]) / 3, name)


def shrinking(x, name):
    return te.compute((x.shape[0] - 2,), lambda i: (x[i] + x[i + 1] + x[i + 2]) / 3, name)


def product(x, name):
    k = te.reduce_axis((0, 8), "k")
    return te.compute(x.shape, lambda i, j: te.sum(x[i, k] * ((k + j) % 3 - 1) * 0.3, k), name)


def scaled(x, name):
    return te.compute(x.shape, lambda i, j: x[i, j] * 0.5 + 0.25, name)


def chain(stages, kinds, shape=(8, 8)):
    x = last = te.placeholder(shape, name="X")
    for n, kind in enumerate(Random(stages).choices(kinds, k=stages)):
        last = kind(last, f"s{n}")
    return [x, last]


def fan(stages, kinds):
    x = te.placeholder((8, 8), name="X")
    return [
        x,
        *(kind(x, f"s{n}") for n, kind in enumerate(Random(stages).choices(kinds, k=stages))),
    ]


@pytest.mark.parametrize("policy", ["default", "ansor"])
def test_inlining_a_chain_of_stencils_stops_before_its_body_explodes(policy):
    space = space_of(to_graph(chain(12, [shrinking], (88,))), CPU, ax.Policy.named(policy))
    for candidate in (c for sketch in space.sketches for c in sketch.sample(4, Random(0))):
        assert max(len([*walk(candidate.nest.body(s.name))]) for s in candidate.nest.computed) < 1e5


def test_deriving_and_sampling_ask_at_every_stage_whether_to_go_on():
    graph, asked = to_graph(chain(60, [product])), count()
    with halting(lambda: next(asked) < 0):
        sketch = space_of(graph, CPU, ax.Policy()).sketches[0]
    assert next(asked) >= 60
    with pytest.raises(Halted), halting(lambda: True):
        sketch.sample(1, Random(0))


def test_a_search_with_no_trial_fails_and_says_why(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "GRACE_S", 0)
    with pytest.raises(ax.Error, match="before the first trial"):
        ax.tune(chain(60, [product]), seconds=0.001, path=tmp_path / "run.ansor", progress=False)
    assert ax.load(tmp_path / "run.ansor").state == "failed"


def test_too_deep_a_definition_is_refused():
    x = te.placeholder((8,), name="X")
    with pytest.raises(ax.Error, match="deep"):
        ax.tune([x, te.compute((8,), lambda i: sum(x[i] * n for n in range(2, 2000)), "Y")])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("form", "stages"),
    [(chain, 10), (fan, 50), *(slow(form, n) for form in (chain, fan) for n in (25, 100, 500))],
)
def test_many_stages_give_a_right_kernel_within_the_budget(form, stages):
    start, tensors = time.monotonic(), form(stages, [stencil, product, scaled])
    run = ax.tune(tensors, seconds=5 + stages / 5, trials=2, seed=0, progress=False)
    assert set(run.trials.status) == {"ok"}
    assert time.monotonic() - start < 5 + stages / 5 + 2 * search.GRACE_S
