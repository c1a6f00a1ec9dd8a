"""Questions about PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from ....ir.numeric import DTYPES
from ..memory import View


def to_numpy(tensor: Any) -> np.ndarray:
    """Without a copy where NumPy has the dtype."""
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().resolve_neg().view(torch.int16).numpy(force=True).view("bfloat16")
    if not hasattr(np, dtype_of(tensor)):
        tensor = tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)
    return tensor.numpy(force=True)


def from_numpy(array: np.ndarray) -> Any:
    if array.dtype == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def tensors_in(nested: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def promoted(args: Sequence[Any]) -> str:
    pair = [each for each in args[:2] if isinstance(each, torch.Tensor | int | float)]
    return _name_of(torch.result_type(pair[0], pair[-1])) if pair else ""


def view_of(tensor: Any) -> View:
    return View(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def viewed(view: View, tensor: Any) -> Any:
    dense = tensor.contiguous()
    return dense.as_strided(view.shape, view.strides, view.offset + dense.storage_offset())


def is_dense(tensor: Any) -> bool:
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    return not tensor.numel() or view_of(tensor).covers(size)


def compact(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


def is_ours(tensor: Any) -> bool:
    return dtype_of(tensor) in DTYPES and not tensor.is_neg()


def dtype_of(tensor: Any) -> str:
    return _name_of(tensor.dtype)


def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
