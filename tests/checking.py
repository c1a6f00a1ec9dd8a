"""Building and checking one program in the calling process, for tests of the search space."""

from collections.abc import Mapping
from functools import lru_cache
from time import perf_counter

import numpy as np

from ansor_explorer.backend.lowering.build import Lowering, build
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets.target import Machine, resolve
from ansor_explorer.ir.graph import Graph
from ansor_explorer.ir.steps import Steps, replay
from ansor_explorer.measure.cases import make_cases
from ansor_explorer.measure.edges import edge_sizes
from ansor_explorer.measure.expected import WrongAnswer
from ansor_explorer.measure.harness import Harness
from ansor_explorer.measure.open_harness import OpenHarness, typical_cases
from ansor_explorer.search.measurer import Outcome

_usual_cases = lru_cache(maxsize=4)(
    lambda graph: (typical_cases if graph.sizes else make_cases)(graph, {}, 0)
)


def check(
    graph: Graph,
    steps: Steps,
    machine: Machine | None = None,
    inputs: Mapping[str, np.ndarray] | None = None,
    lowering: Lowering = lower,
) -> Outcome:
    """The status is "ok" or "wrong_answer", and the latency that of one run.

    Nothing is caught: an error in lowering or building is raised, and a crash ends the process.
    """
    machine, start = machine or resolve(), perf_counter()
    built = build(graph, lowering(graph, steps, machine.hardware), machine)
    build_s = perf_counter() - start
    cases = make_cases(graph, inputs) if inputs else _usual_cases(graph)
    harness = (OpenHarness if graph.sizes else Harness)(graph, cases, open_device(machine), False)
    try:
        if graph.sizes:
            edges = edge_sizes(replay(graph, steps), machine.hardware)
            harness.check_edges(built, edges, guard=lambda sample: sample)
        latency_s, error = harness.check(built, guard=lambda sample: sample)
    except WrongAnswer as wrong:
        return Outcome("wrong_answer", error=str(wrong), build_s=build_s)
    return Outcome("ok", latency_s, output_error=error, build_s=build_s)
