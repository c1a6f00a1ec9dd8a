"""The search on a pretend machine, where a program's latency is a function of its nest."""

import zlib
from collections import Counter
from itertools import cycle

import msgspec
import pytest

import ansor_explorer as ax
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.printing import listing
from ansor_explorer.ir.steps import replay
from ansor_explorer.journal import events
from ansor_explorer.journal.events import ModelTrained
from ansor_explorer.journal.state import RunState
from ansor_explorer.model.estimate import estimate
from ansor_explorer.run.summary import summary
from ansor_explorer.search import stopping
from ansor_explorer.search.budget import Budget
from ansor_explorer.search.loop import phases
from ansor_explorer.search.measurer import Outcome, Race
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.search import Search
from ansor_explorer.search.task import Task
from ansor_explorer.workloads.tasks import define

HARDWARE = Hardware("cpu", 2)


class Pretend:
    """It counts the lines that a program runs, and shares no code with the models under test."""

    lanes, cores = 8, 2  # what a vectorised loop and a parallel one can gain

    def __init__(self, graph):
        self.graph = graph

    def latency(self, steps):
        runs, total = [1.0], 0.0  # how often the lines at each depth run
        for line in listing(replay(self.graph, steps)):
            del runs[line.depth + 1 :]
            if line.loop:
                gain = {"vectorize": self.lanes, "parallel": self.cores}.get(line.loop.annotation)
                runs.append(runs[-1] * line.extent / min(line.extent, gain or 1))
            if not (line.loop and line.loop.annotation in ("unroll", "vectorize")):
                total += runs[-1]
        return 1e-9 * total * (1 + zlib.crc32(repr(steps).encode()) / 2**35)

    def measure(self, task, programs, best_s, halt, cuts=False):
        return (Outcome("ok", self.latency(steps)) for steps in programs)

    def race(self, task, programs, seconds, halt, wait_s=0):
        return Race([self.latency(steps) for steps in programs], pace=1.0)

    def expect(self, task):
        pass

    def baselines(self, task, seconds, halt):
        return []

    def roofline(self, halt):
        return None


def search(policy, trials, seed=0, workload="conv2d:1,14,14,32,32,3,1,1", measurer=Pretend, **more):
    """Each trial takes a tenth of a second."""
    (task,), state = define(workload), RunState()
    budget = Budget(trials, more.pop("seconds", None), lambda: len(state.trials) / 10)
    tasks = [Task(task.name, task.graph, 1)]
    given = HARDWARE, "cpu", ax.Policy.named(policy), measurer(task.graph), state.apply, budget
    steps = phases(Search(tasks, *given, seed, **more))
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    state.message = end.value.value
    return state


@pytest.fixture(scope="module")
def paper():
    return search("ansor", 192)


@pytest.fixture(scope="module")
def default():
    return search("default", 60)


def test_the_same_seed_and_measurements_give_the_same_search(paper, default):
    assert msgspec.json.encode(search("ansor", 192).events) == msgspec.json.encode(paper.events)
    assert msgspec.json.encode(search("default", 60).events) == msgspec.json.encode(default.events)
    other = search("ansor", 8, seed=1)
    assert [t.decisions for t in other.trials] != [t.decisions for t in paper.trials[:8]]


def test_the_papers_policy_samples_until_the_model_has_over_100_trials(paper):
    unguided, guided = paper.trials[:128], paper.trials[128:]
    assert {(trial.origin, trial.predicted) for trial in unguided} == {("sampled", None)}
    assert all(trial.predicted is not None for trial in guided)
    assert Counter(trial.origin for trial in guided)["mutated"] > 32
    assert min(t.latency_s for t in guided) < min(t.latency_s for t in unguided)


@pytest.mark.parametrize("budget", [{"trials": 64}, {"trials": None, "seconds": 6}])
def test_on_a_short_budget_the_papers_rounds_are_smaller_and_say_so(budget, paper):
    state = search("ansor", **budget)
    assert [trial.predicted is None for trial in state.trials[:48]] == [True] * 32 + [False] * 16
    assert "a round has 16 trials, not the paper's 64" in summary(state)
    assert not paper.remarks


def test_the_default_policy_constructs_first_and_predicts_from_the_start(default):
    assert default.trials[0].origin == "constructed"
    assert {"descent", "mutated"} <= {trial.origin for trial in default.trials}
    assert all(trial.predicted and trial.estimated for trial in default.trials)
    assert "learned from other kernels" in default.trials[3].contributions
    assert "learned in this run" in default.trials[-1].contributions
    blind = search(ax.Policy(pretrained=False), 2)
    assert [each.ranker for track in blind.tracks.values() for each in track.rounds] == ["estimate"]


@pytest.mark.parametrize("name", ["paper", "default"])
def test_trials_are_distinct_and_their_predictions_are_explained(name, request):
    trials = request.getfixturevalue(name).trials
    assert len({bytes(trial.steps) for trial in trials}) == len(trials)
    for trial in (trial for trial in trials if trial.predicted is not None):
        assert sum(trial.contributions.values()) == pytest.approx(trial.predicted, abs=0.01)


def test_a_trials_ancestors_lead_from_its_measured_parent(default):
    children = [trial for trial in default.trials if trial.parents]
    assert any(trial.ancestors for trial in children)
    for trial in children:
        if trial.ancestors and trial.ancestors[0].origin in ("sampled", "constructed"):
            continue  # its line begins with no parent, and was crossed with a measured one
        parent = default.trials[trial.parents[0]]
        assert parent.sketch == trial.sketch and parent.decisions != trial.decisions
        decisions = parent.decisions
        for ancestor in trial.ancestors:
            assert not ancestor.changes.items() & decisions.items()
            decisions = decisions | ancestor.changes


def test_measurements_lead_to_a_fast_program_where_the_estimate_is_wrong():
    class SlowThreads(Pretend):
        cores = 0.1  # the estimate expects a parallel loop to gain, and here it loses tenfold

    state = search("default", 96, measurer=SlowThreads)
    (track,) = state.tracks.values()
    first, best = state.trials[0], state.trials[track.best.trial]
    nests = [state.nest_of(trial) for trial in (first, best)]
    first_s, best_s = estimate([(nest, {}) for nest in nests], HARDWARE)
    assert first_s < best_s
    assert best.latency_s < first.latency_s / 5
    assert track.rounds[-1].ranker == "model"


def test_each_switch_removes_its_part():
    def origins(trials, **changes):
        return {trial.origin for trial in search(ax.Policy(**changes), trials).trials}

    assert "constructed" not in origins(12, constructed=False)
    assert "descent" not in origins(24, descent=False)
    assert origins(24, descent=False, evolution=False) == {"constructed", "sampled"}
    assert search(ax.Policy(guided_start=False), 6).trials[0].predicted is None
    assert ModelTrained not in map(type, search(ax.Policy(model=False), 36).events)
    trees = search(ax.Policy(register_tile=False, vector_loops=False), 1).tracks.values()
    assert {node.rule for track in trees for node in track.tree} == {
        "", "cache write", "tile", "tile and fuse", "skip",
    }  # fmt: skip


def test_a_lucky_first_timing_does_not_stay_the_best():
    class Lucky(Pretend):
        def measure(self, task, programs, best_s, halt, cuts=False):
            for steps in programs:
                yield Outcome("ok", 1e-9 if self.latency(steps) == 6e-3 else self.latency(steps))

        def latency(self, steps):
            self.order = [*dict.fromkeys([*getattr(self, "order", []), steps])]
            return 1e-3 * len(self.order[: self.order.index(steps) + 1])

    state = search("random", 8, measurer=Lucky)
    (track,) = state.tracks.values()
    assert state.trials[5].latency_s == 1e-9
    assert track.best.trial == 0


def test_a_warm_start_refits_the_best_programs_to_another_shape(default):
    state = search("default", 6, workload="conv2d:1,28,28,32,64,3,1,1", warm_start=default.events)
    first, earlier = state.trials[0], min(default.trials, key=default.latency_of)
    assert (first.origin, first.sketch) == ("warm_start", earlier.sketch)
    assert first.decisions.items() & earlier.decisions.items()
    assert isinstance(state.events[0], events.TaskDefined)


class Level(Pretend):
    """Every program after the first is 1% slower."""

    first = None

    def latency(self, steps):
        self.first = self.first or steps
        return 0.001 if steps == self.first else 0.00101


class Flattering(Level):
    """But its first timing says that it is faster, as do the races that `is_unfair` picks."""

    races, disturbed = 0, False

    def measure(self, task, programs, best_s, halt, cuts=False):
        return (Outcome("ok", self.flattered(steps)) for steps in programs)

    def flattered(self, steps):
        return 0.001 if self.latency(steps) == 0.001 else 0.0009

    def race(self, task, programs, seconds, halt, wait_s=0):
        self.races += 1
        if self.is_unfair(programs):
            return Race([*map(self.flattered, programs)], 1.0, self.disturbed)
        return super().race(task, programs, seconds, halt)


def test_a_best_that_was_unseated_by_luck_takes_part_in_the_final():
    class Lucky(Flattering):
        def is_unfair(self, programs):
            return len(programs) <= 3

    (track,) = search("default", 48, measurer=Lucky).tracks.values()
    assert track.leads[-2].trial != 0 and track.best.trial == 0
    assert [track.course[at].latency_s for at in (0, -2, -1)] == [0.00101, 0.00101, 0.001]


def test_a_disturbed_race_is_journalled_but_does_not_undo_a_calm_one():
    class Busy(Flattering):
        disturbed = True

        def is_unfair(self, programs):
            return self.races > 1

    state = search("default", 48, measurer=Busy)
    (track,) = state.tracks.values()
    calm, *later = (event for event in state.events if isinstance(event, events.TrialsRetimed))
    assert {lead.trial for lead in track.leads} == {0} and not calm.overruled
    assert {event.overruled for event in later} == {"other work disturbed the machine"}


def test_a_machine_that_drifts_changes_no_decision_and_the_best_line_never_rises(default):
    class Drifting(Pretend):
        paces = cycle([1, 2, 4, 0.5, 2])  # exact in binary

        def measure(self, task, programs, best_s, halt, cuts=False):
            for steps, pace in zip(programs, self.paces):
                yield Outcome("ok", self.latency(steps) * pace, pace=pace)

        def race(self, task, programs, seconds, halt, wait_s=0):
            return Race([2 * self.latency(steps) for steps in programs], pace=2)

    state = search("default", 60, measurer=Drifting)
    (track,), (calm,) = state.tracks.values(), default.tracks.values()
    assert [t.decisions for t in state.trials] == [t.decisions for t in default.trials]
    assert state.trials[2].latency_s != default.trials[2].latency_s
    assert [*map(state.latency_of, state.trials)] == [2 * t.latency_s for t in default.trials]
    line = [lead.latency_s for lead in track.course]
    assert line == sorted(line, reverse=True) and line[-1] == 2 * calm.best.latency_s


def test_sampling_follows_the_sketches_that_do_well():
    def late_samples(arms):
        def measurer(graph):
            pretend, sketches = Pretend(graph), space_of(graph, HARDWARE, ax.Policy()).sketches
            kinds = [type(step) for step in sketches[0].steps]
            pretend.latency = lambda steps: 1 if [*map(type, steps[: len(kinds)])] == kinds else 9
            return pretend

        policy = ax.Policy(
            arms=arms, evolution=False, descent=False, model=False, guided_start=False
        )
        return Counter(trial.sketch for trial in search(policy, 60, measurer=measurer).trials[36:])

    assert late_samples(arms=True)["S1"] >= 20 > 12 >= late_samples(arms=False)["S1"]


def test_a_search_with_time_left_stops_at_the_machines_limit_and_says_so():
    class AtThePeak(Level):
        def roofline(self, halt):
            peak = self.graph.flops / 0.00097 / 1e9
            return events.RooflineMeasured(target="cpu", peak_gflops=peak, bandwidth_gbs=1)

    state = search("default", None, seconds=9, measurer=AtThePeak)
    assert len(state.trials) < 60
    assert state.message == (
        "The search stopped early: its best is at 97% of this machine's peak arithmetic, "
        "as its first trial was."
    )
    assert len(search("default", 60, measurer=AtThePeak).trials) == 60


def test_a_search_that_has_long_gained_nothing_stops(monkeypatch):
    monkeypatch.setattr(stopping, "PATIENCE", 20)
    state = search("default", None, seconds=60, measurer=Level)
    assert f"its last {len(state.trials) - 1} trials have gained less than 2%" in state.message
