"""Running a traced function's tasks by their definitions, which takes no compiler."""

import numpy as np

from ansor_explorer.ir.ranges import check_reads
from ansor_explorer.journal.checks import check_graph
from ansor_explorer.measure import reference
from ansor_explorer.networks.tracing.recording import record


def interpreted(parts):
    script, waiting = parts.script, iter(parts.script.foreign)
    values = parts.weights | {
        s.name: x for s, x in zip(script.inputs, parts.example.inputs.values())
    }

    def leave_to_framework(foreign):
        operands = [np.array(values[s.name]).reshape(s.shape) for s in foreign.operands]
        if script.module == "torch":
            import torch

            from ansor_explorer.networks.tracing.pytorch.tensors import to_numpy

            given = (
                torch.from_numpy(x).to(getattr(torch, s.dtype))
                for x, s in zip(operands, foreign.operands)
            )
            results = map(to_numpy, foreign.function(*given))
        else:
            results = foreign.function(*operands)
        values.update(zip((slot.name for slot in foreign.results), results))

    for call in parts.calls:
        while not values.keys() >= {*call.arguments}:
            leave_to_framework(next(waiting))
        if not call.task:
            values[call.result] = values[call.arguments[0]]
            continue
        check_graph(graph := parts.tasks[call.task])
        check_reads(graph)
        inputs = {
            n: values[a].reshape(graph[n].shape) for n, a in zip(graph.inputs, call.arguments)
        }
        [(name, output)] = reference.outputs(graph, inputs, reference.plan(graph, 1e18)).items()
        values[call.result] = np.broadcast_to(output.value, graph[name].shape).astype(
            graph[name].dtype
        )
    for foreign in waiting:
        leave_to_framework(foreign)
    return [values[slot.name].reshape(slot.shape) for slot in script.outputs]


def traced_and_checked(function, *args, **kwargs):
    """The parts of the function, which give what it gives."""
    parts = record(function, args, kwargs, progress=False).parts
    for got, wanted in zip(interpreted(parts), parts.example.outputs, strict=True):
        scale = np.max(np.abs(wanted * 1.0), where=np.isfinite(wanted), initial=1)
        assert got.dtype == wanted.dtype
        if not parts.script.is_random:
            loose = 30 if wanted.dtype == "float16" else 1
            np.testing.assert_allclose(got, wanted, rtol=2e-3 * loose, atol=2e-4 * scale * loose)
    return parts
