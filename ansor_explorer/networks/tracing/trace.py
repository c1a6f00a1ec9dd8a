"""A function's run on its example, as a flow, and then as the parts of a network."""

import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DefinitionError
from ..cutting import tasks_of
from ..parts import Example, Foreign, Parts, Remainder, Script, Slot
from .arrays import Array
from .builder import Builder

_OURS = str(Path(__file__).parents[2]) + os.sep


class Trace:
    """What the tracers of all frameworks share."""

    framework: str  # its name on screen
    module: Any
    bar: Any  # of its progress

    def __init__(self) -> None:
        self.builder = Builder()
        self.inputs: list[Slot] = []
        self.foreign: list[Foreign] = []
        self.history: list[str] = []  # the same at any size of the inputs
        self.captured: list[Any] = []  # the tensors that the function has from elsewhere
        self.is_random = False

    @staticmethod
    def is_scalar(tensor: Any) -> bool:
        """Whether it is one of NumPy's numbers, where a kernel gives an array with no axes."""
        return False

    def view_among(self, tensor: Any, inputs: Sequence[Any]) -> tuple[int, Any] | None:
        """Which input it is a view of, and the function that makes such a view."""
        return None

    def watched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def note(self, operator: str) -> None:
        self.history.append(operator)
        self.bar.update()

    def add_input(self, shape: Sequence[int], dtype: str) -> Array:
        name, array = self.builder.input(shape, dtype)
        self.inputs.append(Slot(name, array.shape, dtype))
        self.history.append(f"{dtype} in {len(shape)} dimensions")
        return array

    def slot(self, array: Array) -> Slot:
        """The array in memory, in C's order."""
        self.builder.operator = "copy"
        node = self.builder.node(array.shape, lambda i, _: array.at(i), "out")
        return Slot(node.name, array.shape, array.dtype)

    def add_foreign(
        self,
        name: str,
        function: Callable[..., Sequence[Any]],
        operands: Iterable[Slot],
        results: Iterable[tuple[Sequence[int], str]],
    ) -> list[tuple[Slot, Array]]:
        """An operator that the framework runs. `results` are shapes and dtypes."""
        operands, made = tuple(operands), []
        for shape, dtype in results:
            node, array = self.builder.input(shape, dtype)
            made.append((Slot(node, tuple(shape), dtype), array))
        self.foreign.append(Foreign(name, function, operands, tuple(slot for slot, _ in made)))
        return made

    def parts(self, outputs: Sequence[Slot], example: Example) -> Parts:
        flow, needed, live = self.builder.flow, {slot.name for slot in outputs}, []
        makers = {slot.name: each for each in self.foreign for slot in each.results}
        flow.kept = set(needed)
        for node in reversed(flow.nodes.values()):
            if node.name in needed:
                needed.update(read.tensor for read in node.reads)
                if (maker := makers.get(node.name)) and maker not in live:
                    live.append(maker)
                    flow.kept.update(slot.name for slot in maker.operands)
                    needed |= flow.kept
        flow.prune()
        tasks, calls, ranges = tasks_of(flow, [slot.name for slot in self.inputs])
        weights = {n: w if w.flags.owndata else w.copy() for n, w in flow.weights.items()}
        untuned = tuple(dict.fromkeys(each.name for each in live[::-1] if each.name))
        remainder = Remainder("", (), (), untuned)
        script = Script(
            self.module.__name__, (*self.inputs,), (*live[::-1],), (*outputs,), self.is_random
        )
        return Parts(tasks, calls, weights, remainder, example, ranges, script=script)

    def refusal(self, problem: str, frames: Any = None) -> DefinitionError:
        """It names the innermost line that is neither ours nor the framework's."""
        skipped = _OURS, os.path.dirname(self.module.__file__) + os.sep, np.__path__[0] + os.sep
        stack = traceback.extract_stack() if frames is None else traceback.extract_tb(frames)
        own = [frame for frame in stack if not frame.filename.startswith(skipped)]
        place = "".join(traceback.format_list(own[-1:])).rstrip()
        return DefinitionError(f"{problem}\n{place}".rstrip())


VALUE_NEEDED = (
    "The function takes a tensor's values out into Python ({how}), so what it does next depends on "
    "data, and cannot be compiled. Keep them in tensors, with `where` in place of `if`."
)
SHAPE_FROM_DATA = (
    "The shape of the result of {how} depends on data, and a kernel has fixed shapes. "
    "Keep every element, and mask with `where`."
)
IN_PLACE = "This change in place cannot be compiled. Make a new tensor instead."
