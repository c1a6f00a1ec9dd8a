"""Which timing of a baseline stands, and what `print(run)` says of a busy machine."""

from msgspec.structs import replace

from ansor_explorer.journal import events as ev
from ansor_explorer.journal.state import RunState
from ansor_explorer.run.summary import summary

WHERE = {"task": "t", "target": "cpu"}
NUMPY = ev.BaselineMeasured(**WHERE, kind="library", name="NumPy", latency_s=55e-6)


def said(*events, disturbed=False):
    fields = {"round": 0, "sketch": "S1", "origin": "sampled", "steps": ev.encode_steps(())}
    fields |= {"status": "ok", "elapsed_s": 1.0, "latency_s": 27.5e-6, "disturbed": disturbed}
    trials = [ev.TrialMeasured(trial=number, **WHERE, **fields) for number in range(5)]
    return summary(RunState([ev.TaskDefined(task="t", graph=None), *trials, *events]))


def test_a_disturbed_or_missing_timing_does_not_overwrite_a_good_one():
    disturbed = replace(NUMPY, latency_s=23.9e-3, disturbed=True)
    assert said(NUMPY, disturbed) == said(NUMPY, replace(NUMPY, latency_s=None)) == said(NUMPY)
    assert said(disturbed, NUMPY) == said(NUMPY) and "2× as fast" in said(NUMPY).replace(".00", "")
    assert "other work disturbed its timing" in said(disturbed)


def test_a_baseline_that_was_timed_while_the_machine_ran_slow_is_not_flattering():
    assert said(replace(NUMPY, latency_s=110e-6, pace=2)) == said(NUMPY)


def test_a_run_on_a_busy_machine_says_so():
    assert "The machine was busy: other work disturbed 5 of 5 timings." in said(disturbed=True)
    assert "busy" not in said()
