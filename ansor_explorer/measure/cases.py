"""Inputs on which a wrong program shows, with the outputs that they must give.

Small whole numbers keep a sum exact in any order, so one lost term is the only way to miss. Where
they do not suit the definition (a logarithm, an exponential that overflows), others are tried.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt

import numpy as np

from ..ir.argmax import located_best
from ..ir.expr import Call, is_float, reads
from ..ir.graph import Graph, Node
from . import reference
from .expected import Expected
from .rounding import whole_limit
from .special_values import SpecialCase

Recipe = Callable[[tuple[int, ...]], np.ndarray]

_USELESS = 0.05  # a looseness at which other inputs are worth their time
_MOST_SPIKY_CASES = 32


@dataclass(frozen=True)
class Case:
    inputs: dict[str, np.ndarray]
    expected: dict[str, Expected]
    special: SpecialCase | None = None

    @property
    def flaws(self) -> tuple[float, float]:
        outputs = self.expected.values()
        return max(e.unchecked for e in outputs), max(e.looseness for e in outputs)


def make_cases(
    graph: Graph,
    given: Mapping[str, np.ndarray],
    seed: int = 0,
    effort: float = 1,
    first: bool = False,
) -> list[Case]:
    """The first case is also the one to time. `given` holds the inputs that the user chose."""
    maker = _Maker(graph, given, seed, effort * reference.BUDGET)
    free = any(is_float(graph[name].dtype) for name in graph.inputs if name not in given)
    best, *others = maker.recipes()
    case = maker.case(best)
    for recipe in others if free else ():
        if case.flaws <= (0.0, _USELESS):
            break
        case = min(case, maker.case(recipe), key=lambda each: each.flaws)
    if first:
        return [case]
    if not case.flaws[0]:
        case = replace(case, special=SpecialCase.of(graph, case.inputs))

    # Rounding could hide one term of a sum. With few large terms among small ones it cannot.
    if not (free and case.flaws[1] * maker.longest_sum > 0.1):
        return [case]
    count = min(_MOST_SPIKY_CASES, int(maker.budget / 8 / reference.cost(graph, maker.grids)))
    spiky = [maker.case(partial(maker.spiky, 1 / 32 if n % 2 else 1 / 8)) for n in range(count)]
    return [case, *(each for each in spiky if each.flaws[0] < 1)]


class _Maker:
    def __init__(
        self, graph: Graph, given: Mapping[str, np.ndarray], seed: int, budget: float
    ) -> None:
        self._graph, self._given, self.budget = graph, given, budget
        self._random = np.random.default_rng(abs(seed))
        self._sums = [node for node in graph.nodes if node.reducer and node.reducer.is_sum]
        self._limits = _index_sources(graph)
        self.longest_sum = max((node.reduce_size for node in self._sums), default=1)
        self.grids = reference.plan(graph, budget)

    def recipes(self) -> list[Recipe]:
        floating = [node for node in self._sums if is_float(node.dtype)]
        room = [int(whole_limit(node.dtype)) // node.reduce_size for node in floating]
        # Without a sum, many distinct values are better: a maximum then has few ties.
        top, unit = (max(1, isqrt(min([16, *room]))), 1.0) if self._sums else (1024, 1 / 256)
        recipes: list[Recipe] = [
            lambda shape: self._whole(shape, top) * np.float32(unit),
            lambda shape: np.abs(self._whole(shape, top)) * np.float32(unit),
            lambda shape: self._whole(shape, 4) / np.float32(32),
            lambda shape: np.abs(self._whole(shape, 15)) / np.float32(16),
            lambda shape: 1 + self._whole(shape, 4) / np.float32(128),
            partial(self.spiky, min(1 / 8, 16 / self.longest_sum)),
        ]
        if any(node.is_recurrent for node in self._graph.nodes):
            recipes.insert(1, recipes.pop(4))  # a long product of these neither ends nor explodes
        if any(located_best(node, self._graph) for node in self._graph.nodes):
            recipes.insert(1, self._random.standard_normal)  # inexact keys must seldom tie
        if terms := max((node.reduce_size for node in floating if node.is_recurrent), default=0):
            small = np.float32(4 << isqrt(terms).bit_length())  # larger weights would be chaotic
            recipes.insert(0, lambda shape: self._whole(shape, 4) / small)
        return recipes

    def spiky(self, share: float, shape: tuple[int, ...]) -> np.ndarray:
        parts = (part for node in self._graph.nodes for part in node.walk())
        low = -12 if any(isinstance(p, Call) and p.function.startswith("exp") for p in parts) else 0
        return np.where(self._random.random(shape) < share, 1, low)

    def case(self, recipe: Recipe) -> Case:
        graph = self._graph
        while True:
            inputs = {name: self._input(graph[name], recipe) for name in graph.inputs}
            try:
                values = reference.outputs(graph, inputs, self.grids)
            except reference.BadIndex:  # something is added to an index, so leave it more room
                if all(n == 1 or name in self._given for name, n in self._limits.items()):
                    raise
                self._limits = {name: (n + 1) // 2 for name, n in self._limits.items()}
            else:
                expected = {n: Expected.of(graph[n], self.grids[n], v) for n, v in values.items()}
                return Case(inputs, expected)

    def _input(self, node: Node, recipe: Recipe) -> np.ndarray:
        if node.name in self._given:
            return self._given[node.name]
        dtype, random = np.dtype(node.dtype), self._random
        if dtype.kind == "b":
            return np.asarray(random.random(node.shape) < 0.5)
        if node.name in self._limits:
            limit = min(self._limits[node.name], 2 ** (8 * dtype.itemsize - 1))
            return np.asarray(random.integers(limit, size=node.shape), dtype)
        if is_float(node.dtype):
            return np.asarray(recipe(node.shape), dtype)
        if node.scalar:  # such as a length or a count
            return np.asarray(random.integers(2, 8), dtype)
        low, high = max(np.iinfo(dtype).min, -500), min(np.iinfo(dtype).max, 500)
        values = random.integers(low, high + 1, node.shape)
        return np.asarray(np.where(values == 0, 1, values), dtype)  # it may be a divisor

    def _whole(self, shape: tuple[int, ...], top: int) -> np.ndarray:
        """Whole numbers from -top to top, without 0, which would hide the term that it is in."""
        values = self._random.integers(-top, top, shape, np.int16)
        return values + (values >= 0)


def _index_sources(graph: Graph) -> dict[str, int]:
    """The inputs that indices come from, each with the shortest dimension that it reaches."""
    limits: dict[str, int] = {}
    for node in reversed(graph.nodes):
        passes_on = node.name in limits and not located_best(node, graph)
        reached = [(node.reads, limits[node.name])] if passes_on else []
        for read in node.reads:
            reached += zip(map(reads, read.args), graph[read.tensor].shape)
        for sources, extent in reached:
            for source in sources:
                limits[source.tensor] = min(extent, limits.get(source.tensor, extent))
    return {name: limit for name, limit in limits.items() if graph[name].is_input}
