"""What an operator is written with: tensors that make ONNX nodes as NumPy's make arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from onnx import helper
from tvm import relax

from ...errors import DefinitionError
from ...ir.numeric import DTYPES
from ..reading import is_fixed_tensor
from .runtimes import computed


def is_supported(dtype: np.dtype) -> bool:
    return dtype.name in DTYPES


class Maker(Protocol):
    builder: Any

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """A standard operator. A number takes the dtype of the first input, and a list int64."""

    def by_tvm(self, site: Site) -> Sequence[Tensor | None]:
        """What TVM's converter makes of it."""

    def emit(self, expression: Any, *inputs: Tensor) -> Tensor:
        """A Relax expression of these inputs."""


class NotFixed(DefinitionError):
    """A value that decides a shape is only known once the model runs."""

    def __init__(self, inputs: frozenset[str]) -> None:
        names = ", ".join(sorted(inputs))
        super().__init__(
            f"A shape depends on the values in {names}, and a search times one size. "
            "Make them constant, as initializers of the model."
        )
        self.inputs = inputs


@dataclass(frozen=True, eq=False)
class Tensor:
    maker: Maker
    value: Any  # an array if it is known now, or else a Relax expression
    sources: frozenset[str] = frozenset()  # the model's inputs that its values depend on
    unfolded: Callable[[], Any] | None = None  # computes a known value that depends on shapes
    dequantised: Site | None = None  # the operator that made it of whole numbers, if one did

    @property
    def is_known(self) -> bool:
        return isinstance(self.value, np.ndarray)

    @property
    def is_static(self) -> bool:
        """Whether it is a tensor whose shape is known. That of NonZero's result is not."""
        return self.is_known or is_fixed_tensor(self.value)

    @property
    def array(self) -> np.ndarray:
        if not self.is_known:
            raise NotFixed(self.sources)
        return self.value

    @cached_property
    def expression(self) -> Any:
        if self.unfolded:
            return self.unfolded()
        return relax.const(self.value, str(self.dtype)) if self.is_known else self.value

    @cached_property
    def shape(self) -> tuple[int, ...]:
        if not self.is_static:
            raise DefinitionError("It needs a tensor whose shape does not depend on the data.")
        return self.value.shape if self.is_known else tuple(map(int, self.value.ty.shape))

    @property
    def ndim(self) -> int:
        return self.value.ndim if self.is_known else self.value.ty.ndim

    @cached_property
    def dtype(self) -> np.dtype:
        return self.value.dtype if self.is_known else np.dtype(str(self.value.ty.dtype))

    def op(self, kind: str, *more: Any, **attributes: Any) -> Tensor:
        return self.maker.op(kind, self, *more, **attributes)

    def through(self, function: Callable[..., Any], *more: Any, **options: Any) -> Tensor:
        """The result of a Relax operator."""
        arguments = [x.expression if isinstance(x, Tensor) else x for x in (self, *more)]
        inputs = [x for x in (self, *more) if isinstance(x, Tensor)]
        return self.maker.emit(function(*arguments, **options), *inputs)

    def computed(self, definition: Callable[[Any], Any]) -> Tensor:
        """The result of a function from one TE tensor to another."""
        return self.maker.emit(self.maker.builder.call_te(definition, self.expression), self)

    def like(self, values: Any) -> Tensor:
        return Tensor(self.maker, np.asarray(values, self.dtype))

    def astype(self, dtype: Any) -> Tensor:
        """Between whole numbers it wraps, and to them it is for values that fit."""
        if self.unfolded:
            return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        if self.is_known:
            return Tensor(self.maker, self.value.astype(dtype))
        same = self.dtype == np.dtype(dtype)
        return self if same else self.through(relax.op.astype, str(np.dtype(dtype)))

    def reshape(self, *shape: int) -> Tensor:
        return self if shape == self.shape else self.op("Reshape", list(shape))

    def transpose(self, *axes: int) -> Tensor:
        return self.op("Transpose", perm=axes)

    def along(self, axis: int, rank: int) -> Tensor:
        """A vector, in the shape in which it broadcasts along this axis."""
        return self.reshape(*(-1 if at == axis % rank else 1 for at in range(rank)))

    def part(self, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        return self.op("Slice", [start], [stop], [axis], [step])

    def take(self, indices: Any, axis: int) -> Tensor:
        """The indices are known, and in range."""
        if self.is_known:
            return Tensor(self.maker, np.asarray(self.value.take(indices, axis)))
        return self.through(relax.op.take, relax.const(np.asarray(indices, "int32")), axis)

    def __add__(self, other: Any) -> Tensor:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Tensor:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> Tensor:
        return self.op("MatMul", other)


@dataclass(frozen=True)
class Subgraph:
    """A branch, or the body of a loop, as a function from its inputs to its outputs."""

    graph: Any
    convert: Callable[[dict[str, Any]], list[Tensor]]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        return self.convert({each.name: x for each, x in zip(self.graph.input, inputs)})


@dataclass(frozen=True)
class Site:
    """One use of an operator."""

    kind: str
    inputs: Sequence[Tensor | None]
    attributes: Mapping[str, Any]
    outputs: Sequence[str]  # "" for one that is not wanted
    opset: int
    domain: str = ""

    def get(self, name: str, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def padded(self, count: int) -> list[Any]:
        """So many inputs, with None for each that is left out."""
        return [*self.inputs, *[None] * count][:count]

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def computed(self) -> tuple[np.ndarray, ...]:
        """The wanted outputs, if the inputs are known."""
        arrays = {f"x{at}": x.array for at, x in enumerate(self.inputs) if x is not None}
        return computed(self.node(), arrays, self.opset)

    def node(self) -> Any:
        """With inputs that are named by their places."""
        reads = [f"x{at}" if x is not None else "" for at, x in enumerate(self.inputs)]
        writes = [name and f"y{at}" for at, name in enumerate(self.outputs)]
        attributes = {
            name: x.graph if isinstance(x, Subgraph) else x
            for name, x in self.attributes.items()
            if not (isinstance(x, tuple) and not x)
        }
        return helper.make_node(self.kind, reads, writes, domain=self.domain, **attributes)


Results = Tensor | Sequence[Tensor | None] | None
OPERATORS: dict[str, Callable[..., Results]] = {}


def operator(*kinds: str) -> Callable[[Callable[..., Results]], Callable[..., Results]]:
    """Registers a function of a `Site` and its inputs. It returns None to leave a use to TVM."""

    def register(function: Callable[..., Results]) -> Callable[..., Results]:
        OPERATORS.update(dict.fromkeys(kinds, function))
        return function

    return register
