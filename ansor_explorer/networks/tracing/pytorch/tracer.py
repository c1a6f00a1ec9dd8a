"""Watching PyTorch's operators as a function runs, below autograd and its composite operators.

An operator on constants just runs, which folds it. One on what came from the inputs is also
lowered, or else decomposed, or else left to PyTorch.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from ....errors import DefinitionError
from ...parts import Slot
from .. import memory
from ..arrays import Array, full
from ..memory import View
from ..trace import IN_PLACE, SHAPE_FROM_DATA, VALUE_NEEDED, Trace
from ..values import Unsupported
from . import elementwise, layers, movement, reductions  # noqa: F401  (they fill the table)
from .decompositions import decomposition, has_fixed_statistics, resizing
from .foreign import Constant, Hole, InPyTorch
from .lowerings import LOWERINGS, Result
from .schemas import draws, has_dynamic_shape, written_by
from .tensors import (
    compact,
    dtype_of,
    is_dense,
    is_ours,
    promoted,
    tensors_in,
    to_numpy,
    view_of,
    viewed,
)

_SHAPED_LIKE = re.compile(r"(empty|zeros|ones|full)_like|new_(empty|empty_strided|zeros|ones|full)")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_EXITS = ("numpy", "tolist", "data_ptr", "__array__", "__dlpack__")
_SPLIT = ' torch.compile(..., backend="ansor") would split the function there instead.'
_NOT_DENSE = "Only dense tensors on the CPU can be compiled."
_CHANGES_STATE = (
    "The function writes to a tensor that is not among its arguments, which a kernel cannot do. "
    "Pass that tensor as an argument, or call .eval() if it is a module's running statistics."
)


@dataclass
class _Storage:
    value: Array | None = None  # None while it does not depend on the inputs
    from_weights: bool = False
    is_captured: bool = False  # it was there before the function ran
    is_copied: bool = False  # a view of it under another dtype is a copy here
    whole: Any = None  # the tensor that it was captured as
    opaque: Slot | None = None  # a tensor of a dtype that only PyTorch has


class TorchTrace(Trace):
    framework, module = "PyTorch", torch
    is_tensor = is_stand_in = staticmethod(torch.is_tensor)

    def __init__(self) -> None:
        super().__init__()
        self._storages: Any = WeakIdKeyDictionary()
        self._weights: dict[tuple[int, View, str], Array] = {}
        self._decomposing: list[Any] = []

    def input(self, given: Any) -> Any:
        """A copy, so that the function's writes in place do not reach the user's tensor."""
        if given.device.type != "cpu" or given.layout != torch.strided or given.is_quantized:
            kind = f"{given.dtype}, {given.layout}, on {given.device}"
            raise DefinitionError(f"Inputs must be dense tensors on the CPU, and one is {kind}.")
        with torch.inference_mode(False):
            tensor = torch.empty(given.shape, dtype=given.dtype).copy_(given.detach())
        array = self.add_input(tensor.shape, dtype_of(tensor))
        self._storages[tensor.untyped_storage()] = _Storage()
        self._bind_given(tensor, self.inputs[-1], array)
        return tensor

    def version(self, tensor: Any) -> object:
        """What changes when the tensor is written."""
        return self._storage(tensor).value

    def view_among(self, tensor: Any, inputs: Sequence[Any]) -> tuple[int, Any] | None:
        for at, each in enumerate(inputs):
            if self._storage(each) is self._storage(tensor):
                return at, (lambda x: x) if tensor is each else partial(viewed, view_of(tensor))
        return None

    def output(self, tensor: Any) -> Slot:
        if self._is_traced(tensor) and tensor.numel():
            return self._slot(tensor)
        result = (tensor.shape, dtype_of(tensor))
        return self.add_foreign("", Constant(tensor.detach().clone()), (), [result])[0][0]

    @staticmethod
    def to_numpy(tensor: Any) -> np.ndarray:
        return to_numpy(tensor).copy()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Libraries leave out their checks of values where they see that they are compiled."""
        flag, state = torch.compiler._is_compiling_flag, torch.get_rng_state()
        torch.compiler._is_compiling_flag = True
        try:
            with torch.inference_mode(False), torch.no_grad(), _Exits(self), _Operators(self):
                yield
        finally:
            torch.compiler._is_compiling_flag = flag
            torch.set_rng_state(state)

    def apply(self, operator: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name, tags = operator.overloadpacket.__name__, operator.tags
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE):
            with _Operators(self):
                return operator._op_dk(_COMPOSITE, *args, **options)
        tensors = tensors_in((args, options))
        if name == "lift_fresh":
            self._storages.setdefault(args[0].untyped_storage(), _Storage())
        storages, written = [*map(self._storage, tensors)], written_by(operator, args, options)
        if torch.Tag.inplace_view in tags:
            if name == "set_":
                raise self.refusal(IN_PLACE)
            if storages[0].opaque:
                return self._rearranged(operator, args, options, storages[0].opaque)
            return operator(*args, **options)
        if name == "native_batch_norm" and args[5] and args[3] is not None:
            raise self.refusal(_CHANGES_STATE)
        if any(self._storage(each).is_captured for each in written):
            raise self.refusal(_CHANGES_STATE)
        is_random = torch.Tag.nondeterministic_seeded in tags and draws(operator, args, options)
        if _SHAPED_LIKE.fullmatch(name):
            return self._folded(operator, args, options, [])
        varies = any(each.value or each.opaque for each in storages)
        if not (is_random or varies or any(map(self._is_part_of_weight, tensors))):
            result = self._folded(operator, args, options, storages)
            if name == "arange" and self.builder.flow.opens and result.numel():
                self._storage(result).value = self._array(result)  # what it picks is no weight
            return result
        self.is_random |= is_random
        return self._traced(operator, args, options, written, is_random)

    def _rearranged(self, operator: Any, args: Any, options: Any, slot: Slot) -> Any:
        """Such as `squeeze_`, on a tensor that only PyTorch can hold."""
        function = InPyTorch(str(operator), (Hole(0), *args[1:]), options)
        result = operator(*args, **options)
        [(slot, _)] = self.add_foreign("view", function, [slot], [(result.shape, dtype_of(result))])
        self._storage(result).opaque = slot
        return result

    def _folded(self, operator: Any, args: Any, options: Any, sources: list[_Storage]) -> Any:
        result = operator(*args, **options)
        for tensor in tensors_in(result):
            storage = self._storages.setdefault(tensor.untyped_storage(), _Storage())
            storage.from_weights |= any(each.from_weights for each in sources)
        return result.zero_() if "empty" in operator.__name__ else result

    def _traced(
        self, operator: Any, args: Any, options: Any, written: list, is_random: bool
    ) -> Any:
        name, tensors = operator.overloadpacket.__name__, tensors_in((args, options))
        if has_dynamic_shape(operator, args, self._is_traced):
            raise self.refusal(SHAPE_FROM_DATA.format(how=name) + _SPLIT)
        # What is written is cloned, because constants and decompositions need the old values.
        old = {id(each): self._cloned(each) for each in written}
        result = operator(*args, **options)
        if any(each.layout != torch.strided or each.is_quantized for each in tensors_in(result)):
            raise self.refusal(_NOT_DENSE)
        args, options = tree_map_only(torch.Tensor, lambda t: old.get(id(t), t), (args, options))
        if any(isinstance(leaf, int | float | complex) for leaf in tree_leaves(result)):
            raise self.refusal(VALUE_NEEDED.format(how="such as `if x:` or `x.item()`") + _SPLIT)
        returned = [each for each in tensors_in(result) if not any(each is w for w in written)]
        if returned and all(each.untyped_storage() in self._storages for each in returned):
            if all(t.dtype == tensors[0].dtype and is_ours(t) for t in returned):
                return result  # views
            self._storage(tensors[0]).is_copied = True
            result = tree_map_only(torch.Tensor, torch.clone, result)
            returned = tensors_in(result)
            self._storages.update({t.untyped_storage(): _Storage(is_copied=True) for t in returned})
        elif not all(map(is_dense, returned)):
            result = tree_map_only(torch.Tensor, compact, result)
            returned = tensors_in(result)
        results = [*written, *returned]
        if not any(each.numel() for each in results):
            return result
        if not self._decomposing and name not in ("clone", "copy_"):
            self.note(name)
        found: list[Array | None] = [None] * len(results)
        if not is_random and all(map(is_ours, [*tensors, *results])):
            found = self._lowered(operator, args, options, results) or found
            if not any(found):
                found = self._decomposed(operator, args, options, results, len(written)) or found
        slots: list[Any] = [None] * len(results)
        if any(array is None and each.numel() for array, each in zip(found, results)):
            if self._decomposing and not any(found):
                raise Unsupported
            slots, theirs = zip(*self._left_to_pytorch(operator, args, options, results))  # type: ignore[assignment]
            found = [ours or other for ours, other in zip(found, theirs)]
        self.builder.operator = _label(name)
        for at, (tensor, slot, array) in enumerate(zip(results, slots, found)):
            self._storages.setdefault(tensor.untyped_storage(), _Storage())
            if array and at < len(written):
                self._write(tensor, array)
            elif array:
                self._bind_given(tensor, slot, array)
        return result

    def _lowered(
        self, operator: Any, args: Any, options: Any, results: list
    ) -> list[Array | None] | None:
        name = re.sub(r"(?<!_)_$", "", operator.overloadpacket.__name__)
        overload = re.sub(r"_?out$", "", operator._overloadname) or "default"
        lowering = LOWERINGS.get(f"{name}.{overload}") or LOWERINGS.get(name) or resizing(operator)
        if not lowering or operator.namespace != "aten" or has_fixed_statistics(operator, args):
            return None
        if name != "cat" and not all(each.numel() for each in tensors_in(args)):
            return None
        outs = {each.name for each in operator._schema.arguments if each.is_out}
        options = {key: value for key, value in options.items() if key not in outs}
        out = Result(tuple(results[0].shape), dtype_of(results[0]), promoted(args))
        self.builder.operator = _label(name)
        given, named = tree_map_only(torch.Tensor, self._array, (args, options))
        try:
            _signature(lowering).bind(self.builder, out, *given, **named)
        except TypeError:  # another overload
            return None
        try:
            made = lowering(self.builder, out, *given, **named)
        except Unsupported:
            return None
        made = made if isinstance(made, tuple) else (made,)
        return [_fitted(array, tensor) for array, tensor in zip(made, results)]

    def _decomposed(
        self, operator: Any, args: Any, options: Any, results: list, written: int
    ) -> list[Array | None] | None:
        """Nothing if any of its parts would be left to PyTorch."""
        if not (function := decomposition(operator, args)) or operator in self._decomposing:
            return None
        self._decomposing.append(operator)
        args, options = (
            tree_map_only(torch.Tensor, self._cloned, (args, options))
            if written
            else (args, options)
        )
        try:
            with _Operators(self):
                made = tensors_in(function(*args, **options))
            if [each.shape for each in made] != [each.shape for each in results]:
                return None
            return [_fitted(self._array(ours), theirs) for ours, theirs in zip(made, results)]
        except Exception:  # PyTorch's decompositions are written for its tracers, and may refuse
            return None
        finally:
            self._decomposing.pop()

    def _left_to_pytorch(
        self, operator: Any, args: Any, options: Any, results: list
    ) -> list[tuple[Slot, Array]]:
        operands: list[Slot] = []

        def hole(tensor: Any) -> Any:
            if not (self._is_traced(tensor) and tensor.numel()):
                return tensor.detach() if self._storage(tensor).is_captured else tensor.clone()
            operands.append(self._slot(tensor))
            return Hole(len(operands) - 1)

        function = InPyTorch(str(operator), *tree_map_only(torch.Tensor, hole, (args, options)))
        name = operator.overloadpacket.__name__.strip("_")
        return self.add_foreign(name, function, operands, [(t.shape, dtype_of(t)) for t in results])

    def _storage(self, tensor: Any) -> _Storage:
        if tensor.layout != torch.strided or tensor.device.type != "cpu" or tensor.is_quantized:
            raise self.refusal(_NOT_DENSE)
        if (key := tensor.untyped_storage()) not in self._storages:
            there = tensor.numel() > 0
            self._storages[key] = _Storage(from_weights=there, is_captured=there, whole=tensor)
            self.captured += [tensor] * there
        return self._storages[key]

    def _is_traced(self, tensor: Any) -> bool:
        return bool(self._storage(tensor).value or self._storage(tensor).opaque)

    def _is_part_of_weight(self, tensor: Any) -> bool:
        """In a probe, as of a table of positions. Which part may depend on the sizes."""
        storage, view = self._storage(tensor), view_of(tensor)
        if not (self.builder.flow.opens and storage.is_captured and storage.whole.is_contiguous()):
            return False
        distinct = prod(n for n, stride in zip(view.shape, view.strides) if stride)
        return 0 < distinct < storage.whole.numel()

    def _array(self, tensor: Any) -> Array:
        storage, view = self._storage(tensor), view_of(tensor)
        if not tensor.numel():
            return full(view.shape, 0, dtype_of(tensor))
        if storage.value:
            return memory.read(storage.value, view)
        if self._is_part_of_weight(tensor):
            start = view.offset - storage.whole.storage_offset()
            return memory.read(self._array(storage.whole), view._replace(offset=start))
        if not storage.from_weights:
            return self.builder.constant(to_numpy(tensor))
        if not storage.is_captured:
            return self.builder.weight(to_numpy(tensor.clone()))
        if (key := (id(storage), view, dtype_of(tensor))) not in self._weights:
            self._weights[key] = self.builder.weight(to_numpy(tensor))
        return self._weights[key]

    def _slot(self, tensor: Any) -> Slot:
        return self._storage(tensor).opaque or self.slot(self._array(tensor))

    def _cloned(self, tensor: Any) -> Any:
        """The tensor as it is now, for less than the cost of a node."""
        clone, storage = tensor.clone(), self._storage(tensor)
        value = storage.value and memory.filled(view_of(clone), self._array(tensor))
        self._storages[clone.untyped_storage()] = _Storage(
            value, storage.from_weights, opaque=storage.opaque
        )
        return clone

    def _bind_given(self, tensor: Any, slot: Any, array: Array) -> None:
        storage = self._storage(tensor)
        if tensor.numel() and is_ours(tensor):
            storage.value = self.builder.held(memory.filled(view_of(tensor), array))
        elif tensor.numel():
            storage.opaque = slot

    def _write(self, tensor: Any, array: Array) -> None:
        storage, view = self._storage(tensor), view_of(tensor)
        size = tensor.untyped_storage().nbytes() // tensor.element_size()
        try:
            if storage.is_copied or not is_ours(tensor):
                raise Unsupported
            if view.covers(size):
                storage.value = self.builder.held(memory.filled(view, array))
            else:
                before = storage.value or self._array(tensor.as_strided([size], [1], 0))
                storage.value = self.builder.held(memory.written(before, view, array))
        except Unsupported:
            raise self.refusal(IN_PLACE) from None


class _Operators(TorchDispatchMode):
    def __init__(self, trace: TorchTrace) -> None:
        super().__init__()
        self._trace = trace

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or PyTorch would import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._trace.apply(func, args, kwargs or {})


class _Exits(TorchFunctionMode):
    """The ways out of PyTorch that are no operators. What took one would pass for a constant."""

    def __init__(self, trace: TorchTrace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _EXITS and self._trace._is_traced(args[0]):
            raise self._trace.refusal(VALUE_NEEDED.format(how=f"`{name}`") + _SPLIT)
        if name == "one_hot" and (classes := [*args[1:], *kwargs.values(), -1][0]) > 0:
            return (args[0][..., None] == torch.arange(classes)).long()  # its own checks the values
        return func(*args, **kwargs)


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _fitted(array: Array | None, tensor: Any) -> Array | None:
    if not (array and tensor.numel()):
        return None
    array = array.to(dtype_of(tensor))
    return (
        array.reshaped(tensor.shape)
        if array.size == tensor.numel()
        else array.broadcast(tensor.shape)
    )


def _label(name: str) -> str:
    return re.sub(r"native_|_with_indices|scaled_dot_product_flash_|_for_cpu", "", name).strip("_")
