"""The workers of one search, the programs that each has built, and the answers to check them by."""

import uuid
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from math import inf
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from ..backend.lowering.build import Lowering
from ..backend.targets.processor import usable_bytes, usable_cores
from ..backend.targets.target import Machine
from ..errors import DefinitionError, FileError
from ..ir.expr import dtype_bytes
from ..ir.steps import Steps
from ..search.construction import OPENING
from ..search.measurer import Halt, Outcome
from ..workloads.tasks import Definition
from .options import Measure
from .pool import Halted, JobFailed, Worker, finished, warm_up

CUT_S, CUT_FACTOR = 0.5, 10
"""On a budget of time, work is cut short after this, and so many times what is usual."""

_BUILD_FACTOR = 3  # after the opening, in which every family of sketches has shown what it needs
_MOST_WORKERS = 8
_WORKER_BYTES = 400 << 20  # beside its arrays
_JOBS_PER_WORKER = 400  # then it is replaced, along with whatever LLVM has leaked
_BATCH_S, _BATCH_SIZE = 1.0, 32  # so that results keep arriving


class Workshop:
    """`lowering` replaces the way from steps to a function; it is sent to the workers."""

    _bench: Any = None  # the class that does the workers' jobs, if it is not `jobs.Bench`

    def __init__(
        self,
        definitions: Sequence[Definition],
        machine: Machine,
        options: Measure,
        seed: int,
        lowering: Lowering | None,
    ) -> None:
        self._definitions = {definition.name: definition for definition in definitions}
        self._machine, self._options, self._seed = machine, options, seed
        self._setup = (self._bench, machine, options, lowering)
        self._one_runner = machine.config["kind"] == "cuda"
        self._size = _worker_count(definitions)
        self._workers: list[Worker] = []
        self._builders = defaultdict[tuple[str, Steps], list[Worker]](list)  # who has it at hand
        self._build_times = defaultdict[str, list[float]](list)
        self._cases: dict[str, Path] = {}
        self._writing: dict[str, tuple[Worker, Path]] = {}  # cases that are under way
        self._begun: set[str] = set()

    def expect(self, task: str) -> None:
        if task not in self._begun and not self._writing and warm_up().ready:
            self._begin_cases(task, halt=bool)

    def close(self) -> None:
        """End the workers and delete their data. Another call starts afresh, in milliseconds."""
        self._dismiss()
        while self._cases:
            self._cases.popitem()[1].unlink(missing_ok=True)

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
            factor = CUT_FACTOR if len(took) < OPENING else _BUILD_FACTOR
            limit_s = CUT_S + max(factor * median(took), *took[:OPENING])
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

    def _holder(self, task: str, programs: Sequence[Steps], halt: Halt) -> Worker:
        """The worker that has the most of these programs at hand."""
        staff = self._staff(halt)[: 1 if self._one_runner else None]
        return max(staff, key=lambda w: sum(w in self._builders[task, s] for s in programs))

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
                why = f"It was cut short after {cut_s:.2g} s, many times as long as {others}."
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


def _worker_count(definitions: Sequence[Definition]) -> int:
    """One for each core, as far as memory allows: each holds its own copy of the arrays."""
    graphs = [definition.graph for definition in definitions]
    arrays = max((sum(n.size * dtype_bytes(n.dtype) for n in g.nodes) for g in graphs), default=0)
    fit = usable_bytes() // (_WORKER_BYTES + 4 * arrays)
    return max(1, min(usable_cores(), _MOST_WORKERS, fit))
