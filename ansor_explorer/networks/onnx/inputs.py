"""A model's inputs, from what it declares and what the user gives."""

import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from onnx import helper

from ...errors import DefinitionError
from ...journal.checks import typical_values
from ..modules import made_up
from .tensors import is_supported


def typical_sizes(graph: Any, shapes: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The lists in `shapes` that stand for one length each, under the names of their sizes."""
    found: dict[str, tuple[int, ...]] = {}
    _single(
        graph, shapes, lambda name, values: found.setdefault(name, typical_values(name, values))[0]
    )
    return found


def _single(
    graph: Any, shapes: Mapping[str, Any], length: Callable[[str, Any], int]
) -> dict[str, Any]:
    """`shapes`, with a length in the place of each list of typical ones."""
    declared = {each.name: each.type.tensor_type.shape.dim for each in graph.input}
    symbols = {d.dim_param for dims in declared.values() for d in dims}

    def of_input(name: str, at: int, given: Any) -> int:
        own = declared[name][at].dim_param if at < len(declared[name]) else ""
        return int(given) if isinstance(given, Integral) else length(own or f"{name}_{at}", given)

    single = dict(shapes)
    for name, given in shapes.items():
        if name in declared and not isinstance(given, Integral):
            single[name] = [of_input(name, at, each) for at, each in enumerate(given)]
        elif name in symbols and not isinstance(given, Integral):
            single[name] = length(name, given)
    return single


def made_up_inputs(
    graph: Any, shapes: Mapping[str, Any], sizes: Mapping[str, int] = {}
) -> dict[str, np.ndarray]:
    shapes = _single(graph, shapes, lambda name, _: sizes[name])
    weights = {each.name for each in graph.initializer}
    types = {each.name: each.type.tensor_type for each in graph.input if each.name not in weights}
    dtypes = {}
    for name, declared in types.items():
        if not declared.elem_type:
            raise DefinitionError(f"The input {name} is not declared as a tensor of some type.")
        dtype = dtypes[name] = helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if not is_supported(dtype):
            kind = "strings" if dtype.kind == "O" else dtype
            raise DefinitionError(f"The input {name} holds {kind}, which is not supported.")
    random, fixed = np.random.default_rng(0), _shapes(types, shapes)
    return {name: made_up(random, fixed[name], dtypes[name]) for name in types}


def _shapes(types: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, list[int]]:
    """Each input's shape. `shapes` has inputs' names with shapes, or dimensions' with lengths."""
    for name, each in types.items():
        if name not in shapes and any(
            d.HasField("dim_value") and not d.dim_value for d in each.shape.dim
        ):
            raise DefinitionError(f"The input {name} is declared to have no elements.")
        if not (each.HasField("shape") or name in shapes):
            raise DefinitionError(
                f"The model declares no shape for the input {name}. Give it, as in "
                f"shapes={{{name!r}: (1, 8)}} or, on the command line, --shape {name}=1,8."
            )
    declared = {
        name: [d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in each.shape.dim]
        for name, each in types.items()
    }
    symbols = {d: None for dims in declared.values() for d in dims if isinstance(d, str)}
    lengths = {name: n for name, n in shapes.items() if isinstance(n, Integral)}
    for name, given in shapes.items():
        if name not in (symbols if name in lengths else declared):
            raise DefinitionError(
                f"`shapes` names {name}, which the model does not have. Its inputs are "
                f"{', '.join(declared)}; its open dimensions, {', '.join(symbols) or 'none'}."
            )
        if dims := name not in lengths and declared[name]:
            clash = any(isinstance(d, int) and d != n for d, n in zip(dims, given))
            if clash or len(dims) != len(given):
                raise DefinitionError(f"The model declares {name} as {dims}, not {list(given)}.")
            lengths |= {d: n for d, n in zip(dims, given) if d in symbols and d != "?"}
    for symbol in symbols.keys() - lengths.keys():  # as exporters name a mask's: "past + 1"
        terms = [int(x) if x.isdecimal() else lengths.get(x) for x in re.split(r" *\+ *", symbol)]
        lengths |= {} if None in terms else {symbol: sum(terms)}  # type: ignore[arg-type,dict-item]
    fixed = {name: [lengths.get(d, d) for d in dims] for name, dims in declared.items()}
    fixed |= {name: given for name, given in shapes.items() if np.ndim(given)}
    for name, dims in fixed.items():
        if unfixed := [f"{at} ({d})" for at, d in enumerate(dims) if isinstance(d, str)]:
            example = tuple(1 if isinstance(d, str) else d for d in dims)
            raise DefinitionError(
                f"Dimension {' and '.join(unfixed)} of the input {name} is not fixed. Give it, as "
                f"in shapes={{{name!r}: {example}}} or, on the command line, --shape {name}="
                f"{','.join(map(str, example))}. A list of typical lengths leaves it open."
            )
    return {name: [*map(int, dims)] for name, dims in fixed.items()}
