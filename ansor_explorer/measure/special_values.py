"""A check on NaN and infinities, for each program that may become the best.

It only informs, since some steps differ there by design (docs/measuring.md, "Special values").
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from ..ir.expr import is_float, reads
from ..ir.graph import Graph
from . import reference


@dataclass(frozen=True)
class SpecialCase:
    """A few elements of a case's inputs changed, and the outputs that this gives."""

    changes: list[tuple[str, int, float]]  # an input, a place in its memory, and the value there
    grids: dict[str, reference.Points]
    outputs: dict[str, np.ndarray]

    @classmethod
    def of(cls, graph: Graph, inputs: Mapping[str, np.ndarray]) -> "SpecialCase | None":
        """The corners are changed, since every sample of the outputs has those."""
        free = [name for name in graph.inputs if name not in graph.constants]
        floats = [name for name in free if is_float(graph[name].dtype) and graph[name].size > 1]
        changes = [(name, 0, np.nan) for name in floats[:1]]
        changes += [(name, -1, value) for name, value in zip(floats, cycle((np.inf, -np.inf)))]
        changed = {name: a.copy() if name in floats else a for name, a in inputs.items()}
        for name, place, value in changes:
            changed[name].flat[place] = value
        grids = reference.plan(graph, reference.BUDGET / 64)
        gathers = any(reads(i) for node in graph.nodes for read in node.reads for i in read.args)
        if not changes or gathers or reference.cost(graph, grids) > reference.BUDGET:
            return None  # an index that is made from NaN could point anywhere
        found = reference.outputs(graph, changed, grids)
        outputs = {name: _kind(v.value) for name, v in found.items() if is_float(graph[name].dtype)}
        return cls(changes, {name: grids[name] for name in outputs}, outputs)

    def difference(self, outputs: Mapping[str, np.ndarray]) -> str:
        for name, expected in self.outputs.items():
            points = list(self.grids[name].values())
            got = _kind(outputs[name][np.ix_(*points)])
            for at in np.argwhere(got != expected)[:1]:
                index = ", ".join(str(axis[n]) for axis, n in zip(points, at))
                ours, right = (_KINDS[each[tuple(at)]] for each in (got, expected))
                return f"{name}[{index}] is {ours}, where NumPy gives {right}"
        return ""


_KINDS = "a number", "NaN", "infinity", "minus infinity"


def _kind(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.isnan(values) + 2 * (values == np.inf) + 3 * (values == -np.inf))
