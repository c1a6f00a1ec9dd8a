"""The step that maps a sum of products onto an instruction of the table.

    C[i, j] = sum(int32(A[i, k]) * int32(B[k, j]))        for 8-bit A and B becomes

    A.words[i, k] = word(A[i, 4k], .., A[i, 4k + 3])      which is A's own memory
    B.words[k, j] = word(B[4k, j], .., B[4k + 3, j])
    C[i, j] = sum(vpdpbusd(A.words[i, k], B.words[k, j]))

That is a product of 32-bit elements again, which the other steps tile and pack as any other. An
operand that fits the instruction's type only with an offset p or q gets one, since

    sum(a b) = sum((a + p) (b + q)) - q sum(a + p) - p (sum(b + q) - K q)     over K terms.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as changed

from ..expr import (
    Const,
    Expr,
    Op,
    Read,
    Var,
    dtype_bytes,
    reads,
    rewrite,
    substitute,
    variables,
    walk,
)
from ..graph import Axis, Graph, Node
from ..indices import affine, division, element, index_op, linear
from ..instructions import TABLE, Dot, Instruction
from ..narrow import (
    Offset,
    bytes_needed,
    cast,
    is_narrow,
    narrowed,
    offset_to,
    word,
)
from ..nest import Nest
from ..simplify import Ranges, below
from ..sizes import ceil_div
from .rewriting import Rewriter, axes_of, is_pristine, written_out
from .step import Step


@dataclass(frozen=True)
class Product:
    """A sum of products of which a factor is narrower than the sum."""

    node: Node
    factors: tuple[Expr, Expr]  # as it has them
    values: tuple[Expr, Expr]  # with the producers written out that hide how narrow they are
    axes: tuple[Axis, ...]  # those of the reduction along which terms can share a word

    @staticmethod
    def of(nest: Nest, node: Node) -> Product | None:
        if not (node.body and node.reducer and node.reducer.is_sum) or node.is_recurrent:
            return None
        units = {a.name: Const(0) for a in node.axes + node.reduce_axes if a.length == 1}
        body = substitute(node.body, units)
        if not (isinstance(body, Op) and body.op == "*" and body.dtype in ("int32", "float32")):
            return None
        a, b = body.args
        values = _seen_through(a, nest), _seen_through(b, nest)
        indices = [index for value in values for read in reads(value) for index in read.args]
        axes = [axis for axis in node.reduce_axes if axis.name in variables(a) & variables(b)]
        sliding = [i for read in reads(body) for i in read.args if _slides(i)]
        axes = [axis for axis in axes if not any(axis.name in variables(i) for i in sliding)]
        space = {axis.name for axis in node.axes} - units.keys()
        reused = any(space - variables(factor) for factor in body.args)
        if any(map(reads, indices)) or not (axes and reused and any(map(is_narrow, values))):
            return None
        return Product(node, (a, b), values, tuple(axes))

    def axis(self, instruction: Instruction) -> Axis:
        return min(reversed(self.axes), key=lambda axis: padding(axis, instruction))

    def offsets(self, instruction: Instruction, swapped: bool) -> list[Offset] | None:
        """For each factor, if both fit."""
        summed = {axis.name for axis in self.node.reduce_axes}
        types = instruction.operands[:: -1 if swapped else 1]
        found = [offset_to(value, dtype, summed) for value, dtype in zip(self.values, types)]
        fitting = [offset for offset in found if offset is not None]
        return fitting if fitting[1:] and instruction.sums == self.node.dtype else None


def padding(axis: Axis, instruction: Instruction) -> float:
    """The terms that it computes for each that counts."""
    return ceil_div(axis.extent, instruction.terms) * instruction.terms / axis.extent


class Tensorize(Step, frozen=True, tag="tensorize"):
    """Compute a sum of narrow products with an instruction of the table, in words of terms.

    The first factor is the instruction's `a`, unless they are `swapped`.
    """

    instruction: str
    swapped: bool = False

    def __str__(self) -> str:
        return f"compute {self.stage} with the instruction {self.instruction}"

    def apply(self, nest: Nest) -> Nest:
        node = self.scheduled(nest).node
        if not (entry := TABLE.get(self.instruction)):
            raise self.refusal("it is not in the table; ax.rules.add_instruction adds one")
        if not is_pristine(nest):
            raise self.refusal("loops have been scheduled already; take this step first")
        if not (product := Product.of(nest, node)):
            raise self.refusal("it is no matrix product or convolution of narrow types")
        if (offsets := product.offsets(entry, self.swapped)) is None:
            raise self.refusal(f"its factors do not fit {entry.types}")
        return _InWords(nest, product, entry).rewritten(offsets, -1 if self.swapped else 1)


class _Operand(NamedTuple):
    words: Expr
    offset: Expr | None
    name: str


class _InWords(Rewriter):
    def __init__(self, nest: Nest, product: Product, entry: Instruction) -> None:
        super().__init__(nest)
        self.product, self.node, self.entry = product, product.node, entry
        self.axis = axis = product.axis(entry)
        each = entry.words
        self.words = Axis.derived(axis.name, lambda n: ceil_div(n, entry.terms) * each, axis)
        self.steps = (*(a for a in self.node.reduce_axes if a != axis), self.words)

    def rewritten(self, offsets: list[Offset], order: int) -> Nest:
        node, product = self.node, self.product
        given = [*zip(product.factors, product.values, offsets)][::order]
        a, b = (self._operand(at, *each) for at, each in enumerate(given))
        products = changed(node, body=self._dot(a.words, b.words), reduce_axes=self.steps)
        if not (a.offset or b.offset):
            return self.replacing(products)
        products = changed(products, name=self.unused(f"{node.name}.products"))
        result: Expr = element(products)
        if b.offset:
            result = index_op("-", result, index_op("*", b.offset, self._sums(a, 0)))
        if a.offset:
            sums = self._sums(b, 1)
            if b.offset:
                terms = (cast(axis.end, "int32") for axis in node.reduce_axes)
                sums = index_op(
                    "-", sums, reduce(lambda x, n: index_op("*", x, n), terms, b.offset)
                )
            result = index_op("-", result, index_op("*", a.offset, sums))
        return self.replacing(products, Node(node.name, node.dtype, node.axes, result))

    def _dot(self, a: Expr, b: Expr) -> Expr:
        if self.entry.depth == 1:
            return Op("*", (a, b), self.entry.sums)
        return Dot(self.entry.name, (a, b), self.entry.sums, self.entry)

    def _sums(self, operand: _Operand, at: int) -> Expr:
        """Of its terms: their products with ones."""
        ones = np.ones(self.entry.depth, self.entry.operands[0]).view("int32")
        factors = (operand.words, Const(int(ones[0])))[:: -1 if at else 1]
        axes = [axis for axis in self.node.axes if axis.name in variables(operand.words)]
        return self.operand(f"{operand.name}.sums", axes, self._dot(*factors), self.steps)

    def _operand(self, at: int, factor: Expr, value: Expr, offset: Offset) -> _Operand:
        name, dtype = reads(factor)[0].tensor if reads(factor) else "", self.entry.operands[at]
        terms = [cast(offset.zero, "int32")] if offset.zero else []
        terms += [Const(offset.shift)] * bool(offset.shift)
        total = reduce(lambda x, y: index_op("+", x, y), terms) if terms else None
        if self.entry.depth == 1 and not is_narrow(value):
            return _Operand(factor, None, name)
        tensor, axes, places = self._as_tensor(factor)
        if places:
            value = _seen_through(tensor, self.nest)
            offset = offset_to(value, dtype, {a.name for a in self.node.reduce_axes}) or Offset()
        words = self._in_words(name, narrowed(value, dtype, offset), axes, at)
        return _Operand(substitute(words, places), total, name)

    def _as_tensor(self, factor: Expr) -> tuple[Expr, list[Axis], dict[str, Expr]]:
        """The factor with an axis for each index such as `y + r`, so that a copy holds no element
        twice. Also all the axes, and what the new ones stand for."""
        axes, places = [*self.node.axes, *self.node.reduce_axes], dict[str, Expr]()

        def standing_for(index: Expr, axis: Axis) -> Expr:
            name = next((n for n in places if places[n] == index), axis.name)
            while name not in places and any(name == other.name for other in axes):
                name += "_"
            if name not in places:
                axes.append(axis.named(name))
            places[name] = index
            return Var(name)

        def whole(index: Expr, axis: Axis) -> Expr:
            if self.axis.name not in variables(index):
                return standing_for(index, axis) if _slides(index) else index
            ranges, (terms, start) = Ranges.of(axes), affine(index)
            groups = {
                term: standing_for(term, Axis("group", high + 1))
                for term, _ in terms
                for low, high in [ranges.interval(((term, 1),))]
                if division(term) and self.axis.name not in variables(term) and low >= 0
                if not self.nest.graph.sizes
            }
            return linear([(groups.get(t, t), c) for t, c in terms], start) if groups else index

        def with_axes(read: Expr) -> Expr:
            if not isinstance(read, Read):
                return read
            return changed(
                read, args=tuple(map(whole, read.args, self.nest[read.tensor].node.axes))
            )

        if any(isinstance(part, Op) and part.op == "if_then_else" for part in walk(factor)):
            return factor, axes, places
        return rewrite(factor, with_axes), axes, places

    def _in_words(self, name: str, value: Expr, every: list[Axis], at: int) -> Read:
        k, depth, words = self.axis, self.entry.depth, self.words
        if not isinstance(value, Read):  # it is copied anyway, and so can be padded on the way
            value = written_out(value, self.nest, lambda node: _only_moves(node, self.nest))
        axes = [*axes_of(value, every)]
        if self.entry.most:  # its registers are loaded along the words of `a`, and the lanes of `b`
            axes.remove(k)
            axes.insert(len(axes) if at == 0 else max(0, len(axes) - 1), k)
        padded = Axis.derived(k.name, lambda n: n * depth, words)
        uneven = bool(k.formula) or padded.extent != k.extent
        if uneven and depth > 1:
            inside = below(Var(k.name), k.end)
            value = Op("if_then_else", (inside, value, Const(0, value.dtype)), value.dtype)
        if depth == 1:
            return self.operand(f"{name}.wide", axes, value)
        if axes[-1] == k and not (isinstance(value, Read) and value.args[-1] == Var(k.name)):
            value = self.operand(f"{name}.narrow", [*axes[:-1], padded], value, stored=True)
        places = (linear([(Var(k.name), depth)], n) for n in range(depth))
        terms = [substitute(value, {k.name: place}) for place in places]
        return self.operand(f"{name}.words", [words if a == k else a for a in axes], word(terms))


def _seen_through(factor: Expr, nest: Nest) -> Expr:
    """Wide producers are written out, as far as that shows it to be narrow."""
    for least in 4, 2:
        value = written_out(factor, nest, lambda node: dtype_bytes(node.dtype) >= least)  # noqa: B023
        if is_narrow(value) and bytes_needed(value) < bytes_needed(factor):
            factor = value
    return factor


def _slides(index: Expr) -> bool:
    """True of `y + r`, and false of a group's first channel plus `c`."""
    return sum(isinstance(term, Var) for term, _ in affine(index)[0]) > 1


def _only_moves(node: Node, nest: Nest) -> bool:
    match node.body:
        case Read() | Op("if_then_else", (_, Read(), Const())):
            return len(nest.readers(node.name)) == 1
    return False


def suited(graph: Graph) -> list[Instruction]:
    """The instructions for narrow types that hold the operands of one of its products."""
    nest = Nest.naive(graph)
    products = [*filter(None, (Product.of(nest, node) for node in graph.nodes))]
    return [
        entry
        for entry in TABLE.values()
        if entry.depth > 1 and any(p.offsets(entry, x) for p in products for x in (False, True))
    ]
