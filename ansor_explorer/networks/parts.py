"""A network as plain data: what crosses from the importing process to the user's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ir.graph import Axis, Graph, Node, OpenSize
from ..workloads.libraries import Library


def input_node(name: str, dtype: object, shape: Iterable[int]) -> Node:
    return Node(name, str(dtype), tuple(Axis(f"i{at}", int(n)) for at, n in enumerate(shape)))


@dataclass(frozen=True)
class Call:
    """One use of a task. It may see an argument under another shape, in the same order."""

    task: str | None  # None for a reshape, whose result is its argument
    arguments: tuple[str, ...]  # a tensor or a weight for each input of the task
    result: str


@dataclass(frozen=True)
class Remainder:
    """The Relax code that is in no task, and the tensors that pass between it and the tasks."""

    code: str  # TVM's JSON of [module, bindings, variables taken, variables given]
    taken: tuple[str, ...]  # what the tasks read from it, the network's inputs included
    given: tuple[str | tuple[str, ...], ...]  # what it reads from them
    untuned: tuple[str, ...]  # the operators in it


class Slot(NamedTuple):
    """A tensor as its framework sees it."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True, eq=False)
class Foreign:
    """An operator that the model's own framework runs, from contiguous tensors to others."""

    name: str  # none if it only hands out a constant
    function: Callable[..., Sequence[Any]]
    operands: tuple[Slot, ...]
    results: tuple[Slot, ...]


@dataclass(frozen=True)
class Script:
    """What a traced function has in the place of Relax code."""

    module: str  # "torch" or "numpy"
    inputs: tuple[Slot, ...]
    foreign: tuple[Foreign, ...]  # in the order in which they ran
    outputs: tuple[Slot, ...]
    is_random: bool
    keywords: tuple[str, ...] = ()  # the names of the function's arguments, in the inputs' order


@dataclass(frozen=True)
class Example:
    """Inputs, and the outputs that the model gave for them before we touched it."""

    inputs: dict[str, np.ndarray]
    outputs: tuple[np.ndarray, ...]
    source: str  # who computed the outputs
    noise: tuple[float, ...] = ()  # how far rounding moves each there, if the model is quantised

    @property
    def signature(self) -> str:
        return ", ".join(f"{name}: {a.dtype}{list(a.shape)}" for name, a in self.inputs.items())


@dataclass(frozen=True)
class Parts:
    tasks: dict[str, Graph]
    calls: tuple[Call, ...]  # in an order in which they can run
    weights: dict[str, np.ndarray]
    remainder: Remainder
    example: Example
    index_ranges: dict[int, range]  # for each input that holds indices, the valid ones
    framework: Library | None = None  # the model where it came from, to race
    script: Script | None = None
    sizes: tuple[OpenSize, ...] = ()  # the shapes in the script are then formulas of these
    more_examples: tuple[Example, ...] = ()  # at other sizes

    @property
    def signature(self) -> str:
        if not (self.sizes and self.script):
            return self.example.signature
        slots = zip(self.example.inputs, self.script.inputs)
        return ", ".join(f"{name}: {slot.dtype}{list(slot.shape)}" for name, slot in slots)
