"""What the readers of other tools' logs share: their records become the events of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..errors import FileError, StepError
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.steps import CacheRead, CacheWrite, ComputeAt, Rfactor, Split, Steps
from ..journal import events as ev
from ..journal.checks import checked_nest
from ..journal.file import HEADER, UNREADABLE
from ..journal.lines import damage, read_lines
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


def decoded(
    path: Path, decode: Callable[[bytes], _T], what: str, notes: list[str]
) -> Iterator[tuple[int, _T]]:
    """Each line's number and content. A last line that was cut short is noted and left out."""
    for line in read_lines(path):
        try:
            content = decode(line.text)
        except UNREADABLE as error:
            if line.ended or isinstance(error, msgspec.ValidationError):
                raise damage(path, line.number, f"this is not {what} ({error})") from None
            notes.append(f"Line {line.number} was cut short and is left out.")
        else:
            yield line.number, content


def events_of(
    path: Path,
    records: list[Record],
    definitions: Mapping[str, Graph],
    translate: Translate,
    notes: list[str],
    unix_time: float = 0.0,
) -> list[ev.Event]:
    if not records:
        raise FileError(f"{path} holds no complete record. {' '.join(notes)}".strip())
    tasks = _tasks(path, records, definitions, translate)
    labels = _labels(list(dict.fromkeys(record.target for record in records)))
    trees: dict[tuple[str, str], dict[Steps, str]] = defaultdict(dict)
    known: dict[tuple[Workload, str, int], tuple[Template, str]] = {}
    translated = cache(translate)
    trials = []
    for number, record in enumerate(records):
        task, target = tasks[record.workload], labels[record.target]
        key = record.workload, target, id(record.structure)
        if key not in known:
            template = _template(path, record, task.graph, translated)
            sketches = trees[task.task, target]
            known[key] = template, sketches.setdefault(template.sketch, f"S{len(sketches) + 1}")
        template, sketch = known[key]
        steps, decisions = template.fill(record.numbers)
        latency, spread = _timing(path, record) if record.status == "ok" else (None, None)
        trials.append(
            ev.TrialMeasured(
                trial=number, task=task.task, target=target, round=0, sketch=sketch,
                origin="imported", steps=steps, decisions=decisions, status=record.status,
                error=record.error, latency_s=latency, spread=spread, elapsed_s=record.elapsed_s,
                replay_error=template.replay_error,
            )
        )  # fmt: skip
    if marked := [trial for trial in trials if trial.replay_error]:
        notes.append(
            f"{len(marked)} of {len(trials)} records cannot be replayed. "
            f"Line {records[marked[0].trial].line}: {marked[0].replay_error}"
        )
    searches = [
        ev.SearchStarted(
            target=label, target_config={"kind": target.kind}, hardware=target.hardware,
            policy={}, seed=0, trials=None, seconds=None, unix_time=unix_time, elapsed_s=0.0,
        )
        for target, label in labels.items()
    ]  # fmt: skip
    derived = [
        ev.SketchesDerived(task=task, target=target, nodes=_tree(sketches))
        for (task, target), sketches in trees.items()
    ]
    return [HEADER, *tasks.values(), *searches, *derived, *trials]


def _timing(path: Path, record: Record) -> tuple[float, float | None]:
    times = sorted(record.times)
    if not times or times[0] <= 1e-15:
        raise damage(path, record.line, "a record that did not fail needs times above 0")
    spread = (times[-1] - times[0]) / times[len(times) // 2] if len(times) > 1 else None
    return sum(times) / len(times), spread


def _template(path: Path, record: Record, graph: Graph | None, translate: Translate) -> Template:
    """A record that does not fit the definition, though most others do, is kept and marked."""
    try:
        return translate(record.structure, graph)
    except StepError as error:
        if graph is None:
            raise damage(path, record.line, error) from None
        bare = _template(path, record, None, translate)
        return Template(bare.steps, bare.decisions, bare.sketch, bare.replay_error or str(error))


def _tasks(
    path: Path, records: list[Record], definitions: Mapping[str, Graph], translate: Translate
) -> dict[Workload, ev.TaskDefined]:
    """A log's names need not be ours, so each definition goes to the workload that it fits best."""
    samples: dict[Workload, dict[int, Record]] = defaultdict(dict)
    for record in records:
        if len(sample := samples[record.workload]) < _STRUCTURES_TO_TRY:
            sample.setdefault(id(record.structure), record)

    claims: dict[Workload, tuple[float, str]] = {}
    for name, graph in definitions.items():
        extents = {axis.extent for node in graph.nodes for axis in node.axes + node.reduce_axes}
        likeness = {w: len(w.numbers & extents) / max(len(w.numbers), 1) for w in samples}
        misfits = {w: _misfit(w, list(s.values()), graph, translate) for w, s in samples.items()}
        fitting = [workload for workload, misfit in misfits.items() if not misfit]
        if not fitting:
            nearest = max(samples, key=likeness.__getitem__)
            raise FileError(f"{name} is not what {path} was tuned for. {misfits[nearest]}")
        best = max(likeness[workload] for workload in fitting)
        for workload in fitting:
            if likeness[workload] == best > claims.get(workload, (-1, ""))[0]:
                claims[workload] = best, name

    tasks: dict[Workload, ev.TaskDefined] = {}
    names: dict[str, None] = {}
    for workload in samples:
        name = claims[workload][1] if workload in claims else workload.name
        defined = definitions[name] if workload in claims else None
        tasks[workload] = ev.TaskDefined(task=unused(name, names), graph=defined)
        names[tasks[workload].task] = None
    return tasks


def _misfit(workload: Workload, sample: list[Record], graph: Graph, translate: Translate) -> str:
    problems = []
    for record in sample:
        try:
            template = translate(record.structure, graph)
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
    leaves = [
        ev.TreeNode(
            id=at, parent=0, rule="imported", label=_label(steps), reason=reason, steps=steps,
            sketch=name,
        )
        for at, (steps, name) in enumerate(sketches.items(), 1)
    ]  # fmt: skip
    return ev.TreeNode(id=0, parent=None), *leaves


def _label(steps: Steps) -> str:
    words = {
        Rfactor: "rfactor", CacheWrite: "cache write", Split: "tile", ComputeAt: "fuse",
        CacheRead: "cache read",
    }  # fmt: skip
    found = dict.fromkeys(words[type(step)] for step in steps if type(step) in words)
    return ", ".join(found) or f"{len(steps)} steps"
