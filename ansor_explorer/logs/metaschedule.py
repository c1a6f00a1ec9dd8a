"""Reading MetaSchedule's JSON databases, whichever TVM wrote them.

The tuning records are plain JSON. The workload file holds TVM's own objects, which change with
every release, so it is never loaded: a task is known by its number and its tensors.
"""

from collections.abc import Mapping
from functools import cache
from math import prod
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ..errors import FileError
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..journal.checks import MAX_AXES, MAX_EXTENT, MAX_STEPS
from ..journal.lines import read_lines
from ..journal.state import RunState
from .foreign import FAILED_SECONDS, Log, Record, Target, Workload
from .templates import Numbers
from .trace_steps import translate
from .traces import Instruction, Trace

_RECORDS = "tuning_record"  # in the name of the one file that is read

_Size = Annotated[int, Meta(ge=1, le=MAX_EXTENT)]
_Decision = int | Annotated[tuple[_Size, ...], Meta(min_length=1, max_length=MAX_AXES)] | None
_Tuning = tuple[
    tuple[msgspec.Raw, list[tuple[int, _Decision]]],  # instructions; decisions by their position
    list[float] | None,  # times
    msgspec.Raw,  # target
    msgspec.Raw,  # tensors
]
_RECORD = msgspec.json.Decoder(tuple[int, _Tuning])
_INSTRUCTIONS = msgspec.json.Decoder(Annotated[list[Instruction], Meta(max_length=MAX_STEPS)])
_TARGET = msgspec.json.Decoder(dict[str, Any] | None)
_TENSORS = msgspec.json.Decoder(list[tuple[str, str, tuple[int, ...]]] | None)


def read(path: Path, definitions: Mapping[str, Graph]) -> RunState:
    """The database, given as its folder or either of its files."""
    log = Log(_records_file(path), "a MetaSchedule tuning record", translate)
    instructions, workload, target = cache(_INSTRUCTIONS.decode), cache(_workload), cache(_target)
    trace = cache(lambda code, fixed: Trace(instructions(code), fixed))

    def decode(text: bytes) -> tuple[Workload, Target, Trace, Numbers, list[float]]:
        index, ((raw, decisions), times, where, tensors) = _RECORD.decode(text)
        fixed, numbers = _taken_apart(instructions(code := bytes(raw)), decisions)
        place = workload(index, bytes(tensors)), target(bytes(where))
        return *place, trace(code, fixed), numbers, times or []

    for line, fields in log.entries(decode):
        record = Record(line, *fields)
        if not record.times or max(record.times) >= FAILED_SECONDS:
            record.status, record.error = "unknown", "It failed. The database keeps no reason."
        log.records.append(record)
    return log.state(definitions)


def _records_file(path: Path) -> Path:
    if not path.is_dir():
        first = next(read_lines(path), None)
        if first is None or not first.text.removeprefix(b"[").lstrip().startswith(b'"'):
            return path
    folder = path if path.is_dir() else path.parent
    found = sorted(folder.glob(f"*{_RECORDS}*.json")) or sorted(folder.glob(f"*{_RECORDS}*.gz"))
    twin = folder / path.name.replace("workload", _RECORDS)
    if twin in found or len(found) == 1:
        return twin if twin in found else found[0]
    if found:
        raise FileError(f"{folder} holds {len(found)} databases. Open one, such as {found[0]}.")
    raise FileError(f"{folder} is not a MetaSchedule database: it has no database_{_RECORDS}.json.")


def _taken_apart(
    instructions: list[Instruction], decisions: list[tuple[int, Any]]
) -> tuple[tuple[tuple[int, int, int], ...], Numbers]:
    """What shapes the structure, as `Trace.fixed` lists it, and the numbers that fill it."""
    fixed, numbers = [], []
    for at, decision in sorted(dict(decisions).items()):
        if not 0 <= at < len(instructions):
            raise FileError(f"it has a decision for instruction {at}, which does not exist")
        instruction = instructions[at]
        if isinstance(decision, tuple):
            fixed.append((at, len(decision), prod(decision)))
            numbers.append(decision)
        elif instruction.kind == "SampleCategorical" and decision is not None:
            match instruction.attributes:
                case [list(options), *_] if 0 <= decision < len(options):
                    if not isinstance(options[decision], int):
                        raise FileError(f"instruction {at + 1} chooses among other than integers")
                    fixed.append((at, 1, 0))
                    numbers.append(options[decision])
                case _:
                    raise FileError(f"instruction {at + 1} has no option {decision}")
        elif decision is not None:
            fixed.append((at, 0, decision))
    return tuple(fixed), numbers


def _workload(index: int, text: bytes) -> Workload:
    tensors = _TENSORS.decode(text) or []
    shown = " ".join(f"{dtype}[{','.join(map(str, shape))}]" for _, dtype, shape in tensors)
    return Workload(f"{index}: {shown}" if shown else str(index), tuple(t[2] for t in tensors))


def _target(text: bytes) -> Target:
    config = _TARGET.decode(text) or {}
    kind, cores = str(config.get("kind", "unknown")), config.get("num-cores")
    model = " ".join(str(config[key]) for key in ("mtriple", "mcpu", "arch") if key in config)
    cores = cores if type(cores) is int and 0 < cores < 1 << 20 else 1
    return Target(kind, model, Hardware("cpu" if kind in ("llvm", "c") else "gpu", cores, model))
