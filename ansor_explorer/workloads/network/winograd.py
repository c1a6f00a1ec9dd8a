"""3×3 convolutions by Winograd's method, where that saves work.

Each of its transforms is a small product with a fixed matrix, so a convolution becomes five
ordinary contractions: rows and columns in, the products, and rows and columns out.
"""

from __future__ import annotations

from collections.abc import Callable
from math import ceil

import numpy as np
from msgspec.structs import replace

from ...ir.expr import Const, Expr, Op, Read, Var
from ...ir.graph import Axis, Node
from ...ir.spans import affine
from ..winograd import MATRICES
from .flow import Flow, inlined, label, own_indices, with_simple_indices

# Costs, in multiply-adds of a good kernel
_STREAMING = 16  # a weight that comes from main memory
_TRANSFORMING = 30  # an element that goes through two transforms
_WORTHWHILE = 0.75  # of the direct convolution's cost


def use_winograd(flow: Flow) -> None:
    """Expects channels last, and the weights as the model gave them."""
    for node in list(flow.nodes.values()):
        if (found := _plain_3x3(flow, node)) and (tile := _best_tile(node)):
            node = _Rewriter(flow, node, tile).convolution(*found)
        flow.nodes.pop(node.name)
        flow.nodes[node.name] = node  # after the nodes that were made for it
    flow.prune()


def _plain_3x3(flow: Flow, node: Node) -> tuple[Node, np.ndarray] | None:
    """The image, and the weights as (3, 3, channels, filters)."""
    if len(node.axes) != 4 or [axis.extent for axis in node.reduce_axes[:-1]] != [3, 3]:
        return None
    (n, y, x, f), (ry, rx, rc) = own_indices(node.axes), own_indices(node.reduce_axes)
    match node.body:
        case Op("*", (Read() as image, Read() as weight), "float32") if (
            weight.tensor in flow.weights
        ):
            wanted = n, _op("+", y, ry), _op("+", x, rx), rc
            slides = [*map(_terms, image.args)] == [*map(_terms, wanted)]
            summed = node.reducer is not None and node.reducer.is_sum
            if (
                slides
                and summed
                and sorted(map(str, weight.args)) == sorted(map(str, (ry, rx, rc, f)))
            ):
                order = [weight.args.index(index) for index in (ry, rx, rc, f)]
                array = flow.weights[weight.tensor].transpose(order)
                if array.shape == (*(axis.extent for axis in node.reduce_axes), node.shape[-1]):
                    return flow.nodes[image.tensor], array
    return None


def _best_tile(node: Node) -> int | None:
    (batch, height, width, filters), channels = node.shape, node.reduce_axes[-1].extent

    def cost(tile: int) -> float:
        tiles = batch * ceil(height / tile) * ceil(width / tile)
        products = channels * filters * (tiles + _STREAMING)
        return (tile + 2) ** 2 * (products + _TRANSFORMING * tiles * (channels + filters))

    direct = 9 * channels * filters * (batch * height * width + _STREAMING)
    best = min(MATRICES, key=cost)
    return best if cost(best) < _WORTHWHILE * direct else None


class _Rewriter:
    def __init__(self, flow: Flow, node: Node, tile: int) -> None:
        self.flow, self.node, self.tile = flow, node, tile

    def convolution(self, image: Node, weights: np.ndarray) -> Node:
        (batch, height, width, filters), channels = self.node.shape, weights.shape[2]
        tile, span = self.tile, self.tile + 2
        into, spread, back = MATRICES[tile]
        rows, columns = ceil(height / tile), ceil(width / tile)
        tiles = {"n": batch, "p": rows, "q": columns}
        products = np.einsum("ar,bs,rscf->abcf", spread, spread, weights, optimize=True)

        def within(tile_index: Expr, offset: Expr) -> Expr:
            return _op("+", _op("*", tile_index, Const(tile)), offset)

        padded = self._padded(image, rows * tile + 2, columns * tile + 2)
        half_in = self._sum(
            "winograd_in_rows", padded, into,
            {"n": batch, "p": rows, "a": span, "x": padded.shape[2], "c": channels}, span,
            lambda n, p, a, x, c, r: ((n, within(p, r), x, c), (r, a)),
        )  # fmt: skip
        whole_in = self._sum(
            "winograd_in_columns", half_in, into,
            {"a": span, "b": span, **tiles, "c": channels}, span,
            lambda a, b, n, p, q, c, r: ((n, p, a, within(q, r), c), (r, b)),
        )  # fmt: skip
        product = self._sum(
            "winograd_product", whole_in, products,
            {"a": span, "b": span, **tiles, "f": filters}, channels,
            lambda a, b, n, p, q, f, r: ((a, b, n, p, q, r), (a, b, r, f)),
        )  # fmt: skip
        half_out = self._sum(
            "winograd_out_rows", product, back,
            {"b": span, **tiles, "i": tile, "f": filters}, span,
            lambda b, n, p, q, i, f, r: ((r, b, n, p, q, f), (r, i)),
        )  # fmt: skip

        def pixel(n: Expr, y: Expr, x: Expr, f: Expr, r: Expr) -> tuple:
            p, q = (_op("//", index, Const(tile)) for index in (y, x))
            return (r, n, p, q, _op("floormod", y, Const(tile)), f), (r, x)

        # One column of the matrix for each pixel of a row, so that the epilogue can be fused.
        repeated = np.tile(back, columns)[:, :width]
        axes = {"n": batch, "y": height, "x": width, "f": filters}
        last = self._sum("winograd_out_columns", half_out, repeated, axes, span, pixel)
        self.flow.operators[self.node.name] = self.flow.operators[last.name]
        return replace(last, name=self.node.name)

    def _padded(self, image: Node, height: int, width: int) -> Node:
        """The image, with zeros after it to fill the last tiles."""
        if image.shape[1] >= height and image.shape[2] >= width:
            return image
        axes = _axes({"n": image.shape[0], "y": height, "x": width, "c": image.shape[3]})
        _, y, x, _ = at = own_indices(axes)
        above, left = (Op("<", (i, Const(n)), "bool") for i, n in zip((y, x), image.shape[1:]))
        inside, value = Op("and", (above, left), "bool"), Read(image.name, at, "float32")
        body = Op("if_then_else", (inside, value, Const(0.0, "float32")), "float32")
        node = Node(self.flow.name("pad"), "float32", axes, body)
        is_padding = isinstance(image.body, Op) and image.body.op == "if_then_else"
        return self._add(inlined(node, image) if is_padding and not image.reduce_axes else node)

    def _sum(
        self,
        operator: str,
        source: Node,
        matrix: np.ndarray,
        extents: dict[str, int],
        length: int,
        indices: Callable[..., tuple],
    ) -> Node:
        """The sum over `r` of the source times the matrix, at the places that `indices` gives."""
        axes, weight = _axes(extents), self.flow.add_weight(np.ascontiguousarray(matrix, "float32"))
        places = indices(*own_indices(axes), Var("r"))
        factors = (Read(node.name, at, "float32") for node, at in zip((source, weight), places))
        body, reduction = Op("*", tuple(factors), "float32"), (Axis("r", length),)
        name = self.flow.name(operator)
        return self._add(Node(name, "float32", axes, body, reduction, self.node.reducer))

    def _add(self, node: Node) -> Node:
        node = self.flow.nodes[node.name] = with_simple_indices(node)
        self.flow.operators[node.name] = (label(node.name),)
        return node


def _axes(extents: dict[str, int]) -> tuple[Axis, ...]:
    return tuple(Axis(*each) for each in extents.items())


def _op(op: str, left: Expr, right: Expr) -> Expr:
    return Op(op, (left, right), "int32")  # type: ignore[arg-type]


def _terms(index: Expr) -> tuple[set, int]:
    terms, offset = affine(index)
    return set(terms), offset
