"""Seeded random definitions, and the two things that every program of one must satisfy."""

from random import Random

import msgspec
import numpy as np
import tvm
from checking import check
from definitions import as_lowered
from recurrent import moments
from tvm import te, topi

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.lowering.loops import Loops
from ansor_explorer.backend.lowering.recurrences import joined
from ansor_explorer.backend.lowering.statements import For, Store
from ansor_explorer.backend.schedule.loops import scheduled
from ansor_explorer.backend.schedule.obstacles import obstacles
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir import printing
from ansor_explorer.ir.bounds import Bounds
from ansor_explorer.ir.nest import BLOCKS, THREADS
from ansor_explorer.ir.open_sizes import declared
from ansor_explorer.ir.steps import replay
from ansor_explorer.ir.time_loops import passes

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
        if _about(shape[d]) < 3:
            return self.padding(x)
        return self.compute(
            _put(shape, d, shape[d] - 2),
            lambda *i: x(*i) - x(*_put(i, d, i[d] + 1)) + x(*_put(i, d, i[d] + 2)),
        )

    def convolution(self, x):
        x = self.padding(x) if self.rng.random() < 0.5 else x
        shape, rng = _shape(x), self.rng
        d, *others = rng.sample(range(len(shape)), min(2, len(shape)))
        size, stride = min(_about(shape[d]), rng.randint(1, 3)), rng.choice((1, 1, 2))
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

    def backwards_halves(self, x):
        shape, d = _shape(x), self.rng.randrange(len(x.shape))
        n = 2 * shape[d] - self.rng.randint(1, 2)
        return self.compute(_put(shape, d, n + 1), lambda *i: x(*_put(i, d, (n - i[d]) // 2)))

    def triangle(self, x):
        shape, branch = _shape(x), self.rng.choice((te.if_then_else, tvm.tirx.Select))
        d, shift = self.rng.randrange(len(shape)), self.rng.randint(-3, 3)
        return self.compute(shape, lambda *i: branch(i[-1] <= i[d] + shift, x(*i), -1.0))

    def softmax(self, x):
        shape, x = _shape(x), self.normalisation(x)
        terms, r = self.compute(shape, lambda *i: te.exp(x(*i))), te.reduce_axis((0, shape[-1]))
        total = self.compute(shape[:-1], lambda *i: te.sum(terms(*i, r), axis=r))
        return self.compute(shape, lambda *i: terms(*i) / total(*i[:-1]))

    def argmax(self, x):
        """Of a key that may be inexact. The index is used as a number, or to gather."""
        shape, rng = _shape(x), self.rng
        key = rng.choice((x, x, self.compute(shape, lambda *i: x(*i) * 0.3 + 0.1)))
        d, last = rng.randrange(len(shape)), rng.random() < 0.3
        find = rng.choice((topi.argmax, topi.argmin))
        if (kind := rng.randrange(4)) == 0:
            return self.number(find(key, list(range(d, len(shape))), select_last_index=last))
        index = find(key, d, keepdims=kind == 1, select_last_index=last)
        if kind == 1:
            return self.compute(_shape(index), lambda *i: x(*_put(i, d, index(*i))))
        return self.number(index)

    def number(self, x):
        return self.compute(_shape(x), lambda *i: x(*i).astype("float32"))

    def paired(self, x):
        *outer, length = _shape(x)
        if (kind := self.rng.randrange(3)) == 0:
            _, first, second = moments(x)
            return self.compute(outer, lambda *i: first(*i) + second(*i))
        r, starts = te.reduce_axis((0, length), "r"), (0.0, -2.0)

        def combine(a, b):
            if kind == 1:
                return a[0] + b[0], te.max(a[1], b[1])
            return tuple(te.if_then_else(a[1] > b[1], p, q) for p, q in zip(a, b))

        fold = te.comm_reducer(combine, lambda *types: tuple(map(te.const, starts, types)))
        first, second = self.compute(outer, lambda *i: fold((x(*i, r) + r, x(*i, r)), axis=r))
        return self.compute(outer, lambda *i: first(*i) - second(*i))

    def started(self, x):
        *outer, length = _shape(x)
        r, fold = te.reduce_axis((0, length), "r"), self.rng.choice((te.sum, te.max, te.min))
        start = self.rng.choice((self.input(outer), lambda *i: te.const(1.5, "float32")))
        return self.compute(outer, lambda *i: fold(x(*i, r), axis=r, init=start(*i)))

    def scaled(self, x):
        self.inputs.append(scale := te.var(f"in{len(self.inputs)}", "float32"))
        return self.compute(_shape(x), lambda *i: x(*i) * scale)

    def running(self, x):
        axis = self.rng.choice((None, *range(len(x.shape)), -1))
        fold = topi.cumprod if axis is not None and self.rng.random() < 0.2 else topi.cumsum
        return fold(x, axis, exclusive=self.rng.random() < 0.3)

    def scan(self, x):
        """One state or two, which may read their neighbours, older steps, or all of the last."""
        shape, rng = _shape(x), self.rng
        if _about(shape[0]) < 3:
            return self.running(x)
        given, kind = rng.choice((1, 2)), rng.randrange(4) if len(shape) > 1 else 0
        s, other = (te.placeholder(shape, name=f"state{self.count}_{n}") for n in range(2))
        d = rng.randrange(1, len(shape)) if kind else 0
        k, w = te.reduce_axis((0, shape[d]), "k"), self.input([shape[d]] * 2) if kind == 2 else None
        cells = (
            lambda t, *i: s(t - given, *i) * 0.5,
            lambda *i: s(*_put(_put(i, 0, i[0] - 1), d, (i[d] + 1) % shape[d])) * 0.5,
            lambda *i: te.sum(s(*_put(_put(i, 0, i[0] - 1), d, k)) * w(k, i[d]), axis=k),
            lambda *i: te.max(s(*_put(_put(i, 0, i[0] - given), d, k)), axis=k),
        )
        cell = self.compute(shape, lambda *i: cells[kind](*i))
        squash = te.tanh if kind == 2 else lambda value: value
        updates = [self.compute(shape, lambda *i: squash(cell(*i) - x(*i)))]
        if rng.random() < 0.4:
            both = self.compute(shape, lambda *i: other(i[0] - 1, *i[1:]) + updates[0](*i))
            updates.append(both)
        starts = [self.compute([given, *shape[1:]], lambda *i: x(*i)) for _ in updates]
        result = te.scan(starts, updates, [s, other][: len(updates)])
        result = result[1] if updates[1:] else result
        last = len(shape) > 1 and rng.random() < 0.3
        return self.compute(shape[1:], lambda *i: result(shape[0] - 1, *i)) if last else result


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
MORE_KINDS = {_Builder.backwards_halves: 2, _Builder.triangle: 2, _Builder.softmax: 1}
"""For seeds from 3000 on, so that the earlier ones, some of which met faults, keep their graphs."""

ORDERED_KINDS = {
    _Builder.argmax: 6,
    _Builder.paired: 4,
    _Builder.started: 2,
    _Builder.scaled: 2,
    _Builder.running: 5,
    _Builder.scan: 8,
}
"""For seeds from 8000 on."""


def random_graph(seed, open_sizes=False):
    """With `open_sizes`, one or two dimensions of its first input are open."""
    rng = Random(seed)
    builder = _Builder(rng)
    shape = [*(rng.choice(EXTENTS) for _ in range(rng.randint(0, 2))), rng.choice(LONG_EXTENTS)]
    typical = {}
    for name in "nm"[: rng.randint(1, 2)] if open_sizes else ():
        shape[rng.randrange(len(shape))] = te.var(name)
        typical[name] = rng.sample(range(7, 40), 2)
    made = [builder.input(shape)]
    kinds = KINDS | MORE_KINDS if seed >= 3000 else KINDS
    kinds = kinds | ORDERED_KINDS if seed >= 8000 else kinds
    for kind in rng.choices(list(kinds), list(kinds.values()), k=rng.randint(1, 4)):
        if len(made) == 1 or np.prod([*map(_about, _shape(made[-1]))]) < 20_000:
            made.append((kind if made[-1].shape else _Builder.elementwise)(builder, made[-1]))
    outputs = made[-1:] + [t for t in made[1:-1] if rng.random() < 0.1]
    constants = [t.name for t in builder.inputs[1:] if rng.random() < 0.3]
    graph = to_graph([*builder.inputs, *outputs], declared(typical))
    constants = [name for name in constants if not graph[name].formulas]
    return msgspec.structs.replace(graph, constants=tuple(constants))


def assert_computes_its_definition(graph, steps, hardware):
    """Against NumPy: the kernel, and the exported schedule where TVM can say the program."""
    if hardware.vector_bytes == 64 > (own := resolve().hardware.vector_bytes):
        hardware = msgspec.structs.replace(hardware, vector_bytes=own)  # or it would need AVX-512
    machine = resolve()._replace(hardware=hardware)
    outcome = check(graph, steps, machine)
    assert outcome.status == "ok", outcome.error
    if not any(obstacles(Bounds(replay(graph, steps)))):
        exported = scheduled(graph, steps, hardware).schedule.mod["main"]
        outcome = check(graph, steps, machine, lowering=lambda *_: as_lowered(exported))
        assert outcome.status == "ok", f"the schedule: {outcome.error}"


def assert_shows_what_is_built(graph, steps, hardware):
    """Around each statement, the printed loops are the lowered ones, before tails are peeled.

    A vector loop may have become a row of vectors, and a plain one be unrolled under a limit.
    """
    nest, around, shown, built = replay(graph, steps), [], {}, {}
    for line in printing.listing(nest):
        if line.kind == "loop":
            around[line.depth :] = [(line.extent, line.loop.annotation)]
        elif line.kind == "statement":
            shown[line.stage] = around[: line.depth]

    def visit(body, around):
        for each in body:
            if isinstance(each, For):
                visit(each.body, [*around, each] if each.extent > 1 else around)
            elif isinstance(each, Store):
                name = each.target.tensor.removesuffix(".part")
                if bool(each.reducer) == bool(nest[name].node.reducer):
                    built[name] = around

    loops = Loops(nest, hardware)
    loops._reads_partial_results = lambda stage: False  # a fold in halves has tests of its own
    for group in passes(nest, [stage for stage in nest.computed if not stage.site]):
        visit(joined([*map(loops.root, group)]), [])
    assert built.keys() == shown.keys()
    indices = (*BLOCKS, *THREADS)
    for name, printed in shown.items():
        assert {x for x in printed if x[1] in indices} <= {(x.extent, x.kind) for x in built[name]}
        lowered = [loop for loop in built[name] if loop.kind not in indices]
        for extent, kind in (x for x in printed if x[1] not in indices):
            loop = lowered.pop(0)
            if kind == "vectorize" and loop.kind != kind:
                row, loop = loop, lowered.pop(0)
                assert (row.extent - 1) * loop.extent < extent <= row.extent * loop.extent
            else:
                assert loop.extent == extent
            limited = any(stage.unroll_limit for stage in nest.stages)
            assert loop.kind == kind or (limited and (kind, loop.kind) == ("", "unroll"))
        assert not lowered


def _shape(tensor):
    return [int(n) if isinstance(n, tvm.tirx.IntImm) else n for n in tensor.shape]


def _about(extent):
    return extent if isinstance(extent, int) else 30


def _put(items, at, value):
    return [*items[:at], value, *items[at + 1 :]]
