"""Indices that come from data. TVM does not check them, and a bad one would end the process."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..ir.expr import Cast, Const, Expr, Op, Read, reads
from .flow import Flow, with_reads


def guard_gathers(flow: Flow, inputs: Sequence[str]) -> dict[int, range]:
    """Clamp every such index. Returns the valid values of the inputs that are used as indices."""
    ranges: dict[int, range] = {}

    def note(index: Expr, valid: range) -> None:
        match index:
            case Read(name) if name in inputs:
                at = inputs.index(name)
                known = ranges.get(at, valid)
                ranges[at] = range(max(known.start, valid.start), min(known.stop, valid.stop))
            case Read(name) if (node := flow.nodes[name]).body and not node.reduce_axes:
                note(node.body, valid)
            case Cast((inner,)):
                note(inner, valid)
            case Op("select", (_, Op("+", (wrapped, Const(valid.stop))), same)) if wrapped == same:
                note(same, range(-valid.stop, valid.stop))  # negative ones count from the end

    def clamped(index: Expr, extent: int) -> Expr:
        if not reads(index):
            return index
        note(index, range(extent))
        wide = index if index.dtype == "int64" else Cast((index,), "int64")
        above = Op("max", (wide, Const(0, "int64")), "int64")
        return Cast((Op("min", (above, Const(extent - 1, "int64")), "int64"),), "int32")

    def guarded(read: Read) -> Read:
        return replace(read, args=tuple(map(clamped, read.args, flow.nodes[read.tensor].shape)))

    flow.nodes = {name: with_reads(node, guarded) for name, node in flow.nodes.items()}
    return ranges
