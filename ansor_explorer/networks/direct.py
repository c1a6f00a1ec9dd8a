"""A traced function on this machine's processor: its tasks called one by one, with no copies."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from operator import call as called
from time import perf_counter
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ..backend.runtime.arrays import check_indices, placed
from ..backend.runtime.cpu import Cpu
from ..backend.runtime.dlpack import taking_bfloat16
from ..backend.runtime.outputs import LARGE, allocator
from ..backend.runtime.tasks import Loaded, load_runtime
from ..backend.targets.target import Machine
from ..ir.expr import dtype_bytes
from ..ir.graph import Node
from .parts import Call, Foreign, Parts, Slot


class _Step(NamedTuple):
    name: str  # of an operator that is in no task
    function: Callable[..., Any]
    arguments: list[Any]
    holes: list[tuple[int, int]]  # which arguments are which of a call's own tensors
    results: list[int] | None = None  # where among those it puts what it returns


class Direct:
    """It takes and gives lists of the framework's contiguous tensors, whose shapes it trusts.

    A tensor that only tasks see has its memory once and for all, which later ones use again.
    """

    def __init__(self, parts: Parts, machine: Machine, tasks: Mapping[str, Loaded]) -> None:
        assert parts.script
        self._parts, self._script = parts, parts.script
        self._module: Any = __import__(self._script.module)
        load_runtime()
        self.device, self.tasks = Cpu(machine.hardware.cores), tasks
        self.threads = machine.hardware.cores
        self._lock, names = threading.Lock(), list(parts.example.inputs)
        self._ranges = [(at, names[at], valid) for at, valid in parts.index_ranges.items()]
        self._places: dict[Any, int] = {s.name: at for at, s in enumerate(self._script.inputs)}
        self._makers: list[Callable[[], Any]] = []
        self._steps: list[_Step] = []
        self._plan()

    def __call__(self, inputs: list[Any]) -> list[Any]:
        for at, name, valid in self._ranges:
            check_indices(name, np.asarray(inputs[at]), valid.stop, valid.start)
        tensors = [*inputs, *map(called, self._makers)]
        with self._lock:
            self.device.call(self._launch, (self._steps, tensors), ())
        return [*map(tensors.__getitem__, self._outputs)]

    def on_arrays(self, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        if self._module is np:
            return tuple(self([*arrays]))
        from .tracing.pytorch.tensors import from_numpy, to_numpy

        torch, dtypes = self._module, (slot.dtype for slot in self._script.inputs)
        tensors = [from_numpy(x).to(getattr(torch, t)) for x, t in zip(arrays, dtypes)]
        return tuple(map(to_numpy, self(tensors)))

    def untuned_shares(self) -> dict[str, float]:
        spent: dict[str, float] = defaultdict(float)

        def timed(step: _Step, *arguments: Any) -> Any:
            start, result = perf_counter(), step.function(*arguments)
            spent[step.name] += perf_counter() - start
            return result

        plain, self._steps = (
            self._steps,
            [s._replace(function=partial(timed, s)) for s in self._steps],
        )
        try:
            for _ in range(3):
                self.on_arrays([*self._parts.example.inputs.values()])
        finally:
            self._steps = plain
        return {name: seconds / sum(spent.values()) for name, seconds in spent.items() if name}

    @staticmethod
    def _launch(steps: list[_Step], tensors: list[Any]) -> None:
        for _, function, arguments, holes, results in steps:
            arguments = arguments.copy()
            for hole, at in holes:
                arguments[hole] = tensors[at]
            returned = function(*arguments)
            if results:
                for at, tensor in zip(results, returned):
                    tensors[at] = tensor

    def _plan(self) -> None:
        parts, script = self._parts, self._script
        same: dict[str, str] = {}  # a reshape is its argument
        for call in (call for call in parts.calls if not call.task):
            same[call.result] = same.get(call.arguments[0], call.arguments[0])
        seen = [*script.outputs, *(slot for each in script.foreign for slot in each.operands)]
        slots = {same.get(slot.name, slot.name): slot for slot in reversed(seen)}
        calls = [
            replace(c, arguments=tuple(same.get(a, a) for a in c.arguments))
            for c in parts.calls
            if c.task
        ]
        last = {name: at for at, call in enumerate(calls) for name in call.arguments}
        held: dict[str, np.ndarray] = {}
        free: list[np.ndarray] = []
        waiting = iter(script.foreign)

        for at, call in enumerate(calls):
            while not all(
                a in self._places or a in held or a in parts.weights for a in call.arguments
            ):
                self._add_foreign(next(waiting), same)
            graph = parts.tasks[call.task or ""]
            if slot := slots.get(call.result):
                self._place(call.result, self._maker(slot))
            else:
                held[call.result] = self._memory(free, graph[graph.outputs[0]])
            self._add_task(call, self.tasks[call.task or ""], held)
            free += [held.pop(name) for name in {*call.arguments} & {*held} if last[name] == at]
        for foreign in waiting:
            self._add_foreign(foreign, same)

        self._outputs: list[int] = []
        shapes = {s.name: s.shape for each in script.foreign for s in each.results}
        shapes |= {c.result: slots[c.result].shape for c in calls if c.result in slots}
        for number, slot in enumerate(script.outputs):
            name = same.get(slot.name, slot.name)
            if shapes.pop(name, None) != slot.shape:  # it is an input, or another output
                copying = partial(_copied, self._maker(slot))
                self._add_foreign(
                    Foreign("", copying, (slot,), (slot._replace(name=f"{number}"),)), same
                )
                name = f"{number}"
            self._outputs.append(self._places[name])

    def _place(self, name: Any, maker: Callable[[], Any] = NoneType) -> int:
        self._places[name] = len(self._script.inputs) + len(self._makers)
        self._makers.append(maker)
        return self._places[name]

    def _add_task(self, call: Call, task: Loaded, held: Mapping[str, np.ndarray]) -> None:
        graph, weights = self._parts.tasks[call.task or ""], self._parts.weights
        names = dict(zip(graph.params, (*call.arguments, call.result)))
        memory = {own: weights.get(name, held.get(name)) for own, name in names.items()}
        fixed = {
            own: self.device.upload(x) for own, x in memory.items() if isinstance(x, np.ndarray)
        }
        packed = task.pack(self.device, [fixed[own] for own in graph.constants])
        given = [
            *graph.sizes,
            *(None if own in fixed else memory[own] or names[own] for own in names),
        ]
        holes = [(at, self._places[each]) for at, each in enumerate(given) if each]
        arguments = [*graph.sizes, *map(fixed.get, names), *packed]
        as_it_is = self._module is not np or all(graph[n].dtype != "bfloat16" for n in names)
        main = task.main if as_it_is else taking_bfloat16(task.main)
        self._steps.append(_Step("", main, arguments, holes))

    def _add_foreign(self, foreign: Foreign, same: Mapping[str, str]) -> None:
        def function(*operands: Any) -> Sequence[Any]:
            return foreign.function(
                *(x.reshape(s.shape) for x, s in zip(operands, foreign.operands))
            )

        holes = [
            (at, self._places[same.get(s.name, s.name)]) for at, s in enumerate(foreign.operands)
        ]
        results = [self._place(slot.name) for slot in foreign.results]
        self._steps.append(_Step(foreign.name, function, [None] * len(holes), holes, results))

    def _memory(self, free: list[Any], node: Node) -> Any:
        """That which was last in use, and so may be in the cache, if it is large enough."""
        size = node.size * dtype_bytes(node.dtype)
        fitting = [at for at, memory in enumerate(free) if memory.size >= size]
        return free.pop(fitting[-1]) if fitting else placed((size,), np.uint8)

    def _maker(self, slot: Slot) -> Callable[[], Any]:
        if self._module is np:
            return allocator(slot.shape, np.dtype(slot.dtype))
        torch = self._module
        if not hasattr(np, slot.dtype) or prod(slot.shape) * dtype_bytes(slot.dtype) < LARGE:
            like = torch.empty(slot.shape, dtype=getattr(torch, slot.dtype), device="cpu")
            return partial(torch.empty_like, like)
        allocate = allocator(slot.shape, np.dtype(slot.dtype))
        return lambda: torch.from_numpy(allocate())


def _copied(make: Callable[[], Any], tensor: Any) -> list[Any]:
    copy = make()
    copy[...] = tensor
    return [copy]
