"""`ax.Network`: a model as a workload with many tasks."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DefinitionError, FileError
from ..ir.expr import is_float
from ..ir.graph import Graph
from ..workloads.tasks import Definition
from .parts import Parts


class Network:
    """A model, cut into fused tasks. Identical layers are one task, weighted by their number.

    >>> network = ax.Network.from_onnx("resnet18.onnx")
    >>> logits = ax.tune(network, seconds=180).compile()(image)
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @classmethod
    def from_onnx(
        cls, path_or_proto: Any, shapes: Mapping[str, Sequence[Any] | int] | None = None
    ) -> Network:
        """`shapes` fixes open dimensions: `{"ids": (1, 128)}`, or by name, `{"batch": 1}`.

        A list of typical values in the place of a length, `{"batch": [1, 8]}`, leaves it open.
        """
        _require("onnx")
        shapes = _checked_shapes({} if shapes is None else shapes)
        if hasattr(path_or_proto, "SerializeToString"):
            return cls(_imported("The model", "onnx", path_or_proto.SerializeToString(), shapes))
        if not isinstance(path_or_proto, str | os.PathLike):
            kind = type(path_or_proto).__name__
            raise DefinitionError(f"from_onnx takes a path or an onnx.ModelProto, not {kind}.")
        if not (path := Path(path_or_proto).expanduser().absolute()).is_file():
            raise FileError(f"There is no file {path}.")
        return cls(_imported(str(path), "onnx", str(path), shapes))

    @classmethod
    def from_torch(cls, module: Any, example_inputs: Any) -> Network:
        """A function or a module, for tensors of the examples' shapes.

        `example_inputs` is a tuple, or a mapping of keyword inputs. The kernel takes their tensors
        in that order, and returns those of the result. A module is taken in evaluation mode.
        """
        _require("torch")
        return cls._traced(module, example_inputs)

    @classmethod
    def _traced(cls, function: Any, inputs: Any) -> Network:
        from .tracing.recording import evaluating, record

        if not callable(function):
            kind = type(function).__name__
            raise DefinitionError(f"from_torch takes a function or a torch.nn.Module, not {kind}.")
        function = getattr(function, "_function", function)  # what `ax.jit` stands in for
        named = inputs if isinstance(inputs, Mapping) else {}
        given = () if named else inputs if isinstance(inputs, tuple | list) else (inputs,)
        return cls(record(function, given, named, context=partial(evaluating, function)).parts)

    @classmethod
    def from_relax(cls, mod: Any) -> Network:
        """The module's function `main`. Its constants are the weights."""
        import tvm

        if not isinstance(mod, tvm.IRModule):
            raise DefinitionError(f"from_relax takes a tvm.IRModule, not {type(mod).__name__}.")
        return cls(_imported("The module", "relax", tvm.ir.save_json(mod)))

    @property
    def tasks(self) -> dict[str, int]:
        """Each task's name, with how often the network calls it."""
        return dict(Counter(call.task for call in self._parts.calls if call.task))

    @property
    def untuned(self) -> tuple[str, ...]:
        """The operators that are in no task, such as a sort. PyTorch or TVM runs them untuned."""
        return self._parts.remainder.untuned

    def __repr__(self) -> str:
        left = f", untuned: {', '.join(self.untuned)}" if self.untuned else ""
        counts = f"{len(self.tasks)} tasks in {sum(self.tasks.values())} calls"
        return f"<Network ({self._parts.signature}), {counts}{left}>"

    @property
    def _title(self) -> str:
        """What tells it from the other networks of a run."""
        return f"({self._parts.example.signature}) of {len(self._parts.calls)} calls"

    def _definitions(self) -> list[Definition]:
        """Programs are checked with made-up weights, whose sums are exact. Indices are real."""
        definitions = []
        for name, weight in self.tasks.items():
            graph = self._parts.tasks[name]
            whole = {n: a for n, a in self._weights(graph).items() if not is_float(a.dtype.name)}
            definitions.append(Definition(name, graph, weight, whole, networks=(self,)))
        return definitions

    def _weights(self, graph: Graph) -> dict[str, np.ndarray]:
        """Those of the first layer that calls the task."""
        parts = self._parts
        call = next(call for call in parts.calls if parts.tasks.get(call.task or "") == graph)
        return {
            name: parts.weights[argument].reshape(graph[name].shape)
            for name, argument in zip(graph.inputs, call.arguments)
            if name in graph.constants
        }


def _require(extra: str) -> None:
    if find_spec(extra) is None:
        raise DefinitionError(f'This needs {extra}. Run: pip install "ansor-explorer[{extra}]"')


def _checked_shapes(shapes: Any) -> dict[str, Any]:
    if not isinstance(shapes, Mapping):
        example = {"x": (1, 3, 224, 224)}
        raise DefinitionError(f"`shapes` is a dict, such as {example}, not {shapes!r}.")
    for name, shape in shapes.items():
        given = shape if isinstance(shape, list | tuple | range) else [shape]
        lengths = [n for x in given for n in (x if isinstance(x, list | tuple | range) else [x])]
        if not all(isinstance(n, Integral) and int(n) > 0 for n in lengths):
            raise DefinitionError(
                f"In `shapes`, {name} needs whole numbers above 0, not {shape!r}."
            )
    return dict(shapes)


def _imported(what: str, frontend: str, *arguments: Any) -> Parts:
    # TVM imports PyTorch wherever it can, which takes seconds.
    hiding = "sys.modules['torch'] = None; "
    script = f"import sys; {hiding}from {__package__}.frontends import serve; serve(*sys.argv[1:])"
    with tempfile.TemporaryDirectory() as folder:
        request, answer = Path(folder, "request"), Path(folder, "answer")
        request.write_bytes(pickle.dumps((frontend, arguments)))
        process = subprocess.run(
            [sys.executable, "-P", "-c", script, request, answer],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        )
        printed = process.stdout.decode(errors="replace").splitlines()
        if code := process.returncode:
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            ending = "\n".join(printed[-20:])
            raise DefinitionError(f"{what} crashed TVM's importer ({how}).\n{ending}".rstrip())
        with answer.open("rb") as file:
            parts = pickle.load(file)
    if isinstance(parts, str):
        raise DefinitionError(f"{what} cannot be imported. {parts}")
    return parts
