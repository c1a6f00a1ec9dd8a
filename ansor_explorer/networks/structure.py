"""The tensors in nested arguments and results, and the structure around them."""

import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..errors import DefinitionError

TENSOR = "tensor"
_DEEPEST = 24


class Nested(NamedTuple):
    kind: Any
    keys: tuple[Any, ...] | None  # of a mapping, or an object's attributes
    children: tuple[Any, ...]


class Fixed(NamedTuple):
    """Anything else. The type tells 1 from 1.0 and True."""

    kind: type
    value: Any


Structure = Any  # TENSOR, a `Nested` or a `Fixed`. It can be hashed if the fixed values can.


def is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def flatten(
    value: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] = is_tensor, depth: int = 0
) -> Structure:
    """Its tensors are added to `leaves`, in the order of sequences, mappings and attributes."""
    if is_leaf(value):
        leaves.append(value)
        return TENSOR
    if (parts := _parts(value)) is None:
        return Fixed(type(value), value)
    if depth > _DEEPEST:
        raise DefinitionError(f"A {type(value).__name__} nests too deeply to look for tensors in.")
    keys = None if isinstance(parts, tuple | list) else tuple(parts)
    items = parts if keys is None else parts.values()
    return Nested(type(value), keys, tuple(flatten(x, leaves, is_leaf, depth + 1) for x in items))


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure == TENSOR:
        return next(leaves)
    if isinstance(structure, Fixed):
        return structure.value
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    named = dict(zip(keys, items))
    if issubclass(kind, Mapping):
        return kind(**named) if hasattr(kind, "__dataclass_fields__") else kind(named)
    made: Any = object.__new__(kind)
    vars(made).update(named)
    return made


def assign(value: Any, leaves: Iterator[Any]) -> Any:
    """Put other tensors into the containers and objects themselves, as a function would."""
    if is_tensor(value):
        return next(leaves)
    parts = _parts(value)
    for key in () if parts is None else parts if isinstance(parts, Mapping) else range(len(parts)):
        new = assign(parts[key], leaves)
        if isinstance(parts, MutableMapping | MutableSequence):
            parts[key] = new
    return value


def paths(structure: Structure, path: str = "") -> Iterator[str]:
    """A name for each tensor, such as `cache_layers_0_keys`."""
    if structure == TENSOR:
        yield path
    elif isinstance(structure, Nested):
        for key, child in zip(structure.keys or range(len(structure.children)), structure.children):
            yield from paths(child, f"{path}_{key}" if path else str(key))


def _parts(value: Any) -> Any:
    """A module is callable, and so stays whole: its tensors are weights."""
    if isinstance(value, tuple | list | Mapping):
        return value
    whole = callable(value) or isinstance(value, Enum | ModuleType | int | float | str)
    return None if whole else getattr(value, "__dict__", None) or None
