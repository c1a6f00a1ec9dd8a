"""Steps that let a group of stages share one loop over tiles. None is in the paper."""

from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

from msgspec.structs import replace as changed

from ..expr import Const, Expr, substitute
from ..graph import ACCUMULATOR, VALUE
from ..masks import mask_obstacle
from ..nest import Nest, Site, Stage
from ..sizes import Length
from .step import Step

MOST_TERMS = 64


class Expand(Step, frozen=True, tag="expand"):
    """Write a short reduction out: `sum(X[i + k])` becomes `X[i] + X[i + 1] + X[i + 2]`.

    The stage is then elementwise, so it can be vectorised along its rows, or inlined.
    """

    def __str__(self) -> str:
        return f"write out the reduction of {self.stage}"

    def apply(self, nest: Nest) -> Nest:
        stage = self.untouched(nest)
        node, reducer, dtype = stage.node, stage.node.reducer, nest.graph.index_dtype
        terms_are_few = prod(axis.length for axis in node.reduce_axes) <= MOST_TERMS
        if reducer is None or node.body is None or not terms_are_few:
            raise self.refusal(f"it is no reduction of up to {MOST_TERMS} terms")
        if stage.blank_axes or stage.overhangs or node.is_recurrent:
            raise self.refusal("it is a part of a reduction or of a recurrence")
        points = product(*([Const(n, dtype) for n in range(a.extent)] for a in node.reduce_axes))
        names = [axis.name for axis in node.reduce_axes]
        terms = [substitute(node.body, dict(zip(names, point))) for point in points]

        def combined(total: Expr, term: Expr) -> Expr:
            return substitute(reducer.combine, {ACCUMULATOR: total, VALUE: term})

        def in_halves(some: list[Expr]) -> Expr:
            half = len(some) // 2
            return combined(in_halves(some[:half]), in_halves(some[half:])) if half else some[0]

        ordered = not reducer.is_splittable
        body = reduce(combined, terms, reducer.identity) if ordered else in_halves(terms)
        written = changed(node, body=body, reduce_axes=(), reducer=None)
        return nest.with_stage(Stage.naive(written, stage.role, stage.scope))


class ComputeBeside(Step, frozen=True, tag="compute_beside"):
    """Compute an output tile by tile, inside a loop of a later stage of the same shape.

    `ComputeAt` gives a stage what its consumers need. An output is needed whole, so it takes its
    tiles from the host: `axes` names, for each of its axes, the host's axis that it follows, or "".
    """

    host: str
    loop: str
    axes: tuple[str, ...]

    def __str__(self) -> str:
        return f"compute {self.stage} beside the tiles of {self.host}, inside {self.loop}"

    def apply(self, nest: Nest) -> Nest:
        stage, host = self.scheduled(nest), nest[self.host]
        if stage.name not in nest.graph.params:
            raise self.refusal("it is no output, so ComputeAt can place it")
        if host.name not in nest.graph.outputs or nest.index(host.name) <= nest.index(stage.name):
            raise self.refusal(f"{host.name} is not a later output")
        extents = {axis.name: axis.length for axis in host.node.axes}
        pairs = [
            (extents.get(name), a.length) for name, a in zip(self.axes, stage.node.axes) if name
        ]
        alike = len(self.axes) == len(stage.node.axes) and all(a == b for a, b in pairs)
        if not alike or len(pairs) != len({*self.axes} - {""}):
            raise self.refusal(f"each axis follows its own of {host.name}, of its length, or none")
        site = Site(host.name, host.loops[host.position(self.loop)].parts[-1])
        return nest.with_stage(replace(stage, site=site, beside=self.axes))


class SkipMasked(Step, frozen=True, tag="skip_masked"):
    """Leave out the work that the stage's mask, such as `j <= i`, makes pointless.

    The mask is widened to blocks of `grain` along `axis`. Outside them, the stage's readers add
    only zeros to their sums, and so neither they nor its producers run there (see `ir/masks.py`).
    """

    axis: str
    grain: Length

    def __str__(self) -> str:
        return f"skip what {self.stage} masks, in blocks of {self.grain!r} along {self.axis}"

    def apply(self, nest: Nest) -> Nest:
        stage = nest[self.stage]
        if reason := mask_obstacle(stage.node, self.axis):
            raise self.refusal(reason)
        if isinstance(self.grain, int) and self.grain < 1:
            raise self.refusal("a block has at least one row")
        return nest.with_stage(replace(stage, skips=(self.axis, self.grain)))
