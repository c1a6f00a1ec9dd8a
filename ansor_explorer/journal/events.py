"""What can happen in a run. A run file is these events, one JSON object on each line.

An event is a fact in the past tense, made of plain data. Tags and field names are stored, so they
outlive renames, and a new field needs a default. `elapsed_s` is search time since the run began: it
leaves out pauses and waiting, and carries on across resumes.

Latencies are as they were timed. A `pace` is the time of the task's reference kernel in the same
moments, over its usual time; a latency over its pace is steady, and can be compared with others.
"""

from typing import Any, Literal

import msgspec

from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.sizes import Value
from ..ir.steps import Step, Steps, from_builtins
from ..ir.steps.tensorize import suited

FORMAT = "ansor-explorer"
VERSION = 2

State = Literal["running", "paused", "finished", "stopped", "failed"]
Phase = Literal["derive", "sample", "evolve", "measure", "train"]
Status = Literal[
    "ok", "schedule_error", "build_error", "build_timeout", "run_error", "run_timeout", "crash",
    "wrong_answer", "unknown",
]  # fmt: skip
Origin = Literal[
    "constructed", "sampled", "mutated", "crossover", "descent", "warm_start", "borrowed", "edited",
    "imported", "proposed",
]  # fmt: skip


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, gc=False):
    """Plain data has no cycles, and a long run opens faster without the collector walking it."""


class _Event(_Record, frozen=True, tag_field="event", kw_only=True):
    pass


class RunCreated(_Event, frozen=True, tag="run_created", kw_only=True):
    """The first line of every run file."""

    format: str
    version: int


class TaskDefined(_Event, frozen=True, tag="task_defined", kw_only=True):
    task: str  # a name that is unique to the workload
    graph: Graph | None  # None in an imported log that came without its definition
    weight: int = 1  # how often a network calls it


class SearchStarted(_Event, frozen=True, tag="search_started", kw_only=True):
    """A search began on this file: the first one, or one that goes on from the trials before."""

    target: str  # the label under which its trials are listed: "cpu", "cuda", ...
    target_config: dict[str, Any]
    hardware: Hardware
    policy: dict[str, Any]  # the fields of the `Policy`
    seed: int
    trials: int | None  # the budget
    seconds: float | None
    unix_time: float
    elapsed_s: float
    cache: Literal["warm", "cold"] = "warm"
    version: int = 1  # of its trials: in 1, they lack the steps of `space.cpu.finishing`


class BudgetChanged(_Event, frozen=True, tag="budget_changed", kw_only=True):
    """The current search was given more. These are its new totals."""

    trials: int | None
    seconds: float | None


class StateChanged(_Event, frozen=True, tag="state_changed", kw_only=True):
    state: State
    elapsed_s: float
    phase: Phase | None = None  # the one under way or, if paused, the next
    message: str = ""  # why it ended, or what it is waiting for


class RuleVerdict(_Record, frozen=True, kw_only=True):
    rule: str
    answer: Literal["pass", "apply", "stop"]  # "stop" applies, and the later rules are not asked
    reason: str


class TreeNode(_Record, frozen=True, kw_only=True):
    """A state of the derivation. Its steps are those of its ancestors, then its own."""

    id: int  # its position in the tree's list; the root is 0
    parent: int | None
    rule: str = ""  # the rule that made it
    stage: str = ""  # the stage that the rule worked on
    label: str = ""  # which of the rule's results it is, in a few words
    reason: str = ""  # why the rule applied
    steps: tuple[Any, ...] = ()  # `Steps`, with blanks
    next_stage: str = ""  # the stage that the rules were asked about next; empty in a leaf
    verdicts: tuple[RuleVerdict, ...] = ()  # what each rule answered about `next_stage`
    sketch: str = ""  # in a leaf: "S1", "S2", ...
    size: float = 0  # in a leaf: about how many programs it holds

    def __post_init__(self) -> None:
        if self.steps and not isinstance(self.steps[0], Step):  # as they are read
            msgspec.structs.force_setattr(self, "steps", from_builtins(self.steps))


class SketchesDerived(_Event, frozen=True, tag="sketches_derived", kw_only=True):
    task: str
    target: str
    nodes: tuple[TreeNode, ...]


class SketchesSteered(_Event, frozen=True, tag="sketches_steered", kw_only=True):
    task: str
    off: tuple[str, ...]  # all the sketches that now get no trials; a focus switches off the rest
    elapsed_s: float
    why: str = ""  # if the search did this itself


class Waiting(_Record, frozen=True, kw_only=True):
    """A candidate that has been picked and not yet measured."""

    sketch: str
    origin: Origin
    predicted: float | None


class RoundPlanned(_Event, frozen=True, tag="round_planned", kw_only=True):
    """The funnel of one round. Its trials follow, in the order of `waiting`."""

    task: str
    target: str
    round: int
    elapsed_s: float
    ranker: Literal["none", "estimate", "model"]  # what made the predictions
    sampled: int
    rejected: dict[str, int]  # by reason
    ranked: int  # distinct candidates that were given a score
    generations: tuple[tuple[float, float, float], ...]  # lowest, median and highest score of each
    waiting: tuple[Waiting, ...]
    why: str = ""  # why this task got the round
    gradients: dict[str, float] = {}  # the task scheduler's, by task


class Ancestor(_Record, frozen=True, kw_only=True):
    """An unmeasured candidate on the way to a trial."""

    origin: Origin
    predicted: float | None
    changes: dict[str, Value]  # against the one before it; all decisions if it is the first


class TrialMeasured(_Event, frozen=True, tag="trial_measured", kw_only=True):
    trial: int  # counts from 0 over the whole file
    task: str
    target: str
    round: int
    sketch: str
    origin: Origin
    steps: msgspec.Raw  # `Steps` without blanks; left encoded until needed, so long runs open fast
    status: Status
    elapsed_s: float
    decisions: dict[str, Value] = {}
    parents: tuple[int, ...] = ()  # its nearest measured ancestors; the first heads `ancestors`
    ancestors: tuple[Ancestor, ...] = ()  # oldest first, from parents[0] or from a sample
    predicted: float | None = None  # a score, higher is faster, made before measuring
    estimated: float | None = None  # the analytic estimate's score, if `predicted` is the model's
    contributions: dict[str, float] = {}  # what each named factor added to that score
    error: str = ""
    latency_s: float | None = None  # the first timing
    spread: float | None = None  # (slowest - fastest) / median over its repeats
    disturbed: bool = False  # something else used the machine while it was timed
    pace: float = 1.0
    output_error: float | None = None  # the largest, relative to the size of the output
    build_s: float | None = None
    replay_error: str = ""  # why the steps of an imported record cannot be replayed here
    special_difference: str = ""  # where it differs from NumPy on NaN or infinite inputs
    by_size_s: tuple[float, ...] = ()  # at each typical size; `latency_s` is their geometric mean


class TrialsRetimed(_Event, frozen=True, tag="trials_retimed", kw_only=True):
    """Trials of one task timed again, interleaved. The fastest of them is now the task's best.

    The best so far is always among them. A task's first ok trial is its best until then.
    """

    task: str
    target: str
    latencies_s: dict[int, float]
    elapsed_s: float
    overruled: str = ""  # why this timing does not count, if it does not
    disturbed: bool = False
    pace: float = 1.0


class BaselineMeasured(_Event, frozen=True, tag="baseline_measured", kw_only=True):
    """A later one of the same kind replaces an earlier one, unless it is the worse timing."""

    task: str
    target: str
    kind: Literal["untuned", "library"]
    name: str  # "untuned", "NumPy", "ONNX Runtime", ...
    latency_s: float | None
    at_least: bool = False  # it was cut short, and takes longer than this
    error: str = ""
    disturbed: bool = False
    pace: float = 1.0
    by_size_s: tuple[float, ...] = ()


class RooflineMeasured(_Event, frozen=True, tag="roofline_measured", kw_only=True):
    target: str
    peak_gflops: float  # float32 multiply-adds, with the search's threads
    bandwidth_gbs: float
    instruction_gops: dict[str, float] = {}  # the peaks of those that suit the run's tasks

    def peak_for(self, graph: Graph) -> tuple[float, str]:
        """The highest that it can use, and the instruction's name or else "float32"."""
        names = {entry.name for entry in suited(graph)} if self.instruction_gops else set()
        others = ((peak, name) for name, peak in self.instruction_gops.items() if name in names)
        return max([(self.peak_gflops, "float32"), *others])


class Rival(_Record, frozen=True, kw_only=True):
    """The framework that a network came from, or the user's baseline."""

    name: str
    latency_s: float | None = None
    error: str = ""  # why it has no latency


class Untuned(_Record, frozen=True, kw_only=True):
    """An operator of a network that is in no task."""

    name: str
    share: float | None = None  # of the network's time


class NetworkMeasured(_Event, frozen=True, tag="network_measured", kw_only=True):
    """The whole network was compiled from the best programs so far, checked and raced."""

    target: str
    network: str = ""  # tells the networks of one run apart
    latency_s: float | None = None
    problem: str = ""  # why it has no latency; then its rivals were timed alone
    estimate_s: float | None = None  # from its tasks, their memory traffic and what is untuned
    output_error: float | None = None  # the largest, relative to the size of the output
    checked_against: str = ""
    rivals: tuple[Rival, ...] = ()
    disturbed: bool = False  # by other work on the machine
    untuned: tuple[Untuned, ...] = ()


class Remarked(_Event, frozen=True, tag="remarked", kw_only=True):
    """The current search has something to say about how it goes about its work."""

    text: str


class ModelTrained(_Event, frozen=True, tag="model_trained", kw_only=True):
    samples: int
    seconds: float
    elapsed_s: float


Event = (
    RunCreated | TaskDefined | SearchStarted | BudgetChanged | StateChanged | SketchesDerived
    | SketchesSteered | RoundPlanned | TrialMeasured | TrialsRetimed | BaselineMeasured
    | RooflineMeasured | NetworkMeasured | ModelTrained | Remarked
)  # fmt: skip


def encode_steps(steps: Steps) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(steps))


def decode_steps(raw: msgspec.Raw) -> Steps:
    return from_builtins(msgspec.json.decode(raw))
