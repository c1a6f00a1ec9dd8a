"""What a step is. A new kind of step is one subclass, and needs no registration."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Literal, Self, get_args, get_origin

import msgspec

from ...errors import StepError
from ..bounds import Bounds
from ..hardware import Hardware
from ..instructions import TABLE
from ..nest import Nest, Stage
from ..sizes import Blank, Decisions, Length, resolve

KINDS: list[type[Step]] = []


class Step(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """A value that names a stage and, applied to a nest, returns a new one.

    It is stored as its tag, which is its class's name unless it gives another, and its fields.
    """

    stage: str

    def __init_subclass__(cls) -> None:
        if not cls.__name__.startswith("_"):  # a private kind is never read from a file
            KINDS.append(cls)

    def apply(self, nest: Nest) -> Nest:
        raise NotImplementedError

    def filled(self, decisions: Decisions) -> Self:
        """The step with those of its blanks filled in that are decided."""

        return self.map_blanks(lambda b: resolve(b, decisions) if b.terms[0][0] in decisions else b)

    def map_blanks(self, change: Callable[[Blank], Any]) -> Self:
        def fill(value: Any) -> Any:
            if isinstance(value, Blank):
                return change(value)
            return tuple(map(fill, value)) if type(value) is tuple else value

        return type(self)(*map(fill, msgspec.structs.astuple(self)))

    def settled(self, bounds: Bounds, hardware: Hardware) -> Self | None:
        """The step as it is recorded once all sizes are known; None if it then does nothing."""
        return self

    def scheduled(self, nest: Nest) -> Stage:
        """The step's stage, which must have loops of its own."""
        stage = nest[self.stage]
        if not stage.has_loops:
            raise self.refusal("it is inlined" if stage.inlined else "it is an input")
        return stage

    def untouched(self, nest: Nest) -> Stage:
        """The step's stage, whose loops must still be those of its node."""
        stage = self.scheduled(nest)
        if stage.loops != Stage.naive(stage.node).loops or stage.site or nest.holds_any(stage):
            raise self.refusal("its loops have been scheduled already; take this step first")
        return stage

    def refusal(self, reason: str) -> StepError:
        return StepError(f"cannot {self}: {reason}.")


Steps = tuple[Step, ...]


class Foreign(Step, frozen=True, tag="foreign"):
    """A step of another tool, or of a class that is not defined here. It can only be shown."""

    text: str
    decided: tuple[int | Blank, ...] = ()  # what it drew, if it samples

    def __str__(self) -> str:
        return self.text + (f" → {', '.join(map(repr, self.decided))}" if self.decided else "")

    def apply(self, nest: Nest) -> Nest:
        raise StepError("this step is another tool's, or its class is not defined here.")


def checked(steps: Iterable[Any]) -> Steps:
    """Steps that a person wrote, as a file would give them back: with tuples for lists."""
    for step in (steps := tuple(steps)):
        if not isinstance(step, Step):
            raise StepError(f"{step!r} is not a step, such as ax.steps.Split('C', 'i', [8]).")
        for field in _fields(type(step)):
            value = getattr(step, field.name)
            try:
                msgspec.convert(msgspec.to_builtins(value), field.type)
            except (TypeError, msgspec.ValidationError):
                where, wanted = f"In {type(step).__name__}, `{field.name}`", _described(field.type)
                raise StepError(f"{where} takes {wanted}, not {value!r}.") from None
    return from_builtins(msgspec.to_builtins(steps))


_fields = cache(msgspec.structs.fields)


def _described(kind: Any) -> str:
    if kind == tuple[Any, ...]:
        return "a list of steps"
    if get_origin(kind) is tuple:
        return f"a list, each {_described(get_args(kind)[0])}"
    if get_origin(kind) is Literal:
        return " or ".join(map(repr, get_args(kind)))
    names = {str: "a name", int: "a whole number", Length: "a whole number", bool: "True or False"}
    return names.get(kind, f"a {getattr(kind, '__name__', kind)}")


def from_builtins(steps: Any) -> Steps:
    """Steps from what JSON makes of them. Of two classes with one tag, the later counts."""
    kinds = {kind.__struct_config__.tag: kind for kind in KINDS}

    def converted(fields: list[Any]) -> Step:
        match fields:
            case [str(tag), str(stage), *rest] if tag not in kinds:
                return Foreign(stage, f"{tag}({', '.join(map(repr, (stage, *rest)))})")
            case ["tensorize", str(stage), str(name), *_] if name not in TABLE:
                return Foreign(stage, f"compute {stage} with {name}, which is not in the table")
            case [str(tag), *_] if tag in kinds:
                return msgspec.convert(fields, kinds[tag])
        raise msgspec.ValidationError("a step begins with its kind and its stage")

    return tuple(map(converted, msgspec.convert(steps, list[list])))
