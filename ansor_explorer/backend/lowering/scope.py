"""The variables, buffers and functions that a TIR function has so far, and expressions of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from msgspec.structs import replace as changed
from tvm import tirx

from ...ir.expr import SIZE_MARK, Expr, Read, dtype_bytes
from ...ir.hardware import Hardware
from ...ir.indices import number
from ...ir.instructions import WORD
from ..definitions.expressions import cast, to_tvm
from . import words
from .bfloat16 import held_as
from .statements import (
    Allocate,
)
from .vector_math.calls import formulas

_STACK_BUFFER, _STACK_TOTAL, _REGISTERS = 32 << 10, 256 << 10, 2 << 10
"""TVM would take any buffer of a KiB from its allocator, even a tile that belongs in registers."""


@dataclass
class Scope:
    hardware: Hardware
    index_dtype: str
    read_in_words: set[str]
    views: dict[str, str] = field(default_factory=dict)  # of narrow buffers, as words
    variables: dict[str, Any] = field(default_factory=dict)
    buffers: dict[str, Any] = field(default_factory=dict)
    loads: dict[str, Callable[..., Any]] = field(default_factory=dict)
    llvm: dict[str, None] = field(default_factory=dict)  # the source that the code calls
    stack_bytes: int = 0
    widths: tuple[int, ...] = (1,)  # and those of the vector loops that we are in

    def __post_init__(self) -> None:
        self._formulas = cache(lambda widths: formulas(self.hardware, widths, self.llvm))
        self.dots: dict[str, Any] = {}  # the instructions that the latest statement calls

    def variable(self, name: str) -> Any:
        self.variables[name] = tirx.Var(identifier(name.removeprefix(SIZE_MARK)), self.index_dtype)
        return self.variables[name]

    def index(self, index: Expr | int) -> Any:
        return cast(self.expr(number(index) if isinstance(index, int) else index), self.index_dtype)

    def buffer(self, name: str, shape: Sequence[Expr | int], dtype: str, **options: Any) -> Any:
        extents = [*map(self.index, shape)]
        buffer = self.buffers[name] = tirx.decl_buffer(extents, dtype, identifier(name), **options)
        self.loads[name] = lambda index: tirx.BufferLoad(buffer, [index])
        return buffer

    def expr(self, expr: Expr, shared: Mapping[str, Any] = {}) -> Any:
        functions = self._formulas(self.widths) | self.dots
        return to_tvm(expr, self.variables | dict(shared), self.loads, functions)

    def viewed(self, read: Expr) -> Expr:
        """A read of whole words goes to another buffer, on the memory of its tensor."""
        if isinstance(read, Read) and read.dtype == "int32" and read.tensor in self.views:
            return changed(read, tensor=self.views[read.tensor])
        return read

    def with_view(self, declaration: Any, name: str, size: int, dtype: str) -> Any:
        if dtype_bytes(dtype) >= WORD or name not in self.read_in_words:
            self.views.pop(name, None)
            return declaration
        buffer, self.views[name] = self.buffers[name], name + words.VIEW
        length, aligned = size * dtype_bytes(dtype) // WORD, buffer.data_alignment
        view = self.buffer(
            self.views[name], (length,), "int32", scope=buffer.scope(), data_alignment=aligned
        )
        return sequence([declaration, tirx.DeclBuffer(view, data=buffer.data)])

    def allocated(self, wanted: Allocate) -> Any:
        name, size, dtype = wanted.buffer, wanted.size, wanted.dtype
        if wanted.reuses:
            data = self.buffers[wanted.reuses].data
            declared = tirx.DeclBuffer(self.buffer(name, (size,), held_as(dtype)), data=data)
            return self.with_view(declared, name, size, dtype)
        needed, notes = size * dtype_bytes(dtype), {}
        room = min(_STACK_BUFFER, _STACK_TOTAL - self.stack_bytes)
        if self.hardware.kind == "cpu" and needed <= max(room, _REGISTERS):
            self.stack_bytes += needed
            notes["disable_lower_builtin"] = tirx.const(True)
            size = max(size, 2)  # TVMScript would print a scalar, and forget the note
        buffer = self.buffer(name, (size,), held_as(dtype), scope=wanted.scope)
        return self.with_view(tirx.AllocBuffer(buffer, annotations=notes), name, size, dtype)


def sequence(statements: list[Any]) -> Any:
    flat = [inner for each in statements for inner in getattr(each, "seq", [each])]
    return tirx.SeqStmt(flat) if flat[1:] else flat[0] if flat else tirx.Evaluate(0)


def identifier(name: str) -> str:
    return re.sub(r"\W", "_", name)
