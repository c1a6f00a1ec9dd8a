"""Definitions that have broken other auto-schedulers. Each is tuned under both policies."""

import numpy as np
import pytest
import tvm
from definitions import as_lowered, matmul
from numpy.testing import assert_allclose, assert_array_equal
from tvm import te

import ansor_explorer as ax
from ansor_explorer.backend.lowering.lower import Lowered, lower
from ansor_explorer.measure import local

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


@pytest.fixture(params=["default", "ansor"])
def tune(request):
    def tuned(workload, trials=3, **options):
        options = {"policy": request.param, "seed": 0, "progress": False} | options
        run = ax.tune(workload, trials=trials, **options)
        assert run.trials["error"][run.trials["status"] != "ok"].tolist() == []
        return run

    return tuned


def test_a_subtracting_reducer_is_never_done_in_parts(tune):
    a, k = te.placeholder((16, 48), name="A"), te.reduce_axis((0, 48), "k")
    minus = te.comm_reducer(lambda x, y: x - y, lambda t: te.const(0, t), "minus")
    tensors = [a, te.compute((16,), lambda i: minus(a[i, k], k), "B")]
    run, x = tune(tensors, trials=5), normal(16, 48)
    assert not any("rf" in str(program) for program in run.trials["program"])
    assert_allclose(run.compile()(x), -x.sum(1), atol=1e-4)


def test_a_condition_that_adds_comparisons_keeps_its_meaning_or_is_refused(tune):
    a, r = te.placeholder((6, 10), name="A"), te.reduce_axis((0, 6), "r")

    def chosen(i, j):
        either = (i < 6).astype("int32") + (j < 2).astype("int32")
        return tvm.tirx.Select(either.astype("bool"), a[i, j], 0.0)

    p = te.compute((6, 10), chosen, "P")
    x = normal(6, 10)
    kept, sums = tune([a, p, te.compute((10,), lambda j: te.sum(p[r, j], r), "S")]).compile()(x)
    assert_array_equal(kept, x)
    assert_allclose(sums, x.sum(0), atol=1e-5)


def test_half_precision_log_softmax_is_close_to_the_exact_one(tune):
    x = te.placeholder((8, 200), "float16", "X")
    k, q = te.reduce_axis((0, 200), "k"), te.reduce_axis((0, 200), "q")
    top = te.compute((8,), lambda i: te.max(x[i, k], k), "top")
    total = te.compute((8,), lambda i: te.sum(te.exp(x[i, q] - top[i]), q), "total")
    run = tune([x, te.compute((8, 200), lambda i, j: x[i, j] - top[i] - te.log(total[i]), "Y")])
    data = normal(8, 200, dtype="float16")
    wide = data.astype("float64")
    assert_allclose(
        run.compile()(data), wide - np.log(np.exp(wide).sum(1, keepdims=True)), atol=0.03
    )


def test_an_integer_broadcast_is_exact_over_rubbish(tune):
    a = te.placeholder((4, 1), "int32", "A")
    kernel = tune([a, te.compute((4, 5, 3), lambda i, j, k: a[i, 0], "O")]).compile()
    x, out = rng.integers(-500, 501, (4, 1), "int32"), np.full((4, 5, 3), -7, "int32")
    assert_array_equal(kernel(x, out=out), np.broadcast_to(x[:, :, None], (4, 5, 3)))


def test_an_int8_product_is_exact_at_the_ends_of_its_range(tune):
    a, b = (te.placeholder((32, 32), "int8", name) for name in "AB")
    k = te.reduce_axis((0, 32), "k")
    c = te.compute(
        (32, 32), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k), "C"
    )
    x, y = rng.choice(np.array([-128, 127], "int8"), (2, 32, 32))
    assert_array_equal(tune([a, b, c]).compile()(x, y), x.astype("int32") @ y.astype("int32"))


def test_a_tensor_read_in_two_ways_keeps_its_layout(tune):
    x, k = te.placeholder((2, 16, 24), name="X"), te.reduce_axis((0, 24), "k")
    attrs = {"layout_free_placeholders": [x]}
    y = te.compute(
        (2, 16, 16), lambda b, i, j: te.sum(x[b, i, k] * x[b, j, k], k), "Y", attrs=attrs
    )
    run, data = tune([x, y]), normal(2, 16, 24)
    assert "pack" not in str(run.best)
    assert_allclose(run.compile()(data), data @ data.transpose(0, 2, 1), atol=1e-4)


@pytest.mark.parametrize(("axes", "keep"), [((0, 1, 2), False), ((1,), False), ((0, 1, 2), True)])
def test_a_maximum_over_any_axes(tune, axes, keep):
    a, x = te.placeholder((5, 7, 9), name="A"), normal(5, 7, 9)
    r = {d: te.reduce_axis((0, a.shape[d]), f"r{d}") for d in axes}
    expected = x.max(axes, keepdims=keep)

    def element(*i):
        free = iter(i)
        return te.max(a(*(r[d] if d in r else next(free) for d in range(3))), list(r.values()))

    assert_array_equal(tune([a, te.compute(expected.shape, element, "M")]).compile()(x), expected)


def test_a_scalar_output_is_tuned_shown_saved_and_reloaded(tune):
    a, k = te.placeholder((1000,), name="A"), te.reduce_axis((0, 1000), "k")
    squares = te.compute((), lambda: te.sum(a[k] * a[k], k), "squares")
    again, x = (
        ax.load(tune([a, te.compute((), lambda: te.sqrt(squares()), "s")]).path),
        normal(1000),
    )
    assert "s[] = sqrt(squares[])" in str(again.best)
    assert_allclose(again.compile()(x), np.linalg.norm(x), rtol=1e-5)


@pytest.mark.parametrize("given", [False, True])
def test_a_gather_is_measured_with_valid_indices(tune, given):
    d, idx = te.placeholder((50, 8), name="D"), te.placeholder((20,), "int32", "idx")
    x, rows = normal(50, 8), rng.integers(0, 50, 20, "int32")
    tensors = [d, idx, te.compute((20, 8), lambda i, j: d[idx[i], j], "O")]
    assert_array_equal(
        tune(tensors, inputs={"idx": rows} if given else None).compile()(x, rows), x[rows]
    )


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "tolerance"),
    [(1, 100, 64, "float16", 0.1), (7, 127, 131, "float32", 1e-4)],
)
def test_a_dense_layer_of_awkward_sizes(tune, m, n, k, dtype, tolerance):
    x, w, b = normal(m, k, dtype=dtype), normal(n, k, dtype=dtype), normal(n, dtype=dtype)
    kernel = tune(ax.workloads.dense(m, n, k, relu=False, dtype=dtype), trials=8).compile()
    assert_allclose(
        kernel(x, w, b), x.astype("float64") @ w.T.astype("float64") + b, atol=tolerance
    )


def test_one_trial_gives_a_float64_kernel(tune):
    x, s, t = (
        te.placeholder(shape, "float64", n)
        for n, shape in zip("Xst", [(2, 8, 8, 16), (16,), (16,)])
    )
    o = te.compute(x.shape, lambda n, h, w, c: x[n, h, w, c] * s[c] + t[c], "O")
    data = [normal(2, 8, 8, 16, dtype="float64"), *normal(2, 16, dtype="float64")]
    assert_allclose(
        tune([x, s, t, o], trials=1).compile()(*data), data[0] * data[1] + data[2], atol=1e-14
    )


def test_a_rule_that_rejects_everything_ends_the_search_with_its_count(tune):
    class Never(ax.rules.Rule):
        def rejects(self, program):
            return "not today"

    with pytest.raises(ax.Error, match=r"no valid program was found. Rejected: [\d,]+ × not today"):
        tune(matmul(32, 32, 32), rules=[Never()])


def test_a_small_space_is_reported_as_used_up(tune):
    a = te.placeholder((4,), name="A")
    run = tune([a, te.compute((4,), lambda i: a[i] + 1, "O")], trials=500)
    assert len(run.trials) <= 4
    assert "space is used up" in str(run)


def test_closures_with_other_constants_are_other_tasks(tune):
    def scaled(alpha):
        a, b, c = matmul(24, 24, 24)
        return [a, b, te.compute(c.shape, lambda i, j: alpha * c[i, j], "O")]

    runs, (x, y) = {alpha: tune(scaled(alpha), trials=2) for alpha in (2, 3)}, normal(2, 24, 24)
    for alpha, run in runs.items():
        assert_allclose(run.compile()(x, y), alpha * x @ y, atol=1e-4)
    with pytest.raises(ax.Error, match="definition"):
        tune(scaled(3), path=runs[2].path)


def test_a_search_after_a_parallel_kernel_has_run_here_finishes(tune):
    x, y = normal(2, 64, 64)
    assert_allclose(tune(matmul(64, 64, 64), trials=3).compile()(x, y), x @ y, atol=1e-4)
    assert len(tune(matmul(64, 64, 64), trials=3).trials) == 3


def test_constants_are_held_by_the_kernel(tune):
    x, w = normal(2, 45, 45)
    run = tune(matmul(45, 45, 45), constants={"B": w})
    assert "once, ahead of time" in str(run.best)
    assert_allclose(run.compile()(x), x @ w, atol=1e-4)


def test_a_users_rule_appears_in_the_tree_and_its_blanks_are_searched():
    class SplitRows(ax.rules.Rule):
        def condition(self, draft, stage):
            return (ax.rules.ApplyAndStop if stage.name == "C" else ax.rules.Skip)("Rows first.")

        def apply(self, draft, stage):
            return [draft.tile("C", "i", levels=2)]

    run = ax.tune(matmul(32, 32, 32), trials=6, rules=[SplitRows()], progress=False)
    (track,) = ax.load(run.path)._state.tracks.values()
    assert (track.tree[1].rule, track.tree[1].reason) == ("SplitRows", "Rows first.")
    assert len({program.steps[0] for program in run.trials["program"]}) > 1


def test_a_budget_too_short_to_start_in_still_gives_one_kernel():
    run, (x, y) = ax.tune(matmul(16, 16, 16), seconds=0.001, progress=False), normal(2, 16, 16)
    assert len(run.trials) == 1
    assert_allclose(run.compile()(x, y), x @ y, atol=1e-4)


def test_a_program_that_skips_its_work_is_marked_wrong_and_never_becomes_best(monkeypatch):
    a, b, c = matmul(64, 64, 64)
    lazy = te.create_prim_func([a, b, te.compute(c.shape, lambda i, j: a[i, j] * b[i, j], "C")])
    text, real = tvm.ir.save_json(as_lowered(lazy).main), local.LocalMeasurer

    def lowering(graph, steps, hardware):
        cached = any(isinstance(step, ax.steps.CacheWrite) for step in steps)
        return Lowered(tvm.ir.load_json(text)) if cached else lower(graph, steps, hardware)

    monkeypatch.setattr(local, "LocalMeasurer", lambda *given: real(*given, lowering=lowering))
    run = ax.tune([a, b, c], trials=10, policy="ansor", seed=0, progress=False)
    statuses = run.trials.groupby(run.trials["sketch"] == "S1")["status"].agg(set)
    assert statuses.to_dict() == {False: {"wrong_answer"}, True: {"ok"}}
    assert run.trials["sketch"][run.best.trial] == "S1"
