"""A task with open sizes: checked and timed at each typical size, and checked around its tiles."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import geometric_mean

import numpy as np

from ..backend.lowering.build import Built
from ..backend.runtime.device import Device
from ..errors import DefinitionError
from ..ir.graph import Graph
from ..ir.open_sizes import Sizes, at, described, points
from .cases import Case, make_cases
from .expected import WrongAnswer
from .fences import fenced
from .harness import Harness
from .timing import Runner, Sampler, typical

_KEPT_EDGES = 64
_EDGE_EFFORT = 1 / 40  # of the usual effort on a reference answer


def typical_cases(graph: Graph, given: Mapping[str, np.ndarray], seed: int) -> list[list[Case]]:
    """Those of each typical size. They share their constants."""
    found: list[list[Case]] = []
    graphs = [at(graph, sizes) for sizes in reversed(points(graph))]
    if graph.constants:  # they are packed once, so no later case may have others
        [case] = make_cases(graphs[0], _fitted(graphs[0], given), seed, _EDGE_EFFORT, first=True)
        given = {**given, **_constants(graph, case)}
    for fixed in graphs:
        found.append(make_cases(fixed, _fitted(fixed, given), seed, 1 / len(graphs))[:4])
    return found[::-1]


class Mean:
    """A sampler that gives each size a turn, and returns their geometric mean."""

    def __init__(self, samplers: Sequence[Sampler]) -> None:
        self._runners = [Runner(sample) for sample in samplers]
        self.seconds: list[list[float]] = []

    def __call__(self, number: int) -> float:
        self.seconds.append([runner.turn().seconds for runner in self._runners])
        return geometric_mean(self.seconds[-1])


def by_size(sampler: Sampler, latency_s: float) -> tuple[float, ...]:
    """The latency at each size that the sampler has timed, where this is their mean."""
    each = [*map(typical, zip(*sampler.seconds))] if isinstance(sampler, Mean) else []
    return tuple(seconds * latency_s / geometric_mean(each) for seconds in each)


class OpenHarness:
    def __init__(self, graph: Graph, cases: list[list[Case]], device: Device, cold: bool) -> None:
        self._graph, self._device = graph, device
        self._given = _constants(graph, cases[-1][0])
        self._typical: list[Harness] = []
        for sizes, own in zip(points(graph), cases):
            beside = self._typical[0] if self._typical else None
            self._typical.append(self._harness(sizes, own, cold, beside=beside))
        self._edges: OrderedDict[tuple[int, ...], list[Harness]] = OrderedDict()

    @property
    def inputs(self) -> list[np.ndarray]:
        return self._typical[-1].inputs

    def check(
        self, built: Built, guard: Callable[[Sampler], Sampler]
    ) -> tuple[float, float | None]:
        seconds, errors = [], []
        for sizes, harness in zip(points(self._graph), self._typical):
            with _located(sizes):
                first_s, error = harness.check(built, guard)
            seconds.append(first_s)
            errors += [] if error is None else [error]
        return geometric_mean(seconds), max(errors, default=None)

    def check_edges(
        self, built: Built, edges: Sequence[Sizes], guard: Callable[[Sampler], Sampler]
    ) -> None:
        for sizes in edges:
            with _located(sizes):
                for harness in self._at_edge(sizes):
                    harness.check(built, guard)

    def special_difference(self, built: Built, guard: Callable[[Sampler], Sampler]) -> str:
        return self._typical[0].special_difference(built, guard)

    def sampler(self, built: Built) -> Mean:
        return Mean([harness.sampler(built) for harness in self._typical])

    def library_sampler(self, prepare: Callable[..., Callable[[], object]]) -> Mean:
        return Mean([harness.library_sampler(prepare) for harness in self._typical])

    def _at_edge(self, sizes: Sizes) -> list[Harness]:
        """One whose arrays end at a fence, and one whose arrays start at one."""
        if (key := tuple(sizes.values())) not in self._edges:
            try:
                cases = make_cases(at(self._graph, sizes), self._given, 0, _EDGE_EFFORT, first=True)
            except DefinitionError:  # the indices in its data need a longer tensor
                return []
            self._edges[key] = [
                self._harness(
                    sizes, cases, False, self._typical[0], partial(fenced, at_its_end=end)
                )
                for end in (True, False)
            ]
        self._edges.move_to_end(key)
        if len(self._edges) > _KEPT_EDGES:
            self._edges.popitem(last=False)
        return self._edges[key]

    def _harness(
        self,
        sizes: Sizes,
        cases: list[Case],
        cold: bool,
        beside: Harness | None,
        place: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Harness:
        numbers = [sizes[size.name] for size in self._graph.sizes]
        return Harness(at(self._graph, sizes), cases, self._device, cold, numbers, beside, place)


@contextmanager
def _located(sizes: Sizes) -> Iterator[None]:
    try:
        yield
    except WrongAnswer as wrong:
        raise WrongAnswer(f"With {described(sizes)}: {wrong}") from None


def _constants(graph: Graph, case: Case) -> dict[str, np.ndarray]:
    return {name: case.inputs[name] for name in graph.constants}


def _fitted(graph: Graph, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Real data is of one size. At the others it is cut short, or repeated."""

    def fitted(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        places = (np.arange(new) % old for new, old in zip(shape, array.shape))
        return array if array.shape == shape else array[np.ix_(*places)]

    return {name: fitted(array, graph[name].shape) for name, array in given.items()}
