"""`ax.jit`: a function that stands in for the user's, with a kernel for each kind of call."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from itertools import chain
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend.runtime.arrays import readable
from ..backend.targets.processor import usable_bytes
from ..errors import Error
from ..networks.structure import TENSOR, assign, flatten, is_torch, unflatten
from ..run.options import Options
from .guards import Guards

if TYPE_CHECKING:
    from ..jupyter.widget import Explorer
    from ..networks.tracing.recording import Recording
    from ..run.run import Run
    from .growing import Shapes

DEFAULT_SECONDS = 10.0
_MOST_VARIANTS, _MOST_KEYS = 64, 4096
_MOST_ATTEMPTS = 4  # to open one kind of call, as more of its dimensions are seen to change
_tensor_types: set[type] = {np.ndarray}  # and PyTorch's, once one has come
_GRADIENTS = (
    "{} runs in PyTorch, because gradients are wanted and its kernel gives none. "
    "To use the kernel, call it under torch.no_grad() or torch.inference_mode()."
)


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A drop-in for a PyTorch or NumPy function, or a module, with a kernel searched for it.

    >>> @ax.jit(seconds=20)
    ... def assign(points, centres):
    ...     return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)

    The first call searches, for 10 seconds unless the options say otherwise; they are those of
    `ax.tune`. Later calls and later processes take the result from the kernel cache, and refit it
    to other sizes. A dimension that changes is opened, and no later size needs a build.
    `.run` is the latest `Run`, and `.explore(*args)` shows the search live.
    """
    options = checked_options(options)
    return partial(jit, **options) if function is None else Jitted(function, options)


def checked_options(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("inputs") is not None:
        raise Error("`inputs` is not for ax.jit, which measures with the arguments of its call.")
    Options.checked(options)
    unlimited = options.get("seconds") is None and options.get("trials") is None
    return options | {"seconds": DEFAULT_SECONDS} if unlimited else options


class Jitted:
    def __init__(
        self, function: Callable[..., Any], options: dict[str, Any], also: Shapes | None = None
    ) -> None:
        """PyTorch's compiler knows the open dimensions: it gives shapes that it `also` takes."""
        if not callable(function):
            raise Error(f"ax.jit takes a function or a module, not {type(function).__name__}.")
        update_wrapper(self, function, updated=())
        self._title = getattr(function, "__name__", type(function).__name__).strip("<>")
        self._options = dict(options)
        constants = self._options.pop("constants", None)
        self._function = partial(function, **constants) if constants else function
        self._variants: dict[Any, _Variant] = {}
        self._families: dict[Any, _Family] = {}
        self._also = also
        self._latest: Any = None
        self._lock = threading.RLock()

    @property
    def run(self) -> Run | None:
        """The search that the latest kernel came from. None before the first call."""
        return self._latest and self._latest.run

    def explore(self, *args: Any, **kwargs: Any) -> Explorer:
        """Search for these arguments in the background, and return the explorer.

        If that search has been made, it goes on. A call waits for its end.
        """
        key, _ = _key(args, kwargs)
        return self._traced(key, args, kwargs, self._variants.get(key)).compilation.explore()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A small kernel takes microseconds, so the usual call does as little as it can.
        key, inputs = _key(args, kwargs)
        try:
            variant = self._variants.get(key)
        except TypeError:
            raise Error("An argument is neither a tensor nor a value that can be hashed.") from None
        torch = sys.modules["torch"] if inputs and not isinstance(inputs[0], np.ndarray) else None
        if torch and _is_transformed(torch):
            return self._function(*args, **kwargs)
        wanted = torch and torch.is_grad_enabled()
        if wanted and any([x.requires_grad for x in inputs]):  # noqa: C419
            return self._with_gradients(args, kwargs)
        if not (variant and variant.guards.hold()):
            if not inputs and _is_nested(args, kwargs):
                return self._function(*args, **kwargs)
            variant = self._opened(key, args, kwargs) or self._traced(key, args, kwargs, variant)
        if wanted and variant.wants_gradients():
            return self._with_gradients(args, kwargs)
        if not variant.kernel:
            with self._lock:
                self._latest = variant.compilation
                variant.kernel = variant.kernel or variant.compilation.kernel()
        outputs = variant.kernel([*map(_plain if torch else readable, inputs)])
        return outputs[0] if variant.is_plain else variant.returned(outputs, inputs, (args, kwargs))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        named = getattr(sys.modules.get(self.__module__), getattr(self, "__qualname__", ""), None)
        return self.__qualname__ if named is self else (Jitted, (self._function, self._options))

    def __repr__(self) -> str:
        return f"<ax.jit of {self._title}>"

    def _traced(self, key: Any, args: Any, kwargs: Any, instead_of: _Variant | None) -> _Variant:
        with self._lock:
            if (known := self._variants.get(key)) and known is not instead_of:
                return known  # another thread has just made it
            from ..networks.tracing.recording import record

            progress = self._options.get("progress", True)
            made = record(self._function, args, kwargs, with_effects=True, progress=progress)
            return self._kept(
                key, _Variant(self._function, args, kwargs, made, self._title, self._options)
            )

    def _opened(self, key: Any, args: Any, kwargs: Any) -> _Variant | None:
        """The variant with open sizes that serves this call, if there is one or can be."""
        if self._options.get("path") or self._options.get("target") not in (None, "cpu", "llvm"):
            return None
        from .growing import open_recording

        inputs: list[Any] = []
        kind = flatten((args, kwargs), inputs), *((x.ndim, x.dtype, type(x)) for x in inputs)
        shapes = tuple(tuple(x.shape) for x in inputs)
        with self._lock:
            if len(self._families) > _MOST_VARIANTS:
                self._families.clear()
            family = self._families.setdefault(kind, _Family([self._also] * bool(self._also)))
            if family.variant and not family.variant.guards.hold():
                family.variant, family.checked = None, []
            if not (family.variant and family.variant.takes(shapes)):
                family.seen += [shapes] * (shapes not in family.seen)
                if len(family.seen) < 2 or family.attempts >= _MOST_ATTEMPTS:
                    return None
                family.attempts += 1
                used = len(family.seen) - bool(self._also)
                try:
                    made = open_recording(self._function, args, kwargs, family.seen, used)
                    variant = _Variant(
                        self._function, args, kwargs, made, self._title, self._options
                    )
                    if variant.wants_gradients():
                        return None
                    self._latest = variant.compilation
                    variant.kernel = variant.compilation.kernel()
                except Error:
                    family.attempts = _MOST_ATTEMPTS
                    return None
                family.variant, family.checked = variant, [shapes]
            if not family.is_checked(shapes, trusting=bool(self._also)):
                if not family.variant.passes(inputs):
                    return None
                family.checked.append(shapes)
            return self._kept(key, family.variant)

    def _kept(self, key: Any, variant: _Variant) -> _Variant:
        is_new = variant not in self._variants.values()
        self._variants[key], self._latest = variant, variant.compilation
        while len(self._variants) > _MOST_KEYS or (is_new and self._holds_too_much()):
            del self._variants[next(iter(self._variants))]
        return variant

    def _holds_too_much(self) -> bool:
        held = [variant.bytes for variant in {*self._variants.values()}]
        return len(held) > 1 and (len(held) > _MOST_VARIANTS or sum(held) > usable_bytes())

    def _with_gradients(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        warnings.warn(_GRADIENTS.format(self._title), stacklevel=3)
        return self._function(*args, **kwargs)


@dataclass
class _Family:
    """Calls that differ only in their tensors' shapes."""

    seen: list[Any]
    variant: _Variant | None = None
    checked: list[Shapes] = field(default_factory=list)  # where it gave the function's results
    attempts: int = 0

    def is_checked(self, shapes: Shapes, trusting: bool) -> bool:
        """Python code may branch on any size. PyTorch's compiler has guards against that, so its
        graphs are only checked again at half or twice the sizes."""
        if not trusting:
            return shapes in self.checked
        known = (zip(chain(*each), chain(*shapes)) for each in self.checked)
        return any(all(old <= 2 * new <= 4 * old for old, new in pairs) for pairs in known)


class _Variant:
    """The function for arguments of one structure, with tensors of certain shapes and dtypes."""

    def __init__(
        self, function: Any, args: Any, kwargs: Any, made: Recording, title: str, options: Any
    ) -> None:
        from .compiling import Compilation

        self._recording = made
        self.compilation = Compilation(made, title, options)
        self.guards = Guards(
            [function, *filter(callable, [*args, *kwargs.values()])], made.captured
        )
        self.kernel: Any = None
        self.bytes = 2 * sum(x.nbytes for x in made.parts.weights.values())  # plain, and packed
        self.is_plain = made.results == TENSOR and not (
            made.scalars or made.views or made.overwritten or made.replaced
        )

    def wants_gradients(self) -> bool:
        weights = self.guards.weights
        return any(x.requires_grad for x in weights) and sys.modules["torch"].is_grad_enabled()

    def takes(self, shapes: Shapes) -> bool:
        with suppress(Error):
            return bool(self.kernel.sizes_of(*shapes))
        return False

    def passes(self, inputs: Sequence[Any]) -> bool:
        from .growing import check_at

        with suppress(Exception):  # the function's own error shows when it is traced
            check_at(self.kernel, self._recording, inputs)
            return True
        return False

    def returned(self, outputs: list[Any], inputs: Sequence[Any], arguments: Any) -> Any:
        made = self._recording
        for at in made.scalars:
            outputs[at] = outputs[at][()]
        rest = iter(outputs[made.count :])
        for at in made.overwritten:
            inputs[at][...] = next(rest)
        for at, (source, viewing) in made.views.items():
            outputs[at] = viewing(inputs[source])
        results = unflatten(made.results, iter(outputs))
        if made.replaced:
            assign(arguments, rest)
        return results


def _key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Sequence[Any]]:
    """What tells calls apart, and their tensors."""
    key = tuple([(x.shape, x.dtype) for x in args if type(x) in _tensor_types])
    if len(key) == len(args) and not kwargs:
        return key, args
    inputs: list[Any] = []
    structure = flatten((args, kwargs), inputs)
    kinds = {*map(type, inputs)}
    if all(map(is_torch, inputs)) and not kinds <= _tensor_types:
        _tensor_types.update([sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter])
        if kinds <= _tensor_types:
            return _key(args, kwargs)
    return (structure, *[(x.shape, x.dtype, type(x)) for x in inputs]), inputs


def _plain(tensor: Any) -> Any:
    if tensor.is_cpu and not (tensor.requires_grad or tensor.is_sparse) and tensor.is_contiguous():
        return tensor
    if not tensor.is_cpu or tensor.layout != sys.modules["torch"].strided:
        raise Error(
            f"Inputs must be dense tensors on the CPU, not {tensor.layout} on {tensor.device}."
        )
    return tensor.detach().contiguous()


def _is_transformed(torch: Any) -> bool:
    """Under another tracer, `vmap`, forward gradients or autocast, only PyTorch will do."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_any_autocast_enabled()
        or torch._C._is_tracing()
    )


def _is_nested(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    from ..networks.tracing.ndarrays import stand_ins

    return bool(stand_ins((args, kwargs)))
