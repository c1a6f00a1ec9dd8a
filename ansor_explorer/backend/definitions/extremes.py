"""Folds that keep the best key and what came with it, as argmax does.

They are known by what they do. An update that only compares and chooses cannot tell two values
from any others in the same order, so trying it on a few small numbers settles what it is.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from msgspec.structs import replace

from ...ir.argmax import locating, position, winner
from ...ir.expr import (
    BRANCHES,
    COMPARISONS,
    LOGIC,
    Cast,
    Expr,
    Op,
    Read,
    Var,
    substitute,
    variables,
    walk,
)
from ...ir.graph import Node, Reducer
from ...ir.indices import INDEX_DTYPES, affine, element, unfused
from ...ir.numeric import evaluate, mesh
from .builder import GraphBuilder
from .folds import Fold, Result, so_far

_ORDERING = {*BRANCHES, *COMPARISONS, *LOGIC, "min", "max"}
_MOST_RESULTS = 5


def add_extreme(builder: GraphBuilder, fold: Fold) -> bool:
    """Add the nodes of such a fold, or return False if it is of another kind."""
    results = fold.results
    offers = [set(_offered(result.update, so_far(result.node))) for result in results]
    if fold.conditions or len(results) > _MOST_RESULTS or any(len(each) != 1 for each in offers):
        return False
    terms = [each.pop() for each in offers]
    names: dict[Expr, Expr] = {term: Var(f"new{n}") for n, term in enumerate(terms)}
    names |= {so_far(result.node): Var(f"old{n}") for n, result in enumerate(results)}
    updates = [_named(result.update, names) for result in results]
    if len(names) < 2 * len(results) or not all(_only_orders(u, names) for u in updates):
        return False
    rising = [_rises(term, results[0].node) for term in terms]
    for at, operator, last in product(range(len(results)), ("max", "min"), (False, True)):
        if _keeps(updates, at, operator, last, rising):
            _add(builder, results, terms, updates, at, operator, last)
            return True
    return False


def _offered(update: Expr, own: Read) -> Iterator[Expr]:
    """What an update may choose in place of the result so far."""
    if isinstance(update, Op) and update.op in (*BRANCHES, "min", "max") and own in walk(update):
        for arg in update.args[-2:]:
            yield from _offered(arg, own)
    elif update != own:
        yield update


def _named(expr: Expr, names: dict[Expr, Expr]) -> Expr:
    if expr in names or not isinstance(expr, Op):
        return names.get(expr, expr)
    return replace(expr, args=tuple(_named(arg, names) for arg in expr.args))


def _only_orders(update: Expr, names: dict[Expr, Expr]) -> bool:
    return all(
        part.op in _ORDERING if isinstance(part, Op) else part in names.values()
        for part in walk(update)
    )


def _rises(term: Expr, node: Node) -> bool:
    """Whether the term is the position in the reduction, plus what is the same all along it."""
    moving = {axis.name for axis in node.reduce_axes if axis.extent > 1}
    own, counted = (
        {item for item in affine(index)[0] if variables(item[0]) & moving}
        for index in (term, position(node))
    )
    return term.dtype in INDEX_DTYPES and own == counted


def _keeps(updates: list[Expr], key: int, operator: str, last: bool, rising: list[bool]) -> bool:
    """Whether all results are those of the first term with the best key, or of the last."""
    count = len(updates)
    tried = mesh({f"{age}{n}": np.arange(3) for age in ("old", "new") for n in range(count)})
    old, new = ([tried[f"{age}{n}"] for n in range(count)] for age in ("old", "new"))
    better = new[key] > old[key] if operator == "max" else new[key] < old[key]
    taken = better | (last & (new[key] == old[key]))
    impossible = sum(new[n] <= old[n] for n in range(count) if rising[n] and n != key) > 0
    return all(
        np.all((evaluate(update, tried) == np.where(taken, new[n], old[n])) | impossible)
        for n, update in enumerate(updates)
    )


def _add(
    builder: GraphBuilder,
    results: tuple[Result, ...],
    terms: list[Expr],
    updates: list[Expr],
    key: int,
    operator: str,
    last: bool,
) -> None:
    node = results[key].node
    reducer = Reducer.plain(operator, node.dtype)
    if neutral := replace(reducer, identity=results[key].start).is_splittable:
        reducer = replace(reducer, identity=results[key].start)
    name = node.name if neutral else builder.fresh(f"{node.name}_{operator}")
    best = replace(node, name=name, body=_stored(builder, node, terms[key]), reducer=reducer)
    located = locating(builder.fresh(f"{node.name}_at"), best, last)
    builder.add(best, located)

    there = unfused(winner(located), node.reduce_axes)
    won = [element(best) if n == key else substitute(term, there) for n, term in enumerate(terms)]
    for n, term in enumerate(terms):
        if n != key and term.dtype in INDEX_DTYPES and affine(term) == affine(position(node)):
            won[n] = Cast((winner(located),), term.dtype)
    if not neutral:  # the winner has still to beat the start
        values = {f"new{n}": value for n, value in enumerate(won)}
        values |= {f"old{n}": result.start for n, result in enumerate(results)}
        won = [substitute(update, values) for update in updates]
    for result, value in zip(results, won):
        if result.node.name != best.name:
            builder.add(Node(result.node.name, result.node.dtype, node.axes, value))


def _stored(builder: GraphBuilder, node: Node, key: Expr) -> Expr:
    """The key as a read of memory. Computed twice, it could round in two ways."""
    if not isinstance(key, Read):
        axes = node.axes + node.reduce_axes
        builder.add(stage := Node(builder.fresh(f"{node.name}_key"), key.dtype, axes, key))
        key = element(stage)
    source = builder.nodes[key.tensor]
    while isinstance(source.body, Read) and not source.reducer:
        source = builder.nodes[source.body.tensor]
    if not (source.is_input or source.reducer):
        builder.add(replace(source, hints=replace(source.hints, stored=True)))
    return key
