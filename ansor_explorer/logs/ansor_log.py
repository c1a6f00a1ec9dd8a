"""Reading the JSON logs of the original Ansor, which today's TVM cannot."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..journal import events as ev
from ..journal.state import RunState
from . import ansor_format as af
from .ansor_steps import translate
from .foreign import FAILED_SECONDS, Log, Record, Target, Workload
from .templates import Numbers

_FAILURES: dict[int, tuple[ev.Status, str]] = {
    1: ("schedule_error", "its steps could not be applied"),
    2: ("build_error", "it did not compile for the host"),
    3: ("build_error", "it did not compile or load for the device"),
    4: ("run_error", "it failed while running"),
    5: ("wrong_answer", "it gave a wrong answer"),
    6: ("build_timeout", "its build timed out"),
    7: ("run_timeout", "its run timed out"),
}
_LONGEST_PAUSE = 3600  # seconds between two records; after more, the later one is of another run
_UNROLL = re.compile(re.escape(af.UNROLL_PRAGMA) + "([0-9]{1,9})")


def read(path: Path, definitions: Mapping[str, Graph]) -> RunState:
    log = Log(path, "an Ansor record", translate)
    structures: dict[tuple[af.AnsorStep, ...], tuple[af.AnsorStep, ...]] = {}
    workload, target = cache(_workload), cache(_target)
    elapsed_s = started = before = 0.0
    for line, entry in log.entries(msgspec.json.Decoder(af.Entry).decode):
        (task, (_, steps)), (times, code, spent, now) = entry.i, entry.r
        if not log.records:
            started = now if 0 <= now < 1 << 35 else 0.0
        goes_on = log.records and 0 <= now - before < _LONGEST_PAUSE
        elapsed_s += now - before if goes_on else min(max(spent, 0), _LONGEST_PAUSE)
        before = now
        structure, numbers = _taken_apart(steps)
        where = workload(task.key), target(task.target, task.hardware)
        structure = structures.setdefault(structure, structure)
        record = Record(line, *where, structure, numbers, times, elapsed_s=elapsed_s)
        if code or max(times, default=0) >= FAILED_SECONDS:
            record.status, why = _FAILURES.get(code, ("unknown", "it failed"))
            record.error = f"Ansor's error {code}: {why}. The log keeps no message."
        log.records.append(record)
    return log.state(definitions, started)


def _taken_apart(steps: list[af.AnsorStep]) -> tuple[tuple[af.AnsorStep, ...], Numbers]:
    """The steps with all tile sizes at 1 and no unroll limits, and those numbers."""
    numbers: list[int | tuple[int, ...]] = []
    fetches = False  # the extent of a shared copy varies with the tiles, and is often stale
    for at, step in enumerate(steps):
        if type(step) is af.SP:
            numbers.append(step.lengths)
            extent = 0 if fetches and type(steps[at - 1]) is af.FU else step.extent
            steps[at] = af.SP(step.stage, step.loop, extent, (1,) * len(step.lengths), step.inner)
        elif type(step) is af.PR and step.text.startswith(af.UNROLL_PRAGMA):
            limit = _UNROLL.fullmatch(step.text)
            numbers += [int(limit[1])] if limit else []
            steps[at] = af.PR(step.stage, 0, af.UNROLL_PRAGMA if limit else repr(step.text))
        elif type(step) is af.CHR:
            fetches = True
    return tuple(steps), numbers


def _workload(key: str) -> Workload:
    """`["matmul", 64, 64, "float32"]` is named `matmul:64,64,float32`, and a hash is shortened."""
    head, _, rest = re.sub(r'["\s]', "", key).removeprefix("[").removesuffix("]").partition(",")
    numbers = frozenset(int(n) for n in re.findall(r"\b[0-9]{1,10}\b", rest))
    shapes: tuple[tuple[int, ...], ...] = ()
    if re.fullmatch("[0-9a-f]{32}", head):
        head, lists = head[:8], re.findall(r"\[([0-9,]*)\]", rest)
        shapes = tuple(tuple(map(int, re.findall("[0-9]{1,10}", each))) for each in lists)
    return Workload(f"{head}:{rest}" if rest else head or "workload", shapes, numbers)


def _target(text: str, numbers: tuple[int, ...]) -> Target:
    kind = (text.split() or ["unknown"])[0]
    model = " ".join(re.findall(r"-(?:mtriple|mcpu|arch|device|model)=(\S+)", text))
    cores, vector, line, shared, local, threads, vthreads, warp = (
        min(max(n, 0), 1 << 32) for n in (*numbers, *[0] * 8)[:8]
    )
    if kind in ("llvm", "c"):  # Ansor logs the same vector width for every CPU
        return Target(kind, model, Hardware("cpu", cores or 1, model, cache_line_bytes=line or 64))
    hardware = Hardware(
        "gpu", cores or 1, model, vector_bytes=vector or 16, warp_size=warp or 32,
        max_threads_per_block=threads or 1024, max_vthreads=vthreads or 8,
        shared_bytes_per_block=shared or 48 << 10, local_bytes_per_block=local or 1 << 31,
    )  # fmt: skip
    return Target(kind, model, hardware)
