"""A reduction in its most general form: several results, any update, and any start."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import msgspec

from ...ir.expr import Const, Expr, Op, Read, Var, reads, walk
from ...ir.graph import ACCUMULATOR, VALUE, Node


@dataclass(frozen=True)
class Result:
    """It begins as `start`, and becomes `update` at each point of its node's reduce axes."""

    node: Node  # with no body yet
    start: Expr
    update: Expr  # it reads each result so far as `so_far` gives it


@dataclass(frozen=True)
class Fold:
    results: tuple[Result, ...]  # their nodes have the same axes
    conditions: tuple[Expr, ...]  # where one is false, nothing is updated

    def parts(self) -> Iterator[Fold]:
        """The groups of results that have nothing to do with one another."""
        groups = [{result.node.name} for result in self.results]
        for result in self.results:
            tied = {result.node.name, *(read.tensor for read in reads(result.update))}
            joined = set().union(*(group for group in groups if group & tied))
            groups = [*(group for group in groups if not group & tied), joined]
        for group in groups:
            yield replace(self, results=tuple(r for r in self.results if r.node.name in group))


def so_far(node: Node) -> Read:
    return Read(node.name, (), node.dtype)


def split_update(update: Expr, own: Read) -> tuple[Expr, Expr] | None:
    """`C[i] + A[i, k]` as the reducer `acc + value` and the term `A[i, k]`, if it has one term."""
    terms: list[Expr] = []

    def abstract(expr: Expr) -> Expr:
        if expr == own:
            return Var(ACCUMULATOR, own.dtype)
        if isinstance(expr, Const):
            return expr
        if isinstance(expr, Var) or own not in walk(expr):
            terms.append(expr)
            return Var(VALUE, expr.dtype)
        return msgspec.structs.replace(expr, args=tuple(map(abstract, expr.args)))

    def summands(expr: Expr) -> list[Expr]:
        if isinstance(expr, Op) and expr.op == "+" and own in walk(expr):
            return [part for arg in expr.args for part in summands(arg)]
        return [expr]

    rest = [part for part in summands(update) if part != own]
    once = len(rest) == len(summands(update)) - 1
    if rest and once and not any(own in walk(part) for part in rest):
        total = Op("+", (Var(ACCUMULATOR, own.dtype), Var(VALUE, own.dtype)), own.dtype)
        return total, reduce(lambda a, b: Op("+", (a, b), own.dtype), rest)
    combine = abstract(update)
    return (combine, terms[0]) if len(set(terms)) == 1 and terms[0].dtype == own.dtype else None
