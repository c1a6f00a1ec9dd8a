"""The search's `Measurer`, on this machine.

Workers build a batch of programs side by side. Then, with every other worker idle, each program is
checked and timed in the worker that built it, so no machine code is ever linked or copied. On CUDA
one worker runs them all, because each context takes memory, and a GPU may allow only one.
"""

import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from math import inf
from pathlib import Path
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
from ..search.measurer import Halt, Outcome
from ..workloads.tasks import Definition
from .options import Measure
from .pool import Halted, JobFailed, Worker, finished, warm_up
from .profile import Samples
from .timing import typical

_MOST_WORKERS = 8
_WORKER_BYTES = 400 << 20  # beside its arrays
_JOBS_PER_WORKER = 400  # then it is replaced, along with whatever LLVM has leaked
_BATCH_S, _BATCH_SIZE = 1.0, 32  # so that results keep arriving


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
        self._builders: dict[tuple[str, Steps], Worker] = {}  # who has each program at hand

    def measure(
        self, task: str, programs: Sequence[Steps], best_s: float | None, halt: Halt
    ) -> Iterator[Outcome]:
        waiting = deque(self._portable(task, programs))
        with self._haltable():
            while waiting and not halt():
                self._cases_of(task, halt)
                for steps, built in self._build_batch(task, waiting, bool(best_s), halt):
                    if halt():
                        return
                    outcome = self._trial(task, steps, built, best_s, halt)
                    best_s = outcome.best_with(best_s)
                    yield outcome

    def retime(
        self, task: str, programs: Sequence[Steps], seconds: float, halt: Halt
    ) -> list[float | None]:
        programs = self._portable(task, programs)
        samples: dict[Steps, list[float]] = {steps: [] for steps in programs}
        with self._haltable():
            self._interleave(task, samples, seconds, halt)
            return [typical(samples[steps]) if steps in samples else None for steps in programs]
        return [None] * len(programs)

    def baselines(self, task: str, seconds: float, halt: Halt) -> list[BaselineMeasured]:
        definition, found = self._definitions[task], []
        library, share = definition.library, max(seconds / 2, 0.05)

        def note(kind: Any, name: str, latency_s: float | None, **more: Any) -> None:
            found.append(self._baseline(task, kind=kind, name=name, latency_s=latency_s, **more))

        with self._haltable():
            where = definition.graph, self._cases_of(task, halt)
            if self._one_runner and self._workers and (library or task not in self._compared):
                self._workers.pop(0).end()  # makes way on the GPU
            if library:
                on_gpu = self._machine.hardware.kind == "gpu"
                name = library.name + " on the CPU" * (on_gpu and library.runs_on_cpu)
                try:
                    latency_s = self._alone(halt, "library", *where, library, min(share / 2, 0.25))
                    note("library", name, latency_s)
                except JobFailed as failure:
                    note("library", name, None, error=self._failed(failure, "run").error)
            if task in self._compared:
                return found
            self._compared.add(task)
            try:
                latency_s, extrapolated = self._alone(halt, "untuned", *where, share)
                note("untuned", "untuned (extrapolated)" if extrapolated else "untuned", latency_s)
            except JobFailed as failure:
                if failure.timed_out:
                    note("untuned", "untuned", share, at_least=True)
                else:
                    note("untuned", "untuned", None, error=str(failure))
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

    def _interleave(
        self, task: str, samples: dict[Steps, list[float]], seconds: float, halt: Halt
    ) -> None:
        """Add samples, all in one worker's memory. If a program fails, drop it and start again."""
        start, graph = perf_counter(), self._definitions[task].graph
        cases, order = self._cases_of(task, halt), list(samples)
        holders = [self._builders.get((task, steps)) for steps in order]
        staff = self._staff(halt)
        worker = staff[0] if self._one_runner else max(staff, key=holders.count)
        try:
            for steps in order:
                if (built := self._build(task, steps, worker, halt)).status != "ok":
                    raise JobFailed(built.error)
            end = max(start + seconds, perf_counter() + seconds / 2)
            while order and (len(samples[order[0]]) < 2 or perf_counter() < end):
                for steps in order:
                    if halt():
                        raise Halted
                    samples[steps].append(worker.do(halt, "sample", graph, cases, steps))
                order.reverse()
        except JobFailed:
            worker.end()  # the program may have written anywhere, and a GPU's fault lasts
            del samples[steps]
            self._interleave(task, samples, seconds, halt)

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
        self, task: str, waiting: deque[Steps], has_result: bool, halt: Halt
    ) -> list[tuple[Steps, Outcome]]:
        """Until there is a first result, build no more than keeps every worker busy once."""
        graph, end = self._definitions[task].graph, perf_counter() + _BATCH_S * has_result
        for worker in self._workers:
            if worker.jobs > _JOBS_PER_WORKER:
                worker.end()
        self._builders = {key: worker for key, worker in self._builders.items() if worker.alive}
        batch = [*islice(waiting, _BATCH_SIZE)]
        jobs = deque(enumerate(("build", graph, steps) for steps in batch))
        built = {n: self._built(task, batch[n], w, halt) for n, w in self._spread(jobs, halt, end)}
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
        builder = self._builders.get((task, steps))
        if self._one_runner and builder and builder.alive and builder is not worker:
            with suppress(JobFailed):
                worker.do(halt, "adopt", builder.do(halt, "cubins"))
        worker.start("build", self._definitions[task].graph, steps)
        return self._built(task, steps, worker, halt)

    def _built(self, task: str, steps: Steps, worker: Worker, halt: Halt) -> Outcome:
        self._builders[task, steps] = worker
        try:
            return worker.result(halt)
        except JobFailed as failure:
            return self._failed(failure, "build")

    def _trial(
        self, task: str, steps: Steps, built: Outcome, best_s: float | None, halt: Halt
    ) -> Outcome:
        graph, worker = self._definitions[task].graph, self._builders.get((task, steps))
        lost = not (worker and worker.alive)  # to another's crash
        if built.status == "ok" and (lost or self._one_runner):
            worker, build_s = self._staff(halt)[0], built.build_s
            built = self._build(task, steps, worker, halt)
            built = replace(built, build_s=build_s) if built.status == "ok" else built
        if built.status != "ok" or worker is None:
            return built
        try:
            outcome = worker.do(halt, "trial", graph, self._cases_of(task, halt), steps, best_s)
        except JobFailed as failure:
            outcome = self._failed(failure, "run")
        if outcome.status != "ok":
            worker.end()  # the program may have written anywhere
        return replace(outcome, build_s=built.build_s)

    def _failed(self, failure: JobFailed, phase: str) -> Outcome:
        building = phase == "build"
        if failure.timed_out:
            limit = getattr(self._options, f"{phase}_seconds")
            return Outcome(
                "build_timeout" if building else "run_timeout",
                error=f"The {phase} took longer than the {phase} limit of {limit:g} s. "
                f"To raise it, pass measure=ax.Measure({phase}_seconds={max(10 * limit, 1):g}).",
            )
        if building:
            return Outcome("build_error", error=str(failure))
        return Outcome("crash" if failure.died else "run_error", error=str(failure))

    def _cases_of(self, task: str, halt: Halt) -> Path:
        if task not in self._cases or not self._cases[task].exists():
            definition, path = self._definitions[task], warm_up().folder / uuid.uuid4().hex
            given = {**definition.inputs, **definition.constants}
            try:
                reason = self._alone(halt, "write_cases", definition.graph, path, given, self._seed)
            except JobFailed as failure:
                raise DefinitionError(f"{task} has no reference answer. {failure}") from None
            if reason:
                raise FileError(
                    f"The arrays that {task} is checked on cannot be written to {path.parent}: "
                    f"{reason}. Check `ulimit -f` and the free space, or set TMPDIR."
                )
            self._cases[task] = path
        return self._cases[task]

    def _alone(self, halt: Halt, job: str, *args: Any) -> Any:
        """In a worker of its own, whose end also ends the threads that BLAS leaves spinning."""
        worker = Worker(self._setup, halt)
        try:
            return worker.do(halt, job, *args)
        finally:
            worker.end()

    def _staff(self, halt: Halt) -> list[Worker]:
        self._workers = [worker for worker in self._workers if worker.alive]
        while len(self._workers) < self._size:
            self._workers.append(Worker(self._setup, halt))
        return self._workers

    def _dismiss(self) -> None:
        self._builders.clear()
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
    arrays = max(sum(node.size * dtype_bytes(node.dtype) for node in g.nodes) for g in graphs)
    fit = usable_bytes() // (_WORKER_BYTES + 4 * arrays)
    return max(1, min(usable_cores(), _MOST_WORKERS, fit))
