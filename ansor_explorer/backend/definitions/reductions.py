"""A fold as nodes: plain reductions where it can be taken apart, and a recurrence where not."""

from msgspec.structs import replace

from ...ir.expr import Const, Expr, rewrite, substitute
from ...ir.graph import ACCUMULATOR, VALUE, Node, Reducer
from ...ir.indices import element
from .builder import GraphBuilder, guarded
from .extremes import add_extreme
from .folds import Fold, so_far, split_update
from .scans import add_in_order


def add_fold(builder: GraphBuilder, fold: Fold) -> None:
    if not fold.results[0].node.reduce_axes:
        return _add_single_term(builder, fold)
    for part in fold.parts():
        add = _add_plain if len(part.results) == 1 else add_extreme
        if not add(builder, part):
            add_in_order(builder, part)


def _add_single_term(builder: GraphBuilder, fold: Fold) -> None:
    starts: dict[Expr, Expr] = {so_far(result.node): result.start for result in fold.results}
    for result in fold.results:
        update = rewrite(result.update, lambda part: starts.get(part, part))
        builder.add(replace(result.node, body=guarded(update, fold.conditions, result.start)))


def _add_plain(builder: GraphBuilder, fold: Fold) -> bool:
    """One result that takes in one term at a time. A start of its own joins in after the terms."""
    (result,) = fold.results
    node, split = result.node, split_update(result.update, so_far(result.node))
    if split is None:
        return False
    reducer, term = Reducer(split[0], result.start), split[1]
    if reducer.operator and not reducer.is_splittable and node.dtype != "bool":
        reducer = Reducer.plain(reducer.operator, node.dtype)
        node = replace(node, name=builder.fresh(f"{node.name}_terms"))
        joined = substitute(reducer.combine, {ACCUMULATOR: result.start, VALUE: element(node)})
        builder.add(Node(result.node.name, node.dtype, node.axes, joined))
    elif not reducer.is_splittable and (fold.conditions or not isinstance(result.start, Const)):
        return False
    builder.add(
        replace(node, body=guarded(term, fold.conditions, reducer.identity), reducer=reducer)
    )
    return True
