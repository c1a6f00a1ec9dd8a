"""The step that keeps quantised weights small until they are in the microkernel's registers.

    y[n] = sum(x[k] * float(field of Q[n, k // 2]) * S[n, k // 32])         becomes

    y[n] = sum over groups g and words w of
           S[n, g] * (x[32g + 8w] * float(field 0 of Q.words[n, g, w]) + .. + field 7)

The shift that takes out each field is then a constant, and a scale is read once for its group.
Constants are packed anew, ahead of time. Other weights stay as they lie, and `x` is sorted instead.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from math import gcd

from msgspec.structs import replace as changed

from ..expr import (
    Call,
    Cast,
    Const,
    Expr,
    Op,
    Read,
    Size,
    Var,
    factors,
    is_float,
    reads,
    rewrite,
    substitute,
    variables,
    walk,
)
from ..graph import Axis, Node
from ..indices import affine, division, linear
from ..narrow import cast, interval, word
from ..nest import Nest
from ..simplify import Ranges
from .rewriting import Rewriter, axes_of, is_pristine, written_out
from .step import Step


@dataclass(frozen=True)
class Quantised:
    """A sum of floats, in whose terms small integers are made floats."""

    node: Node
    body: Expr  # with the stages that do so written out
    codes: Expr  # the integers
    axis: Axis
    constant: bool
    fields: int  # in a word of constants, or in an element of others
    group: int  # terms that share their scales

    @staticmethod
    def of(nest: Nest, node: Node) -> Quantised | str:
        """Or why the node is none."""
        summed = [axis for axis in node.reduce_axes if axis.length > 1]
        plain = node.reducer and node.reducer.is_sum and not node.is_recurrent
        if not (node.body and plain and summed and is_float(node.dtype)):
            return "is no sum of floats"
        axis, body = summed[-1], written_out(node.body, nest, lambda x: _is_of_integers(x, nest))
        body = rewrite(body, _centred_as_integers)
        casts = (p.args[0] for p in walk(body) if isinstance(p, Cast) and is_float(p.dtype))
        found = [x for x in casts if not is_float(x.dtype) and reads(x) and x.dtype != "bool"]
        found = [_codes(x) for x in found if axis.name in variables(x)]
        codes = max(found, key=lambda x: _size(x, nest), default=None)
        if not codes or _bits(codes) > 8 or not any(a.name in variables(codes) for a in node.axes):
            return "has no weights of 8 bits or fewer"
        branches = (p for p in walk(body) if isinstance(p, Op) and p.op == "if_then_else")
        guarded = any(branch != codes and codes in walk(branch) for branch in branches)
        is_open = axis.formula or any(isinstance(part, Size) for part in walk(body))
        if guarded or is_open or any(reads(i) for read in reads(body) for i in read.args):
            return "reads its weights under a condition, by index or along an open size"
        constant = all(read.tensor in nest.fixed for read in reads(codes))
        fields = 32 // _bits(codes) if constant else max(_periods(codes, axis), default=1)
        others = rewrite(body, lambda part: Const(0) if part == codes else part)
        group = gcd(axis.extent, *_periods(others, axis))
        if not constant and fields == 1 and group == axis.extent:
            return "has whole bytes and no groups, so nothing to unpack"
        if group % fields:
            return f"has groups of {group} weights, which are no whole words of {fields}"
        return Quantised(node, body, codes, axis, constant, fields, group)

    @property
    def bits(self) -> int:
        return _bits(self.codes)


class Unpack(Step, frozen=True, tag="unpack"):
    """Read weights of up to 8 bits as they are stored, and make floats of them in registers."""

    def __str__(self) -> str:
        return f"unpack the weights of {self.stage} in its microkernel"

    def apply(self, nest: Nest) -> Nest:
        if isinstance(found := Quantised.of(nest, self.scheduled(nest).node), str):
            raise self.refusal(f"it {found}")
        if not is_pristine(nest):
            raise self.refusal("loops have been scheduled already; take this step first")
        return _InFields(nest, found).rewritten()


class _InFields(Rewriter):
    def __init__(self, nest: Nest, found: Quantised) -> None:
        super().__init__(nest)
        self.found, node, k = found, found.node, found.axis
        taken = [axis.name for axis in node.axes + node.reduce_axes]
        groups = Axis(self.unused(f"{k.name}_g", taken), k.extent // found.group)
        words = Axis(self.unused(f"{k.name}_w", taken), found.group // found.fields)
        steps = {groups: found.group, words: found.fields}
        self.place = [(Var(axis.name), step) for axis, step in steps.items() if axis.extent > 1]
        new = [axis for axis in steps if axis.extent > 1] or [words]
        self.steps = (*(axis for axis in node.reduce_axes if axis != k), *new)
        self.field = Axis(self.unused(f"{k.name}_f", taken), found.fields)
        self.axes = node.axes + self.steps

    def rewritten(self) -> Nest:
        found, dtype, marker = self.found, self.found.node.dtype, Var("the codes", "int16")
        body = rewrite(found.body, lambda part: marker if part == found.codes else part)
        if found.constant:
            fields = self._repacked()
        else:
            fields = [self._at(found.codes, n) for n in range(found.fields)]
            body = rewrite(body, self._sorted) if found.fields > 1 else body
        terms = [
            factors(substitute(self._at(body, n), {marker.name: cast(field, found.codes.dtype)}))
            for n, field in enumerate(fields)
        ]
        shared = [x for x in dict.fromkeys(terms[0]) if all(each.count(x) == 1 for each in terms)]
        shared = shared if len(terms) > 1 and len(shared) < min(map(len, terms)) else []
        own = (_joined("*", [x for x in each if x not in shared], dtype) for each in terms)
        total = _joined("*", [_joined("+", [*own], dtype), *shared], dtype)
        return self.replacing(changed(found.node, body=total, reduce_axes=self.steps))

    def _at(self, expr: Expr, number: int | None) -> Expr:
        """For the field with this number, or for each along their axis."""
        field = Var(self.field.name) if number is None else Const(number)
        values = {self.found.axis.name: linear([*self.place, (field, 1)]), self.field.name: field}
        ranges = Ranges.of([self.field, *(axis for axis in self.axes if not axis.formula)])

        def decided(part: Expr) -> Expr:
            known = division(part) and not reads(part)
            return cast(ranges.index(part), part.dtype) if known else part

        return ranges.value(rewrite(substitute(expr, values), decided))

    def _repacked(self) -> list[Expr]:
        """A signed field takes two shifts, and an unsigned one a shift and a mask."""
        codes, bits, (low, high) = self.found.codes, self.found.bits, interval(self.found.codes)
        signed = -(1 << bits - 1) <= low < 0 and high < 1 << bits - 1
        start = 0 if signed or 0 <= low <= high < 1 << bits else low
        values = (cast(self._at(codes, n), "int32") for n in range(self.found.fields))
        mask = Const((1 << bits) - 1)
        packed = word([_call("bitwise_and", _plus(value, -start), mask) for value in values])
        words = self.operand(f"{reads(codes)[0].tensor}.words", axes_of(packed, self.axes), packed)
        if signed:
            tops = (_call("shift_left", words, Const(n)) for n in range(32 - bits, -1, -bits))
            return [_call("shift_right", top, Const(32 - bits)) for top in tops]
        ends = (_call("shift_right", words, Const(n)) for n in range(0, 32, bits))
        return [_plus(_call("bitwise_and", end, mask), start) for end in ends]

    def _sorted(self, read: Expr) -> Expr:
        """An operand that changes from term to term, from a copy in which fields lie apart."""
        if not isinstance(read, Read) or Var(self.found.axis.name) not in read.args:
            return read
        field, value = self.field, self._at(read, None)
        *outer, last = (a for a in axes_of(value, [*self.axes, field]) if a != field)
        return self.operand(f"{read.tensor}.fields", [*outer, field, last], value, stored=True)


def _is_of_integers(node: Node, nest: Nest, depth: int = 6) -> bool:
    """Whether it is an elementwise function of a tensor of integers."""
    if node.reduce_axes or not depth:
        return False
    sources = (nest[read.tensor].node for read in node.reads)
    return any(not is_float(x.dtype) or _is_of_integers(x, nest, depth - 1) for x in sources)


def _centred_as_integers(expr: Expr) -> Expr:
    match expr:
        case Op("-", (Cast((codes,)), Const(float(zero))), dtype) if not is_float(codes.dtype):
            if zero.is_integer() and abs(zero) <= 128 and reads(codes) and _bits(codes) <= 8:
                return Cast((_plus(cast(codes, "int32"), -int(zero)),), dtype)
    return expr


def _codes(expr: Expr) -> Expr:
    """Less a zero point that comes from a tensor."""
    match expr:
        case Op("-", (codes, zero)) if reads(zero) and reads(codes):
            return _codes(codes)
        case Cast((inner,)) if not is_float(inner.dtype) and _bits(_codes(inner)) < _bits(expr):
            return _codes(inner)
    return expr


def _bits(codes: Expr) -> int:
    low, high = interval(codes)
    return 1 << (max(1, (high - low).bit_length()) - 1).bit_length()


def _size(expr: Expr, nest: Nest) -> int:
    return max(nest[read.tensor].node.size for read in reads(expr))


def _periods(expr: Expr, axis: Axis) -> list[int]:
    found = filter(None, map(division, walk(expr)))
    return [n for _, x, n in found if affine(x) == affine(Var(axis.name))]


def _joined(op: str, parts: list[Expr], dtype: str) -> Expr:
    return reduce(lambda a, b: Op("+" if op == "+" else "*", (a, b), dtype), parts)


def _call(function: str, *args: Expr) -> Expr:
    return Call(function, args, "int32")


def _plus(value: Expr, number: int) -> Expr:
    return Op("+", (value, Const(number)), "int32") if number else value
