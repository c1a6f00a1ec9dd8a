"""Pause, step, stop, more budget, steering and edits, on a live search."""

import threading
import time
from itertools import groupby, pairwise

import pytest
from waiting import until

import ansor_explorer as ax
from ansor_explorer.measure.lock import machine_lock
from ansor_explorer.run import roster
from ansor_explorer.run.clock import Clock
from ansor_explorer.search.search import Search

WORKLOAD = "matmul:64,64,64"


@pytest.fixture
def start(pretend):
    pretend.trial_s, runs = 0.02, []

    def start(workload=WORKLOAD, **options):
        runs.append(ax.explore(workload, **{"trials": 10_000, "seed": 0} | options).run)
        return runs[-1]

    yield start
    for run in runs:
        run.stop()


def test_a_paused_run_is_still_from_the_first_instant_and_loses_nothing(start, pretend):
    pretend.trial_s = 0.2
    run = start()
    until(lambda: len(run.trials))
    run.pause()
    assert run.state == ax.load(run.path).state == "paused"
    count, clock = len(run.trials), run._driver.budget.clock()
    time.sleep(0.6)
    assert (len(run.trials), run._driver.budget.clock()) == (count, clock)
    assert run.wait().state == "paused"

    run.resume()
    assert run.state == "running"
    until(lambda: len(run.trials) > count + 1)
    run.stop()
    assert run.state == ax.load(run.path).state == "stopped"
    assert len(ax.load(run.path).trials) == len(run.trials) == len(pretend.spans)


def test_each_step_is_one_phase_and_only_measuring_adds_trials(start):
    with machine_lock():  # so that it is paused before it has done anything
        run = start()
        run.pause()
    steps = []
    while not steps or steps[-1][0] != "train":
        phase, before = run._state.phase, len(run.trials)
        run.step()
        assert run.state == "paused"
        steps.append((phase, len(run.trials) - before))
    assert [phase for phase, _ in steps[:4]] == ["derive", "sample", "evolve", "measure"]
    assert all((added > 1) if phase == "measure" else not added for phase, added in steps)


def test_a_finished_search_can_be_given_more(start):
    run = start(trials=6).wait()
    assert (run.state, len(run.trials)) == ("finished", 6)
    run.resume(trials=5)
    assert (run.wait().state, len(run.trials)) == ("finished", 11)
    run.resume(seconds=600)
    until(lambda: len(run.trials) > 11)
    followed = ax.load(run.path)._state
    assert (followed.state, followed.budget_trials) == ("running", None)
    assert 600 < followed.budget_seconds <= 600 + followed.elapsed_s


def test_budget_that_comes_during_the_final_timing_is_not_lost(start, pretend):
    retime, extra = pretend.retime, [2]

    def retime_and_extend(self, *arguments):
        if extra:  # with one trial, the only timing again is the final one
            run.resume(trials=extra.pop())
        return retime(self, *arguments)

    pretend.retime = retime_and_extend
    with machine_lock():
        run = start(trials=1)
    assert (len(run.wait().trials), extra) == (3, [])


def test_a_budget_in_seconds_ends_the_search(start):
    run = start(trials=None, seconds=0.5).wait(60)
    assert run.state == "finished"


def test_a_stopped_search_resumes_with_what_is_left_of_its_budget(start):
    run = start(trials=30)
    until(lambda: len(run.trials) > 2)
    run.stop()
    run.resume()
    assert (run.wait().state, len(run.trials)) == ("finished", 30)


def test_a_search_is_not_taken_up_once_its_file_has_moved_on(start, tmp_path):
    first = start(trials=3, path=tmp_path / "a.ansor").wait()
    start(trials=3, path=tmp_path / "a.ansor").wait()
    with pytest.raises(ax.Error, match="has changed since this search ended"):
        first.resume(trials=3)


def test_running_a_cell_again_stops_the_earlier_search_on_its_path(start, tmp_path):
    first = start(path=tmp_path / "a.ansor")
    until(lambda: len(first.trials) > 2)
    second = start(path=tmp_path / "a.ansor", trials=4).wait()
    assert (first.state, second.state) == ("stopped", "finished")
    assert len(second.trials) == len(first.trials) + 4


def test_a_sketch_that_is_switched_off_gets_no_more_trials(start):
    run = start(policy="ansor")
    until(lambda: len(run.trials))
    others = {node.sketch for node in run._state.tracks[WORKLOAD, "cpu"].tree} - {"", "S2"}
    run._driver.steer(WORKLOAD, others)
    before = len(run.trials) + 1
    until(lambda: len(run.trials) > before + 20)
    assert set(run.trials.sketch[before:]) == {"S2"}
    assert set(ax.load(run.path)._state.off[WORKLOAD]) == others


def test_a_focus_that_is_used_up_hands_the_budget_back_to_the_other_sketches(start, pretend):
    pretend.trial_s, workload = 0, "norm:1,64,64"
    run = start(workload)
    run._driver.await_sketches()
    sizes = {n.sketch: n.size for n in run._state.tracks[workload, "cpu"].tree if n.sketch}
    run._driver.steer(workload, sizes.keys() - {min(sizes, key=sizes.get)})
    until(lambda: "the other sketches are on again" in run._state.steering)
    count = len(run.trials)
    until(lambda: len(run.trials) > count)
    assert (run.state, run._state.off[workload]) == ("running", ())


def test_running_searches_are_listed_and_can_be_asked_to_stop(start):
    run, paused = start(), start("matmul:48,48,48")
    paused.pause()
    [listed] = until(lambda: [each for each in roster.others() if each.title == WORKLOAD])
    assert (roster.others(), roster.others(run.path)) == ([listed], [])
    roster.ask_to_stop(listed.path)
    assert (run.wait().state, roster.others()) == ("stopped", [])
    count = len(run.trials)
    run.resume()
    until(lambda: len(run.trials) > count + 2)


def test_the_form_comes_back_if_its_search_fails_before_the_first_trial(pretend):
    def refuse(*_):
        raise ax.Error("There is no room for its arrays.")

    explorer, measure = ax.explore(trials=2), pretend.measure
    fields = {"workload": WORKLOAD, "seconds": 600, "target": "cpu", "policy": "default"}
    for pretend.measure, shown in (refuse, "form"), (measure, "finished"):
        explorer._answer("start", fields)
        explorer.run.wait()
        run = explorer._answer("update", {"since": 0})["answer"]["run"]
        assert (run["state"], "no room" in run["message"]) == (shown, shown == "form")


@pytest.mark.parametrize("state", ["paused", "finished", "stopped"])
def test_an_edit_is_one_more_trial_and_leaves_the_search_as_it_was(start, pretend, state):
    run = start(trials=8 if state == "finished" else 10_000)
    until(lambda: len(run.trials) >= 8)
    {"paused": run.step, "finished": run.wait, "stopped": run.stop}[state]()
    before = len(run.trials)
    edit = ax.sketches(WORKLOAD)["S1"].sample(1, seed=5)[0]
    usual = pretend.latency
    pretend.latency = lambda steps: 1e-6 if steps == edit.steps else usual(steps)

    run._driver.submit(WORKLOAD, "S1", edit._candidate.decisions, parent=0)
    until(lambda: len(run.trials) > before and run.state == state)
    [added] = run.trials[before:].itertuples()
    assert (added.origin, added.parents, added.program.steps) == ("edited", (0,), edit.steps)
    assert run.best == added.program


def test_two_searches_are_interleaved_and_never_overlap(start, pretend):
    with machine_lock():
        runs = [start(trials=12), start("matmul:48,48,48", trials=12)]
    assert [len(run.wait().trials) for run in runs] == [12, 12]
    spans = sorted(pretend.spans)
    assert all(ended <= began for (_, ended, _), (began, _, _) in pairwise(spans))
    assert len(list(groupby(task for _, _, task in spans))) > 6


def test_waiting_for_the_machine_is_shown_and_is_not_counted(start):
    with machine_lock():
        run = start()
        until(lambda: "Waiting for another search on this machine: process " in str(run))
        clock = run._driver.budget.clock()
        time.sleep(0.1)
        assert run._driver.budget.clock() == clock
        run.stop()
    assert (run.state, len(run.trials)) == ("stopped", 0)


def test_the_clock_runs_only_while_nothing_holds_it(monkeypatch):
    now = [10.0]
    monkeypatch.setattr("ansor_explorer.run.clock.monotonic", lambda: now[0])
    clock = Clock(started=9.0)
    for act, reason in [(clock.hold, "a"), (clock.hold, "b"), (clock.release, "a")]:
        act(reason)
        now[0] += 5
    clock.release("b")
    now[0] += 2
    assert clock() == 3.0


def test_a_loaded_run_follows_a_live_search_but_cannot_control_it(start):
    run = start(trials=25)
    loaded = ax.load(run.path)
    with pytest.raises(ax.Error, match="loaded from a file"):
        loaded.pause()
    assert (loaded.wait().state, len(loaded.trials)) == ("finished", 25)


def test_commands_are_carried_out_by_the_searchs_thread_in_the_middle_of_a_trial(
    start, pretend, monkeypatch
):
    threads, predict = [], Search.predict

    def noted(*arguments):
        threads.append(threading.current_thread().name)
        return predict(*arguments)

    def endless(self, task, programs, best_s, halt, cuts):
        self.spans.append(task)
        until(halt)
        yield from ()

    monkeypatch.setattr(Search, "predict", noted)
    pretend.measure = endless
    run = start()
    until(lambda: pretend.spans)
    assert run._driver.predict(WORKLOAD, "S1", {}) > 0
    with pytest.raises(ax.Error, match="no sketch S99"):
        run._driver.steer(WORKLOAD, {"S99"})
    assert (threads, run.state, len(run.trials)) == (["ansor-search"], "running", 0)


def test_commands_are_answered_while_the_search_is_paused_waiting_or_over(start):
    run = start()
    until(lambda: len(run.trials))
    run.step()
    run._driver.steer(WORKLOAD, {"S1"})
    assert (run.state, ax.load(run.path)._state.off[WORKLOAD]) == ("paused", ("S1",))
    with machine_lock():
        run.resume()
        while_waiting = run._driver.predict(WORKLOAD, "S2", {})
        run.stop()
    assert run._driver.predict(WORKLOAD, "S2", {}) == while_waiting > 0
