"""Finding the straight code that a matrix instruction does at once, on a CPU.

    for k.0: unroll k.1, i.1: vectorize j.1: C[i, j] += tdpbssd(A[i, k], B[k, j])

becomes one call for each `k.0`. The sums go to the unit's registers before the loops that do
nothing else, and come back after them. Code that has another form stays as it is.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...ir.expr import Const, Expr, Read, Var, substitute, variables
from ...ir.hardware import Hardware
from ...ir.indices import affine, linear, number
from ...ir.instructions import WORD, Dot, Instruction, Tile, TileCode
from .statements import STRAIGHT, Allocate, Body, Cases, Fetch, For, Routine, Statement, Store


class _Product(NamedTuple):
    entry: Instruction
    tile: Tile
    sums: tuple[Read, Expr]  # each with its pitch in bytes
    a: tuple[Read, Expr]
    b: tuple[Read, Expr]

    def routine(self, part: str) -> Routine:
        code = self.entry.code(self.tile)  # type: ignore[misc,operator]
        assert isinstance(code, TileCode)
        name = "ax_{}_{}_{}x{}x{}".format(self.entry.name, part, *self.tile)
        operands = "ptr %a, i64 %a.pitch, ptr %b, i64 %b.pitch"
        given = operands if part == "step" else "ptr %sums, i64 %pitch"
        head = f"define linkonce_odr i32 @{name}(ptr %held, {given}) alwaysinline {{"
        text = "\n".join([head, getattr(code, part), "ret i32 0 }"])
        held = Read(self.held.buffer, (Const(0),), self.held.dtype)
        arguments = (*self.a, *self.b) if part == "step" else self.sums
        return Routine(name, (*code.helpers, text), (held, *arguments), self.sums[0].tensor)

    @property
    def held(self) -> Allocate:
        rows, lanes, _ = self.entry.most or self.tile
        return Allocate(f"{self.sums[0].tensor}.held", rows * lanes, self.entry.sums, "global")


def in_matrices(body: Body, hardware: Hardware) -> Body:
    found: list[Statement] = []
    for statement in body:
        if stepping := _stepping(statement, hardware):
            product, loops = stepping
            found += [product.held, product.routine("begin"), loops, product.routine("end")]
        elif isinstance(statement, For):
            found.append(replace(statement, body=in_matrices(statement.body, hardware)))
        elif isinstance(statement, Cases):
            cases = tuple((a, b, in_matrices(c, hardware)) for a, b, c in statement.cases)
            found.append(replace(statement, cases=cases))
        else:
            found.append(statement)
    return tuple(found)


def _stepping(statement: Statement, hardware: Hardware) -> tuple[_Product, Statement] | None:
    """The one product that it adds to the same sums again and again, and the loops that do so."""
    if not isinstance(statement, For):
        return None
    if statement.kind in STRAIGHT and (product := _product(statement, hardware)):
        return product, product.routine("step")
    inner = [each for each in statement.body if not isinstance(each, Fetch)]
    found = _stepping(inner[0], hardware) if len(inner) == 1 else None
    if not found or statement.var in variables(found[0].sums[0]):
        return None
    return found[0], replace(statement, body=(found[1],))


def _product(statement: Statement, hardware: Hardware) -> _Product | None:
    loops = list[For]()
    while isinstance(statement, For) and statement.kind in STRAIGHT and statement.span:
        loops.append(statement)
        statement = statement.body[0] if len(statement.body) == 1 else Cases((), ())
    match statement:
        case Store(target, Dot(args=(Read() as a, Read() as b), instruction=entry), guards=()):
            if not (entry.shape and entry.most and entry.runs_on(hardware)):
                return None
        case _:
            return None
    steps = [[stride(read, loop.var) for read in (target, a, b)] for loop in loops]
    groups: list[list[tuple[int, list[Expr]]]] = [[], [], []]  # by the one that they do not move
    for loop, strides in zip(loops, steps):
        moving = [each for each in strides if each]
        if len(moving) < 3 or moving.count(Const(0)) != 1:
            return None
        groups[moving.index(Const(0))].append(((loop.span or (0, 0))[1], moving))
    words, lanes, rows = map(_merged, groups)
    if not (words and lanes and rows):
        return None
    tile, one = Tile(rows[0], lanes[0], words[0]), Const(1)
    dense = lanes[1][0] == lanes[1][2] == words[1][1] == one
    whole = tile.words == entry.shape.words and tile.lanes % entry.shape.lanes == 0
    if not (dense and whole and tile.rows <= entry.most.rows and tile.lanes <= entry.most.lanes):
        return None
    corner: dict[str, Expr] = {loop.var: loop.start for loop in loops}
    pitches = (linear([(x, WORD)]) for x in (rows[1][0], rows[1][1], words[1][2]))
    places = (substitute(read, corner) for read in (target, a, b))
    return _Product(entry, tile, *zip(places, pitches))  # type: ignore[arg-type]


def stride(read: Read, var: str) -> Expr | None:
    """How far a step of a loop moves an address, if that is always the same."""
    terms = [item for item in affine(read.args[0])[0] if var in variables(item[0])]
    scaled = []
    for term, coefficient in terms:
        factors: list[Expr] = (
            [term, Const(1)] if isinstance(term, Var) else [*getattr(term, "args", ())]
        )
        if getattr(term, "op", "*") != "*" or Var(var) not in factors:
            return None
        factors.remove(Var(var))
        scaled.append((factors[0], coefficient))  # an open pitch
    return linear(*affine(linear(scaled)))


def _merged(loops: list[tuple[int, list[Expr]]]) -> tuple[int, list[Expr]] | None:
    """Nested loops as one, if each goes on where the one inside it ends."""
    count, strides = loops[-1] if loops else (1, [number(0)] * 3)
    for extent, outer in reversed(loops[:-1]):
        if any(affine(x) != affine(linear([(step, count)])) for x, step in zip(outer, strides)):
            return None
        count *= extent
    return count, strides
