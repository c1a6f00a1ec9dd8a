"""Our programs as a MetaSchedule database, which TVM applies without this package."""

from collections.abc import Sequence
from pathlib import Path

from tvm import IRModule
from tvm.s_tir import meta_schedule
from tvm.target import Target

from ...errors import FileError
from ...ir.graph import Graph
from ...ir.steps import Steps
from ..definitions.te import to_prim_func
from ..targets.target import Machine
from .loops import scheduled


def export_database(programs: Sequence[tuple[Graph, Steps, Machine, float]], folder: Path) -> None:
    """Add each program with its latency. As in MetaSchedule, the folder's own records stay."""
    scripts = [scheduled(graph, steps, machine.hardware) for graph, steps, machine, _ in programs]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        database = meta_schedule.database.JSONDatabase(work_dir=str(folder))
        for (graph, _, machine, latency_s), script in zip(programs, scripts):
            function = to_prim_func(graph)
            record = meta_schedule.database.TuningRecord(
                script.schedule.trace,
                database.commit_workload(IRModule({"main": function})),
                [latency_s],
                Target(machine.config),
                meta_schedule.arg_info.ArgInfo.from_prim_func(function),
            )
            database.commit_tuning_record(record)
    except Exception as error:  # TVM raises several unrelated types
        raise FileError(f"Cannot write a MetaSchedule database in {folder}: {error}") from None
