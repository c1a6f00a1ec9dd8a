"""The steps of a traced function that PyTorch itself runs. They can be pickled."""

from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .schemas import written_by
from .tensors import compact, tensors_in


@dataclass(frozen=True)
class Hole:
    position: int


@dataclass(frozen=True, eq=False)
class InPyTorch:
    """An operator, with holes among its arguments. It returns what it writes, then the rest."""

    operator: str
    args: Any
    options: Any

    def __call__(self, *operands: Any) -> list[Any]:
        operator, given = _named(self.operator), (self.args, self.options)
        args, options = tree_map_only(Hole, lambda hole: operands[hole.position], given)
        written = {id(each): each.clone() for each in written_by(operator, args, options)}
        if written:
            args, options = tree_map_only(
                torch.Tensor, lambda t: written.get(id(t), t), (args, options)
            )
        made = [*written.values()]
        made += [t for t in tensors_in(operator(*args, **options)) if not any(t is w for w in made)]
        copies = operator.is_view  # of memory that is ours to use again
        return [compact(t) if copies else t.contiguous() for t in made]


@dataclass(frozen=True, eq=False)
class Constant:
    tensor: Any

    def __call__(self) -> list[Any]:
        return [compact(self.tensor)]


@cache
def _named(operator: str) -> Any:
    return attrgetter(operator)(torch.ops)
