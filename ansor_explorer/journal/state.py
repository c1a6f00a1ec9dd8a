"""What a run's events add up to. The tables, the explorer and the exports all read this."""

import uuid
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from msgspec.structs import replace

from ..errors import Error, FileError, StepError
from ..ir.graph import Graph
from ..ir.nest import Nest
from ..ir.open_sizes import points
from ..ir.steps import Steps
from ..space.cpu.finishing import finished
from . import events as ev
from .checks import check_graph, check_hardware, check_tree, checked_nest
from .file import UNREADABLE

LEAST_NOISE, MOST_NOISE = 0.05, 0.25
"""However much the machine drifts, a difference of more than a quarter is not called a tie."""

_PACE_WINDOW = 100
_NOISE_WINDOW = 24


class Lead(NamedTuple):
    """From this moment on, this trial was the best, at this latency."""

    elapsed_s: float
    trial: int
    latency_s: float


class Retiming(NamedTuple):
    """A timing side by side that counted, in steady latencies."""

    elapsed_s: float
    latencies_s: dict[int, float]
    noise: float  # the track's, from this moment on
    pace: float  # likewise


@dataclass(eq=False)
class Track:
    """One task on one target: the trials that compete with each other.

    It keeps steady latencies, and shows them all at one pace: the usual one of late.
    """

    task: str
    target: str
    trials: list[ev.TrialMeasured] = field(default_factory=list)
    rounds: list[ev.RoundPlanned] = field(default_factory=list)
    # A resumed search may derive another tree. Each is listed with the first trial number under it.
    trees: list[tuple[int, tuple[ev.TreeNode, ...]]] = field(default_factory=list)
    raw_baselines: dict[str, ev.BaselineMeasured] = field(default_factory=dict)  # by kind
    leads: list[Lead] = field(default_factory=list)  # each at its steady latency of that moment
    waiting: tuple[ev.Waiting, ...] = ()  # planned in the current round and not yet measured
    retimings: list[Retiming] = field(default_factory=list)
    # The factors between two timings in a row of one program, the latest few.
    drifts: deque[float] = field(default_factory=lambda: deque(maxlen=_NOISE_WINDOW))
    paces: deque[float] = field(default_factory=lambda: deque(maxlen=_PACE_WINDOW))  # undisturbed

    @property
    def noise(self) -> float:
        """The share by which timings from different moments may differ and mean nothing."""
        return self.retimings[-1].noise if self.retimings else LEAST_NOISE

    @property
    def pace(self) -> float:
        return self.retimings[-1].pace if self.retimings else 1.0

    @property
    def tree(self) -> tuple[ev.TreeNode, ...]:
        return self.trees[-1][1] if self.trees else ()

    @property
    def course(self) -> list[Lead]:
        """The leads at their trials' latest times, but none under a lead that came to beat it."""
        latest = {n: s for each in list(self.retimings) for n, s in each.latencies_s.items()}
        course, floor = [], 0.0
        for at, trial, steady_s in reversed(list(self.leads)):
            floor = max(floor, latest.get(trial, steady_s))
            course.append(Lead(at, trial, floor * self.pace))
        return course[::-1]

    @property
    def baselines(self) -> dict[str, ev.BaselineMeasured]:
        return {
            kind: replace(b, latency_s=b.latency_s and b.latency_s / b.pace * self.pace)
            for kind, b in list(self.raw_baselines.items())
        }

    @property
    def timed_baselines(self) -> list[ev.BaselineMeasured]:
        return [each for _, each in sorted(self.baselines.items()) if each.latency_s]

    @property
    def best(self) -> Lead | None:
        lead = self.leads[-1] if self.leads else None
        return lead and lead._replace(latency_s=lead.latency_s * self.pace)


class RunState:
    """The fold over events. It only grows, and refuses an event that contradicts earlier ones."""

    def __init__(self, events: Iterable[ev.Event] = ()) -> None:
        self.id = uuid.uuid4().hex  # tells a follower that a new fold has taken this one's place
        self.events: list[ev.Event] = []
        self.tasks: dict[str, ev.TaskDefined] = {}
        self.tracks: dict[tuple[str, str], Track] = {}  # by task and target
        self.trials: list[ev.TrialMeasured] = []  # a trial's number is its position
        self.confirmed: dict[int, float] = {}  # the latest re-timing, steady, by trial
        self.searches: list[ev.SearchStarted] = []
        self.first_trials: list[int] = []  # for each search, how many trials came before it
        self.off: dict[str, tuple[str, ...]] = {}  # the sketches switched off, by task
        self.steering = ""  # why the search itself last switched sketches on
        self.remarks: list[str] = []  # of the latest search
        self.rooflines: dict[str, ev.RooflineMeasured] = {}  # by target
        self.networks: dict[str, ev.NetworkMeasured] = {}  # the latest of each
        self.dated: list[tuple[float, ev.BaselineMeasured | ev.RooflineMeasured]] = []  # and when
        self.state: ev.State = "stopped"
        self.phase: ev.Phase | None = None
        self.message = ""
        self.elapsed_s = 0.0
        self.budget_trials: int | None = None  # of the latest search
        self.budget_seconds: float | None = None
        self.notes: list[str] = []  # what the reader has to say about the file, such as a cut line
        for event in events:
            self.apply(event)

    def __reduce__(self) -> tuple[type, tuple[list[ev.Event]]]:
        return RunState, (list(self.events),)  # a search may be adding to them

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.TrialMeasured():
                self._add_trial(event)
            case ev.TrialsRetimed():
                self._retime(event)
            case ev.RoundPlanned():
                track = self._track(event.task, event.target)
                track.rounds.append(event)
                track.waiting = event.waiting
            case ev.StateChanged():
                self.change_state(event.state, event.phase, event.message)
            case ev.TaskDefined():
                self._define(event)
            case ev.SearchStarted():
                check_hardware(event.hardware)
                self.first_trials.append(len(self.trials))
                self.searches.append(event)
                self.budget_trials, self.budget_seconds = event.trials, event.seconds
                self.off, self.steering, self.remarks = {}, "", []
                self.change_state("running")
            case ev.BudgetChanged():
                self.budget_trials, self.budget_seconds = event.trials, event.seconds
            case ev.SketchesDerived():
                check_tree(event.nodes)
                track = self._track(event.task, event.target)
                if event.nodes != track.tree:
                    track.trees.append((len(self.trials), event.nodes))
            case ev.SketchesSteered():
                self.off[event.task], self.steering = event.off, event.why
            case ev.BaselineMeasured():
                self._add_baseline(event)
            case ev.RooflineMeasured():
                self.rooflines[event.target] = event
                self.dated.append((self.elapsed_s, event))
            case ev.Remarked():
                self.remarks.append(event.text)
            case ev.NetworkMeasured():
                theirs = (rival.latency_s for rival in event.rivals)
                for seconds in event.latency_s, event.estimate_s, *theirs:
                    if seconds is not None:
                        _check_latency(seconds)
                self.networks[event.network] = event
        self.elapsed_s = max(self.elapsed_s, getattr(event, "elapsed_s", 0.0))
        self.events.append(event)

    def change_state(self, state: ev.State, phase: ev.Phase | None = None, why: str = "") -> None:
        self.state, self.phase, self.message = state, phase, why
        if not self.is_live:
            for track in self.tracks.values():
                track.waiting = ()

    @property
    def is_live(self) -> bool:
        return self.state in ("running", "paused")

    def steady_of(self, trial: ev.TrialMeasured) -> float | None:
        """The best estimate: from re-timing if there was any, else the first timing."""
        return self.confirmed.get(trial.trial, trial.latency_s and trial.latency_s / trial.pace)

    def latency_of(self, trial: ev.TrialMeasured) -> float | None:
        """That, at the pace at which all its task's latencies are shown."""
        return (steady_s := self.steady_of(trial)) and steady_s * self.track_of(trial).pace

    def is_checked(self, trial: ev.TrialMeasured) -> bool | None:
        """Whether its output was compared with any finite value; None in another tool's log."""
        return None if trial.origin == "imported" else trial.output_error is not None

    def search_number(self, trial: ev.TrialMeasured) -> int:
        """Which of `searches` measured the trial; -1 in a log that records none."""
        return bisect_right(self.first_trials, trial.trial) - 1

    def search_on(self, target: str) -> ev.SearchStarted | None:
        """The latest search for a target, which has its hardware and configuration."""
        return next((each for each in reversed(self.searches) if each.target == target), None)

    def search_of(self, trial: ev.TrialMeasured) -> ev.SearchStarted | None:
        number = self.search_number(trial)
        if number >= 0 and self.searches[number].target == trial.target:
            return self.searches[number]
        return self.search_on(trial.target)

    def track_of(self, trial: ev.TrialMeasured) -> Track:
        return self.tracks[trial.task, trial.target]

    def tree_of(self, trial: ev.TrialMeasured) -> tuple[ev.TreeNode, ...]:
        """The sketch tree that the trial's sketch belongs to."""
        track = self.track_of(trial)
        earlier = (nodes for first, nodes in reversed(track.trees) if first <= trial.trial)
        return next(earlier, track.tree)

    def graph_of(self, task: str) -> Graph:
        graph = self.tasks[task].graph
        if graph is None:
            raise Error(
                f"The file does not hold the definition of {task}. "
                "Supply it: ax.load(path, workload=...)."
            )
        return graph

    def steps_of(self, trial: ev.TrialMeasured) -> Steps:
        """In format 1 and in other tools' logs, the finishing steps go without saying."""
        try:
            steps = ev.decode_steps(trial.steps)
        except UNREADABLE as error:
            raise FileError(f"The steps of trial {trial.trial} are damaged: {error}.") from None
        search, graph = self.search_of(trial), self.tasks[trial.task].graph
        if search and search.version == 1 and graph:
            with suppress(StepError):  # `nest_of` reports it
                checked_nest(graph, steps)
                return finished(graph, steps, search.hardware)
        return steps

    def nest_of(self, trial: ev.TrialMeasured) -> Nest:
        """The trial's loop nest, checked to be safe to show and to hand to TVM."""
        if trial.replay_error:
            raise Error(f"Trial {trial.trial} cannot be replayed: {trial.replay_error}")
        return checked_nest(self.graph_of(trial.task), self.steps_of(trial))

    def _track(self, task: str, target: str) -> Track:
        if (task, target) not in self.tracks:
            if task not in self.tasks:
                raise FileError(f"task {task!r} has not been defined")
            self.tracks[task, target] = Track(task, target)
        return self.tracks[task, target]

    def _define(self, event: ev.TaskDefined) -> None:
        if event.graph is not None:
            check_graph(event.graph)
        if not 0 < event.weight < 1 << 31:
            raise FileError(f"task {event.task!r} has the weight {event.weight}")
        if self.tasks.setdefault(event.task, event).graph != event.graph:
            raise FileError(f"task {event.task!r} was defined differently before")

    def _add_trial(self, trial: ev.TrialMeasured) -> None:
        number = len(self.trials)
        if trial.trial != number:
            raise FileError(f"trial {trial.trial} is where trial {number} should be")
        if trial.parents and not 0 <= min(trial.parents) <= max(trial.parents) < number:
            raise FileError(f"the parents of trial {number} are not earlier trials")
        if not 0 <= trial.round < 1 << 31:
            raise FileError(f"trial {number} is in round {trial.round}")
        track, pace = self._track(trial.task, trial.target), _check_pace(trial.pace)
        if trial.status == "ok":
            latency = _check_latency(trial.latency_s) / pace
            self._check_by_size(trial)
            track.paces += [] if trial.disturbed else [pace]
            # Other tools do not time again, so in their logs the fastest record simply leads.
            leads = track.leads
            if not leads or (trial.origin == "imported" and latency < leads[-1].latency_s):
                leads.append(Lead(trial.elapsed_s, number, latency))
        if trial.origin != "edited":
            track.waiting = track.waiting[1:]
        track.trials.append(trial)
        self.trials.append(trial)

    def _check_by_size(self, event: ev.TrialMeasured | ev.BaselineMeasured) -> None:
        if event.by_size_s:
            graph = self.tasks[event.task].graph
            if not graph or len([*map(_check_latency, event.by_size_s)]) != len(points(graph)):
                raise FileError(f"a timing of {event.task!r} is not at its typical sizes")

    def _add_baseline(self, event: ev.BaselineMeasured) -> None:
        _check_pace(event.pace)
        if event.latency_s is not None:
            _check_latency(event.latency_s)
        baselines = self._track(event.task, event.target).raw_baselines
        self._check_by_size(event)
        before = baselines.get(event.kind)
        known_s = before.latency_s if before and before.name == event.name else None
        if known_s and (not event.latency_s or (event.disturbed and event.latency_s > known_s)):
            return
        baselines[event.kind] = event
        self.dated.append((self.elapsed_s, event))

    def _retime(self, event: ev.TrialsRetimed) -> None:
        """Here a trial becomes the best, for the search as for every reader of its file."""
        track, pace = self._track(event.task, event.target), _check_pace(event.pace)
        for number, latency in event.latencies_s.items():
            _check_latency(latency)
            trial = self.trials[number] if 0 <= number < len(self.trials) else None
            if not (trial and trial.status == "ok" and self.track_of(trial) is track):
                raise FileError(f"trial {number} is not an ok trial of {event.task!r}")
        if event.latencies_s and not event.overruled:
            steady = {number: latency / pace for number, latency in event.latencies_s.items()}
            for number, now in steady.items():
                before = self.steady_of(self.trials[number]) or now
                track.drifts.append(max(now / before, before / now))
            upper_quartile = sorted(track.drifts)[len(track.drifts) * 3 // 4]
            noise = min(max(LEAST_NOISE, upper_quartile - 1), MOST_NOISE)
            track.paces += [] if event.disturbed else [pace]
            shown = median_low(track.paces) if track.paces else min(pace, track.pace)
            track.retimings.append(Retiming(event.elapsed_s, steady, round(noise, 3), shown))
            self.confirmed |= steady
            winner = min(steady, key=steady.__getitem__)
            track.leads.append(Lead(event.elapsed_s, winner, steady[winner]))


def path_to(tree: Sequence[ev.TreeNode], node: ev.TreeNode) -> list[ev.TreeNode]:
    """The nodes from the root down to this one."""
    path = [node]
    while path[-1].parent is not None:
        path.append(tree[path[-1].parent])
    return path[::-1]


def _check_pace(pace: float) -> float:
    if not 1e-9 < pace < 1e9:
        raise FileError(f"{pace} is not a pace")
    return pace


def _check_latency(seconds: float | None) -> float:
    if seconds is None or not 1e-15 < seconds < 1e15:
        raise FileError(f"{seconds} is not a latency")
    return seconds
