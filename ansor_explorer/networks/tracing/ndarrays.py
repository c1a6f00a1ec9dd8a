"""Watching NumPy's functions as a function runs, through arrays that stand in for its arguments."""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from ...errors import DefinitionError
from ...ir.numeric import DTYPES
from ..parts import Slot
from ..structure import Structure, flatten, unflatten
from . import memory
from .arrays import Array
from .memory import View
from .numpy_functions import ABOUT_SHAPES, FROM_DATA, METHODS, MUTATING, lowering_of
from .operators import masked_put
from .trace import IN_PLACE, SHAPE_FROM_DATA, VALUE_NEEDED, Trace
from .values import Unsupported

_MAKERS = ("empty", "zeros", "ones", "full")
_CONVERTERS = ("asarray", "asanyarray", "ascontiguousarray")


@dataclass
class _Storage:
    memory: np.ndarray
    value: Array | None  # None while it does not depend on the inputs


class StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """An array or a scalar, with how it was computed."""

    def __init__(self, trace: "NumpyTrace", real: Any, storage: _Storage) -> None:
        self._trace, self._real, self._storage = trace, real, storage

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self._trace.apply(function, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self._trace.apply(function, args, options)

    def __getitem__(self, key: Any) -> Any:
        return self._trace.apply(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        self._trace.assign(self, key, value)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes"):
            return getattr(self._real, name)
        if name in ("T", "mT", "real", "imag"):
            return self._trace.apply(getattr, (self, name), {})
        if name in METHODS:
            return lambda *args, **options: METHODS[name](self, *args, **options)
        if name.startswith("_") or not hasattr(self._real, name):
            raise AttributeError(f"An array has no attribute {name!r}.")
        return self._leave(f"`.{name}`")

    def __len__(self) -> int:
        return len(self._real)

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self._leave("into a plain array, or a library other than NumPy")

    def __bool__(self) -> Any:
        return bool(self._leave("such as `if x:` or `float(x)`"))

    def __float__(self) -> Any:
        return float(self._leave("such as `if x:` or `float(x)`"))

    def __index__(self) -> Any:
        return int(self._leave("as a whole number, or to index a plain array"))

    def __repr__(self) -> str:
        return repr(self._real)

    def _leave(self, how: str) -> Any:
        if self._storage.value:
            raise self._trace.refusal(VALUE_NEEDED.format(how=how))
        return self._real


class NumpyTrace(Trace):
    framework, module = "NumPy", np

    @staticmethod
    def is_tensor(value: Any) -> bool:
        return isinstance(value, StandIn | np.ndarray | np.generic)

    @staticmethod
    def is_stand_in(value: Any) -> bool:
        return isinstance(value, StandIn)

    def input(self, given: np.ndarray) -> StandIn:
        if str(given.dtype) not in DTYPES or isinstance(given, np.ma.MaskedArray | np.matrix):
            kind = f"{type(given).__name__} of {given.dtype}"
            raise DefinitionError(
                f"An input is a {kind}. Arrays of these work: {', '.join(DTYPES)}."
            )
        real, array = np.array(given, order="C"), self.add_input(given.shape, str(given.dtype))
        return StandIn(self, real, _Storage(real, array if real.size else None))

    def version(self, tensor: StandIn) -> object:
        return tensor._storage.value

    def output(self, tensor: Any) -> Slot:
        if _is_traced(tensor):
            return self.slot(self._array(tensor))
        real = self.to_numpy(tensor)
        return self.add_foreign("", partial(_copies, real), (), [(real.shape, str(real.dtype))])[0][
            0
        ]

    @staticmethod
    def to_numpy(tensor: Any) -> np.ndarray:
        return np.array(_real(tensor), order="C")

    @staticmethod
    def is_scalar(tensor: Any) -> bool:
        return isinstance(_real(tensor), np.generic)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with np.errstate(all="ignore"):
            yield

    def watched(self, function: Any) -> Any:
        """With a NumPy of its own, whose new arrays can take traced values."""
        if not isinstance(function, FunctionType) or function.__module__.startswith("numpy"):
            return function
        names = dict(function.__globals__)
        own = _Numpy(self)

        def rebuilt(plain: FunctionType) -> FunctionType:
            made = FunctionType(
                plain.__code__, names, plain.__name__, plain.__defaults__, plain.__closure__
            )
            made.__kwdefaults__ = plain.__kwdefaults__
            return made

        for name, value in function.__globals__.items():
            if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
                names[name] = rebuilt(value)
            elif value is np:
                names[name] = own
        return rebuilt(function)

    def apply(self, function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        name = getattr(getattr(function, "__self__", None), "__name__", None) or function.__name__
        if (out := options.pop("out", None)) is not None:
            [target] = out if isinstance(out, tuple) else [out]
            if not isinstance(target, StandIn) or "where" in options:
                raise self.refusal(IN_PLACE)
            target[...] = self.apply(function, args, options)
            return target
        if name in MUTATING or function.__name__ == "at":
            raise self.refusal(IN_PLACE)
        given: list[Any] = []
        call = flatten((tuple(args), options), given, NumpyTrace.is_stand_in)
        traced = [each for each in given if _is_traced(each)] * (name not in ABOUT_SHAPES)
        keys = stand_ins(args[1]) if function is operator.getitem else []
        masks = any(key.dtype == bool and _is_traced(key) for key in keys)
        if traced and (masks or name in FROM_DATA or (name == "where" and len(args) == 1)):
            raise self.refusal(SHAPE_FROM_DATA.format(how="a mask as an index" if masks else name))
        result = _called(function, call, *map(_real, given))
        made: list[Any] = []
        shape = flatten(result, made, self.is_tensor)
        if traced and not made:
            raise self.refusal(VALUE_NEEDED.format(how=f"with {name}"))
        if (views := [self._viewed(each, given) for each in made]) and all(
            v is not None or not x.size for v, x in zip(views, made)
        ):
            return unflatten(
                shape, (self.stand_in(x) if v is None else v for v, x in zip(views, made))
            )
        arrays: Sequence[Array | None] = [None] * len(made)
        if traced and any(each.size for each in made):
            if any(str(each.dtype) not in DTYPES for each in made):
                raise self.refusal(f"{name} gives {made[0].dtype}, which no kernel can take.")
            self.note(name)
            self.builder.operator = name
            arrays = self._lowered(function, call, given, made) or self._left_to_numpy(
                name, function, call, given, made
            )
        return unflatten(shape, map(self.stand_in, made, arrays))

    def assign(self, target: StandIn, key: Any, value: Any) -> None:
        storage, source = target._storage, self._array(value).to(str(target.dtype))
        if not (_is_traced(value) or storage.value or any(map(_is_traced, stand_ins(key)))):
            target._real[_reals(key)] = _real(value)
            return
        self.builder.operator, whole = "assign", storage.memory
        if isinstance(key, StandIn | np.ndarray) and key.dtype == bool and source.size == 1:
            region, source = target._real, masked_put(self._array(target), self._array(key), source)
        else:
            parts = key if isinstance(key, tuple) else (key,)
            plain = _reals(parts) + (...,) * all(each is not ... for each in parts)
            region = target._real[plain] if not any(map(_is_traced, stand_ins(key))) else None
        if region is not None and not region.size:
            return
        try:
            if region is None or not np.may_share_memory(region, whole):
                raise Unsupported
            view, source = (
                _view(region, whole),
                source.reshaped(source.shape[max(0, source.rank - region.ndim) :]),
            )
            before = storage.value or self.builder.constant(whole.ravel("K").copy())
            after = (
                memory.filled(view, source)
                if view.covers(whole.size)
                else memory.written(before, view, source)
            )
        except Unsupported:
            raise self.refusal(IN_PLACE) from None
        storage.value = self.builder.held(after)
        target._real[_reals(key)] = _real(value)

    def stand_in(self, real: Any, array: Array | None = None) -> StandIn:
        if isinstance(real, np.ndarray) and not _view(real, real).covers(real.size):
            real = real.copy()
        whole = np.asarray(real)
        value = array and self.builder.held(memory.filled(_view(whole, whole), array))
        return StandIn(self, real, _Storage(whole, value if whole.size else None))

    def _viewed(self, real: Any, given: list[StandIn]) -> StandIn | None:
        for each in given if isinstance(real, np.ndarray) else ():
            if real.dtype == each.dtype and np.may_share_memory(real, each._storage.memory):
                return StandIn(self, real, each._storage)
        return None

    def _array(self, tensor: Any) -> Array:
        if _is_traced(tensor):
            whole = tensor._storage.memory
            real = whole if self.is_scalar(tensor) else tensor._real
            return memory.read(tensor._storage.value, _view(real, whole))
        if not (real := np.asarray(_real(tensor))).size or str(real.dtype) not in DTYPES:
            raise Unsupported
        return self.builder.constant(real)

    def _lowered(
        self, function: Any, call: Structure, given: list[Any], made: list[Any]
    ) -> list[Array] | None:
        args, options = unflatten(call, iter(given))
        lowering = lowering_of(function)
        try:
            if not lowering or len(made) > 1:
                return None
            inspect.signature(lowering).bind(None, None, *args, **options)
        except TypeError:
            return None
        try:
            array = lowering(_Operands(self), made[0], *args, **options).to(str(made[0].dtype))
        except Unsupported:
            return None
        return [
            array.reshaped(made[0].shape)
            if array.size == made[0].size
            else array.broadcast(made[0].shape)
        ]

    def _left_to_numpy(
        self, name: str, function: Any, call: Structure, given: list[Any], made: list[Any]
    ) -> list[Array]:
        operands = [self.output(each) for each in given]
        results = [(each.shape, str(each.dtype)) for each in made]
        return [
            a
            for _, a in self.add_foreign(
                name, partial(_in_numpy, function, call), operands, results
            )
        ]


class _Operands:
    """What a lowering needs of the trace."""

    def __init__(self, trace: NumpyTrace) -> None:
        self.builder, self.array, self.real = trace.builder, trace._array, _real


class _Numpy:
    def __init__(self, trace: NumpyTrace) -> None:
        self._trace = trace

    def __getattr__(self, name: str) -> Any:
        function = getattr(np, name)
        if name == "random":
            raise self._trace.refusal(
                "Random numbers would be drawn once. Pass them as an argument."
            )
        if name in _MAKERS:
            making = np.zeros if name == "empty" else function
            return lambda *args, **options: self._trace.stand_in(making(*args, **options))
        if name in (*_CONVERTERS, "array"):
            return partial(_converted, function)
        return function


def _converted(function: Any, given: Any, dtype: Any = None, **options: Any) -> Any:
    if not stand_ins(given):
        return function(given, dtype, **options)
    if not isinstance(given, StandIn):
        given = np.stack([_converted(np.asarray, each) for each in given])
    same = function is not np.array and given.dtype == (given.dtype if dtype is None else dtype)
    return given if same else given.astype(given.dtype if dtype is None else dtype)


def _called(function: Callable[..., Any], call: Structure, *operands: Any) -> Any:
    args, options = unflatten(call, iter(operands))
    return function(*args, **options)


def _in_numpy(function: Callable[..., Any], call: Structure, *operands: Any) -> list[np.ndarray]:
    made: list[Any] = []
    flatten(_called(function, call, *operands), made, NumpyTrace.is_tensor)
    return _copies(*made)


def _copies(*arrays: Any) -> list[np.ndarray]:
    return [np.array(each, order="C") for each in arrays]


def stand_ins(nested: Any) -> list[StandIn]:
    found: list[StandIn] = []
    flatten(nested, found, NumpyTrace.is_stand_in)
    return found


def _reals(nested: Any) -> Any:
    found: list[StandIn] = []
    return unflatten(flatten(nested, found, NumpyTrace.is_stand_in), map(_real, found))


def _is_traced(value: Any) -> bool:
    return isinstance(value, StandIn) and bool(value._storage.value and value.size)


def _real(value: Any) -> Any:
    return value._real if isinstance(value, StandIn) else value


def _view(array: np.ndarray, whole: np.ndarray) -> View:
    offset = array.__array_interface__["data"][0] - whole.__array_interface__["data"][0]
    return View(
        array.shape, tuple(n // array.itemsize for n in array.strides), offset // array.itemsize
    )
