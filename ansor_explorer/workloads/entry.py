"""An operator of the catalogue, and an entry: that operator at one shape."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral
from typing import Any, Literal, NamedTuple, ParamSpec, get_args

from ..errors import DefinitionError
from .libraries import Library

Tensors = list[Any]
Float = Literal["float32", "float16", "bfloat16", "float64"]
Layout = Literal["nhwc", "nchw"]
Argument = int | bool | str


class _LazyTE:
    """`tvm.te` takes seconds to import, so that is put off until a definition is built."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module("tvm.te"), name)


te = _LazyTE()


class Parameter(NamedTuple):
    name: str
    default: Argument | None  # None if it must be given
    choices: tuple[Argument, ...]  # empty for a whole number

    @classmethod
    def of(cls, declared: inspect.Parameter) -> Parameter:
        choices = (False, True) if declared.annotation is bool else get_args(declared.annotation)
        default = None if declared.default is declared.empty else declared.default
        return cls(declared.name, default, choices)

    def written(self, value: Argument) -> str:
        return f"{value}".lower() if self.default is None else f"{self.name}={value}".lower()

    def checked(self, operator: str, value: Any) -> Argument:
        if self.choices:
            if value in self.choices:
                return self.choices[self.choices.index(value)]
            expected = " or ".join(map(str, self.choices)).lower()
        else:
            least = 0 if self.name == "padding" else 1
            if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
                return int(value)
            expected = f"a whole number, {least} or more"
        raise DefinitionError(f"{self.name} of {operator} must be {expected}, not {value!r}.")


class Operator:
    """A definition with its presets, each of which gives the leading arguments."""

    def __init__(
        self,
        build: Callable[..., Tensors],
        small: tuple[int, ...],
        typical: tuple[int, ...] = (),
        paper: tuple[str, Sequence[tuple[int, ...]]] = ("", ()),  # its name and shapes in Ansor's
        weights: tuple[str, ...] = (),
        library: Library | Callable[..., Library] | None = None,  # or a function of the arguments
    ) -> None:
        self.build, self.paper_name, self.weights, self.library = build, paper[0], weights, library
        self.name, self.summary = build.__name__, (inspect.getdoc(build) or "").partition("\n")[0]
        declared = inspect.signature(build, eval_str=True).parameters.values()
        self.parameters = [*map(Parameter.of, declared)]
        self.shapes = {"small": small} | ({"typical": typical} if typical else {})
        self.shapes |= {f"paper{number}": shape for number, shape in enumerate(paper[1], 1)}

    @property
    def usage(self) -> str:
        """The signature as it is written in a text: `matmul:m,n,k,dtype=float32`."""
        parts = (p.name if p.default is None else p.written(p.default) for p in self.parameters)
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
        given = zip(self._operator.parameters, self._values)
        return f"{self.name}:{','.join(p.written(x) for p, x in given if x != p.default)}"

    @property
    def weights(self) -> tuple[str, ...]:
        """The inputs that a trained model would fix, and so the candidates for `constants`."""
        return tuple(w for w in self._operator.weights if self.arguments.get(w, True))

    def tensors(self) -> Tensors:
        """The definition as TE tensors: the inputs, then the output."""
        return self._operator.build(**self.arguments)

    def _library(self) -> Library | None:
        library = self._operator.library
        library = library(**self.arguments) if callable(library) else library
        return library if library and all(map(find_spec, library.needs)) else None

    @property
    def _operator(self) -> Operator:
        return OPERATORS[self.name]

    def __repr__(self) -> str:
        return f"<workload {self.text}>"


P = ParamSpec("P")


def operator(**listing: Any) -> Callable[[Callable[P, Tensors]], Callable[P, Entry]]:
    """List a definition as an `Operator`. Calling it then gives an `Entry`, not its tensors."""

    def register(build: Callable[P, Tensors]) -> Callable[P, Entry]:
        listed = OPERATORS[build.__name__] = Operator(build, **listing)
        return functools.wraps(build)(lambda *args, **named: listed.entry(*args, **named))

    return register
