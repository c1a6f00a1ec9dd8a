"""Winograd's F(2×2, 3×3) as a step: a 2×2 tile of a convolution from 16 products instead of 36.

Along one axis, inputs d0..d3 and weights g0..g2 give two results from four products:

    m0 = (d0 - d2) g0                     m2 = (d1 - d2) (g1 - g0 - g2) / 2      y0 = m0 + (m1 + m2)
    m1 = (d1 + d2) (g0 + g1 + g2) / 2     m3 = (d1 - d3) g2                      y1 = m1 - (m2 + m3)

Doing that along both axes gives the tile. The only factors are ±1 and ½, so it rounds about as
well as the direct sum; larger tiles would save more and round worse (Lavin and Gray, 2016).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

from msgspec.structs import replace as changed

from ..expr import Cast, Const, Expr, Op, Operator, Read, Var, rewrite, substitute, variables
from ..graph import Axis, Node
from ..indices import affine, element, flattened, index_op, unfused
from ..nest import Nest, Stage
from ..sizes import ceil_div
from .step import Step


@dataclass(frozen=True)
class Convolution:
    """A sum of `image[.., y + r, x + s, c] * weight[r, s, c, f]`, with its indices in any order."""

    image: Read
    weight: Read
    batch: tuple[Axis, ...]
    window: tuple[Axis, ...]  # r and s
    plane: tuple[Axis, ...]  # y and x
    channel: Axis
    filter: Axis

    @property
    def grid(self) -> tuple[Axis, ...]:
        """The axes along which its tiles lie."""
        halves = (Axis.derived(a.name, lambda n: ceil_div(n, 2), a) for a in self.plane)
        return (*self.batch, *halves)

    @property
    def tiles(self) -> int:
        return prod(axis.extent for axis in self.grid)

    @staticmethod
    def of(node: Node) -> Convolution | None:
        match node.body:
            case Op("*", (Read() as one, Read() as other), "float32" | "float64"):
                if node.reducer and node.reducer.is_sum:
                    return _matched(node, one, other) or _matched(node, other, one)
        return None


class Winograd(Step, frozen=True, tag="winograd"):
    """Replace a 3×3 convolution with stride 1 by transforms around 16 matrix products.

    It changes the arithmetic, and not merely its order.
    """

    def __str__(self) -> str:
        return f"compute {self.stage} by Winograd's method"

    @staticmethod
    def match(nest: Nest, stage: Stage) -> Convolution | str:
        """The stage as a convolution, or why it cannot be rewritten."""
        if not (convolution := Convolution.of(stage.node)):
            return "is not a 3×3 convolution of floats with stride 1 and one group"
        if stage.node not in nest.graph.nodes or stage.loops != Stage.naive(stage.node).loops:
            return "has been changed already; take this step first"
        return convolution

    def apply(self, nest: Nest) -> Nest:
        stage = self.untouched(nest)
        if isinstance(convolution := self.match(nest, stage), str):
            raise self.refusal(f"it {convolution}")
        *added, result = _Rewriter(stage.node, convolution, Nest.naive(nest.graph)).nodes()
        if taken := [node.name for node in added if node.name in nest]:
            raise self.refusal(f"there is a stage {taken[0]} already")
        at, stages = nest.index(stage.name), nest.stages
        middle = map(Stage.naive, (*added, result))
        return replace(nest, stages=(*stages[:at], *middle, *stages[at + 1 :]))


def _matched(node: Node, image: Read, weight: Read) -> Convolution | None:
    space, summed = ({a.name: a for a in x if a.extent > 1} for x in (node.axes, node.reduce_axes))
    units = {a.name: Const(0) for a in node.axes + node.reduce_axes if a.extent == 1}
    image, weight = (
        changed(read, args=tuple(substitute(index, units) for index in read.args))
        for read in (image, weight)
    )
    plain, slides = [], []
    for index in image.args:
        terms = affine(index)[0]
        if not all(isinstance(term, Var) and factor == 1 for term, factor in terms):
            return None
        match sorted(variables(index), key=summed.__contains__):
            case [y, r] if y in space and r in summed and summed[r].length == 3:
                slides.append((space[y], summed[r]))
            case [_, _, *_]:
                return None
            case names:
                plain += names
    channels = [summed[name] for name in plain if name in summed]
    filters = [axis for name, axis in space.items() if name not in variables(image)]
    used = [*plain, *(axis.name for slide in slides for axis in slide)]
    if (len(slides), len(channels), len(filters), len(summed)) != (2, 1, 1, 3):
        return None
    if len(set(used)) < len(used) or variables(weight) != {*summed, filters[0].name}:
        return None
    plane, window = zip(*slides)
    batch = tuple(space[name] for name in plain if name in space)
    return Convolution(image, weight, batch, window, plane, channels[0], filters[0])


class _Rewriter:
    """Between the transforms, tensors are [a, b, tile, channel]: product (a, b) of each tile."""

    def __init__(self, node: Node, convolution: Convolution, nest: Nest) -> None:
        self.node, self.conv, self.nest = node, convolution, nest
        self.tiles = convolution.grid
        if not any(axis.formula for axis in self.tiles):  # one long axis fills a microkernel better
            self.tiles = (Axis("t", convolution.tiles),)
        else:
            self.tiles = tuple(axis.named(f"t{n}") for n, axis in enumerate(self.tiles))
        self.added: list[Node] = []

    def nodes(self) -> list[Node]:
        """In the order of the stages. The last takes the convolution's name."""
        conv, node = self.conv, self.node
        a, b, t = Axis("a", 4), Axis("b", 4), self.tiles
        c, f = conv.channel.named("c"), conv.filter.named("f")
        (r, s), names = conv.window, {conv.channel.name: Var("c"), conv.filter.name: Var("f")}
        given = substitute(conv.weight, {**names, r.name: Var("r"), s.name: Var("s")})
        rows = self._add("rows", (a, Axis("s", 3), c, f), self._spread(given, "r", Var("a")))
        weights = self._add("weights", (a, b, c, f), self._spread(rows, "s", Var("b")))
        inputs = self._add("inputs", (a, b, *t, c), self._inputs(self._whole_tiles()))
        term = self._op("*", inputs, weights)
        products = self._add("products", (a, b, *t, f), term, (c,))
        result = self._results(products)
        if [axis for axis in node.axes if axis.extent > 1][-1] != conv.filter:
            result = self._add("results", (*conv.batch, *conv.plane, conv.filter), result)
        return [*self.added, Node(node.name, node.dtype, node.axes, result)]

    def _spread(self, weight: Expr, tap: str, product: Var) -> Expr:
        """Three weights along `tap` as the factors of the four products."""
        g0, g1, g2 = (substitute(weight, {tap: Const(at)}) for at in range(3))
        ends = self._op("*", self._sign(product), self._op("+", g0, g2))
        middle = self._op("*", self._op("+", g1, ends), Const(0.5, self.node.dtype))
        later = self._op("select", _equals(product, 3), g2, middle)
        return self._op("select", _equals(product, 0), g0, later)

    def _sign(self, product: Var) -> Expr:
        """Only the second product adds its inputs, and its weights."""
        signs = (Const(sign, self.node.dtype) for sign in (1.0, -1.0))
        return self._op("select", _equals(product, 1), *signs)

    def _whole_tiles(self) -> Expr:
        """The image, or a copy that has its channels last and zeros to fill the last tiles."""
        conv = self.conv
        corner = substitute(conv.image, {axis.name: Const(0) for axis in conv.window})
        pixel = rewrite(corner, _without_zero)
        odd = [axis for axis in conv.plane if axis.formula or axis.extent % 2]
        if not odd and conv.channel.name in variables(conv.image.args[-1]):
            return pixel
        for axis in odd:
            inside = Op("<", (Var(axis.name), Axis.derived("", lambda n: n + 2, axis).end), "bool")
            pixel = self._op("if_then_else", inside, pixel, Const(0.0, self.node.dtype))
        plane = (Axis.derived(a.name, lambda n: ceil_div(n, 2) * 2 + 2, a) for a in conv.plane)
        return self._add("image", (*conv.batch, *plane, conv.channel), pixel)

    def _inputs(self, image: Expr) -> Expr:
        conv = self.conv
        digits = unfused(Var("t"), conv.grid) | {conv.channel.name: Var("c")}
        if len(self.tiles) > 1:
            digits |= {axis.name: Var(own.name) for axis, own in zip(conv.grid, self.tiles)}

        def pixel(*offsets: Expr) -> Expr:
            corner = (index_op("*", digits[axis.name], 2) for axis in conv.plane)
            at = (index_op("+", start, offset) for start, offset in zip(corner, offsets))
            return substitute(image, digits | {axis.name: i for axis, i in zip(conv.plane, at)})

        def combined(axis: Var, term: Callable[[Expr], Expr]) -> Expr:
            first, second = index_op("//", index_op("+", axis, 2), 3), index_op("//", axis, 3)
            other = self._op("*", self._sign(axis), term(index_op("+", second, 2)))
            return self._op("+", term(first), other)

        return combined(Var("a"), lambda y: combined(Var("b"), lambda x: pixel(y, x)))

    def _results(self, products: Read) -> Expr:
        conv = self.conv
        y, x = (Var(axis.name) for axis in conv.plane)
        digits = [*(Var(axis.name) for axis in conv.batch), *(index_op("//", v, 2) for v in (y, x))]
        tile = digits if self.tiles[1:] else [flattened(digits, [a.extent for a in conv.grid])]

        def combined(position: Var, term: Callable[[Expr], Expr]) -> Expr:
            odd = index_op("floormod", position, 2)
            sign = Cast((index_op("-", Const(1), index_op("*", odd, 2)),), self.node.dtype)
            rest = self._op("+", term(index_op("+", odd, 1)), term(index_op("+", odd, 2)))
            return self._op("+", term(odd), self._op("*", sign, rest))

        def product(a: Expr, b: Expr) -> Expr:
            return changed(products, args=(a, b, *tile, Var(conv.filter.name)))

        return combined(y, lambda a: combined(x, lambda b: product(a, b)))

    def _add(
        self, part: str, axes: tuple[Axis, ...], body: Expr, summed: tuple[Axis, ...] = ()
    ) -> Read:
        name, dtype = f"{self.node.name}_{part}", self.node.dtype
        while name in self.nest:
            name = f"{self.node.name}_{name}"
        reducer = self.node.reducer if summed else None
        self.added.append(Node(name, dtype, axes, body, summed, reducer))
        return element(self.added[-1])

    def _op(self, op: Operator, *args: Expr) -> Expr:
        return Op(op, args, self.node.dtype)


def _without_zero(expr: Expr) -> Expr:
    match expr:
        case Op("+", (Const(0), other) | (other, Const(0))):
            return other
    return expr


def _equals(index: Expr, number: int) -> Expr:
    return Op("==", (index, Const(number)), "bool")
