"""Which sizes a call has, from the shapes of its arrays, and whether the definition allows them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..errors import DefinitionError, Error
from .expr import Expr, Op, Read, Var, reads, show, variables
from .formulas import LARGEST, is_formula, is_never_negative, is_size, opened, sizes_in, value_of
from .graph import Graph, Node
from .indices import affine, division, index_op, linear, number
from .open_sizes import Sizes, at, described, symbolic_graph
from .ranges import check_reads, guarded_reads


class Source(NamedTuple):
    """A size is `(shape[dimension] - rest) / step`, where `rest` has only earlier sizes."""

    size: str
    tensor: str
    dimension: int
    step: int
    rest: Expr


class Limit(NamedTuple):
    """One of the formulas must not be negative."""

    formulas: tuple[Expr, ...]
    problem: str


def sources(tensors: Sequence[Node]) -> list[Source]:
    """For each size that the tensors' shapes tell, the first dimension that does."""
    found: dict[str, Source] = {}
    dimensions = [(t, at, a.formula) for t in tensors for at, a in enumerate(t.axes) if a.formula]
    for tensor, dimension, formula in dimensions * 3:
        terms, constant = affine(formula)
        match [item for item in terms if sizes_in(item[0]) - found.keys()]:
            case [(Var(name), step) as unknown]:
                rest = linear([item for item in terms if item != unknown], constant)
                found[name[1:]] = Source(name[1:], tensor.name, dimension, step, rest)
    return [*found.values()]


def solved(
    tensors: Sequence[Node], known: Sequence[Source], shapes: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    """The sizes, from a shape for each tensor. The error names the tensors that disagree."""
    sizes: dict[str, int] = {}
    for tensor in tensors:
        if len(shapes[tensor.name]) != len(tensor.axes):
            raise Error(_misfit(tensor, shapes))
    for size, name, dimension, step, rest in known:
        sizes[size] = (shapes[name][dimension] - value_of(rest, sizes)) // step
    for tensor in tensors:
        for axis, extent in zip(tensor.axes, shapes[tensor.name]):
            if extent != (value_of(axis.formula, sizes) if axis.formula else axis.extent):
                names = sizes_in(axis.formula) if axis.formula else ()
                others = [
                    f"{each.tensor}, of shape {tuple(shapes[each.tensor])}, makes "
                    f"{each.size} = {sizes[each.size]}"
                    for each in known
                    if each.size in names
                ]
                raise Error(_misfit(tensor, shapes) + f" {' and '.join(others)}." * bool(others))
    return sizes


def check_sizes(graph: Graph, sizes: Sizes) -> None:
    for name, n in sizes.items():
        if not 0 <= n <= LARGEST:
            raise Error(f"The arrays make {name} = {n:,}, and a size is from 0 to {LARGEST:,}.")
    found, complete = limits(graph)
    for formulas, problem in found:
        if all(value_of(formula, sizes) < 0 for formula in formulas):
            raise Error(f"With {described(sizes)}, {problem}")
    if not complete:
        try:
            check_reads(at(graph, sizes))
        except DefinitionError as error:
            raise Error(f"With {described(sizes)}, {error}") from None


@lru_cache(maxsize=256)
def limits(graph: Graph) -> tuple[tuple[Limit, ...], bool]:
    """What keeps extents from being negative and reads in range, and whether that is all it takes.

    It is not where an index or its guards are too irregular: those have to be tried at each size.
    """
    graph, found, complete = symbolic_graph(graph), list[Limit](), True
    for node in graph.nodes:
        axes = node.axes + node.reduce_axes
        for axis in axes:
            problem = f"{node.name} would have a negative length, {axis.extent}."
            found += _limit([axis.extent], problem)
        idle = [-axis.extent for axis in axes if axis.formula]  # if it has no iterations
        for read, guards in dict.fromkeys(guarded_reads(node.body)):
            for index, axis in zip(read.args, graph[read.tensor].axes):
                if not reads(index) and (axis.formula or node.formulas):
                    sides = _rooms(node, index, axis.extent, guards)
                    complete &= None not in sides
                    for rooms in filter(None, sides):
                        found += _limit([*rooms, *idle], _out_of_range(node, read, graph))
    return tuple(dict.fromkeys(found)), complete


def extents(node: Node) -> str:
    return ", ".join(str(axis.length) for axis in node.axes)


def shown_shape(node: Node) -> str:
    return f"({extents(node)}{',' * (len(node.axes) == 1)})"


def _misfit(tensor: Node, shapes: Mapping[str, Sequence[int]]) -> str:
    given = tuple(shapes[tensor.name])
    return f"{tensor.name} must have the shape {shown_shape(tensor)}, not {given}."


def _out_of_range(node: Node, read: Read, graph: Graph) -> str:
    shape = shown_shape(graph[read.tensor])
    return f"{node.name} reads {show(read)} out of range: {read.tensor} has the shape {shape}."


def _limit(alternatives: Iterable[int], problem: str) -> list[Limit]:
    if any(map(is_never_negative, alternatives := list(alternatives))):
        return []
    return [Limit(tuple(map(number, alternatives)), problem)]


def _rooms(node: Node, index: Expr, extent: int, guards: Sequence[Expr]) -> list[list[int] | None]:
    """Below the index and above it, formulas of which one must not be negative; None if unsure."""
    guards = [guard for guard in guards if not reads(guard)]
    tests = [test for guard in guards for test in _at_least_zero(guard)]
    own = {name for name in variables(index) if not is_size(name)}
    sides: list[list[int] | None] = []
    for room in index, index_op("-", number(extent - 1), index):
        rooms = [
            least
            for margin in (room, *(index_op("-", room, test) for test in tests))
            if (least := end_of(node, margin, -1)) is not None
        ]
        exact = all(isinstance(term, Var) for term, _ in affine(index)[0])
        exact &= all(own.isdisjoint(variables(guard)) for guard in guards)
        sides.append(rooms if exact or any(map(is_never_negative, rooms)) else None)
    return sides


def _at_least_zero(test: Expr, holds: bool = True) -> Iterator[Expr]:
    match test:
        case Op("not", (inner,)):
            yield from _at_least_zero(inner, not holds)
        case Op("<" | "<=" | ">" | ">=" as op, (a, b)) if not test.on_floats:
            a, b = (a, b) if (op[0] == "<") == holds else (b, a)
            yield index_op("-", index_op("-", b, a), int((op[-1] == "=") != holds))


def end_of(node: Node, index: Expr, side: int) -> int | None:
    """The least (-1) or the most (1) that an index can be, as a formula."""
    lengths = {axis.name: axis.extent for axis in node.axes + node.reduce_axes}
    terms, total = affine(index)
    for term, c in terms:
        up, (op, x, n) = side * c > 0, division(term) or ("", term, 1)
        if is_formula(term):
            end: int | None = opened(term)
        elif isinstance(term, Var):
            end = (lengths[term.name] - 1) * up
        elif op == "//":
            end = None if (end := end_of(node, x, 1 if up else -1)) is None else end // n
        elif isinstance(term, Op) and term.op == "floormod":
            end = end_of(node, index_op("-", term.args[1], 1), 1) if up else 0
        else:
            end = None
        if end is None:
            return None
        total += c * end
    return total
