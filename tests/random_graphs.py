"""Seeded random definitions, and the two things that every program of one must satisfy."""

from random import Random

import numpy as np
import tvm
from tvm import te

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.definitions.te import to_prim_func
from ansor_explorer.backend.lowering.build import scheduled
from ansor_explorer.backend.passes import for_a_cpu
from ansor_explorer.backend.passes.stack import PIPELINE
from ansor_explorer.backend.schedule.loops import lower
from ansor_explorer.ir import printing
from ansor_explorer.ir.steps import replay

EXTENTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 24, 32)
LONG_EXTENTS = (*EXTENTS, 31, 48, 64, 67, 128)


class _Builder:
    """Grows a graph: each method takes the last tensor and returns the next."""

    def __init__(self, rng):
        self.rng, self.inputs, self.count = rng, [], 0

    def input(self, shape):
        self.inputs.append(te.placeholder(shape, "float32", f"in{len(self.inputs)}"))
        return self.inputs[-1]

    def compute(self, shape, body):
        self.count += 1
        return te.compute(shape, body, f"t{self.count}")

    def contraction(self, x):
        shape, rng = _shape(x), self.rng
        summed = rng.sample(range(len(shape)), min(len(shape), rng.choice((1, 1, 2))))
        kept = [d for d in range(len(shape)) if d not in summed]
        batch = [d for d in kept[:1] if rng.random() < 0.3]
        out = [*kept, "new"]
        if rng.random() < 0.3:
            rng.shuffle(out)
        other = [*batch, *summed, "new"]
        rng.shuffle(other)
        sizes = dict(enumerate(shape)) | {"new": rng.choice(LONG_EXTENTS)}
        w = self.input([sizes[d] for d in other])
        reduced = {d: te.reduce_axis((0, sizes[d]), f"k{d}") for d in summed}

        def body(*indices):
            at = dict(zip(out, indices)) | reduced
            term = x(*(at[d] for d in range(len(shape)))) * w(*(at[d] for d in other))
            return te.sum(term, axis=list(reduced.values()))

        return self.compute([sizes[d] for d in out], body)

    def gram(self, x):
        *outer, rows, depth = _shape(x) if len(x.shape) > 1 else (None, None)
        if rows is None:
            return self.elementwise(x)
        k = te.reduce_axis((0, depth), "k")
        return self.compute(
            [*outer, rows, rows], lambda *i: te.sum(x(*i[:-1], k) * x(*i[:-2], i[-1], k), axis=k)
        )

    def reduction(self, x):
        shape, rng = _shape(x), self.rng
        gone = sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
        kept = [d for d in range(len(shape)) if d not in gone]
        reduced = {d: te.reduce_axis((0, shape[d]), f"r{d}") for d in gone}
        fold = rng.choice((te.sum, te.max, te.min))

        def body(*indices):
            at = dict(zip(kept, indices)) | reduced
            return fold(x(*(at[d] for d in range(len(shape)))), axis=list(reduced.values()))

        return self.compute([shape[d] for d in kept], body)

    def normalisation(self, x):
        shape = _shape(x)
        r = te.reduce_axis((0, shape[-1]), "r")
        top = self.compute(shape[:-1], lambda *i: te.max(x(*i, r), axis=r))
        return self.compute(shape, lambda *i: x(*i) - top(*i[:-1]))

    def padding(self, x):
        shape, d = _shape(x), self.rng.randrange(len(x.shape))
        before, after = self.rng.randint(0, 2), self.rng.randint(1, 2)

        def body(*i):
            inside = te.all(i[d] >= before, i[d] < before + shape[d])
            return te.if_then_else(inside, x(*_put(i, d, i[d] - before)), 0.0)

        return self.compute(_put(shape, d, shape[d] + before + after), body)

    def stencil(self, x):
        shape, d = _shape(x), self.rng.randrange(len(x.shape))
        if shape[d] < 3:
            return self.padding(x)
        return self.compute(
            _put(shape, d, shape[d] - 2),
            lambda *i: x(*i) - x(*_put(i, d, i[d] + 1)) + x(*_put(i, d, i[d] + 2)),
        )

    def convolution(self, x):
        x = self.padding(x) if self.rng.random() < 0.5 else x
        shape, rng = _shape(x), self.rng
        d, *others = rng.sample(range(len(shape)), min(2, len(shape)))
        size, stride = min(shape[d], rng.randint(1, 3)), rng.choice((1, 1, 2))
        out = _put(shape, d, (shape[d] - size) // stride + 1)
        r = te.reduce_axis((0, size), "r")
        if not others:
            return self.compute(out, lambda i: te.max(x(i * stride + r), axis=r))
        (c,), filters = others, rng.choice(EXTENTS)
        k, w = te.reduce_axis((0, shape[c]), "c"), self.input([size, shape[c], filters])
        return self.compute(
            _put(out, c, filters),
            lambda *i: te.sum(
                x(*_put(_put(i, d, i[d] * stride + r), c, k)) * w(r, k, i[c]), axis=[r, k]
            ),
        )

    def elementwise(self, x):
        shape, kind = _shape(x), self.rng.randrange(4)
        if kind == 0 and shape:
            bias = self.input(shape[-1:])
            return self.compute(shape, lambda *i: x(*i) + bias(i[-1]))
        if kind == 1:
            return self.compute(shape, lambda *i: tvm.tirx.Select(x(*i) > 1, x(*i), -x(*i)))
        return self.compute(shape, lambda *i: te.max(x(*i), 0.0) if kind == 2 else x(*i) + x(*i))

    def rearrangement(self, x):
        shape, rng = _shape(x), self.rng
        d, kind = rng.randrange(len(shape)), rng.randrange(4)
        if kind == 0:
            return self.compute(shape, lambda *i: x(*_put(i, d, shape[d] - 1 - i[d])))
        if kind == 1:
            n = rng.choice((2, 3, 4))
            return self.compute(_put(shape, d, shape[d] * n), lambda *i: x(*_put(i, d, i[d] // n)))
        if kind == 2 and len(shape) > 1:
            flat = [*shape[:-2], shape[-2] * shape[-1]]
            return self.compute(flat, lambda *i: x(*i[:-1], i[-1] // shape[-1], i[-1] % shape[-1]))
        return self.compute(shape[::-1], lambda *i: x(*i[::-1]))


KINDS = {
    _Builder.contraction: 5,
    _Builder.convolution: 3,
    _Builder.elementwise: 3,
    _Builder.reduction: 2,
    _Builder.rearrangement: 2,
    _Builder.normalisation: 1,
    _Builder.padding: 1,
    _Builder.stencil: 1,
    _Builder.gram: 0.5,
}


def random_graph(seed):
    rng = Random(seed)
    builder = _Builder(rng)
    shape = [*(rng.choice(EXTENTS) for _ in range(rng.randint(0, 2))), rng.choice(LONG_EXTENTS)]
    made = [builder.input(shape)]
    for kind in rng.choices(list(KINDS), list(KINDS.values()), k=rng.randint(1, 4)):
        if len(made) == 1 or np.prod(_shape(made[-1])) < 20_000:
            made.append((kind if made[-1].shape else _Builder.elementwise)(builder, made[-1]))
    outputs = made[-1:] + [t for t in made[1:-1] if rng.random() < 0.1]
    constants = [t.name for t in builder.inputs[1:] if rng.random() < 0.3]
    return to_graph([*builder.inputs, *outputs], constants)


def outputs_of(function, graph):
    """What a function or module gives for small whole inputs, with rubbish in its outputs first."""
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.integers(-2, 3, graph[name].shape)
        if graph[name].is_input
        else np.full(graph[name].shape, 777)
        for name in graph.params
    }
    tensors = {name: tvm.runtime.tensor(a.astype(graph[name].dtype)) for name, a in arrays.items()}
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    tvm.tirx.build(function, target, PIPELINE)(*tensors.values())
    return [tensors[name].numpy() for name in graph.outputs]


def assert_computes_its_definition(graph, steps, hardware, expected=None):
    expected = expected or outputs_of(to_prim_func(graph), graph)
    bare = scheduled(graph, steps, hardware)
    for function in bare, for_a_cpu(bare, graph, hardware):
        for got, wanted in zip(outputs_of(function, graph), expected):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


def assert_shows_what_tvm_built(graph, steps, hardware):
    """Around each statement, the printed loops and TVM's have the same extents and annotations."""
    lowered, around, shown = lower(graph, steps, hardware, finish=False), [], {}
    for line in printing.listing(replay(graph, steps)):
        if line.kind == "loop":
            around[line.depth :] = [(line.extent, line.loop.annotation)]
        elif line.kind == "statement":
            shown[line.stage] = around[: line.depth]
    schedule = lowered.schedule
    built = {
        name: [
            (int(loop.extent), _annotation(loop))
            for loop in map(schedule.get, schedule.get_loops(block.handle))
            if int(loop.extent) != 1
        ]
        for name, block in lowered.blocks.items()
    }
    assert built == shown


def _annotation(loop):
    if loop.thread_binding is not None:
        return str(loop.thread_binding.thread_tag).replace("vthread.x", "vthread")
    return ("", "parallel", "vectorize", "unroll")[int(loop.kind)]


def _shape(tensor):
    return [int(extent) for extent in tensor.shape]


def _put(items, at, value):
    return [*items[:at], value, *items[at + 1 :]]
