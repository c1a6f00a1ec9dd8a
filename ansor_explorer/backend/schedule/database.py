"""Our programs as a MetaSchedule database, which TVM applies without this package."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tvm import IRModule
from tvm.s_tir import meta_schedule
from tvm.target import Target

from ...errors import FileError
from ...ir.graph import Graph
from ...ir.steps import Steps
from ..definitions.te import to_prim_func
from .loops import scheduled

if TYPE_CHECKING:
    from ..targets.target import Machine


class Tuned(NamedTuple):
    graph: Graph
    steps: Steps
    machine: Machine
    latency_s: float


def export_database(programs: Iterable[Tuned], folder: Path) -> None:
    """Add one record for each program. As in MetaSchedule, those in the folder already stay."""
    lowered = [
        (p, scheduled(p.graph, p.steps, p.machine.hardware).schedule.trace) for p in programs
    ]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        database = meta_schedule.database.JSONDatabase(work_dir=str(folder))
        for program, trace in lowered:
            function = to_prim_func(program.graph)
            record = meta_schedule.database.TuningRecord(
                trace,
                database.commit_workload(IRModule({"main": function})),
                [program.latency_s],
                Target(program.machine.config),
                meta_schedule.arg_info.ArgInfo.from_prim_func(function),
            )
            database.commit_tuning_record(record)
    except Exception as error:  # TVM raises several unrelated types
        raise FileError(f"Cannot write a MetaSchedule database in {folder}: {error}") from None
