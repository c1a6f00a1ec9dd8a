"""What the readers of other tools' logs share: their records become a run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..errors import Error, FileError, StepError
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.steps import CacheRead, CacheWrite, ComputeAt, Rfactor, Split, Steps
from ..journal import events as ev
from ..journal.checks import checked_nest
from ..journal.file import HEADER, UNREADABLE
from ..journal.lines import damage, read_lines
from ..journal.state import RunState
from .templates import Numbers, Template, unused

FAILED_SECONDS = 1e9
"""Both tools record a failure as a time of this or more."""

_STRUCTURES_TO_TRY = 20  # a definition fits a task if it fits most of these
_T = TypeVar("_T")

Translate = Callable[[Any, Graph | None], Template]
"""A record's structure as a template. It raises `StepError` if the steps do not fit the graph."""


@dataclass(frozen=True, eq=False)
class Workload:
    """The little that a log says about a task."""

    name: str
    shapes: tuple[tuple[int, ...], ...] = ()  # of its parameters
    numbers: frozenset[int] = frozenset()  # all that its key mentions


@dataclass(frozen=True)
class Target:
    kind: str  # TVM's name: "llvm", "cuda", ...
    model: str  # whatever names the processor
    hardware: Hardware = field(compare=False)


class Record(msgspec.Struct, gc=False):
    line: int
    workload: Workload
    target: Target
    structure: Hashable  # its steps without their numbers; equal structures are one object
    numbers: Numbers
    times: list[float]
    status: ev.Status = "ok"
    error: str = ""
    elapsed_s: float = 0.0


class Log:
    """A reader fills `records` from the `entries`, and `state` makes a run of them."""

    def __init__(self, path: Path, what: str, translate: Translate) -> None:
        self.records: list[Record] = []
        self._path, self._what, self._translate = path, what, cache(translate)
        self._notes: list[str] = []

    def entries(self, decode: Callable[[bytes], _T]) -> Iterator[tuple[int, _T]]:
        """Each line's number and content. A last line that was cut short is noted and left out."""
        for line in read_lines(self._path):
            try:
                yield line.number, decode(line.text)
            except (*UNREADABLE, FileError) as error:
                if line.ended or isinstance(error, msgspec.ValidationError | FileError):
                    problem = f"this is not {self._what} ({error})"
                    raise damage(self._path, line.number, problem) from None
                self._notes.append(f"Line {line.number} was cut short and is left out.")

    def state(self, definitions: Mapping[str, Graph], unix_time: float = 0.0) -> RunState:
        records, notes = self.records, self._notes
        if not records:
            raise FileError(f"{self._path} holds no complete record. {' '.join(notes)}".strip())
        tasks = self._tasks(definitions)
        labels = _labels(list(dict.fromkeys(record.target for record in records)))
        trees: dict[tuple[str, str], dict[Steps, str]] = defaultdict(dict)
        known: dict[tuple[Workload, str, int], tuple[Template, str]] = {}
        trials = []
        for number, record in enumerate(records):
            task, target = tasks[record.workload], labels[record.target]
            key = record.workload, target, id(record.structure)
            if key not in known:
                template, names = self._template(record, task.graph), trees[task.task, target]
                known[key] = template, names.setdefault(template.sketch, f"S{len(names) + 1}")
            template, sketch = known[key]
            steps, decisions = template.fill(record.numbers)
            latency, spread = self._timing(record) if record.status == "ok" else (None, None)
            trial = ev.TrialMeasured(
                trial=number, task=task.task, target=target, round=0, sketch=sketch,
                origin="imported", steps=steps, decisions=decisions, status=record.status,
                error=record.error, latency_s=latency, spread=spread, elapsed_s=record.elapsed_s,
                replay_error=template.replay_error,
            )  # fmt: skip
            trials.append(trial)
        if marked := [trial for trial in trials if trial.replay_error]:
            first = f"Line {records[marked[0].trial].line}: {marked[0].replay_error}"
            notes.append(f"{len(marked)} of {len(trials)} records cannot be replayed. {first}")
        searches = [
            ev.SearchStarted(
                target=label, target_config={"kind": target.kind}, hardware=target.hardware,
                policy={}, seed=0, trials=None, seconds=None, unix_time=unix_time, elapsed_s=0.0,
            )
            for target, label in labels.items()
        ]  # fmt: skip
        derived = [ev.SketchesDerived(task=a, target=b, nodes=_tree(trees[a, b])) for a, b in trees]
        try:
            state = RunState([HEADER, *tasks.values(), *searches, *derived, *trials])
        except Error as error:
            raise FileError(f"{self._path}: {error}") from None
        state.notes += notes
        state.change_state("finished")
        return state

    def _timing(self, record: Record) -> tuple[float, float | None]:
        times = sorted(record.times)
        if not times or times[0] <= 1e-15:
            raise damage(self._path, record.line, "a record that did not fail needs times above 0")
        spread = (times[-1] - times[0]) / times[len(times) // 2] if len(times) > 1 else None
        return sum(times) / len(times), spread

    def _template(self, record: Record, graph: Graph | None) -> Template:
        """A record that does not fit the definition, though most others do, is kept and marked."""
        try:
            return self._translate(record.structure, graph)
        except StepError as error:
            if graph is None:
                raise damage(self._path, record.line, error) from None
            bare = self._template(record, None)
            return replace(bare, replay_error=bare.replay_error or str(error))

    def _tasks(self, definitions: Mapping[str, Graph]) -> dict[Workload, ev.TaskDefined]:
        """A log's names need not be ours, so each definition goes to the workload it fits best."""
        samples: dict[Workload, dict[int, Record]] = defaultdict(dict)
        for record in self.records:
            if len(sample := samples[record.workload]) < _STRUCTURES_TO_TRY:
                sample.setdefault(id(record.structure), record)

        claims: dict[Workload, tuple[float, str]] = {}
        for name, graph in definitions.items():
            extents = {axis.extent for node in graph.nodes for axis in node.axes + node.reduce_axes}
            likeness = {w: len(w.numbers & extents) / max(len(w.numbers), 1) for w in samples}
            misfits = {w: self._misfit(w, [*s.values()], graph) for w, s in samples.items()}
            fitting = [workload for workload, misfit in misfits.items() if not misfit]
            if not fitting:
                why = misfits[max(samples, key=likeness.__getitem__)]
                raise FileError(f"{name} is not what {self._path} was tuned for. {why}")
            best = max(likeness[workload] for workload in fitting)
            for workload in fitting:
                if likeness[workload] == best > claims.get(workload, (-1, ""))[0]:
                    claims[workload] = best, name

        tasks: dict[Workload, ev.TaskDefined] = {}
        taken: set[str] = set()
        for workload in samples:
            name = claims[workload][1] if workload in claims else workload.name
            defined = definitions[name] if workload in claims else None
            taken.add(name := unused(name, taken))
            tasks[workload] = ev.TaskDefined(task=name, graph=defined)
        return tasks

    def _misfit(self, workload: Workload, sample: list[Record], graph: Graph) -> str:
        problems = []
        for record in sample:
            try:
                template = self._translate(record.structure, graph)
                if not template.replay_error:
                    checked_nest(graph, ev.decode_steps(template.fill(record.numbers)[0]))
            except StepError as error:
                problems.append(f"Line {record.line}: {error}")
        if 2 * len(problems) > len(sample):
            return problems[0]
        shapes = [graph[name].shape for name in graph.params]
        if workload.shapes and Counter(workload.shapes) != Counter(shapes):
            return f"The log's tensors have the shapes {list(workload.shapes)}, not {shapes}."
        return ""


def _labels(targets: list[Target]) -> dict[Target, str]:
    """Our label for each kind, with the processor's name if the log has several of that kind."""
    kinds = Counter(target.kind for target in targets)
    return {
        target: ("cpu" if target.kind == "llvm" else target.kind)
        + (f" ({target.model})" if kinds[target.kind] > 1 and target.model else "")
        for target in targets
    }


def _tree(sketches: dict[Steps, str]) -> tuple[ev.TreeNode, ...]:
    """A log keeps no derivation, so every sketch hangs from the root."""
    reason = "The log's records of this sketch begin with these steps."
    leaf = partial(ev.TreeNode, parent=0, rule="imported", reason=reason)
    leaves = [
        leaf(id=at, label=_label(steps), steps=steps, sketch=name)
        for at, (steps, name) in enumerate(sketches.items(), 1)
    ]
    return ev.TreeNode(id=0, parent=None), *leaves


def _label(steps: Steps) -> str:
    words = {
        Rfactor: "rfactor", CacheWrite: "cache write", Split: "tile", ComputeAt: "fuse",
        CacheRead: "cache read",
    }  # fmt: skip
    found = dict.fromkeys(words[type(step)] for step in steps if type(step) in words)
    return ", ".join(found) or f"{len(steps)} steps"
