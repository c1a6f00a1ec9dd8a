"""What a worker is asked to do. Each job is a method of `Bench`, and returns plain data."""

import pickle
import signal
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from ..backend.lowering import cubins
from ..backend.lowering.build import MAIN, Built, Lowering, build
from ..backend.lowering.lower import Lowered, lower
from ..backend.runtime.device import Device
from ..backend.runtime.opening import open_device
from ..backend.targets.processor import usable_cores
from ..backend.targets.target import Machine
from ..errors import explain
from ..ir.graph import Graph
from ..ir.instructions import Instruction
from ..ir.open_sizes import at, flops, points
from ..ir.steps import Steps, replay
from ..journal.events import Status
from ..search.measurer import RIVAL, Outcome
from ..space.gpu.annotation import untuned_steps
from ..workloads.libraries import Library
from .baselines import bandwidth_gbs, extrapolated_untuned_s, is_short, peak_gflops, peak_gops
from .cases import make_cases
from .edges import edge_sizes
from .expected import WrongAnswer
from .harness import Harness
from .open_harness import OpenHarness, by_size, typical_cases
from .options import Measure
from .profile import Samples
from .sampling import Sampled
from .timing import Runner, Sampler, Turn, repeat, time_candidate, typical, watch_crowding

_KEPT_PROGRAMS, _KEPT_RUNNERS = 96, 8
_FIRST_LAUNCH_S = 5.0  # a GPU driver may finish compiling then
_KEPT_BYTES = 256 << 20  # of the tasks' arrays, beyond those of the current one


@contextmanager
def limited(seconds: float) -> Iterator[None]:
    """Nothing interrupts compiled code, so the alarm ends the whole process."""
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 1e-6), 1e7))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def harness_of(graph: Graph, cases: Path, device: Device, cold: bool) -> Harness | OpenHarness:
    with cases.open("rb") as file:
        return (OpenHarness if graph.sizes else Harness)(graph, pickle.load(file), device, cold)


def _spread(graph: Graph) -> float:
    """How much longer than the mean its largest typical size may take."""
    return max(1, *(at(graph, sizes).flops / max(1, flops(graph)) for sizes in points(graph)))


class Builder:
    """What a worker does for any device, here or remote."""

    def __init__(self, machine: Machine, options: Measure, lowering: Lowering | None) -> None:
        self._machine, self._options, self._lowering = machine, options, lowering or lower

    def write_cases(
        self, graph: Graph, cases: Path, given: Mapping[str, np.ndarray], seed: int
    ) -> str | None:
        """Returns the system's reason if the file cannot be written."""
        made = (typical_cases if graph.sizes else make_cases)(graph, given, seed)
        try:
            with cases.open("wb") as file:
                pickle.dump(made, file, protocol=5)
        except OSError as error:
            cases.unlink(missing_ok=True)
            return error.strerror or str(error)
        return None

    def _built(
        self, graph: Graph, steps: Steps, finish: Callable[[Lowered], Built], limit_s: float = inf
    ) -> tuple[Outcome, Built | None]:
        start, lowered = perf_counter(), None
        try:
            with limited(min(limit_s, self._options.build_seconds)):
                lowered = self._lowering(graph, steps, self._machine.hardware)
                built = finish(lowered)
        except Exception as error:
            status: Status = "schedule_error" if lowered is None else "build_error"
            return Outcome(status, error=explain(error)), None
        return Outcome("ok", build_s=perf_counter() - start), built


class Bench(Builder):
    """`cases` is always the file that `write_cases` made for the graph."""

    def __init__(self, machine: Machine, options: Measure, lowering: Lowering | None) -> None:
        super().__init__(machine, options, lowering)
        self._device, self._on_cpu = open_device(machine), machine.hardware.kind == "cpu"
        self._programs: OrderedDict[tuple[Graph, Steps], Built] = OrderedDict()
        self._packers: dict[int, object] = {}
        self._harnesses: OrderedDict[Path, Harness | OpenHarness] = OrderedDict()
        self._runners: OrderedDict[tuple[Path, Steps], Runner] = OrderedDict()

    def build(self, graph: Graph, steps: Steps, limit_s: float = inf) -> Outcome:
        def loaded(lowered: Lowered) -> Built:
            built = build(graph, lowered, self._machine, packers=self._packers)
            self._device.load(built.module, MAIN)  # machine code is made on first use
            return built

        kept = self._programs.pop((graph, steps), None)
        outcome, built = (
            (Outcome("ok", build_s=0), kept) if kept else self._built(graph, steps, loaded, limit_s)
        )
        if built:
            self._programs[graph, steps] = built
        if len(self._programs) > _KEPT_PROGRAMS:
            self._programs.popitem(last=False)
        return outcome

    def cubins(self) -> dict[tuple[str, str], bytes]:
        return cubins.recent

    def adopt(self, compiled: Mapping[tuple[str, str], bytes]) -> None:
        """Take over another worker's `cubins`."""
        cubins.recent.update(compiled)

    def trial(
        self,
        graph: Graph,
        cases: Path,
        steps: Steps,
        best_s: float | None,
        reference: tuple[Steps, float] | None,
        limit_s: float,
    ) -> Outcome:
        """Check and time a program that this worker has built, as it has the reference."""
        harness, built = self._harness(graph, cases), self._programs[graph, steps]
        try:
            with self._device.steadied():
                pacer = reference and (self._runner(graph, cases, reference[0]), reference[1])
                guard = partial(self._guarded, limit=limit_s * _spread(graph))
                first_s, output_error = harness.check(built, guard)
                if isinstance(harness, OpenHarness):
                    edges = edge_sizes(replay(graph, steps), self._machine.hardware)
                    harness.check_edges(built, edges, self._guarded)
                sample = self._guarded(sampler := harness.sampler(built))
                first_s = first_s if self._on_cpu else sample(1)  # that one loaded the kernels
                timing = time_candidate(sample, first_s, best_s, pacer)
                rival = timing.latency_s / timing.pace < RIVAL * (best_s or inf)
                special = harness.special_difference(built, self._guarded) if rival else ""
        except WrongAnswer as wrong:
            return Outcome("wrong_answer", error=str(wrong))
        except Exception as error:
            return Outcome("run_error", error=explain(error))
        outcome = Outcome("ok", *timing, output_error=output_error, special_difference=special)
        return replace(outcome, by_size_s=by_size(sampler, timing.latency_s))

    def turn(self, graph: Graph, cases: Path, steps: Steps) -> Turn:
        """One more timing of a program that this worker has built."""
        with self._device.steadied():
            return self._runner(graph, cases, steps).turn()

    def samples(self, graph: Graph, cases: Path, steps: Steps) -> Samples:
        """Where a program's time goes. The library that is sampled is checked first."""
        with limited(3 * self._options.build_seconds):
            sampled = Sampled(graph, steps, self._machine)
            plain = build(graph, lower(graph, steps, self._machine.hardware), self._machine)
        harness = harness_of(graph, cases, self._device, cold=False)
        with self._device.steadied():
            harness.check(sampled.built, self._guarded)
            return sampled.samples(
                *(self._guarded(harness.sampler(b)) for b in (sampled.built, plain))
            )

    def library(
        self, graph: Graph, cases: Path, library: Library, seconds: float
    ) -> tuple[Turn, tuple[float, ...]]:
        """Its timing and, where sizes are open, its latency at each."""
        harness, threads = self._harness(graph, cases), self._machine.hardware.cores
        threads = threads if self._on_cpu else usable_cores()
        with threadpool_limits(threads), np.errstate(all="ignore"):
            with limited(self._options.build_seconds + self._options.run_seconds):
                sampler = harness.library_sampler(lambda inputs: library.prepare(inputs, threads))
                sampler(1)  # may compile, load a library or open a device
            sample, crowded = self._guarded(sampler), watch_crowding()
            if (second_s := sample(1)) > max(seconds, 1.0):
                return Turn(second_s, crowded()), by_size(sampler, second_s)
            early = repeat(sample, seconds / 2, second_s)  # while its threads find their cores
            crowded = watch_crowding()
            late = repeat(sample, seconds / 2, min(early))
            latency_s = min(typical(early), typical(late))
            return Turn(latency_s, crowded()), by_size(sampler, latency_s)

    def untuned(self, graph: Graph, cases: Path, seconds: float) -> tuple[float, bool]:
        """Its latency, and whether that is extrapolated. One run may take `seconds`."""
        graphs = [at(graph, sizes) for sizes in points(graph)]
        if self._on_cpu and not all(is_short(each, seconds / len(graphs)) for each in graphs):
            with limited(self._options.run_seconds + seconds):
                how = self._machine, self._device, seconds / len(graphs)
                return geometric_mean(extrapolated_untuned_s(each, *how) for each in graphs), True
        hardware, patience = self._machine.hardware, seconds + _FIRST_LAUNCH_S * (not self._on_cpu)
        lowered = lower(graph, () if self._on_cpu else untuned_steps(graph, hardware), hardware)
        sample = self._harness(graph, cases).sampler(build(graph, lowered, self._machine))
        for _ in range(1 if self._on_cpu else 2):  # a GPU's first launch loads the kernels
            with limited(patience):
                first_s = sample(1)
        if first_s > seconds / 4:
            return first_s, False
        return typical(repeat(sample, min(seconds / 4, 0.03), first_s)), False

    def roofline(self, entries: list[Instruction]) -> tuple[float, float, dict[str, float]]:
        machine, device = self._machine, self._device
        with device.steadied():
            others = {entry.name: peak_gops(entry, machine, device) for entry in entries}
            return peak_gflops(machine, device), bandwidth_gbs(machine, device), others

    def _runner(self, graph: Graph, cases: Path, steps: Steps) -> Runner:
        """Each holds its own packed constants, so only a few are kept."""
        if (cases, steps) not in self._runners:
            sample = self._harness(graph, cases).sampler(self._programs[graph, steps])
            self._runners[cases, steps] = Runner(self._guarded(sample))
        self._runners.move_to_end((cases, steps))
        if len(self._runners) > _KEPT_RUNNERS:
            self._runners.popitem(last=False)
        return self._runners[cases, steps]

    def _guarded(self, sample: Sampler, limit: float = inf) -> Sampler:
        def guarded(number: int) -> float:
            with limited(min(limit, self._options.run_seconds) * number):
                return sample(number)

        return guarded

    def _harness(self, graph: Graph, cases: Path) -> Harness | OpenHarness:
        if cases not in self._harnesses:
            self._runners.clear()
            while sum(a.nbytes for s in self._harnesses.values() for a in s.inputs) > _KEPT_BYTES:
                self._harnesses.popitem(last=False)
            cold = self._options.cache == "cold"
            self._harnesses[cases] = harness_of(graph, cases, self._device, cold)
        self._harnesses.move_to_end(cases)
        return self._harnesses[cases]
