"""A TVM schedule that writes down what is done to it, as Python that a person can paste."""

import keyword
import re
from dataclasses import dataclass
from typing import Any

import tvm

from ...errors import StepError

_SCRIPT_NAMES = "sch main kernel build passes os any tvm tirx s_tir"


@dataclass(frozen=True)
class Code:
    """An argument that has no usable `repr`, with its source text."""

    value: Any
    text: str


class Script:
    def __init__(self, function: Any) -> None:
        self.function = function
        self.schedule = tvm.s_tir.Schedule(function)
        self._lines: list[str] = []
        self._comment = ""
        self._handles: list[Any] = []  # keeps the ids in `_names` in use
        self._names: dict[int, str] = {}
        self._taken = {*_SCRIPT_NAMES.split(), *keyword.kwlist}

    def comment(self, text: str) -> None:
        """A heading for the calls that follow, if any do."""
        self._comment = "\n# " + "".join(c if c.isprintable() else " " for c in text)

    def call(self, primitive: str, *args: Any, to: str | list[str] = "", **options: Any) -> Any:
        """Apply a primitive. Its result is named `to`; a list names the last of several results."""
        shown = [*map(self._show, args), *(f"{k}={self._show(v)}" for k, v in options.items())]
        line = f"sch.{primitive}({', '.join(shown)})"
        values = [arg.value if isinstance(arg, Code) else arg for arg in args]
        try:
            result = getattr(self.schedule, primitive)(*values, **options)
        except Exception as error:  # TVM raises several unrelated types
            raise StepError(f"TVM refused {line}:\n{error}") from None
        if isinstance(to, list):
            skipped = len(result) - len(to)
            result = list(result)[skipped:]
            names = ["*_"] * (skipped > 0) + [self._name(*pair) for pair in zip(result, to)]
            line = f"{', '.join(names)}{',' * (len(names) == 1)} = {line}"
        elif to:
            line = f"{self._name(result, to)} = {line}"
        self._lines += [self._comment, line] if self._comment else [line]
        self._comment = ""
        return result

    def source(self) -> str:
        """It schedules the function `main`."""
        return "\n".join(["sch = tvm.s_tir.Schedule(main)", *self._lines]) + "\n"

    def _name(self, handle: Any, wanted: str) -> str:
        stem = re.sub(r"\W+", "_", wanted, flags=re.ASCII).strip("_") or "x"
        name = stem = f"x{stem}" if stem[0].isdigit() else stem
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}_v{count}"
        self._taken.add(name)
        self._handles.append(handle)
        self._names[id(handle)] = name
        return name

    def _show(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._show, value))}]"
        return value.text if isinstance(value, Code) else self._names.get(id(value), repr(value))
