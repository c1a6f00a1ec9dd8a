"""Vectors of which only some lanes count, where an open size says which.

`tails` leaves such a vector whole, with a test in each lane, and TVM would run it lane by lane.
Here its operands are loaded under a mask, it is computed whole, and it is stored under a mask. A
small buffer of the thread's own needs none, and so can stay in registers.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce

from msgspec.structs import replace as changed

from ...ir.expr import (
    Cast,
    Const,
    Expr,
    Op,
    Read,
    Var,
    is_float,
    reads,
    substitute,
    variables,
    walk,
)
from ...ir.formulas import Open
from ...ir.indices import affine, division, index_op, linear, number
from ...ir.simplify import TRUE, Ranges, below
from .statements import Allocate, Body, Cases, For, MaskedCopy, Statement, Store

_Tests = tuple[Expr, ...]
_FAR = 1 << 62
_WIDEST = 128  # lanes that a buffer of an open size has to spare


class _LaneByLane(Exception):
    pass


def masked(body: Body, ranges: Ranges, own: Mapping[str, int] = {}) -> Body:
    """`own` has the sizes of the buffers that no other thread touches."""
    found: list[Statement] = []
    for statement in body:
        match statement:
            case Allocate(name, size, _, _, ""):
                own = {**own, name: size}
                found.append(replace(statement, size=size + _WIDEST * isinstance(size, Open)))
            case For(var, "vectorize", extent, (Store() as store,)) if _is_partial(store, var):
                try:
                    found += _Vector(statement, ranges.counting(var, extent), own).code(store)
                except _LaneByLane:
                    found.append(statement)
            case For(var, kind, extent, inner):
                shared = {} if kind == "parallel" else own
                inside = masked(inner, ranges.counting(var, extent), shared)
                found.append(replace(statement, body=inside))
            case Cases(terms, cases):
                each = ((a, b, masked(c, ranges.knowing(terms, a, b), own)) for a, b, c in cases)
                found.append(Cases(terms, tuple(each)))
            case _:
                found.append(statement)
    return tuple(found)


def _is_partial(store: Store, lane: str) -> bool:
    branches = (
        p.args[0] for p in walk(store.value) if isinstance(p, Op) and p.op == "if_then_else"
    )
    return any(lane in variables(test) for test in (*store.guards, *branches))


@dataclass
class _Vector:
    loop: For
    ranges: Ranges
    own: Mapping[str, int]
    before: list[Statement] = field(default_factory=list)
    loaded: dict[tuple[Read, _Tests], Read] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.loop.span or self.loop.span[1] < 2:
            raise _LaneByLane
        (self.first, self.width), self.lane = self.loop.span, Var(self.loop.var)

    def code(self, store: Store) -> Body:
        target, reducer = store.target, store.reducer
        tests = self.guards = tuple(filter(self._varies, store.guards))
        value, after = self._value(store.value, tests), list[Statement]()
        whole_vector = self._has_room(target) or self._ends_in_spare_room(target)
        if tests and whole_vector and (not reducer or reducer.is_splittable):
            value = Op(
                "select",
                (self._mask(tests), value, reducer.start if reducer else target),
                value.dtype,
            )
        elif tests:
            target = self._load(target, tests) if reducer else self._buffer(target)
            after.append(self._copy(store.target, target, tests, stores=True))
        whole = replace(store, target=target, value=value, guards=(), streams=False)
        body: Body = (*self.before, replace(self.loop, body=(whole,)), *after)
        for test in (below(*self._lanes(tests)), *(g for g in store.guards if g not in tests)):
            if (test := self.ranges.value(test)) != TRUE:
                body = _only_if(test, body)
        return body

    def _value(self, expr: Expr, tests: _Tests | None) -> Expr:
        """The same in the lanes where the tests hold, and safe to compute in all others."""
        match expr:
            case Var() | Const():
                return expr
            case Read():
                return self._read(expr, tests)
            case Op("if_then_else", (test, then, otherwise)):
                known = tests is not None and not reads(test)
                holds = (*(tests or ()), *_conjuncts(test)) if known else None
                fails = (*(tests or ()), _negated(test)) if known else None
                sides = self._value(then, holds), self._value(otherwise, fails)
                chosen = self._mask((*_conjuncts(test),)) if known else self._value(test, tests)
                return Op("select", (chosen, *sides), expr.dtype)
            case Op("/" | "%" | "//" | "floormod") if not (is_float(expr.dtype) or division(expr)):
                raise _LaneByLane
        return changed(expr, args=tuple(self._value(arg, tests) for arg in expr.args))

    def _read(self, read: Read, tests: _Tests | None) -> Expr:
        if tests == () or self._has_room(read):
            return read
        if tests is None:
            raise _LaneByLane
        if self._varies(read):
            return self._load(read, tests)
        if tests == self.guards:  # some lane counts, or the vector would not run
            return read
        some = below(*self._lanes(tests))
        return Op("if_then_else", (some, read, Const(0, read.dtype)), read.dtype)

    def _load(self, read: Read, tests: _Tests) -> Read:
        if (read, tests) not in self.loaded:
            self.loaded[read, tests] = held = self._buffer(read)
            self.before.append(self._copy(read, held, tests, stores=False))
        return self.loaded[read, tests]

    def _buffer(self, read: Read) -> Read:
        name = f"{read.tensor}.lanes{len(self.before)}"
        self.before.append(Allocate(name, self.width, read.dtype, "global"))
        return Read(name, (index_op("-", self.lane, self.first),), read.dtype)

    def _copy(self, memory: Read, held: Read, tests: _Tests, stores: bool) -> MaskedCopy:
        step, rest = self._along(memory.args[0])
        if step != 1 or memory.dtype == "bool" or (reads(rest) and self._varies(rest)):
            raise _LaneByLane
        corner = changed(
            memory, args=(substitute(memory.args[0], {self.loop.var: Const(self.first)}),)
        )
        low, high = (index_op("-", end, self.first) for end in self._lanes(tests))
        return MaskedCopy(corner, changed(held, args=(Const(0),)), self.width, low, high, stores)

    def _lanes(self, tests: _Tests) -> tuple[Expr, Expr]:
        """The first lane in which the tests hold, and the one after the last."""
        low, high = number(self.first), number(self.first + self.width)
        for test in sorted(tests, key=self._varies, reverse=True):
            if not self._varies(test):
                high = Op("select", (test, high, number(self.first)), "int32")
                continue
            if not (isinstance(test, Op) and test.op == "<") or test.on_floats:
                raise _LaneByLane
            step, rest = self._along(index_op("-", *test.args))
            if step > 0:
                end = self.ranges.index(index_op("//", index_op("-", number(step - 1), rest), step))
                high = self._extreme("min", high, end)
            else:
                start = self.ranges.index(index_op("+", index_op("//", rest, -step), 1))
                low = self._extreme("max", low, start)
        return low, high

    def _extreme(self, op: str, a: Expr, b: Expr) -> Expr:
        least, most = self.ranges.interval(*affine(index_op("-", a, b)))
        if least >= 0 or most <= 0:
            return a if (least >= 0) == (op == "max") else b
        return index_op("max" if op == "max" else "min", a, b)

    def _along(self, index: Expr) -> tuple[int, Expr]:
        """How far an index moves from lane to lane, and what it is in lane 0."""
        terms, constant = affine(index)
        rest = linear([item for item in terms if item[0] != self.lane], constant)
        if self._varies(rest):
            raise _LaneByLane
        return dict(terms).get(self.lane, 0), rest

    def _has_room(self, read: Read) -> bool:
        low, high = self.ranges.interval(*affine(read.args[0]))
        size = self.own.get(read.tensor, 0)
        return low >= 0 and not isinstance(size, Open) and high < size

    def _ends_in_spare_room(self, target: Read) -> bool:
        """Its first lane is in the buffer. The next load would wait for a store under a mask."""
        moving = [item for item in affine(target.args[0])[0] if self._varies(item[0])]
        if not (isinstance(self.own.get(target.tensor), Open) and moving == [(self.lane, 1)]):
            return False
        return self.width <= _WIDEST and self._lanes(self.guards)[0] == number(self.first)

    def _mask(self, tests: _Tests) -> Expr:
        """As a range of lanes in 32 bits, which is one instruction, and the same as a load's."""
        with suppress(_LaneByLane):
            if all(self._varies(test) and not reads(test) for test in tests):
                lane, (low, high) = _narrow(self.lane), self._lanes(tests)
                after = [Op(">=", (lane, _narrow(low)), "bool")] * (low != number(self.first))
                return _all((Op("<", (lane, _narrow(high)), "bool"), *after))
        return _all(tests)

    def _varies(self, expr: Expr) -> bool:
        return self.loop.var in variables(expr)


def _only_if(test: Expr, body: Body) -> Body:
    if isinstance(test, Const):
        return ()
    assert isinstance(test, Op)
    terms, constant = affine(index_op("-", *test.args))
    return (Cases(terms, ((-_FAR, -constant - 1, body), (-constant, _FAR, ()))),)


def _conjuncts(test: Expr) -> Iterator[Expr]:
    if isinstance(test, Op) and test.op == "and":
        for part in test.args:
            yield from _conjuncts(part)
    else:
        yield test


def _negated(test: Expr) -> Expr:
    if isinstance(test, Op) and test.op == "<" and not test.on_floats:
        return below(test.args[1], index_op("+", test.args[0], 1))
    return Op("not", (test,), "bool")


def _narrow(index: Expr) -> Expr:
    return Cast((index,), "int32")


def _all(tests: _Tests) -> Expr:
    return reduce(lambda a, b: Op("and", (a, b), "bool"), tests)
