"""What a lowered function takes, and how it comes by its open sizes."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import NamedTuple

from ...errors import Error
from ...ir.expr import Expr, Op, Var
from ...ir.formulas import LARGEST, size_variable
from ...ir.graph import Graph
from ...ir.indices import index_op, number
from ...ir.simplify import below
from ...ir.valid_sizes import limits, shown_shape, sources

Shapes = Mapping[str, tuple[tuple[int, ...], str]]
"""Each tensor's shape and dtype, by name."""


class Inference(NamedTuple):
    """For a function that takes only tensors. Both are written in terms of `dimension`."""

    sizes: dict[str, Expr]
    checks: list[tuple[Expr, str]]  # what must hold, and the error if it does not


def dimension(tensor: str, at: int) -> Var:
    return Var(f"{tensor} shape {at}")


def inference(graph: Graph) -> Inference:
    sizes: dict[str, Expr] = {}
    for size, tensor, at, step, rest in sources([graph[name] for name in graph.params]):
        excess = index_op("-", dimension(tensor, at), rest)
        sizes[size_variable(size).name] = excess if step == 1 else index_op("//", excess, step)
    if len(sizes) < len(graph.sizes):
        raise Error("The shapes of this task's tensors do not tell its sizes. Export its network.")
    return Inference(sizes, [*_checks(graph)])


def _checks(graph: Graph) -> Iterator[tuple[Expr, str]]:
    for size in graph.sizes:
        n = size_variable(size.name)
        within = Op("and", (below(number(-1), n), below(n, LARGEST + 1)), "bool")
        yield within, f"The shapes put {size.name} outside 0 to {LARGEST:,}."
    shapes = ", ".join(f"{name} {shown_shape(graph[name])}" for name in graph.params)
    for name in graph.params:
        for at, axis in enumerate(graph[name].axes):
            if axis.formula:
                agrees = Op("==", (dimension(name, at), axis.formula), "bool")
                yield agrees, f"Dimension {at} of {name} disagrees. The shapes are: {shapes}."
    for formulas, problem in limits(graph)[0]:
        tests = (below(number(-1), formula) for formula in formulas)
        yield reduce(lambda a, b: Op("or", (a, b), "bool"), tests), f"At these sizes, {problem}"
