"""Opening the dimensions of a function's arguments that have been seen to change."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import DefinitionError
from ..ir.formulas import opened as as_extent
from ..ir.formulas import size_variable, value_of
from ..ir.indices import number
from ..ir.open_sizes import Sizes, declared
from ..networks.checking import as_array, output_error
from ..networks.direct import Direct
from ..networks.opening.probing import opened
from ..networks.parts import Example, Parts
from ..networks.structure import flatten, is_tensor, is_torch, unflatten
from ..networks.tracing.recording import Recording, record

Shapes = tuple[tuple[int, ...], ...]
_MOST_SIZES, _MOST_TYPICAL = 4, 3


def open_recording(
    function: Callable[..., Any], args: Any, kwargs: Any, seen: Sequence[Shapes], used: int
) -> Recording:
    """For calls like this one. Of the shapes that are `seen`, it has been called with the last few.

    Dimensions that have changed by the same amounts share a size, as a cache and its mask do.
    """
    inputs: list[Any] = []
    arguments, probes = flatten((args, kwargs), inputs), list[Recording]()
    shapes, typical = _formulas(seen, used)

    def import_at(sizes: Sizes) -> Parts:
        fitted = (
            _resized(x, [value_of(number(n), sizes) for n in s]) for x, s in zip(inputs, shapes)
        )
        given, named = unflatten(arguments, fitted)
        made = record(function, given, named, True, progress=False, opens=True)
        if made.views or any(_effects(made) != _effects(other) for other in probes):
            raise DefinitionError("What it returns changes with its sizes.")
        probes[:] = [made]
        return made.parts

    parts = opened(import_at, declared(typical))
    real = record(function, args, kwargs, True, progress=False)
    return replace(real, parts=replace(parts, example=real.parts.example))


def check_at(kernel: Direct, made: Recording, inputs: Sequence[Any]) -> None:
    """Against the function itself, which may take another path at these sizes."""
    parts, results = made.parts, list[Any]()
    assert parts.framework
    arrays = [as_array(x) for x in inputs]
    returned = parts.framework.prepare([x.copy() for x in arrays], kernel.threads)()
    structure = flatten(returned, results, lambda x: is_tensor(x) or isinstance(x, np.generic))
    if structure != made.results:
        raise DefinitionError("What it returns changes with its sizes.")
    example = Example(dict(zip(parts.example.inputs, arrays)), (*map(as_array, results),), "it")
    output_error(lambda x: kernel.on_arrays(x)[: made.count], replace(parts, example=example))


def _formulas(seen: Sequence[Shapes], used: int) -> tuple[list[list[int]], dict[str, list[int]]]:
    """Each input's shape, and the typical values of the sizes in those."""
    courses = [[*zip(*shapes)] for shapes in zip(*seen)]
    groups: dict[tuple[int, ...], tuple[int, ...]] = {}
    for course in sorted(c for each in courses for c in each if len({*c}) > 1):
        groups.setdefault(tuple(n - course[0] for n in course), course)
    if not 0 < len(groups) <= _MOST_SIZES:
        raise DefinitionError(f"Up to {_MOST_SIZES} sizes can be open.")
    names = dict(zip(groups, "nmpq"))

    def extent(course: tuple[int, ...]) -> int:
        if (moves := tuple(n - course[0] for n in course)) not in groups:
            return course[0]
        return as_extent(size_variable(names[moves])) + course[0] - groups[moves][0]

    count = min(used, _MOST_TYPICAL)
    typical = {names[moves]: [max(1, n) for n in own[-count:]] for moves, own in groups.items()}
    return [[*map(extent, each)] for each in courses], typical


def _resized(x: Any, shape: Sequence[int]) -> Any:
    """Its own values, cut short or repeated: they may be indices, or a mask."""
    if not all(x.shape):
        return x.new_zeros(shape) if is_torch(x) else np.zeros(shape, x.dtype)
    for at, (new, old) in enumerate(zip(shape, x.shape)):
        x = x if new == old else x[(slice(None),) * at + (np.arange(new) % old,)]
    return x


def _effects(made: Recording) -> tuple[Any, ...]:
    return made.results, made.scalars, made.overwritten, made.replaced
