"""The search's `Measurer` for a pool of devices behind a TVM RPC tracker.

Workers build a batch here, and then each takes a device for one trial. A trial whose session breaks
is given to the next device, so losing one loses nothing. A program that breaks them all crashed.
"""

import shutil
import socket
import tempfile
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from ..backend.lowering.build import Built
from ..backend.targets import cuda_compiler
from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.steps import Steps
from ..journal.events import BaselineMeasured, RooflineMeasured
from ..search.measurer import Halt, Outcome, Race
from ..workloads.tasks import Definition
from .baselines import is_short
from .local import LocalMeasurer
from .options import Measure, tracker_address
from .pool import Halted, JobFailed, Worker, finished, warm_up
from .remote_jobs import RemoteBench

ATTEMPTS = 3
WAIT_S = 10.0
"""How long a pool may be empty before the search fails."""

_MOST_SESSIONS = 16
_KEPT_PROGRAMS = 256


class RemoteMeasurer(LocalMeasurer):
    """The devices of one key are taken to be alike."""

    _bench: Any = RemoteBench

    def __init__(
        self, definitions: Sequence[Definition], machine: Machine, options: Measure, seed: int = 0
    ) -> None:
        super().__init__(definitions, machine, options, seed)
        self._local_size = self._size
        self._folder: Path | None = None
        self._files: OrderedDict[tuple[str, Steps], tuple[Outcome, Built | None]] = OrderedDict()

    def measure(
        self,
        task: str,
        programs: Sequence[Steps],
        best_s: float | None,
        halt: Halt,
        cuts: bool = False,
    ) -> Iterator[Outcome]:
        waiting = list(programs)
        with self._haltable():
            while waiting and not halt():
                self._await_devices(halt)
                batch, waiting = waiting[: 2 * self._size], waiting[2 * self._size :]
                for outcome in self._trials(task, batch, best_s, halt):
                    best_s = outcome.best_with(best_s)
                    yield outcome

    def _race(
        self,
        task: str,
        programs: list[Steps],
        seconds: float,
        wait_s: float,
        halt: Halt,
        settle: bool,
    ) -> Race:
        """With no reference kernel, since each trial may get another device."""
        with self._haltable():
            files = [built for _, built in self._built_files(task, programs, halt)]
            if all(files):
                job = "retime", self._cases_of(task, halt), files, seconds
                [timings] = self._results([job], ATTEMPTS, halt)
                if not isinstance(timings, JobFailed):
                    return Race(timings)
        return Race([None] * len(programs))

    def baselines(self, task: str, seconds: float, halt: Halt) -> list[BaselineMeasured]:
        """The untuned program, if it is short. A library call would run on the wrong machine."""
        short = is_short(self._definitions[task].graph, seconds)
        outcomes = self.measure(task, [()] * short, 1e-9, halt)  # so that it is run just once
        untuned = partial(self._baseline, task, kind="untuned", name="untuned")
        return [untuned(latency_s=each.latency_s, error=each.error) for each in outcomes]

    def roofline(self, halt: Halt) -> RooflineMeasured | None:
        return None

    def close(self) -> None:
        super().close()
        self._files.clear()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    def _check_device(self, machine: Machine, options: Measure) -> None:
        if machine.config["kind"] == "opencl":
            raise Error("TVM's runtime cannot launch OpenCL, so neither can its RPC server.")
        if machine.config["kind"] == "cuda":
            cuda_compiler.check(machine.config["arch"])
        if options.compiler and not shutil.which(options.compiler):
            raise Error(f"The compiler {options.compiler} is not on the PATH.")
        try:
            socket.create_connection(tracker_address(options.tracker or ""), timeout=5).close()
        except OSError as error:
            raise Error(
                f"No tracker answers at {options.tracker} ({error.strerror or error}). "
                "One is started with: python -m tvm.exec.rpc_tracker --host HOST --port PORT"
            ) from None

    def _trials(
        self, task: str, programs: Sequence[Steps], best_s: float | None, halt: Halt
    ) -> list[Outcome]:
        cases, builds = self._cases_of(task, halt), self._built_files(task, programs, halt)
        jobs = [("trial", cases, built, best_s) for _, built in builds if built]
        results = iter(self._results(jobs, ATTEMPTS, halt))
        outcomes = []
        for building, built in builds:
            outcome = next(results) if built else building
            if isinstance(outcome, JobFailed):
                reason = f"It broke the session on a device {ATTEMPTS} times. The last: {outcome}"
                outcome = Outcome("crash", error=reason)
            elif outcome.status == "run_timeout":
                outcome = self._failed(JobFailed("", timed_out=True), "run")
            outcomes.append(replace(outcome, build_s=building.build_s))
        return outcomes

    def _built_files(
        self, task: str, programs: Sequence[Steps], halt: Halt
    ) -> list[tuple[Outcome, Built | None]]:
        self._folder = self._folder or Path(tempfile.mkdtemp(dir=warm_up().folder))
        while len(self._files) > _KEPT_PROGRAMS:
            if old := self._files.popitem(last=False)[1][1]:
                old.module.unlink(missing_ok=True)
        programs = self._portable(task, programs)
        new = [steps for steps in programs if (task, steps) not in self._files]
        jobs = [("build", self._definitions[task].graph, steps, self._folder) for steps in new]
        for steps, result in zip(new, self._results(jobs, 1, halt)):
            failed = isinstance(result, JobFailed)
            self._files[task, steps] = (self._failed(result, "build"), None) if failed else result
        return [self._files[task, steps] for steps in programs]

    def _results(self, jobs: Sequence[tuple], attempts: int, halt: Halt) -> list[Any]:
        """Each job's result, or its last failure, with all workers at work."""
        waiting, results, failures = deque(enumerate(jobs)), {}, Counter[int]()
        for number, worker in self._spread(waiting, halt):
            try:
                results[number] = worker.result(halt)
            except JobFailed as failure:
                worker.end()  # and with it, what is left of its session
                results[number], failures[number] = failure, failures[number] + 1
                if failures[number] < attempts:
                    self._await_devices(halt)
                    waiting.append((number, jobs[number]))
        return [results[number] for number in range(len(jobs))]

    def _finished(self, workers: list[Worker], halt: Halt) -> list[Worker]:
        """A request waits for ever in a pool that has lost its last device, so keep looking."""
        while True:
            end = monotonic() + WAIT_S / 2
            try:
                return finished(workers, lambda: halt() or monotonic() > end)  # noqa: B023
            except Halted:
                if halt():
                    raise
            self._await_devices(halt)

    def _await_devices(self, halt: Halt) -> None:
        tracker, key = self._options.tracker, self._options.key
        try:
            count, keys = self._alone(halt, "devices", WAIT_S)
        except JobFailed as failure:
            why = "It does not answer." if failure.timed_out else failure
            raise Error(f"The tracker at {tracker} cannot be used. {why}") from None
        if not count:
            raise Error(
                f"The tracker at {tracker} has no device with the key {key}. "
                f"Its keys are: {', '.join(keys) or 'none'}."
            )
        self._size = max(self._local_size, min(count, _MOST_SESSIONS))
