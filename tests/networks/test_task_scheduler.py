"""Who gets the next round."""

from random import Random

import pytest

import ansor_explorer as ax
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.journal.state import Track
from ansor_explorer.measure import local
from ansor_explorer.search.parts import parts_of, space_of
from ansor_explorer.search.plan import Plan
from ansor_explorer.search.ranking import Ranker
from ansor_explorer.search.task import Task, TaskSearch
from ansor_explorer.search.transfer import Borrowing
from ansor_explorer.workloads.tasks import define

MS = 1e-3
SMALL, TWIN, LARGE = "matmul:64,64,64", "matmul:32,128,64", "matmul:256,256,256"


def scheduler_after(histories, weights=None, **policy):
    """`histories` has each task's best latency after each of its rounds, in milliseconds."""
    tasks = [Task(text, define(text)[0].graph, (weights or {}).get(text, 1)) for text in histories]
    scheduler = parts_of(ax.Policy(**policy), resolve().hardware).scheduler(tasks)
    for name, history in histories.items():
        scheduler.progress[name].history = [latency * MS for latency in history]
    return scheduler


def test_the_gradient_of_a_task_with_weight_2_at_4_ms_after_2_rounds_is_minus_3_2_ms():
    chosen = scheduler_after({SMALL: [5, 4], LARGE: [3]}, weights={SMALL: 2}).next()
    assert chosen.gradients == pytest.approx({SMALL: 2 * 0.8 * -2 * MS, LARGE: 0.8 * -3 * MS})
    assert chosen.task == SMALL and "3.2 ms" in chosen.why


def test_recent_progress_counts_once_a_task_has_had_four_rounds():
    scheduler = scheduler_after({SMALL: [10, 8, 6, 4], LARGE: [1]})
    assert scheduler.gradient(SMALL) == pytest.approx((0.2 * -2 + 0.8 * -1) * MS)


def test_a_task_far_behind_a_similar_one_expects_to_catch_up_until_it_has_long_failed_to():
    behind = scheduler_after({SMALL: [10, 10, 10], TWIN: [1]})
    assert behind.gradient(SMALL) == pytest.approx(0.8 * (2 - 10) * MS)
    unrelated = scheduler_after({SMALL: [10, 10, 10], LARGE: [1]})
    assert unrelated.gradient(SMALL) == pytest.approx(0.8 * -10 / 3 * MS)
    stuck = scheduler_after({SMALL: [10] * 8, TWIN: [1]})
    assert stuck.gradient(SMALL) == pytest.approx(0.8 * -10 / 8 * MS)


def test_a_task_that_matters_is_not_starved_but_a_trifle_is():
    assert scheduler_after({SMALL: [1], LARGE: [10] * 3}).next().task == LARGE
    assert scheduler_after({SMALL: [1], LARGE: [10] * 4}).next().task == SMALL
    assert scheduler_after({SMALL: [0.1], LARGE: [10] * 4}).next().task == LARGE


def test_round_robin_ignores_the_latencies():
    histories = {SMALL: [1], LARGE: [50, 50]}
    assert scheduler_after(histories).next().task == LARGE
    assert scheduler_after(histories, strategy="round_robin").next().task == SMALL


def test_a_network_that_meets_its_deadline_yields_to_one_that_does_not():
    objective = ax.objectives.deadlines({SMALL: 0.5 * MS, LARGE: 60 * MS})
    chosen = scheduler_after({SMALL: [1], LARGE: [50]}, objective=objective).next()
    assert chosen.task == SMALL
    assert chosen.gradients == pytest.approx({SMALL: -0.8 * MS, LARGE: 0})


def test_the_mean_speedup_weighs_a_small_network_like_a_large_one():
    objective = ax.objectives.speedup({SMALL: 1 * MS, LARGE: 50 * MS})
    chosen = scheduler_after({SMALL: [1], LARGE: [50, 50]}, objective=objective).next()
    assert chosen.gradients == pytest.approx({SMALL: -0.8 / 2, LARGE: -0.4 / 2}, rel=0.01)


def test_early_stopping_holds_a_task_that_no_longer_gains():
    histories, objective = {SMALL: [2, 1], LARGE: [50] * 3}, ax.objectives.early_stopping
    assert scheduler_after(histories, objective=objective([SMALL, LARGE], 2)).next().task == SMALL
    assert scheduler_after(histories, objective=objective([SMALL, LARGE], 3)).next().task == LARGE


def test_an_objective_about_another_workload_is_refused():
    with pytest.raises(ax.Error, match="not part of the workload"):
        scheduler_after({SMALL: [1]}, objective=ax.objectives.deadlines({LARGE: 1}))
    with pytest.raises(ax.Error, match="above 0"):
        ax.objectives.speedup({SMALL: 0})


def test_a_task_that_never_builds_is_set_aside_and_the_others_share_its_trials(monkeypatch):
    def lowering(graph, steps, hardware):
        if graph.nodes[-1].shape == (48, 48):
            raise RuntimeError("this build step always fails")
        return lower(graph, steps, hardware)

    real = local.LocalMeasurer
    monkeypatch.setattr(local, "LocalMeasurer", lambda *given: real(*given, lowering=lowering))
    small, failing, large = workloads = [f"matmul:{n},{n},{n}" for n in (32, 48, 64)]
    run = ax.tune(workloads, trials=54, seed=0, threads=1, progress=False)

    counts = run.trials.task.value_counts()
    assert (counts.sum(), counts[failing]) == (54, 16)
    assert min(counts[small], counts[large]) >= 4
    assert f"{failing} was set aside" in str(run) and "this build step always fails" in str(run)


def test_a_task_starts_from_the_best_program_of_a_similar_one():
    hardware = resolve().hardware
    texts = "dense:64,64,64", "dense:64,64,128,relu=false", "softmax:small"
    tuned, similar, unlike = tasks = [
        TaskSearch(
            t.name, t.graph, 1, space_of(t.graph, hardware, ax.Policy()), Track("", ""), Random(0)
        )
        for t in define(list(texts))
    ]
    [best] = max(tuned.space.sketches, key=lambda sketch: sketch.promise).sample(1, Random(3))
    tuned.record(0, best, 1e-3)

    def borrowed(task):
        return Borrowing().propose(Plan(task, 12, Ranker(hardware, 0), peers=tasks))

    [start] = borrowed(similar)
    tile = next(name for name in best.decisions if name.endswith("registers"))
    assert (start.origin, start.decisions[tile]) == ("borrowed", best.decisions[tile])
    assert not borrowed(unlike)
