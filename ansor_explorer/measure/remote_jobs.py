"""A worker's side of remote measuring: it builds here, and runs on a device from the tracker."""

import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from time import perf_counter, sleep
from typing import Any

import tvm
import tvm.rpc
from tvm import tirx

from ..backend.lowering.build import MAIN, Built, build
from ..backend.lowering.lower import Lowered
from ..backend.runtime.cpu import FLOOD_BYTES
from ..backend.runtime.device import Tensor, TvmDevice
from ..backend.runtime.exporting import write_archive, write_library
from ..backend.targets.target import Machine, flushes_cache_lines
from ..errors import Error
from ..ir.graph import Graph
from ..ir.steps import Steps
from ..search.measurer import Outcome
from .expected import WrongAnswer
from .harness import Harness
from .jobs import Builder, harness_of, limited
from .options import tracker_address
from .timing import SAMPLE_S, repeat, time_candidate, typical

_RUNS = 3  # a session's time limit allows for so many of the slowest runs
_SPARE_S = 5.0  # and for this much uploading and linking


class RemoteBench(Builder):
    """A session that breaks raises, and the measurer decides whom to blame."""

    def devices(self, seconds: float) -> tuple[int, list[str]]:
        """How many devices have our key, once one has or the time is up; and all the keys."""
        end, wanted = perf_counter() + seconds, self._options.key
        with limited(seconds + _SPARE_S):
            tracker = self._tracker()
            while True:
                summary = tracker.summary()
                keys = [key for server in summary["server_info"] for key in _keys(server["key"])]
                free = summary["queue_info"].get(wanted, {}).get("free", 0)
                if wanted in keys or perf_counter() > end:
                    return max(keys.count(wanted or ""), free), sorted(set(keys))
                sleep(0.2)

    def build(self, graph: Graph, steps: Steps, folder: Path) -> tuple[Outcome, Built | None]:
        """The `module` of what is built is a file in the folder, for any worker to upload."""
        compiler = self._options.compiler
        path = folder / f"{uuid.uuid4().hex}{'.so' if compiler else '.tar'}"

        def written(lowered: Lowered) -> Built:
            built = build(graph, lowered._replace(main=_shifted(lowered.main)), self._machine)
            if compiler:
                write_library(built.module, self._machine, path, compiler)
            else:
                write_archive(built.module, self._machine, path)
            return replace(built, module=path)

        return self._built(graph, steps, written)

    def trial(self, cases: Path, built: Built, best_s: float | None) -> Outcome:
        def work(harness: Harness, loaded: Built) -> Outcome:
            try:
                first_s, output_error = harness.check(loaded, guard=lambda sample: sample)
            except WrongAnswer as wrong:
                return Outcome("wrong_answer", error=str(wrong))
            if first_s > self._options.run_seconds:
                return Outcome("run_timeout")
            latency_s, spread, *_ = time_candidate(harness.sampler(loaded), first_s, best_s)
            return Outcome("ok", latency_s, spread, output_error=output_error)

        try:
            return self._in_session(cases, [built], 0, work)
        except tvm.error.RPCSessionTimeoutError:
            return Outcome("run_timeout")

    def retime(self, cases: Path, programs: Sequence[Built], seconds: float) -> list[float]:
        """Interleaved, on one device."""

        def work(harness: Harness, *loaded: Built) -> list[float]:
            samplers, end = [*map(harness.sampler, loaded)], perf_counter() + seconds
            timings = [[sample(1)] for sample in samplers]
            while len(timings[0]) < 3 or perf_counter() < end:
                for sample, found in zip(samplers, timings):
                    found.append(typical(repeat(sample, 4 * SAMPLE_S, min(found))))
            return [*map(typical, timings)]

        return self._in_session(cases, programs, seconds, work)

    def _in_session(
        self, cases: Path, programs: Sequence[Built], seconds: float, work: Callable[..., Any]
    ) -> Any:
        """The device is ours until the last handle to it is dropped, as this returns."""
        longest_s = seconds + len(programs) * _RUNS * self._options.run_seconds
        limit, cold = ceil(min(longest_s + _SPARE_S, 1e6)), self._options.cache == "cold"
        session = self._tracker().request(self._options.key, session_timeout=limit)
        with limited(limit + _SPARE_S):  # for a device that vanishes without a word
            device, loaded = _RemoteDevice(session, self._machine), []
            for built in programs:
                session.upload(str(built.module))
                loaded.append(replace(built, module=session.load_module(built.module.name)))
            return work(harness_of(programs[0].graph, cases, device, cold), *loaded)

    def _tracker(self) -> Any:
        try:
            return tvm.rpc.connect_tracker(*tracker_address(self._options.tracker or ""))
        except (OSError, RuntimeError) as error:
            raise Error(str(error)) from None


def _keys(name: str) -> list[str]:
    """A server is listed as `server:key`, and a proxy for several as `server:proxy[key,key]`."""
    proxy = re.fullmatch(r"server:proxy\[(.*)\]", name)
    return proxy[1].split(",") if proxy else [name.partition(":")[2]]


def _shifted(main: Any) -> Any:
    """With an unused first parameter, because TVM's flush leaves out the first argument."""
    return tirx.PrimFunc([tirx.Var("unused", "int32"), *main.params], main.body, attrs=main.attrs)


class _RemoteDevice(TvmDevice):
    """Launches are timed on the device, so the network's latency is no part of a timing."""

    def __init__(self, session: Any, machine: Machine) -> None:
        kind = machine.config["kind"]
        self._on_cpu = kind == "llvm"
        self._place = session.cpu() if self._on_cpu else session.device(kind)
        if self._on_cpu:
            session.get_function("runtime.config_threadpool")(1, machine.hardware.cores)
        self._flushes = self._on_cpu and flushes_cache_lines(machine.config)
        self._eviction: dict[str, Any] = {}

    def evict(self, tensors: Sequence[Tensor]) -> None:
        """It is left to the next timer, which makes a call of its own before the timed one."""
        if self._flushes:
            self._eviction = {"f_preproc": "cache_flush_cpu_non_first_arg"}
        else:
            size = FLOOD_BYTES if self._on_cpu else self._place.l2_cache_size_bytes
            self._eviction = {"cache_flush_bytes": size}

    def load(self, module: Any, name: str) -> Callable[..., None]:
        return _Function(module, name)

    def time(self, launch: Callable[[], object], number: int) -> float:
        assert isinstance(launch, partial) and isinstance(launch.func, _Function)
        module, name = launch.func.module, launch.func.name
        eviction, self._eviction = self._eviction, {}
        timer = module.time_evaluator(name, self._place, number=number, repeat=1, **eviction)
        return max(float(timer(*launch.func.arguments(launch.args)).mean), 1e-9)


@dataclass
class _Function:
    module: Any
    name: str

    def __call__(self, *tensors: Tensor) -> None:
        self.module[self.name](*self.arguments(tensors))

    def arguments(self, tensors: Sequence[Tensor]) -> list[Any]:
        return [0, *tensors] if self.name == MAIN else [*tensors]
