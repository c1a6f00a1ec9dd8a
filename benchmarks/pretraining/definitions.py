"""Random definitions to train the shipped model on. None is a kernel of another benchmark."""

from math import exp, log, prod
from random import Random

import numpy as np
from tvm import te, tirx

import ansor_explorer as ax
from ansor_explorer.workloads.tasks import Definition, define

MOST_WORK = 2e8  # updates, so that a trial is quick


def definition(seed: int) -> Definition:
    rng = Random(seed)
    while True:
        try:
            (task,) = (_layer if seed % 3 == 0 else _pipeline)(rng)
        except ax.Error:
            continue
        computed = [node for node in task.graph.nodes if not node.is_input]
        work = sum(node.size * node.reduce_size for node in computed)
        if 1e5 < work < MOST_WORK and max(node.size for node in task.graph.nodes) < 6e6:
            return task


def _size(rng: Random, low: int, high: int) -> int:
    """Evenly in the logarithm, and more often than not a round number."""
    size = round(exp(rng.uniform(log(low), log(high))))
    step = rng.choice((1, 8, 16, 32))
    return size if size < step else round(size / step) * step


def _layer(rng: Random) -> list[Definition]:
    """A layer of a network, half of the time with its weights as constants."""
    m, n, k = _size(rng, 2, 1000), _size(rng, 16, 2000), _size(rng, 16, 2000)
    image = f"{rng.choice((1, 1, 2, 4))},{_size(rng, 7, 120)},{_size(rng, 7, 120)}"
    channels, filters = _size(rng, 3, 400), _size(rng, 8, 400)
    kernel, layout = rng.choice((1, 3, 3, 5)), rng.choice(("nhwc", "nchw"))
    window = f"{kernel},{rng.choice((1, 1, 2))},{kernel // 2}"
    text = rng.choice(
        (
            f"matmul:{m},{n},{k}",
            f"dense:{m},{n},{k}",
            f"batch_matmul:{_size(rng, 2, 32)},{channels},{filters},{_size(rng, 8, 200)}",
            f"conv2d:{image},{channels},{filters},{window},layout={layout}",
            f"conv_layer:{image},{channels},{filters},{window},layout={layout}",
            f"conv1d:1,{m + 8},{channels},{filters},{window}",
            f"depthwise_conv2d:{image},{filters},3,{rng.choice((1, 2))},1",
            f"max_pool2d:{image},{filters},3,2,1,layout={layout}",
        )
    )
    entry = ax.workloads.catalogue.parse(text)
    held = [t for t in entry.tensors() if t.name in entry.weights and rng.random() < 0.6]
    return define(entry, {t.name: np.ones(_shape(t), "float32") for t in held})


def _pipeline(rng: Random) -> list[Definition]:
    """A few stages, each of which reads the one before."""
    elements, rank = _size(rng, 30_000, 4_000_000), rng.choice((2, 2, 3, 3, 4))
    shape = [_size(rng, 3, round(2 * elements ** (1 / rank))) for _ in range(rank - 1)]
    shape.append(max(4, _size(rng, 4, 8) * elements // 6 // prod(shape)))
    stages = _Stages(rng)
    x = stages.input(shape)
    for number in range(rng.choice((1, 2, 2, 3, 3, 4))):
        kinds = [stages.map, stages.map, stages.stencil, stages.normalise, stages.contract]
        kinds += [stages.permute, stages.reduce, stages.contract] * (len(x.shape) > 1)
        x = rng.choice(kinds)(x, f"T{number}")
    return define([*stages.inputs, x])


def _shape(tensor) -> list[int]:
    return list(map(int, tensor.shape))


class _Stages:
    def __init__(self, rng: Random) -> None:
        self.rng, self.inputs = rng, []

    def input(self, shape):
        self.inputs.append(te.placeholder(shape, name=f"X{len(self.inputs)}"))
        return self.inputs[-1]

    def function(self):
        return self.rng.choice(
            (
                lambda v: v * 0.5 + 1,
                lambda v: te.max(v, 0.0),
                lambda v: v / te.sqrt(v * v + 1),
                lambda v: te.exp(-te.abs(v)),
                lambda v: v * te.sigmoid(v),
                lambda v: te.log(1 + v * v),
                lambda v: te.erf(v) + te.tanh(v),
            )
        )

    def map(self, x, name):
        kept = [at for at in range(len(x.shape)) if self.rng.random() < 0.7] or [0]
        other, f = self.input([_shape(x)[at] for at in kept]), self.function()
        return te.compute(x.shape, lambda *i: f(x(*i) + other(*(i[at] for at in kept))), name)

    def stencil(self, x, name):
        shape, padded, reach = _shape(x), self.rng.random() < 0.4, self.rng.choice((1, 1, 2))
        reaches = [reach * (n > 8 and at >= len(shape) - 3) for at, n in enumerate(shape)]
        count = self.rng.randint(3, 12)
        taps = {tuple(self.rng.randint(0, 2 * r) for r in reaches) for _ in range(count)}

        def border(*i):
            inside = (tirx.all(v >= r, v < n + r) for v, r, n in zip(i, reaches, shape))
            return te.if_then_else(tirx.all(*inside), x(*(v - r for v, r in zip(i, reaches))), 0.0)

        source = x
        if padded:
            source = te.compute([n + 2 * r for n, r in zip(shape, reaches)], border, f"{name}p")

        def weighted(*i):
            reads = (source(*(v + d for v, d in zip(i, tap))) for tap in sorted(taps))
            return sum(read * (0.125 * (1 + at % 3)) for at, read in enumerate(reads))

        return te.compute([n - 2 * r for n, r in zip(_shape(source), reaches)], weighted, name)

    def permute(self, x, name):
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        shape = [_shape(x)[at] for at in order]
        return te.compute(shape, lambda *i: x(*(i[order.index(a)] for a in range(len(i)))), name)

    def reduce(self, x, name, along=None):
        shape, f = _shape(x), self.function()
        along = self.rng.randrange(len(shape)) if along is None else along
        k, fold = te.reduce_axis((0, shape.pop(along)), "k"), self.rng.choice((te.sum, te.max))
        return te.compute(shape, lambda *i: fold(f(x(*i[:along], k, *i[along:])), k), name)

    def normalise(self, x, name):
        along = self.rng.choice((len(x.shape) - 1, self.rng.randrange(len(x.shape))))
        total, f = self.reduce(x, f"{name}r", along), self.function()

        def scaled(*i):
            return f(x(*i)) / (1 + te.abs(total(*i[:along], *i[along + 1 :])))

        return te.compute(x.shape, scaled, name)

    def contract(self, x, name):
        shape = _shape(x)
        along = self.rng.choice((len(shape) - 1, len(shape) - 1, self.rng.randrange(len(shape))))
        k, width = te.reduce_axis((0, shape[along]), "k"), _size(self.rng, 4, 1000)
        turned, near = self.rng.random() < 0.5, self.rng.random() < 0.25
        w = self.input((width, shape[along]) if turned else (shape[along], width))
        shape[along] = width

        def term(*i):
            a, b = x(*i[:along], k, *i[along + 1 :]), w(i[along], k) if turned else w(k, i[along])
            return te.sum(te.max(a, b) if near else a * b, k)

        return te.compute(shape, term, name)
