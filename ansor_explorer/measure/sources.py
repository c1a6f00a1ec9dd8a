"""A program's source code, generated without disturbing a search or trusting a file's target."""

from ..backend.targets.target import Machine
from ..ir.graph import Graph
from ..ir.steps import Steps
from ..journal.events import SearchStarted
from .lock import machine_lock, patience

# A target can also name compiler flags, plugins and libraries. A file gets no say in those.
_PLAIN_TARGET_KEYS = frozenset({
    "kind", "mcpu", "mtriple", "mattr", "num-cores", "arch", "max_num_threads", "thread_warp_size",
    "max_threads_per_block", "max_shared_memory_per_block", "registers_per_block", "opt-level",
})  # fmt: skip


def recorded_machine(search: SearchStarted) -> Machine:
    config = {k: v for k, v in search.target_config.items() if k in _PLAIN_TARGET_KEYS}
    return Machine(search.target, config, search.hardware)


def source_of(graph: Graph, steps: Steps, machine: Machine, kind: str) -> str:
    from ..backend.source import source

    with machine_lock(patience(5)):
        return source(graph, steps, machine, kind)
