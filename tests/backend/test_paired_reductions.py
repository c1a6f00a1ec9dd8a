"""Argmax and the other reductions that are more than one plain fold."""

from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te, tirx, topi

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import StepError
from ansor_explorer.ir.steps import Inline, replay
from ansor_explorer.measure.cases import make_cases
from ansor_explorer.measure.expected import WrongAnswer
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy

X = te.placeholder((6, 70), name="X")
TIED = np.random.default_rng(0).integers(-3, 4, (6, 70)).astype("float32")
forms = pytest.mark.parametrize("form", [list, te.create_prim_func], ids=["te", "prim_func"])


def run(workload, *inputs):
    return compile_kernel(to_graph(workload), (), resolve())(*inputs)


def folded(combine, starts, terms, **options):
    """The results of a reducer over the rows of X. `terms` is a function of i and k."""
    k = te.reduce_axis((0, 70), "k")
    reducer = te.comm_reducer(combine, lambda *types: tuple(map(tirx.const, starts, types)))
    return te.compute((6,), lambda i: reducer(terms(i, k), axis=k, **options), "R")


def keep_if(keeps):
    return lambda a, b: tuple(tirx.Select(keeps(a, b), x, y) for x, y in zip(a, b))


@forms
@pytest.mark.parametrize(
    ("name", "axis", "last"),
    [("argmax", 2, False), ("argmin", 1, True), ("argmax", (1, 2), True), ("argmin", None, False)],
)
def test_argmax_and_argmin_give_numpys_index(form, name, axis, last):
    cube, data = te.placeholder((6, 7, 10), name="X"), TIED.reshape(6, 7, 10)
    found = run(form([cube, getattr(topi, name)(cube, axis, select_last_index=last)]), data)
    rows = data.reshape(-1) if axis is None else TIED if axis == (1, 2) else data.swapaxes(axis, 2)
    first = getattr(np, name)(rows[..., ::-1] if last else rows, -1)
    assert_array_equal(found, rows.shape[-1] - 1 - first if last else first)


def test_every_schedule_gives_the_first_of_a_tie_the_first_nan_and_an_index_among_infinities():
    data, machine = TIED.copy(), resolve()
    data[1, [40, 9]], data[2], data[3], data[4, 69] = np.nan, -np.inf, np.nan, np.inf
    graph = to_graph([X, topi.argmax(X, 1)])
    for sketch in space_of(graph, machine.hardware, Policy()).sketches[::2]:
        (program,) = sketch.sample(1, Random(0))
        assert_array_equal(compile_kernel(graph, program.steps, machine)(data), data.argmax(1))


@forms
def test_a_handwritten_reducer_is_known_by_what_it_does(form):
    value, index = folded(
        keep_if(lambda a, b: b[0] > a[0]), (np.inf, -1), lambda i, k: (X[i, k] * 2, k + 100)
    )
    assert not any(node.reducer and not node.reducer.is_splittable
                   for node in to_graph(form([X, value, index])).nodes)  # fmt: skip
    smallest, last = run(form([X, value, index]), TIED)
    assert_array_equal(smallest, 2 * TIED.min(1))
    assert_array_equal(last, 169 - TIED[:, ::-1].argmin(1))


@forms
def test_the_winner_brings_its_own_label_and_must_beat_the_start(form):
    labels, given = te.placeholder((70,), "int32", "L"), np.arange(70, dtype="int32")[::-1] * 3
    label, _ = folded(
        keep_if(lambda a, b: a[1] >= b[1]), (-1, 0.0), lambda i, k: (labels[k], X[i, k])
    )
    data = TIED - np.arange(6, dtype="float32")[:, None]
    wanted = np.where(data.max(1) > 0, given[data.argmax(1)], -1)
    assert_array_equal(run(form([X, labels, label]), data, given), wanted)


def test_a_computed_key_is_never_inlined():
    key = te.compute((6, 70), lambda i, j: X[i, j] * 0.1 + 0.3, "key")
    graph = to_graph([X, topi.argmax(key, 1)])
    for target in ("cpu", {"kind": "cuda", "arch": "sm_80"}):
        sketches = space_of(graph, resolve(target).hardware, Policy()).sketches
        assert not any(p.nest["key"].inlined for s in sketches for p in s.sample(8, Random(0)))
    with pytest.raises(StepError, match="very same values"):
        replay(graph, [Inline("key")])


def test_the_check_lets_a_near_tie_go_either_way_and_nothing_else():
    data = np.zeros((6, 70), "float32")
    data[:, 10], data[0, 50], data[1, 50] = 1, np.nextafter(np.float32(1), 2), 0.999
    graph = to_graph([X, topi.argmax(topi.exp(X), 1)])
    (expected,) = make_cases(graph, {"X": data})[0].expected.values()
    for first in (10, 50):
        expected.compare(np.array([first, 10, 10, 10, 10, 10], "int32"))
    with pytest.raises(WrongAnswer, match="is 30, and should be 50 or, after a near tie, 10"):
        expected.compare(np.array([30, 10, 10, 10, 10, 10], "int32"))
    with pytest.raises(WrongAnswer, match=r"\[1\] is 50, and should be 10"):
        expected.compare(np.array([10, 50, 10, 10, 10, 10], "int32"))


def test_the_check_holds_an_exact_tie_to_its_first_index():
    (expected,) = make_cases(to_graph([X, topi.argmax(X, 1)]), {"X": TIED})[0].expected.values()
    with pytest.raises(WrongAnswer):
        expected.compare((69 - TIED[:, ::-1].argmax(1)).astype("int32"))


@forms
def test_independent_results_become_reductions_of_their_own(form):
    results = folded(
        lambda a, b: (a[0] + b[0], te.min(a[1], b[1]), te.max(a[2], b[2])),
        (0.0, np.inf, 5.0),
        lambda i, k: (X[i, k] * X[i, k], X[i, k], X[i, k] + i),
    )
    graph = to_graph(form([X, *results]))
    assert sorted(n.reducer.operator for n in graph.nodes if n.reducer) == ["+", "max", "min"]
    wanted = (TIED**2).sum(1), TIED.min(1), np.maximum(5, TIED.max(1) + np.arange(6))
    assert_allclose(run(form([X, *results]), TIED), wanted)


def test_a_reduction_starts_from_its_init():
    k = te.reduce_axis((0, 70), "k")
    total = te.compute((6,), lambda i: te.sum(X[i, k], k, init=X[i, 3]), "total")
    top = te.compute((6,), lambda i: te.max(X[i, k] - i, k, init=tirx.const(0.5)), "top")
    wanted = TIED.sum(1) + TIED[:, 3], np.maximum(0.5, TIED.max(1) - np.arange(6))
    assert_array_equal(run([X, total, top], TIED), wanted)
    assert all(n.reducer.is_splittable for n in to_graph([X, total, top]).nodes if n.reducer)
