"""The search's `Measurer`, on this machine.

Workers build a batch of programs side by side. Then, with every other worker idle, each program is
checked and timed in the worker that built it, so no machine code is ever linked or copied. On CUDA
one worker runs them all, because each context takes memory, and a GPU may allow only one.

A task's first correct program becomes its reference kernel, which takes turns with every later one.
"""

import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

import cloudpickle

from ..backend.lowering.build import Lowering
from ..backend.runtime.opening import open_device
from ..backend.targets import cuda_compiler, cuda_driver, opencl
from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.steps import Steps, portable
from ..ir.steps.tensorize import suited
from ..journal.events import BaselineMeasured, RooflineMeasured
from ..search.measurer import Halt, Outcome, Race
from ..workloads.tasks import Definition, check_open_sizes
from .options import Measure
from .pool import JobFailed, warm_up
from .profile import Samples
from .racing import Laps
from .timing import Turn, typical
from .workshop import CUT_FACTOR, CUT_S, Workshop

_OUTDATED = 2  # a reference that is so many times slower than a race's winner gives way to it
_ATTEMPTS = 2  # at timing a baseline undisturbed
_NO_TIME = "The search ended before its turn."


class LocalMeasurer(Workshop):
    def __init__(
        self,
        definitions: Sequence[Definition],
        machine: Machine,
        options: Measure | None = None,
        seed: int = 0,
        lowering: Lowering | None = None,
    ) -> None:
        warm_up()
        options = options or Measure()
        self._check_device(machine, options)
        for definition in definitions:
            _check_library(definition)
        check_open_sizes(definitions, machine.hardware, options.tracker)
        super().__init__(definitions, machine, options, seed, lowering)
        self._compared: set[str] = set()  # the tasks whose untuned program has been timed
        self._references: dict[str, tuple[Steps, float]] = {}  # each with its steady latency
        self._resumed: dict[str, tuple[Steps, float]] = {}  # references that await their check

    def resume(self, task: str, best: Steps, steady_s: float) -> None:
        self._resumed[task] = self._portable(task, [best])[0], steady_s

    def measure(
        self,
        task: str,
        programs: Sequence[Steps],
        best_s: float | None,
        halt: Halt,
        cuts: bool = False,
    ) -> Iterator[Outcome]:
        waiting = deque(self._portable(task, programs))
        with self._haltable():
            while waiting and not halt():
                self._begin_cases(task, halt)
                for steps, built in self._build_batch(task, waiting, bool(best_s), cuts, halt):
                    if halt():
                        return
                    outcome = self._trial(task, steps, built, best_s, cuts, halt)
                    best_s = outcome.best_with(best_s)
                    if outcome.steady_s:
                        self._references.setdefault(task, (steps, outcome.steady_s))
                    yield outcome

    def race(
        self, task: str, programs: Sequence[Steps], seconds: float, halt: Halt, wait_s: float = 0
    ) -> Race:
        return self._race(task, self._portable(task, programs), seconds, wait_s, halt, settle=True)

    def retime(
        self, task: str, programs: Sequence[Steps], seconds: float, halt: Halt
    ) -> Sequence[float | None]:
        """A race that goes on for all its seconds, so that the losers' times are as good."""
        programs = self._portable(task, programs)
        return self._race(task, programs, seconds, 0, halt, settle=False).latencies_s

    def baselines(self, task: str, seconds: float, halt: Halt) -> list[BaselineMeasured]:
        library, share = self._definitions[task].library, max(seconds / 2, 0.05)
        names, timers = {}, {"library": self._time_library, "untuned": self._time_untuned}
        if library:
            elsewhere = self._machine.hardware.kind == "gpu" and library.runs_on_cpu
            names["library"] = library.name + " on the CPU" * elsewhere
        if task not in self._compared:
            names["untuned"] = "untuned"
        found = {
            kind: {"name": names[kind], "latency_s": None, "error": _NO_TIME} for kind in names
        }
        with self._haltable():
            for kind in names if not halt() else ():
                found[kind] = {"name": names[kind]} | timers[kind](task, share, halt)
        return [self._baseline(task, kind=kind, **fields) for kind, fields in found.items()]

    def _time_library(self, task: str, seconds: float, halt: Halt) -> dict[str, Any]:
        """Like a rival: with the reference kernel before and after, and again if disturbed."""
        definition, timings = self._definitions[task], []
        job = definition.graph, self._cases_of(task, halt), definition.library
        for _ in range(_ATTEMPTS):
            before = self._pace(task, halt)
            try:
                turn, by_size_s = self._beside(halt, "library", *job, min(seconds / 2, 0.25))
            except JobFailed as failure:
                return {"latency_s": None, "error": self._failed(failure, "run").error}
            pace = min(before, self._pace(task, halt))
            timings.append((turn.disturbed, turn.seconds, pace, by_size_s))
            if not turn.disturbed or turn.seconds > seconds:
                break
        return dict(zip(("disturbed", "latency_s", "pace", "by_size_s"), min(timings)))

    def _time_untuned(self, task: str, seconds: float, halt: Halt) -> dict[str, Any]:
        job = self._definitions[task].graph, self._cases_of(task, halt), seconds
        found: dict[str, Any] = {"pace": self._pace(task, halt)}
        try:
            found["latency_s"], extrapolated = self._beside(halt, "untuned", *job)
            found |= {"name": "untuned (extrapolated)"} if extrapolated else {}
        except JobFailed as failure:
            cut = {"latency_s": seconds, "at_least": True}
            found |= cut if failure.timed_out else {"latency_s": None, "error": str(failure)}
        self._compared.add(task)
        return found

    def roofline(self, halt: Halt) -> RooflineMeasured | None:
        with self._haltable(), suppress(JobFailed):
            if self._machine.hardware.kind == "cpu":
                fitting = {x for task in self._definitions.values() for x in suited(task.graph)}
                entries = [entry for entry in fitting if entry.runs_on(self._machine.hardware)]
                peak, bandwidth, others = self._alone(halt, "roofline", entries)
                return RooflineMeasured(
                    target=self._machine.label,
                    peak_gflops=peak,
                    bandwidth_gbs=bandwidth,
                    instruction_gops=others,
                )
        return None

    def samples(self, task: str, steps: Steps, halt: Halt) -> Samples | str:
        """Where the time of a program that has passed its check goes, or why that is not known."""
        graph, [steps] = self._definitions[task].graph, self._portable(task, [steps])
        try:
            return self._alone(halt, "samples", graph, self._cases_of(task, halt), steps)
        except JobFailed as failure:
            return str(failure)

    def _race(
        self,
        task: str,
        programs: list[Steps],
        seconds: float,
        wait_s: float,
        halt: Halt,
        settle: bool,
    ) -> Race:
        """All in one worker's memory. If a program fails, it is dropped and the race begun anew."""
        graph, start, failed = self._definitions[task].graph, perf_counter(), set[Steps]()
        latest: Steps = ()

        def turn(steps: Steps) -> Turn:
            nonlocal latest
            latest = steps
            return worker.do(halt, "turn", graph, cases, steps)

        def over(end: float) -> bool:
            return halt() or perf_counter() > end

        with self._haltable():
            cases, (reference, usual_s) = self._cases_of(task, halt), self._reference(task, halt)
            while rivals := [steps for steps in dict.fromkeys(programs) if steps not in failed]:
                paced = reference is not None and reference not in failed
                pacers = [reference or ()] * paced
                worker = self._holder(task, [*rivals[:2], *rivals, *pacers], halt)
                try:
                    for at, latest in enumerate([*pacers, *rivals], -len(pacers)):
                        late = settle and at > 2 and perf_counter() > start + seconds
                        if late and worker not in self._builders[task, latest]:
                            failed.add(latest)  # the last in line make way, if builds are slow
                        elif (built := self._build(task, latest, worker, halt)).status != "ok":
                            raise JobFailed(built.error)
                    rivals = [steps for steps in rivals if steps not in failed]
                    laps = Laps([*dict.fromkeys([*rivals, *pacers])])
                    left_s = max(start + seconds - perf_counter(), seconds / 2)
                    end = perf_counter() + left_s + wait_s
                    laps.run(turn, rivals * settle, left_s, partial(over, end))
                except JobFailed:
                    worker.end()  # the program may have written anywhere, and a GPU's fault lasts
                    failed.add(latest)
                    continue
                timed = [None if steps in failed else laps.latency_s(steps) for steps in programs]
                pace = laps.latency_s(reference or ()) / usual_s if paced else None
                winner = min(rivals, key=laps.latency_s)
                if pace and (steady_s := laps.latency_s(winner) / pace) < usual_s / _OUTDATED:
                    self._references[task] = winner, steady_s
                return Race(timed, pace, laps.disturbed)
        return Race([None] * len(programs))

    def _reference(self, task: str, halt: Halt) -> tuple[Steps | None, float]:
        resumed = self._resumed.pop(task, None)
        if resumed and self._trial(task, resumed[0], Outcome("ok"), None, False, halt).steady_s:
            self._references[task] = resumed
        return self._references.get(task, (None, inf))

    def _pace(self, task: str, halt: Halt) -> float:
        steps, usual_s = self._reference(task, halt)
        if steps is None:
            return 1.0
        job = "turn", self._definitions[task].graph, self._cases_of(task, halt), steps
        worker, count = self._holder(task, [steps], halt), min(max(1, int(0.01 / usual_s)), 8)
        with suppress(JobFailed):
            self._build(task, steps, worker, halt)
            turns = [worker.do(halt, *job) for _ in range(1 + count)]
            return typical([t.seconds for t in turns if not t.disturbed] or [usual_s]) / usual_s
        return 1.0

    def _baseline(self, task: str, **fields: Any) -> BaselineMeasured:
        return BaselineMeasured(task=task, target=self._machine.label, **fields)

    def _portable(self, task: str, programs: Sequence[Steps]) -> list[Steps]:
        return [portable(self._definitions[task].graph, steps) for steps in programs]

    def _check_device(self, machine: Machine, options: Measure) -> None:
        open_device(machine)  # refuses a target that cannot run here
        if machine.config["kind"] == "cuda":
            cuda_compiler.check(machine.config["arch"])
            if (gpu := cuda_driver.first_gpu()).exclusive and gpu.in_use_here:
                raise Error(
                    f"The {gpu.name} is in exclusive-process mode and this process is using it, so "
                    "no worker can. Search before anything here uses the GPU, or in a new process."
                )

    def _trial(
        self,
        task: str,
        steps: Steps,
        built: Outcome,
        best_s: float | None,
        cuts: bool,
        halt: Halt,
    ) -> Outcome:
        if built.status != "ok":
            return built
        cases, (reference, usual_s) = self._cases_of(task, halt), self._reference(task, halt)
        worker = self._builder(task, steps)
        if self._one_runner or worker is None:  # it may be lost to another's crash
            worker = self._staff(halt)[0]
            if (again := self._build(task, steps, worker, halt)).status != "ok":
                return again
        paced = reference is not None and self._build(task, reference, worker, halt).status == "ok"
        pacer = (reference, usual_s) if paced else None
        limit_s = CUT_S + CUT_FACTOR * best_s if best_s and cuts else inf
        try:
            job = self._definitions[task].graph, cases, steps, best_s, pacer
            outcome = worker.do(halt, "trial", *job, limit_s)
        except JobFailed as failure:
            outcome = self._failed(failure, "run", limit_s)
        if outcome.status != "ok":
            worker.end()  # the program may have written anywhere
        return replace(outcome, build_s=built.build_s)


def timed_device(machine: Machine, options: Measure) -> str:
    """What a search times on, for `machine_lock`; nothing if that is this machine's processor."""
    if options.tracker:
        return uuid.uuid4().hex  # the tracker gives a device to one session at a time
    if machine.config["kind"] == "cuda":
        return cuda_driver.first_gpu().uuid
    return opencl.identity(opencl.find()) if machine.config["kind"] == "opencl" else ""


def _check_library(definition: Definition) -> None:
    try:
        cloudpickle.dumps(definition.library)
    except Exception as error:
        raise Error(
            f"`baseline` cannot be sent to a worker process ({error}). Create what cannot be "
            "pickled, such as a session or a lock, inside the function on its first call."
        ) from None
