"""What the table says about an instruction for narrow types, and its use in an expression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ..expr import Call, dtype_bytes, is_float
from ..hardware import Hardware

WORD = 4
"""Bytes. All these instructions take their operands in words that hold consecutive terms."""


class Tile(NamedTuple):
    """`rows × lanes` sums over so many `words`."""

    rows: int
    lanes: int
    words: int


class TileCode(NamedTuple):
    """LLVM for three functions of `%held`, memory that the first may fill and the last empties.

    `begin` and `end` also get `%sums` and `%pitch`. `step` gets `%a`, `%a.pitch`, `%b` and
    `%b.pitch`: `a[row, word]` and `b[word, lane]`. Pitches are in bytes.
    """

    begin: str
    step: str
    end: str
    helpers: tuple[str, ...] = ()  # globals and functions that those use


@dataclass(frozen=True)
class Instruction:
    """It adds to each sum the products of the terms in a word of `a` and a word of `b`.

    Without a `shape`, each lane of a vector does that alone, and `code` is LLVM that computes
    `%result` from `%sum`, `%a` and `%b`. In it, `{S}`, `{A}` and `{B}` are their vector types, and
    `{lanes}` and `{bits}` the vector's size. It may also be a function that gives this text for
    a number of lanes.

    With a `shape` it multiplies matrices of words, and `code` gives a `Tile`'s `TileCode`. On a
    GPU, `code` is its name in PTX.
    """

    name: str
    operands: tuple[str, str]  # the dtypes of the terms in `a` and in `b`
    needs: tuple[str, ...] = ()  # any one of these features, in LLVM's words or as "sm_80"
    code: str | Callable[..., str | TileCode] | None = None  # None for plain arithmetic
    cycles: float = 0.5  # for which a core is busy with it
    shape: Tile | None = None
    most: Tile | None = None  # the largest microkernel for which there are registers
    kind: str = "cpu"
    spare: int = 0  # registers that it needs besides those of its operands and sums

    @property
    def sums(self) -> str:
        return "float32" if is_float(self.operands[0]) else "int32"

    @property
    def depth(self) -> int:
        """The terms in a word."""
        return WORD // dtype_bytes(self.operands[0])

    @property
    def words(self) -> int:
        """The words of terms that it takes at once."""
        return self.terms // self.depth

    @property
    def terms(self) -> int:
        """The steps of the reduction that it takes at once."""
        return self.depth * (self.shape.words if self.shape else 1)

    @property
    def types(self) -> str:
        return " × ".join(dict.fromkeys(self.operands))

    @property
    def effect(self) -> str:
        tile = "each of {}×{} sums".format(*self.shape) if self.shape else "each lane"
        return f"one {self.name} adds {self.terms} products of {self.types} to {tile}"

    def extents(self, hardware: Hardware) -> tuple[int, int, int]:
        """Its rows, lanes and terms."""
        rows, lanes, _ = self.shape or (1, hardware.lanes(self.sums), 1)
        return rows, lanes, self.terms

    def rate(self, hardware: Hardware) -> float:
        """Multiply-adds in a cycle."""
        return prod(self.extents(hardware)) / self.cycles

    def runs_on(self, hardware: Hardware) -> bool:
        has = not self.needs or not {*self.needs}.isdisjoint(hardware.features)
        return has and self.kind == hardware.kind


class Dot(Call, frozen=True, tag="dot"):
    """The sum of the products in two words. Only steps make one, so no run file holds any."""

    instruction: Instruction
