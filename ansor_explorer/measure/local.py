"""The search's `Measurer`, on this machine.

Workers build a batch of programs side by side. Then, with every other worker idle, each program is
checked and timed in the worker that built it, so no machine code is ever linked or copied. On CUDA
one worker runs them all, because each context takes memory, and a GPU may allow only one.

A task's first correct program becomes its reference kernel, which takes turns with every later one.
"""

import uuid
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from math import inf
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import cloudpickle

from ..backend.lowering.build import Lowering
from ..backend.runtime.opening import open_device
from ..backend.targets import cuda_compiler, cuda_driver, opencl
from ..backend.targets.processor import usable_bytes, usable_cores
from ..backend.targets.target import Machine
from ..errors import DefinitionError, Error, FileError
from ..ir.expr import dtype_bytes
from ..ir.steps import Steps, portable
from ..journal.events import BaselineMeasured, RooflineMeasured
from ..search.measurer import Halt, Outcome, Race
from ..workloads.tasks import Definition
from .options import Measure
from .pool import Halted, JobFailed, Worker, finished, warm_up
from .profile import Samples
from .racing import Laps
from .timing import Turn, typical

_MOST_WORKERS = 8
_WORKER_BYTES = 400 << 20  # beside its arrays
_JOBS_PER_WORKER = 400  # then it is replaced, along with whatever LLVM has leaked
_BATCH_S, _BATCH_SIZE = 1.0, 32  # so that results keep arriving
_CUT_S, _CUT_FACTOR = 0.5, 10  # work is cut short after this, and so many times the usual
_OUTDATED = 2  # a reference that is so many times slower than a race's winner gives way to it
_ATTEMPTS = 2  # at timing a baseline undisturbed
_NO_TIME = "The search ended before its turn."


class LocalMeasurer:
    """`lowering` replaces the way from steps to a function; it is sent to the workers."""

    _bench: Any = None  # the class that does the workers' jobs, if it is not `jobs.Bench`

    def __init__(
        self,
        definitions: Sequence[Definition],
        machine: Machine,
        options: Measure | None = None,
        seed: int = 0,
        lowering: Lowering | None = None,
    ) -> None:
        warm_up()
        self._check_device(machine, options or Measure())
        for definition in definitions:
            _check_library(definition)
        self._definitions = {definition.name: definition for definition in definitions}
        self._machine, self._options, self._seed = machine, options or Measure(), seed
        self._setup = (self._bench, machine, self._options, lowering)
        self._one_runner = machine.config["kind"] == "cuda"
        self._size = _worker_count(definitions)
        self._workers: list[Worker] = []
        self._cases: dict[str, Path] = {}
        self._compared: set[str] = set()  # the tasks whose untuned program has been timed
        self._builders = defaultdict[tuple[str, Steps], list[Worker]](list)  # who has it at hand
        self._writing: dict[str, tuple[Worker, Path]] = {}  # cases that are under way
        self._build_times = defaultdict[str, list[float]](list)
        self._begun: set[str] = set()
        self._references: dict[str, tuple[Steps, float]] = {}  # each with its steady latency
        self._resumed: dict[str, tuple[Steps, float]] = {}  # references that await their check

    def expect(self, task: str) -> None:
        if task not in self._begun and not self._writing and warm_up().ready:
            self._begin_cases(task, halt=bool)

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
        names = {} if task in self._compared else {"untuned": "untuned"}
        if library:
            on_gpu = self._machine.hardware.kind == "gpu"
            names = {
                "library": library.name + " on the CPU" * (on_gpu and library.runs_on_cpu)
            } | names
        found = {
            kind: {"name": name, "latency_s": None, "error": _NO_TIME}
            for kind, name in names.items()
        }
        with self._haltable():
            for kind, name in names.items() if not halt() else ():
                time = self._time_library if kind == "library" else self._time_untuned
                found[kind] = {"name": name} | time(task, share, halt)
        return [self._baseline(task, kind=kind, **fields) for kind, fields in found.items()]

    def _time_library(self, task: str, seconds: float, halt: Halt) -> dict[str, Any]:
        """Like a rival: with the reference kernel before and after, and again if disturbed."""
        definition, timings = self._definitions[task], []
        job = definition.graph, self._cases_of(task, halt), definition.library
        for _ in range(_ATTEMPTS):
            before = self._pace(task, halt)
            try:
                turn = self._beside(halt, "library", *job, min(seconds / 2, 0.25))
            except JobFailed as failure:
                return {"latency_s": None, "error": self._failed(failure, "run").error}
            timings.append((turn.disturbed, turn.seconds, min(before, self._pace(task, halt))))
            if not turn.disturbed or turn.seconds > seconds:
                break
        return dict(zip(("disturbed", "latency_s", "pace"), min(timings)))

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
                peak, bandwidth = self._alone(halt, "roofline")
                label = self._machine.label
                return RooflineMeasured(target=label, peak_gflops=peak, bandwidth_gbs=bandwidth)
        return None

    def samples(self, task: str, steps: Steps, halt: Halt) -> Samples | str:
        """Where the time of a program that has passed its check goes, or why that is not known."""
        graph, [steps] = self._definitions[task].graph, self._portable(task, [steps])
        try:
            return self._alone(halt, "samples", graph, self._cases_of(task, halt), steps)
        except JobFailed as failure:
            return str(failure)

    def close(self) -> None:
        """End the workers and delete their data. Another call starts afresh, in milliseconds."""
        self._dismiss()
        while self._cases:
            self._cases.popitem()[1].unlink(missing_ok=True)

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
                    over = lambda: halt() or perf_counter() > end  # noqa: B023, E731
                    laps.run(turn, rivals * settle, left_s, over)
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

    def _holder(self, task: str, programs: Sequence[Steps], halt: Halt) -> Worker:
        """The worker that has the most of these programs at hand."""
        staff = self._staff(halt)[: 1 if self._one_runner else None]
        return max(staff, key=lambda w: sum(w in self._builders[task, s] for s in programs))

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

    def _build_batch(
        self, task: str, waiting: deque[Steps], has_result: bool, cuts: bool, halt: Halt
    ) -> list[tuple[Steps, Outcome]]:
        """Until there is a first result, build no more than keeps every worker busy once."""
        graph, end = self._definitions[task].graph, perf_counter() + _BATCH_S * has_result
        for worker in self._workers:
            if worker.jobs > _JOBS_PER_WORKER:
                worker.end()
        for key in [key for key, held in self._builders.items() if not any(w.alive for w in held)]:
            del self._builders[key]
        batch = [*islice(waiting, _BATCH_SIZE)]
        took, limit_s = self._build_times[task], inf
        if cuts and has_result and len(took) > 1:
            limit_s = _CUT_S + _CUT_FACTOR * median(took)
        jobs = deque(enumerate(("build", graph, steps, limit_s) for steps in batch))
        built = {}
        for n, worker in self._spread(jobs, halt, end):
            built[n] = self._built(task, batch[n], worker, halt, limit_s)
            took += filter(None, [built[n].build_s])
        return [(waiting.popleft(), built[n]) for n in sorted(built)]

    def _spread(
        self, jobs: deque[tuple[int, tuple]], halt: Halt, end: float = inf
    ) -> Iterator[tuple[int, Worker]]:
        """Hand numbered jobs to all workers, and more until `end`. Yield each that has a result."""
        busy: dict[Worker, int] = {}
        in_time = True
        while busy or (jobs and in_time):
            for worker in self._staff(halt) if in_time else ():
                if jobs and worker not in busy:
                    busy[worker], job = jobs.popleft()
                    worker.start(*job)
            for worker in self._finished(list(busy), halt):
                yield busy.pop(worker), worker
            in_time = perf_counter() < end

    def _finished(self, workers: list[Worker], halt: Halt) -> list[Worker]:
        return finished(workers, halt)

    def _build(self, task: str, steps: Steps, worker: Worker, halt: Halt) -> Outcome:
        builder = self._builder(task, steps)
        if self._one_runner and builder and worker not in self._builders[task, steps]:
            with suppress(JobFailed):
                worker.do(halt, "adopt", builder.do(halt, "cubins"))
        worker.start("build", self._definitions[task].graph, steps)
        return self._built(task, steps, worker, halt)

    def _built(
        self, task: str, steps: Steps, worker: Worker, halt: Halt, limit_s: float = inf
    ) -> Outcome:
        if worker not in (holders := self._builders[task, steps]):
            holders.append(worker)
        try:
            return worker.result(halt)
        except JobFailed as failure:
            return self._failed(failure, "build", limit_s)

    def _builder(self, task: str, steps: Steps) -> Worker | None:
        return next((worker for worker in self._builders[task, steps] if worker.alive), None)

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
        limit_s = _CUT_S + _CUT_FACTOR * best_s if best_s and cuts else inf
        try:
            job = self._definitions[task].graph, cases, steps, best_s, pacer
            outcome = worker.do(halt, "trial", *job, limit_s)
        except JobFailed as failure:
            outcome = self._failed(failure, "run", limit_s)
        if outcome.status != "ok":
            worker.end()  # the program may have written anywhere
        return replace(outcome, build_s=built.build_s)

    def _failed(self, failure: JobFailed, phase: str, cut_s: float = inf) -> Outcome:
        building = phase == "build"
        if failure.timed_out:
            limit = getattr(self._options, f"{phase}_seconds")
            why = (
                f"The {phase} took longer than the {phase} limit of {limit:g} s. "
                f"To raise it, pass measure=ax.Measure({phase}_seconds={max(10 * limit, 1):g})."
            )
            if cut_s < limit:
                others = "the usual build" if building else "the best program"
                why = f"It was cut short after {cut_s:.2g} s, over {_CUT_FACTOR} times {others}."
            return Outcome("build_timeout" if building else "run_timeout", error=why)
        if building:
            return Outcome("build_error", error=str(failure))
        return Outcome("crash" if failure.died else "run_error", error=str(failure))

    def _begin_cases(self, task: str, halt: Halt) -> None:
        """In a worker of its own, while programs are planned and built."""
        self._begun.add(task)
        if task not in self._writing and not (task in self._cases and self._cases[task].exists()):
            definition, path = self._definitions[task], warm_up().folder / uuid.uuid4().hex
            given = {**definition.inputs, **definition.constants}
            worker, _ = self._writing[task] = Worker(self._setup, halt), path
            worker.start("write_cases", definition.graph, path, given, self._seed)

    def _cases_of(self, task: str, halt: Halt) -> Path:
        """Nothing is timed while any cases are being made, so this waits for all."""
        self._begin_cases(task, halt)
        while self._writing:
            name, (worker, path) = self._writing.popitem()
            try:
                reason = worker.result(halt)
            except JobFailed as failure:
                raise DefinitionError(f"{name} has no reference answer. {failure}") from None
            finally:
                worker.end()
            if reason:
                raise FileError(
                    f"The arrays that {name} is checked on cannot be written to {path.parent}: "
                    f"{reason}. Check `ulimit -f` and the free space, or set TMPDIR."
                )
            self._cases[name] = path
        return self._cases[task]

    def _alone(self, halt: Halt, job: str, *args: Any) -> Any:
        """In a worker of its own, whose end also ends the threads that BLAS leaves spinning."""
        worker = Worker(self._setup, halt)
        try:
            return worker.do(halt, job, *args)
        finally:
            worker.end()

    def _beside(self, halt: Halt, job: str, *args: Any) -> Any:
        """As `_alone`, for a job that runs on the device."""
        if self._one_runner and self._workers:
            self._workers.pop(0).end()  # makes way on the GPU
        return self._alone(halt, job, *args)

    def _staff(self, halt: Halt) -> list[Worker]:
        self._workers = [worker for worker in self._workers if worker.alive]
        while len(self._workers) < self._size:
            self._workers.append(Worker(self._setup, halt))
        return self._workers

    def _dismiss(self) -> None:
        self._builders.clear()
        while self._writing:
            worker, path = self._writing.popitem()[1]
            worker.end()
            path.unlink(missing_ok=True)
        while self._workers:
            self._workers.pop().end()

    @contextmanager
    def _haltable(self) -> Iterator[None]:
        """Work that is dropped half done takes its workers with it."""
        try:
            yield
        except GeneratorExit:  # at a yield, where no job is under way
            raise
        except BaseException as error:
            self._dismiss()
            if not isinstance(error, Halted):
                raise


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


def _worker_count(definitions: Sequence[Definition]) -> int:
    """One for each core, as far as memory allows: each holds its own copy of the arrays."""
    graphs = [definition.graph for definition in definitions]
    arrays = max((sum(n.size * dtype_bytes(n.dtype) for n in g.nodes) for g in graphs), default=0)
    fit = usable_bytes() // (_WORKER_BYTES + 4 * arrays)
    return max(1, min(usable_cores(), _MOST_WORKERS, fit))
