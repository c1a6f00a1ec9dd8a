"""`program.explain()`, `run.add(program)`, `ax.compare`, and peaks that are measured on demand."""

import re

import numpy as np
import pytest
from journal.made_up_runs import as_bytes, opening, started, trial
from msgspec.structs import replace
from pages import ROOT
from tvm import te
from views import small_run
from waiting import until

import ansor_explorer as ax
from ansor_explorer.journal import events as ev
from ansor_explorer.search.measurer import Outcome
from ansor_explorer.search.policy import stored
from ansor_explorer.steps import Annotate, CacheWrite, ComputeAt, Inline, Reorder, Split
from ansor_explorer.views.explanation import speed
from ansor_explorer.views.registry import answer
from ansor_explorer.views.scene import Scene

WORKLOAD = "matmul:64,64,64"
FOUR_CORES = {"kind": "llvm", "num-cores": 4}


def microkernel(rows=4, columns=16):
    return [
        CacheWrite("C"),
        Split("C", "i", [rows]),
        Split("C", "j", [columns]),
        Reorder("C", ["j.0", "i.0", "i.1", "j.1"]),
        Annotate("C", "j.1", "vectorize"),
        ComputeAt("C.local", "C", "i.0"),
        Reorder("C.local", ["k", "i", "j"]),
        Annotate("C.local", "i", "unroll"),
        Annotate("C.local", "j", "vectorize"),
    ]


def test_a_trial_is_explained_in_the_words_of_the_why_tab(tmp_path):
    run = ax.load(small_run.write(tmp_path / "small.ansor"))
    explained = run.best.explain()
    speed, verdicts, limit = str(explained).splitlines()[:3]
    assert (
        speed
        == "It takes 2 ms: 0.262 GFLOP/s, 26% of the roof that this machine's arithmetic sets."
    )
    assert verdicts == "That is 4× faster than #0 side by side; 1.5× faster than NumPy."
    assert limit == answer(Scene(run._state), "why", {"trial": 4})["answer"]["limit"]
    assert re.search(r"what differs +untuned +#0 +this program", str(explained))
    failed = run.program(2).explain()
    assert "It has no time. The program failed (build error)" in str(failed)
    assert "&lt;img" in failed._repr_html_() and "<img" not in failed._repr_html_()


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (microkernel(), "idle threads"),
        ([Annotate("C", "i", "parallel")], "waiting for accumulators"),
        ([Reorder("C", ["j", "k", "i"]), Annotate("C", "j", "parallel")], r"L\d misses"),
    ],
)
def test_a_program_that_was_slowed_on_purpose_is_told_the_cause(pretend, steps, cause):
    program = ax.naive("matmul:1024,1040,1024", target=FOUR_CORES).then(*steps)
    assert re.search(rf"It takes \d.*\nWhat limits it: {cause}, \d+%", str(program.explain()))


def test_a_stage_that_is_computed_a_thousand_times_over_is_warned_of_and_explained(pretend):
    x = te.placeholder((8,), name="X")
    y = te.compute((8,), lambda i: te.exp(x[i]), "Y")
    z = te.compute((2000, 8), lambda r, i: y[i] + 1, "Z")
    with pytest.warns(UserWarning, match="Y is computed 2,000 times over"):
        program = ax.naive([x, z]).then(ComputeAt("Y", "Z", "r"))
    assert "Y is computed 2,000 times over" in str(program.explain())
    assert "Y is computed 2,000 times over" in str(ax.naive([x, z]).then(Inline("Y")).explain())


@pytest.mark.parametrize("policy", ["default", "ansor"])
def test_an_added_program_is_a_trial_that_can_lead_and_is_bred_from(pretend, policy):
    usual, mine = pretend.latency, ax.naive(WORKLOAD).then(*microkernel(rows=6))
    pretend.latency = lambda steps: 1e-6 if steps == mine.steps else usual(steps)
    run = ax.tune(WORKLOAD, trials=4, policy=policy, seed=0, progress=False)
    added = run.add(mine)
    assert (added.trial, added.steps, run.state, run.best) == (4, mine.steps, "finished", added)
    assert ax.load(run.path).best.steps == mine.steps
    assert "made by hand" in answer(Scene(run._state), "edit", {"trial": 4, "changes": []})["error"]

    run.resume(trials=24)
    later = run.wait().trials[5:].query("sketch == 'H1'")
    assert len(later) and mine.steps not in [program.steps for program in later.program]
    assert policy == "ansor" or (4,) in set(later.parents)


def test_a_program_is_added_to_a_search_that_is_running_or_paused(pretend):
    pretend.trial_s = 0.01
    run = ax.explore(WORKLOAD, trials=10_000).run
    first, second = ax.sketches(WORKLOAD)["S1"].sample(2, seed=3)
    try:
        assert repr(run.add(first)).count("S1") and run.state == "running"
        until(lambda: len(run.trials) > 2)
        run.pause()
        assert (run.add(second).steps, run.state) == (second.steps, "paused")
    finally:
        run.stop()


def test_what_cannot_be_added_is_refused_and_a_failure_is_kept(pretend):
    run = ax.tune(WORKLOAD, trials=2, progress=False)
    on_gpu = ax.sketches(WORKLOAD, target={"kind": "cuda", "arch": "sm_90"})[0].sample(1, 0)[0]
    for program, words in [
        ("C", "takes an ax.Program"),
        (ax.naive("matmul:8,8,8"), "no task of this run"),
        (on_gpu, "for a GPU"),
    ]:
        with pytest.raises(ax.Error, match=words):
            run.add(program)
    with pytest.raises(ax.Error, match="loaded from a file"):
        ax.load(run.path).add(ax.naive(WORKLOAD))
    pretend.outcome = lambda task, steps: Outcome("wrong_answer", error="C differs.")
    with pytest.raises(ax.Error, match=r"(?s)wrong answer.*kept as trial 2"):
        run.add(ax.naive(WORKLOAD))
    assert list(run.trials.status) == ["ok", "ok", "wrong_answer"]


def test_peaks_are_measured_when_a_roofline_needs_them_and_only_for_this_machine(
    pretend, monkeypatch, tmp_path
):
    monkeypatch.setattr("ansor_explorer.run.peaks._known", {})
    run = ax.tune(WORKLOAD, trials=2, progress=False)
    pretend.roofline = lambda *_: ev.RooflineMeasured(target="cpu", peak_gflops=7, bandwidth_gbs=3)
    assert max(run.figure("roofline").data[0].y) == 7
    assert ax.load(run.path)._state.rooflines["cpu"].peak_gflops == 7
    (tmp_path / "other.ansor").write_bytes(as_bytes([*opening(), trial(0, 1e-3)]))
    with pytest.raises(ax.Error, match="another machine"):
        ax.load(tmp_path / "other.ansor").figure("roofline")


@pytest.mark.parametrize(("peak", "fewer"), [(1, True), (10, False)])
def test_a_speed_above_the_peak_is_explained(peak, fewer):
    peaks = ev.RooflineMeasured(target="cpu", peak_gflops=peak, bandwidth_gbs=100)
    said = speed(ax.naive(WORKLOAD)._nest, 2 * 64**3 / 2e9, peaks)
    assert f"2 GFLOP/s, {2 / peak:.0%} of the roof" in said
    assert ("fewer operations than its definition" in said) == fewer


def made_up(path, policy, milliseconds, tile):
    """Each trial leads in its turn."""
    events = opening()
    events[1] = replace(started(), policy=stored(policy))
    for number, ms in enumerate(milliseconds):
        events.append(trial(number, ms / 1e3, (Split("C", "j", (tile + number,)),)))
        again = {number: ms / 1e3}
        events.append(
            ev.TrialsRetimed(task="mm", target="cpu", latencies_s=again, elapsed_s=number + 1)
        )
    path.write_bytes(as_bytes(events))
    return path


def test_seeds_of_one_policy_make_a_band_and_the_best_programs_are_raced_afresh(pretend, tmp_path):
    ansor, ablated = ax.Policy.named("ansor"), ax.Policy(descent=False)
    compared = ax.compare(
        made_up(tmp_path / "a.ansor", ansor, [9, 5, 4], tile=1),
        made_up(tmp_path / "b.ansor", ansor, [7, 6, 2], tile=2),
        ax.load(made_up(tmp_path / "c.ansor", ablated, [3, 1], tile=1)),
    )
    slowest, fastest, median, alone = compared.figure(x="trials").data
    assert [list(each.y) for each in (slowest, fastest, median)] == [
        [9, 6, 4],
        [7, 5, 2],
        [8, 5.5, 3],
    ]
    assert (median.name, alone.name) == ("ansor (2 runs)", "default, descent=False")
    assert list(compared.figure().data[-1].x) == [1, 2]

    pretend.latency = lambda steps: {3: 1e-3, 4: 1.01e-3, 2: 2e-3}[steps[0].lengths[0]]
    table = compared.table.set_index("run")
    assert list(table.best_s) == [4e-3, 2e-3, 1e-3]
    assert list(table.raced_s) == [1e-3, 1.01e-3, 2e-3]
    assert re.search(r"c.ansor .* 1 ms +2 ms +2× slower", str(compared))
    assert list(table.verdict) == ["tie", "tie", "2× slower"]
    assert ["same programs in the first 2 trials" in note for note in table.note] == [1, 0, 1]


def test_a_real_race_takes_what_can_run_here_and_says_why_the_rest_cannot(tuned):
    log = ROOT / "notebooks" / "recorded" / "matmul-ansor-log.json"
    compared = ax.compare(tuned, log)
    assert list(np.isfinite(compared.table.raced_s)) == [True, False]
    assert "Not raced" in compared.table.note[1] and "definition" in compared.table.note[1]
    assert len(compared.figure("trials").data) == 2
    for call in ax.compare, lambda: ax.compare([tuned]), lambda: compared.figure("rounds"):
        with pytest.raises(ax.Error):
            call()


def test_an_output_with_no_finite_value_is_not_called_checked():
    x = te.placeholder((16,), name="X")
    y = te.compute((16,), lambda i: te.sqrt(-1 - x[i] * x[i]), "Y")
    run = ax.tune([x, y], trials=1, progress=False)
    assert "Its output was not checked" in str(run)
