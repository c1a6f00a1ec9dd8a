"""An operator of the catalogue, and an entry: that operator at one shape."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple, ParamSpec, get_args, get_type_hints

from ..errors import DefinitionError
from .libraries import Library

Tensors = list[Any]
Float = Literal["float32", "float16", "float64"]
Layout = Literal["nhwc", "nchw"]
Argument = int | bool | str


class _LazyTE:
    """Stands for `tvm.te`, which takes seconds to import, until a definition is built."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module("tvm.te"), name)


te = _LazyTE()


class Parameter(NamedTuple):
    name: str
    default: Argument | None  # None if it must be given
    choices: tuple[Argument, ...]  # empty for a whole number

    def checked(self, operator: str, value: Any) -> Argument:
        if self.choices:
            if value in self.choices:
                return self.choices[self.choices.index(value)]
            expected = " or ".join(map(_text, self.choices))
        else:
            least = 0 if self.name == "padding" else 1
            if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
                return int(value)
            expected = f"a whole number, {least} or more"
        raise DefinitionError(f"{self.name} of {operator} must be {expected}, not {value!r}.")


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    summary: str
    parameters: tuple[Parameter, ...]
    shapes: Mapping[str, tuple[int, ...]]  # the leading arguments of each preset
    paper_name: str  # "C2D", "GMM", ...; empty if Ansor's paper does not have it
    weights: tuple[str, ...]
    build: Callable[..., Tensors]
    library: Callable[..., Library | None] | None

    @property
    def usage(self) -> str:
        """The signature as it is written in a text: `matmul:m,n,k,dtype=float32`."""
        parts = (
            p.name if p.default is None else f"{p.name}={_text(p.default)}" for p in self.parameters
        )
        return f"{self.name}:{','.join(parts)}"

    @property
    def presets(self) -> dict[str, str]:
        """The text of each preset, by its label."""
        return {label: self.entry(*shape).text for label, shape in self.shapes.items()}

    def entry(self, /, *args: Any, **named: Any) -> Entry:
        try:
            bound = inspect.signature(self.build).bind(*args, **named)
        except TypeError as error:
            raise DefinitionError(f"{self.name}: {error}. It is written {self.usage}") from None
        bound.apply_defaults()
        values = (p.checked(self.name, bound.arguments[p.name]) for p in self.parameters)
        return Entry(self.name, tuple(values))


OPERATORS: dict[str, Operator] = {}


@dataclass(frozen=True, repr=False)
class Entry:
    """A workload from the catalogue."""

    name: str
    _values: tuple[Argument, ...]

    @property
    def arguments(self) -> dict[str, Argument]:
        return {p.name: value for p, value in zip(self._operator.parameters, self._values)}

    @property
    def text(self) -> str:
        """How the command line writes it. This is also the name of its task."""
        parts = [
            _text(value) if p.default is None else f"{p.name}={_text(value)}"
            for p, value in zip(self._operator.parameters, self._values)
            if value != p.default
        ]
        return f"{self.name}:{','.join(parts)}"

    @property
    def weights(self) -> tuple[str, ...]:
        """The inputs that a trained model would fix, and so the candidates for `constants`."""
        return tuple(w for w in self._operator.weights if self.arguments.get(w, True))

    def tensors(self) -> Tensors:
        """The definition as TE tensors: the inputs, then the output."""
        return self._operator.build(**self.arguments)

    def _library(self) -> Library | None:
        library = self._operator.library
        return library(**self.arguments) if library else None

    @property
    def _operator(self) -> Operator:
        return OPERATORS[self.name]

    def __repr__(self) -> str:
        return f"<workload {self.text}>"


P = ParamSpec("P")


def operator(
    *,
    small: tuple[int, ...],
    paper: tuple[str, Sequence[tuple[int, ...]]] = ("", ()),
    typical: tuple[int, ...] = (),
    weights: tuple[str, ...] = (),
    library: Callable[..., Library | None] | None = None,
) -> Callable[[Callable[P, Tensors]], Callable[P, Entry]]:
    """List a definition in the catalogue. Calling it then gives an `Entry`, not its tensors."""

    def register(build: Callable[P, Tensors]) -> Callable[P, Entry]:
        hints = get_type_hints(build)
        parameters = tuple(
            Parameter(
                name,
                None if parameter.default is parameter.empty else parameter.default,
                (False, True) if hints[name] is bool else get_args(hints[name]),
            )
            for name, parameter in inspect.signature(build).parameters.items()
        )
        shapes = {"small": small} | ({"typical": typical} if typical else {})
        shapes |= {f"paper{number}": shape for number, shape in enumerate(paper[1], 1)}
        name, summary = build.__name__, (inspect.getdoc(build) or "").partition("\n")[0]
        listed = Operator(name, summary, parameters, shapes, paper[0], weights, build, library)
        OPERATORS[name] = listed

        @functools.wraps(build)
        def entry(*args: P.args, **named: P.kwargs) -> Entry:
            return listed.entry(*args, **named)

        return entry

    return register


def _text(value: Argument) -> str:
    return str(value).lower()
