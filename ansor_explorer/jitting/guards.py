"""What a trace took for constant, and whether it still is."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

_ABSENT = object()


class Guards:
    """The weights that the function read, the names that it uses, and its modules' attributes."""

    def __init__(self, roots: Sequence[Any], captured: Sequence[Any]) -> None:
        self.weights = list(captured)
        self._versions = [(t, t._version, t.data_ptr()) for t in captured if not t.is_inference()]
        self._bindings: list[tuple[Callable[[], Any], Any]] = []
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []  # NumPy counts no writes
        self._seen: set[int] = set()
        for root in roots:
            self._watch(root, None)

    def hold(self) -> bool:
        for tensor, version, address in self._versions:
            if tensor._version != version or tensor.data_ptr() != address:
                return False
        for current, value in self._bindings:
            if (now := current()) is not value and not (
                type(now) is type(value) in (int, float, str) and now == value
            ):
                return False
        return not self._arrays or all(
            np.array_equal(a, b, equal_nan=True) for a, b in self._arrays
        )

    def _watch(self, value: Any, home: Any) -> None:
        """`home` is the globals of the user's function: libraries' own are left alone."""
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, np.ndarray) and (
            value.dtype.kind in "biuf" or value.dtype.name == "bfloat16"
        ):
            self._arrays.append((value, value.copy()))
        elif isinstance(value, partial):
            for part in value.func, *value.args, *value.keywords.values():
                self._watch(part, home)
        elif isinstance(value, MethodType):
            self._watch(value.__self__, home)
            self._watch(value.__func__, home)
            for name in (
                _names(value.__func__.__code__) if isinstance(value.__func__, FunctionType) else ()
            ):
                self._bind(getattr(value.__self__, "__dict__", {}), name, home)
        elif isinstance(value, FunctionType) and (home is None or value.__globals__ is home):
            for name in _names(value.__code__):
                self._bind(value.__globals__, name, value.__globals__)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    self._bindings.append(
                        (partial(getattr, cell, "cell_contents"), cell.cell_contents)
                    )
                    self._watch(cell.cell_contents, value.__globals__)
            for default in value.__defaults__ or ():
                self._watch(default, value.__globals__)
        elif "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module):
            self._bind(vars(value), "training", home)
            for members in value._parameters, value._buffers, value._modules:
                for name in members:
                    self._bind(members, name, home)

    def _bind(self, names: Any, name: str, home: Any) -> None:
        if (value := names.get(name, _ABSENT)) is not _ABSENT and not isinstance(value, type(sys)):
            self._bindings.append((partial(names.get, name), value))
            self._watch(value, home)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
