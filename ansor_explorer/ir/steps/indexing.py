"""The index expressions that steps write into a stage's body."""

from collections.abc import Sequence

from ..expr import Const, Expr, Op, Operator, Read, Var
from ..graph import Axis, Node


def element(node: Node) -> Read:
    """The node's result at its own axes."""
    return Read(node.name, tuple(Var(axis.name) for axis in node.axes), node.dtype)


def index_op(op: Operator, left: Expr, right: Expr | int) -> Expr:
    return Op(op, (left, Const(right) if isinstance(right, int) else right), "int32")


def unfused(index: Expr, axes: Sequence[Axis]) -> dict[str, Expr]:
    """Each axis as a digit of the fused index."""
    digits: dict[str, Expr] = {}
    for axis in reversed(axes[1:]):
        digits[axis.name] = index_op("floormod", index, axis.extent)
        index = index_op("//", index, axis.extent)
    return digits | {axes[0].name: index}
