"""Running sums, scans, and reductions that have to go in order."""

from random import Random

import numpy as np
import pytest
from checking import check
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import assert_shows_what_is_built
from recurrent import ema, heat, log_sum_exp, lstm, rnn, scan, wave, welford
from tvm import te, topi
from tvm.script import tirx as T

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import DefinitionError, StepError
from ansor_explorer.ir import printing
from ansor_explorer.ir.bounds import Bounds
from ansor_explorer.ir.steps import (
    Annotate,
    CacheWrite,
    Fuse,
    Inline,
    Pack,
    Reorder,
    Split,
    replay,
)
from ansor_explorer.measure import reference
from ansor_explorer.measure.cases import make_cases
from ansor_explorer.measure.expected import WrongAnswer
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy

forms = pytest.mark.parametrize("form", [list, te.create_prim_func], ids=["te", "prim_func"])


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def tuned(workload):
    """The kernel of the first program that a search would construct."""
    graph, machine = to_graph(workload), resolve()
    sketch = max(space_of(graph, machine.hardware, Policy()).sketches, key=lambda s: s.promise)
    return compile_kernel(graph, sketch.candidate({}).steps, machine)


@forms
@pytest.mark.parametrize(
    ("name", "axis", "exclusive"),
    [("cumsum", -1, False), ("cumsum", 0, True), ("cumprod", 2, True), ("cumsum", None, False),
     ("cumprod", 1, False)],
)  # fmt: skip
def test_running_sums_and_products_match_numpy(form, name, axis, exclusive):
    x, data = te.placeholder((5, 1, 5, 19), name="X"), normal(5, 1, 5, 19)
    wanted = getattr(np, name)(data, axis)
    if exclusive:
        wanted = np.roll(wanted, 1, axis)
        np.moveaxis(wanted, axis, 0)[0] = name == "cumprod"
    found = tuned(form([x, getattr(topi, name)(x, axis, exclusive=exclusive)]))(data)
    assert_allclose(found, wanted, atol=1e-5)


def test_a_handwritten_loop_may_read_its_earlier_elements():
    @T.prim_func(s_tir=True)
    def running(a: T.Buffer((3, 8), "int32"), b: T.Buffer((3, 8), "int32")):
        for i, j in T.grid(3, 8):
            with T.sblock("scan"):
                u, v = T.axis.remap("SS", [i, j])
                b[u, v] = T.max(a[u, v], T.if_then_else(v > 0, b[u, v - 1], 0))

    data = np.abs(normal(3, 8) * 9).astype("int32")
    assert_array_equal(tuned(running)(data), np.maximum.accumulate(data, 1))

    @T.prim_func(s_tir=True)
    def sums(a: T.Buffer((3, 8), "int32"), b: T.Buffer((3, 8), "int32")):
        for i in range(3):
            b[i, 0] = a[i, 0]
            for j in range(1, 8):
                b[i, j] = b[i, j - 1] + a[i, j]

    assert_array_equal(tuned(sums)(data), data.cumsum(1))


def test_a_scan_reads_its_neighbours_at_the_step_before():
    rows = [normal(37)]
    for _ in range(8):
        padded = np.pad(rows[-1], 1, mode="edge")
        rows.append(rows[-1] + 0.25 * (padded[:-2] - 2 * rows[-1] + padded[2:]))
    assert_allclose(tuned(heat(9, 37))(rows[0]), rows[-1], atol=1e-5)


def test_a_scan_of_two_states_with_a_reduction_in_its_cell():
    x, w = normal(6, 3, 2, 20), normal(2, 20, 20) / 4
    h, c = np.zeros((2, 6, 3, 20))
    for t in range(1, 6):
        keep, new = np.einsum("bk,gjk->gbj", h[t - 1], w) + x[t].swapaxes(0, 1)
        c[t] = c[t - 1] / (1 + np.exp(-keep)) + np.tanh(new)
        h[t] = np.tanh(c[t])
    assert_allclose(tuned(lstm(6, 3, 20))(x, w), (h, c), atol=1e-5)


@forms
def test_coupled_reductions_take_their_terms_in_order(form):
    data = normal(21, 50)
    assert_allclose(tuned(form(welford(21, 50)))(data), (data.mean(1), data.var(1)), atol=1e-5)
    assert_allclose(tuned(form(log_sum_exp(21, 50)))(data), np.log(np.exp(data).sum(1)), 1e-5)


def test_a_state_that_no_output_needs_is_dropped():
    x, mean, _ = welford(4, 6)
    assert sum(node.is_state for node in to_graph([x, mean]).nodes) == 2


def test_an_argmax_under_a_condition_keeps_its_start_where_no_term_counts():
    x, k, data = te.placeholder((5, 9), name="X"), te.reduce_axis((0, 9), "k"), normal(5, 9)
    argmax = te.comm_reducer(
        lambda a, b: tuple(te.if_then_else(a[1] >= b[1], p, q) for p, q in zip(a, b)),
        lambda index, value: (te.const(-1, index), te.min_value(value)),
    )
    index, _ = te.compute((5,), lambda i: argmax((k.var, x[i, k]), k, where=k < i))
    assert tuned([x, index])(data).tolist() == [-1, *(data[i, :i].argmax() for i in range(1, 5))]


@pytest.mark.parametrize(
    "workload", [ema(300, 40), heat(200, 33), wave(150, 40), rnn(40, 5, 24), welford(9, 300),
                 log_sum_exp(9, 300)]
)  # fmt: skip
def test_the_check_passes_a_right_kernel_and_stays_tight_to_the_last_step(workload):
    graph, machine = to_graph(workload), resolve()
    (program,) = space_of(graph, machine.hardware, Policy()).sketches[-1].sample(1, Random(0))
    assert_shows_what_is_built(graph, program.steps, machine.hardware)
    outcome = check(graph, program.steps, machine)
    assert outcome.status == "ok", outcome.error
    for expected in make_cases(graph, {})[0].expected.values():
        off = expected.value.astype("float32")
        off.flat[-1] += 0.02 * expected.scale
        with pytest.raises(WrongAnswer):
            expected.compare(off)


def test_a_long_recurrence_is_checked_whole_if_it_is_linear_and_else_on_its_first_steps():
    x = te.placeholder((200_000,), name="X")
    (grid,) = reference.plan(to_graph([x, topi.cumsum(x)])).values()
    assert len(grid["i0"]) == 200_000
    squashed = scan(x.shape, lambda: x[0], lambda s, t: te.tanh(s[t - 1] + x[t]))
    steps = reference.plan(to_graph([x, squashed]))["S"]["t"]
    assert 1000 < len(steps) == steps[-1] + 1 < 50_000
    with pytest.raises(DefinitionError, match="200,000 steps, one after another"):
        make_cases(to_graph([x, te.compute((), lambda: squashed[199_999])]), {})


def test_the_stages_share_the_time_loop_and_keep_only_the_steps_that_are_read():
    graph = to_graph(rnn(40, 1, 8))
    assert [node.name for node in graph.nodes if node.is_recurrent] == ["mixed", "S"]
    lines = printing.text(replay(graph, ())).splitlines()
    assert [line.split("[")[0] for line in lines[lines.index("# mixed: t runs in order") :]] == [
        "# mixed: t runs in order",
        "# mixed: only the current step is kept",
        "for t in ",
        "  for j in ",
        "    for k in ",
        "      mixed",
        "  for j in ",
        "    S",
    ]
    assert "(74,)" in lower(to_graph(heat(1000, 37)), (), resolve().hardware).main.script()


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([Annotate("S", "t", "parallel")], "runs in order"),
        ([Annotate("S", "t", "vectorize")], "runs in order"),
        ([Split("S", "t", (2,)), Reorder("S", ("t.1", "t.0"))], "stays whole"),
        ([Fuse("S", ("t", "b"))], "stays whole"),
        ([Reorder(name, ("j", "t")) for name in ("mixed", "S")], "j stays inside the time loop"),
        ([Reorder("S", ("b", "t"))], "must be those of S"),
        ([Annotate("S", "j", "threadIdx.x")], "outside the time loop"),
        ([CacheWrite("S")], "anew at each time step"),
        ([Pack("S", "mixed")], "under a condition"),
        ([Inline("S")], "has to be stored"),
    ],
)
def test_no_step_may_disturb_the_order_of_time(steps, words):
    with pytest.raises(StepError, match=words):
        Bounds(replay(to_graph(rnn(6, 4, 8)), steps))


X = te.placeholder((6, 4), name="X")


def _with_cell(use):
    cells = []

    def update(s):
        cells.append(te.compute((6, 4), lambda t, i: s[t - 1, i] * 2, "cell"))
        return te.compute((6, 4), lambda t, i: use(cells[0], t, i))

    state = te.placeholder((6, 4), name="state")
    return [X, te.scan(te.compute((1, 4), lambda _, i: X[0, i]), update(state), state), *cells]


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        (lambda: [X, scan((6, 4), lambda i: X[0, i], lambda s, t, i: s[t // 2, i])],
         "not a fixed number of steps back"),
        (lambda: [X, scan((6, 4), lambda i: X[0, i], lambda s, t, i: s[t, 3 - i])], "very step"),
        (lambda: [X, scan((6, 4), lambda i: X[0, i], lambda s, t, i: s[t - 2, i])], "out of range"),
        (lambda: _with_cell(lambda cell, t, i: cell[t - 1, i])[:2], "cell, which is not a state"),
        (lambda: _with_cell(lambda cell, t, i: cell[t, i] + cell[t, 0]), "is used outside"),
        (lambda: _with_cell(lambda cell, t, i: topi.cumsum(cell, 1)[t, i])[:2], "itself"),
    ],
)  # fmt: skip
def test_a_scan_that_cannot_run_step_by_step_is_refused(workload, words):
    with pytest.raises(DefinitionError, match=words):
        to_graph(workload())
