"""From a way to import a model at given sizes, to its parts at any size."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isqrt
from random import Random
from typing import Any

import numpy as np
from msgspec.structs import replace as changed

from ...errors import DefinitionError, Error
from ...ir.expr import Const, Expr
from ...ir.formulas import value_of
from ...ir.graph import Graph, OpenSize
from ...ir.open_sizes import Sizes, centred_on, described, nominal, used
from ..cutting import task_name
from ..parts import Parts, Slot
from .fitting import Ambiguous, Fitter
from .numbers import Numbers

_ENOUGH, _MOST = 4, 12  # probes that agree, and probes in all
_SHORTEST, _SPAN = 5, 26  # below the first, an extent could be taken for a small fixed one


@dataclass
class _Probe:
    sizes: Sizes
    extents: list[int] = field(default_factory=list)
    wholes: list[int] = field(default_factory=list)
    reals: list[Const] = field(default_factory=list)


def opened(import_at: Callable[[Sizes], Parts], sizes: Sequence[OpenSize]) -> Parts:
    """The error says why the model is not one network at all sizes."""
    agreeing: dict[Hashable, list[_Probe]] = defaultdict(list)
    draws, failures, rivals = _draws(sizes), list[str](), ()
    for _ in range(_MOST):
        at = next((each for _, each in zip(range(200), draws) if _parts_them(each, rivals)), None)
        if at is None or len(failures) > 2 or len(agreeing) > 3:
            break
        try:
            parts = import_at(at)
        except Error as error:
            failures.append(f"With {described(at)}: {error}")
            continue
        if parts.remainder.untuned or not parts.script or parts.script.foreign:
            cause = ", ".join(parts.remainder.untuned) or "one of its outputs"
            raise _refusal(f"{cause} is in no task, and only tasks take any size")
        group = agreeing[_outline(parts, probe := _Probe(at))]
        group.append(probe)
        try:
            if len(group) >= _ENOUGH:
                return _fitted(parts, group, sizes)
        except Ambiguous as doubt:
            rivals = doubt.args
    if failures:
        raise _refusal(f"it does not take every size. {failures[0].rstrip('.')}")
    raise _refusal("its operators or its constants change with them, and not just its shapes")


def _refusal(why: str) -> DefinitionError:
    return DefinitionError(f"Its sizes cannot be left open: {why}. Give each a single value.")


def _parts_them(sizes: Sizes, rivals: Sequence[Any]) -> bool:
    return not rivals or len({value_of(each.expr, sizes) for each in rivals}) > 1


def _draws(sizes: Sequence[OpenSize]) -> Iterator[dict[str, int]]:
    """Primes and their doubles in turn, which no fixed extent is likely to equal or to divide."""
    random, seen = Random(0), list[dict[str, int]]()
    for turn in range(10_000):
        drawn: dict[str, int] = {}
        for at, size in enumerate(sizes):
            high = max(_SPAN, size.typical[-1])
            low, factor = _SHORTEST if high < 2 * _SPAN else high // 2, 1 + (turn >> at % 2) % 2
            start = random.randint(low, high) // factor
            primes = (n for n in range(start, 2, -1) if all(n % d for d in range(2, isqrt(n) + 1)))
            drawn[size.name] = max(factor * next(primes, 3), _SHORTEST)
        fresh = turn > 100 or not any(each[n] == drawn[n] for each in seen for n in drawn)
        if fresh and len({*drawn.values()}) == len(drawn) and drawn not in seen:
            seen.append(drawn)
            yield drawn


def _rewritten(parts: Parts, numbers: Numbers) -> tuple[Any, list[Graph | None]]:
    """Its script, and the task of each call."""

    def slots(given: Sequence[Slot]) -> tuple[Slot, ...]:
        return tuple(slot._replace(shape=tuple(map(numbers.extent, slot.shape))) for slot in given)

    assert parts.script
    inputs = slots(parts.script.inputs)
    graphs = [numbers.graph(parts.tasks[call.task]) if call.task else None for call in parts.calls]
    return replace(parts.script, inputs=inputs, outputs=slots(parts.script.outputs)), graphs


def _outline(parts: Parts, probe: _Probe) -> Hashable:
    """All but its numbers, which go to the probe."""
    numbers = Numbers(
        lambda n: probe.extents.append(n) or 1,  # type: ignore[func-returns-value]
        lambda n: probe.wholes.append(n) or 1,  # type: ignore[func-returns-value]
        lambda x: probe.reals.append(x) or Const(0, x.dtype),  # type: ignore[func-returns-value]
    )
    script, graphs = _rewritten(parts, numbers)
    weights = (
        (n, w.shape, zlib.crc32(np.ascontiguousarray(w).reshape(-1).view("u1").data))
        for n, w in parts.weights.items()
    )
    wiring = ((call.arguments, call.result) for call in parts.calls)
    return script, *graphs, *wiring, *weights, *parts.index_ranges.items()


def _fitted(parts: Parts, probes: Sequence[_Probe], sizes: Sequence[OpenSize]) -> Parts:
    extents, wholes, reals = (
        [*zip(*(getattr(probe, kind) for probe in probes))]
        for kind in ("extents", "wholes", "reals")
    )

    def unexplained(values: Sequence[Any]) -> DefinitionError:
        found = (f"{value} with {described(p.sizes)}" for value, p in zip(values, probes))
        return _refusal(f"no formula gives a number in it that is {'; '.join(found)}")

    def whole(values: tuple[int, ...]) -> int:
        if (formula := fitter.whole(values)) is None:
            raise unexplained(values)
        return formula

    def real(values: tuple[Const, ...]) -> Expr:
        numbers, dtype = [each.number for each in values], values[0].dtype
        if not (expr := values[0] if len({*values}) == 1 else fitter.real(numbers, dtype)):
            raise unexplained(numbers)
        return expr

    try:
        fitter = Fitter([probe.sizes for probe in probes], extents)
    except LookupError as error:
        raise unexplained(error.args[0]) from None
    found = map(whole, extents), map(whole, wholes), map(real, reals)
    in_turn: list[Any] = [lambda _, each=each: next(each) for each in found]
    script, graphs = _rewritten(parts, Numbers(*in_turn))
    names: dict[Graph, str] = {}
    calls = []
    for call, graph in zip(parts.calls, graphs):
        if graph and call.task:
            own = tuple(size for size in sizes if size.name in used(graph.nodes))
            graph = centred_on(changed(graph, sizes=own), nominal(own))
            call = replace(call, task=names.setdefault(graph, task_name(call.task, graph)))
        calls.append(call)
    tasks = {name: graph for graph, name in names.items()}
    return replace(parts, tasks=tasks, calls=tuple(calls), script=script, sizes=tuple(sizes))
