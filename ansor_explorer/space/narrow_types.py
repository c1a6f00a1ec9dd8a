"""The rules for narrow types: matrix instructions, and quantised weights. Not in the paper.

Two are asked first, about the whole graph, and only rewrite it. The others then schedule that.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from ..ir.expr import dtype_bytes, is_float, reads, variables
from ..ir.hardware import Hardware
from ..ir.instructions import TABLE, Instruction
from ..ir.narrow import float_type
from ..ir.nest import Nest, Stage
from ..ir.steps import Reorder, Tensorize, Unpack, apply
from ..ir.steps.tensorize import Product, padding
from ..ir.steps.unpack import Quantised
from .cpu.vector_reduction import in_lanes, lanes_obstacle
from .rule import Apply, ApplyAndStop, Draft, Rule, Skip, Verdict

_NEAR = 0.75  # of the fastest instruction's rate: the search decides between those
_ONCE = Skip("It is asked once, for the whole graph.")


class _Match(NamedTuple):
    step: Tensorize
    entry: Instruction
    rate: float  # multiply-adds that count, in a cycle
    extra_work: int


class MatrixInstruction(Rule):
    name = "instruction"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not _is_first(draft, stage):
            return _ONCE
        if not (products := _products(draft.nest)):
            return Skip("No matrix product or convolution has factors narrower than its sums.")
        verdicts = [(p.node.name, *_weighed(p, draft.nest, draft.hardware)) for p in products]
        said = " ".join(_sentences(*each, draft.hardware) for each in verdicts)
        return Apply(said) if any(taken for _, taken, _ in verdicts) else Skip(said)

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        nest, drafts = draft.nest, []
        options = [_weighed(product, nest, draft.hardware)[0] for product in _products(nest)]
        for rank in range(max(map(len, options))):
            matches = [each[min(rank, len(each) - 1)] for each in options if each]
            label = ", ".join(dict.fromkeys(match.entry.name for match in matches))
            made = draft.then(*(match.step for match in matches)).labelled(label)
            family = label if any(match.entry.shape for match in matches) else ""
            drafts.append(replace(made, promise=1, family=family, revisit=stage.name))
        return drafts


class QuantisedWeights(Rule):
    name = "unpack"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if not _is_first(draft, stage):
            return _ONCE
        if not (found := _quantised(draft.nest)):
            return Skip("No sum of floats reads weights of 8 bits or fewer in whole words.")
        names, bits = ", ".join(each.node.name for each in found), found[0].bits
        return Apply(
            f"{names} can make floats of its {bits}-bit weights in registers, and so read "
            f"{bits / 32:.0%} of the bytes that they would take as float32."
        )

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        for found in _quantised(draft.nest):
            if not isinstance(Quantised.of(draft.nest, found.node), str):
                draft = draft.then(Unpack(found.node.name))
        return [replace(draft, promise=1, family="unpacked", revisit=stage.name)]


class OffsetSums(Rule):
    """They get the one form that suits them, so that the tree does not branch."""

    name = "offset sums"

    def condition(self, draft: Draft, stage: Stage) -> Verdict:
        if stage.role == "operand" and stage.node.reduce_axes:
            return ApplyAndStop(f"{stage.name} adds up an operand, to make up for an offset.")
        return Skip(f"{stage.name} makes up for no instruction's offset.")

    def apply(self, draft: Draft, stage: Stage) -> list[Draft]:
        if stage.name not in draft.nest.precomputed and not lanes_obstacle(draft, stage, False):
            return [in_lanes(draft, stage, None, tiles_rows=False)]
        last = [axis.name for axis in stage.node.axes if axis.extent > 1][-1:]
        order = (*(axis.name for axis in stage.node.reduce_axes), *last)
        return [draft.then(Reorder(stage.name, order)) if last else draft]


def _is_first(draft: Draft, stage: Stage) -> bool:
    return not (draft.steps or draft.family) and stage == draft.nest.stages[-1]


def _products(nest: Nest) -> list[Product]:
    needed = (stage for stage in nest.computed if stage.name not in nest.precomputed)
    return [product for stage in needed if (product := Product.of(nest, stage.node))]


def _quantised(nest: Nest) -> list[Quantised]:
    found = (Quantised.of(nest, s.node) for s in nest.computed if s.name not in nest.precomputed)
    return [each for each in found if not isinstance(each, str)]


def _weighed(
    product: Product, nest: Nest, hardware: Hardware
) -> tuple[list[_Match], dict[str, list[str]]]:
    """The instructions to try, the fastest first, and the others by what speaks against them."""
    matches, against = [], dict[str, list[str]]()
    for entry in TABLE.values():
        if entry.kind == hardware.kind and entry.sums == product.node.dtype:
            if isinstance(found := _match(product, entry, nest, hardware), str):
                against.setdefault(found, []).append(entry.name)
            else:
                matches.append(found)
    matches.sort(key=lambda match: (-match.rate, match.extra_work))
    dots = [match for match in matches if not match.entry.shape]
    taken = [match for match in matches[:1] if match.entry.shape]
    taken += [match for match in dots if match.rate >= _NEAR * dots[0].rate]
    for match in (match for match in matches if match not in taken):
        times = matches[0].rate / match.rate
        slower = f"{times:.2g}× the time" if times > 1 else "more copies"
        against.setdefault(slower, []).append(match.entry.name)
    return taken, against


def _match(product: Product, entry: Instruction, nest: Nest, hardware: Hardware) -> _Match | str:
    node, orders = product.node, [False, True]
    space = [axis for axis in node.axes if axis.extent > 1]
    shared = [[a for a in space if a.name not in variables(x)] for x in product.factors]
    if entry.shape:  # the lanes go to the last axis that the other factor is the same for
        orders = [max(orders, key=lambda at: [*map(space.index, shared[at])][-1:])]
    fitting = [each for each in orders if product.offsets(entry, each) is not None]
    if not fitting:
        return "other types"
    if not entry.runs_on(hardware):
        return f"no {' or '.join(entry.needs)}"
    for value, others in zip(product.values, shared):
        size = max((dtype_bytes(read.dtype) for read in reads(value)[:1]), default=4)
        size = dtype_bytes(float_type(value)) if is_float(value.dtype) else size
        if not others and size < dtype_bytes(entry.operands[0]):
            return "it would widen what is read only once"
    steps = (Tensorize(node.name, entry.name, swapped) for swapped in fitting)
    step, extra_work = min(((s, _extra_work(nest, s)) for s in steps), key=lambda pair: pair[1])
    rate = entry.rate(hardware) / padding(product.axis(entry), entry)
    if entry.shape:
        if not all(shared):
            return "one factor is a vector"
        lanes, rows = (each[-1].extent for each in shared[:: -1 if step.swapped else 1])
        if hardware.kind == "gpu" and not (
            len(space) > 1 and space[-1] == shared[step.swapped][-1]
        ):
            return "the last axis cannot be its lanes"
        rate *= min(1, rows / entry.shape.rows) * min(1, lanes / entry.shape.lanes)
    return _Match(step, entry, rate, extra_work)


def _extra_work(nest: Nest, step: Tensorize) -> int:
    """The elements that each call copies, or adds up for an offset."""
    nest = apply(nest, [step])
    added = [s.node for s in nest.computed if s.role and s.name not in nest.precomputed]
    return sum(prod(a.extent for a in node.axes + node.reduce_axes) for node in added)


def _sentences(
    name: str, taken: list[_Match], against: dict[str, list[str]], hardware: Hardware
) -> str:
    said = [f"No instruction suits {name}."] * (not taken)
    for entry in (match.entry for match in taken):
        tile = "×".join(map(str, entry.extents(hardware)))
        widened = ", once its operands are widened" * (entry.depth == 1)
        said.append(f"{name} can use {entry.name} ({tile}, {entry.types}){widened}.")
    reasons = "; ".join(f"{', '.join(names)} ({why})" for why, names in against.items())
    return " ".join([*said, *[f"Not taken: {reasons}."] * bool(against)])
