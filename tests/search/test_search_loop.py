"""The search on a pretend machine, where a program's latency is a function of its nest."""

import zlib
from collections import Counter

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
from ansor_explorer.search.budget import Budget
from ansor_explorer.search.loop import phases
from ansor_explorer.search.measurer import Outcome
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

    def measure(self, task, programs, best_s, halt):
        return (Outcome("ok", self.latency(steps)) for steps in programs)

    def retime(self, task, programs, seconds, halt):
        return [self.latency(steps) for steps in programs]

    def baselines(self, task, seconds, halt):
        return []

    def roofline(self, halt):
        return None


def search(policy, trials, seed=0, workload="conv2d:1,14,14,32,32,3,1,1", measurer=Pretend, **more):
    (task,), state = define(workload), RunState()
    budget, tasks = Budget(trials, None, lambda: 0.0), [Task(task.name, task.graph, 1)]
    given = HARDWARE, "cpu", ax.Policy.named(policy), measurer(task.graph), state.apply, budget
    list(phases(Search(tasks, *given, seed, **more)))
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


def test_the_default_policy_constructs_first_and_predicts_from_the_start(default):
    assert default.trials[0].origin == "constructed"
    assert {"descent", "mutated"} <= {trial.origin for trial in default.trials}
    assert all(trial.predicted is not None for trial in default.trials)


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
        def measure(self, task, programs, best_s, halt):
            for number, steps in enumerate(programs):
                yield Outcome("ok", 1e-9 if number == 5 else self.latency(steps))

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


def first_is_fastest(luck, slowdown):
    """Later programs are 1% slower, but gain `luck` whenever a round's rivals are timed again."""

    class Measurer(Pretend):
        first = None

        def latency(self, steps):
            self.first = self.first or steps
            return 0.001 if steps == self.first else 0.00101

        def retime(self, task, programs, seconds, halt):
            if len(programs) > 3:  # the final
                return super().retime(task, programs, seconds, halt)
            return [slowdown * (0.001 if p == self.first else 0.001 * luck) for p in programs]

    return Measurer


def test_a_best_that_was_unseated_by_luck_takes_part_in_the_final():
    (track,) = search("default", 48, measurer=first_is_fastest(0.95, 1)).tracks.values()
    assert track.leads[-2].trial != 0 and track.best.trial == 0


def test_a_narrow_win_on_a_slowed_machine_unseats_nobody():
    state = search("default", 48, measurer=first_is_fastest(0.97, 1.5))
    (track,) = state.tracks.values()
    assert {lead.trial for lead in track.leads} == {0}
    overruled = [e for e in state.events if isinstance(e, events.TrialsRetimed) and e.overruled]
    assert overruled and all(min(e.latencies_s.values()) < e.latencies_s[0] for e in overruled)


def test_every_retiming_is_journalled_and_a_disturbed_one_changes_nothing():
    timings = []

    class Disturbed(Pretend):
        def retime(self, task, programs, seconds, halt):
            timings.append([10 * s for s in super().retime(task, programs, seconds, halt)])
            return timings[-1]

    state = search("default", 24, measurer=Disturbed)
    retimed = [event for event in state.events if isinstance(event, events.TrialsRetimed)]
    assert [list(event.latencies_s.values()) for event in retimed] == timings != []
    assert {event.overruled for event in retimed} == {"other work disturbed the machine"}
    assert not state.confirmed
