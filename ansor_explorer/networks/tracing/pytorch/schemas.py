"""What an operator's schema and tags say about one call of it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .tensors import tensors_in


def _by_name(operator: Any, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((each.name for each in operator._schema.arguments), args)) | options


def written_by(operator: Any, args: Sequence[Any], options: dict[str, Any]) -> list[Any]:
    if not operator._schema.is_mutable:
        return []
    given = _by_name(operator, args, options)
    return tensors_in(
        [given.get(each.name) for each in operator._schema.arguments if each.is_write]
    )


def draws(operator: Any, args: Sequence[Any], options: dict[str, Any]) -> bool:
    """Attention, for one, is marked as random for a dropout that it seldom has."""
    given = _by_name(operator, args, options)
    switches = [
        a for a in operator._schema.arguments if a.name in ("dropout_p", "train", "training")
    ]
    return all(given.get(each.name, each.default_value) for each in switches)


def has_dynamic_shape(operator: Any, args: Sequence[Any], is_traced: Callable[[Any], bool]) -> bool:
    if operator is torch.ops.aten.index.Tensor:
        return any(
            t.dtype in (torch.bool, torch.uint8) and is_traced(t) for t in tensors_in(args[1])
        )
    return torch.Tag.dynamic_output_shape in operator.tags
