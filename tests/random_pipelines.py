"""Seeded random pipelines: the kinds of graph that the fusion rules and their steps are for."""

from random import Random

from tvm import te, tirx

from ansor_explorer.backend.definitions.importing import to_graph

SIDES = (3, 5, 8, 12, 16, 19, 24, 32, 33, 40, 48, 70)


class _Pipeline:
    """Each kind of stage takes the last tensor, which has two axes or three, and gives the next."""

    def __init__(self, rng):
        self.rng, self.inputs, self.made = rng, [], []
        self.dtype = rng.choice(["float32"] * 5 + ["float64"])

    def input(self, *shape):
        self.inputs.append(te.placeholder(shape, self.dtype, f"in{len(self.inputs)}"))
        return self.inputs[-1]

    def compute(self, shape, body):
        self.made.append(te.compute(shape, body, f"t{len(self.made)}"))
        return self.made[-1]

    def number(self, value):
        return tirx.const(value, self.dtype)

    def stencil(self, x):
        *outer, h, w = _shape(x)
        taps = [(self.rng.randint(-2, 2), self.rng.randint(-2, 2)) for _ in range(3)]
        border = self.rng.choice(["clamped", "periodic", "zero"] + ["valid"] * 3 * (min(h, w) > 6))

        def at(rest, y, c):
            if border == "clamped":
                y, c = te.max(te.min(y, h - 1), 0), te.min(te.max(c, 0), w - 1)
            if border == "zero":
                inside = te.all(y >= 0, y < h, c >= 0, c < w)
                return te.if_then_else(inside, x(*rest, y, c), self.number(0))
            y, c = {"periodic": (y % h, c % w), "valid": (y + 2, c + 2)}.get(border, (y, c))
            return x(*rest, y, c)

        shape = [*outer, h - 4, w - 4] if border == "valid" else x.shape
        return self.compute(
            shape, lambda *i: sum(at(i[:-2], i[-2] + a, i[-1] + b) for a, b in taps)
        )

    def window(self, x):
        *outer, h, w = _shape(x)
        a, b, stride = min(h, self.rng.randint(1, 3)), min(w, 3), self.rng.choice((1, 1, 2, 3))
        r, s = te.reduce_axis((0, a), "r"), te.reduce_axis((0, b), "s")
        fold = self.rng.choice((te.sum, te.max))
        return self.compute(
            [*outer, (h - a) // stride + 1, (w - b) // stride + 1],
            lambda *i: fold(x(*i[:-2], i[-2] * stride + r, i[-1] * stride + s), [r, s]),
        )

    def permuted(self, x):
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        back = [order.index(n) for n in range(len(order))]
        return self.compute([x.shape[n] for n in order], lambda *i: x(*(i[n] for n in back)))

    def upsampled(self, x):
        *outer, h, w = _shape(x)
        r = self.rng.choice((2, 3, 5)) if w < 40 else 1
        rows = h // r or 1
        return self.compute(
            [*outer, rows, w * r], lambda *i: x(*i[:-2], (i[-2] * r + i[-1] % r) % h, i[-1] // r)
        )

    def gated(self, x):
        other = self.rng.choice([t for t in (*self.made, x) if _shape(t) == _shape(x)])
        bias = self.input(x.shape[-1])
        return self.compute(
            x.shape, lambda *i: te.if_then_else(x(*i) > 0, x(*i), other(*i) * 0.25) + bias[i[-1]]
        )

    def normalised(self, x):
        k = te.reduce_axis((0, x.shape[-1]), "k")
        total = self.compute(x.shape[:-1], lambda *i: te.sum(x(*i, k) * x(*i, k), k))
        return self.compute(x.shape, lambda *i: x(*i) * te.rsqrt(total(*i[:-1]) + 1))

    def pairs(self, x):
        depth, n = _shape(x)[-1], self.rng.choice(SIDES)
        y, k = self.input(n, depth), te.reduce_axis((0, depth), "k")
        return self.compute([*x.shape[:-1], n], lambda *i: te.sum(x(*i[:-1], k) * y[i[-1], k], k))

    def forces(self, x):
        *outer, n, depth = _shape(x)
        k, j = te.reduce_axis((0, min(depth, 3)), "k"), te.reduce_axis((0, n), "j")
        square = [*outer, n, n]
        far = self.compute(
            square, lambda *i: te.sum(te.abs(x(*i[:-1], k) - x(*i[:-2], i[-1], k)), k)
        )
        pull = self.compute(square, lambda *i: te.exp(-far(*i)))
        return self.compute(
            [*outer, n, min(depth, 3)],
            lambda *i: te.sum(pull(*i[:-1], j) * x(*i[:-2], j, i[-1]), j),
        )

    def mask(self, i, j):
        ahead, behind = self.rng.choice((0, 0, 3, 17)), self.rng.choice((4, 16, 21))
        both = te.all(j <= i + ahead, i - j < behind)
        return self.rng.choice([j <= i + ahead, i + ahead + 1 > j, te.any(j >= i - behind), both])

    def triangular(self, x):
        w, k = (
            self.input(x.shape[-1], self.rng.choice(SIDES)),
            te.reduce_axis((0, x.shape[-1]), "k"),
        )
        kept = self.compute(
            x.shape, lambda *i: te.if_then_else(self.mask(*i[-2:]), x(*i), self.number(0))
        )
        return self.compute(
            [*x.shape[:-1], w.shape[1]], lambda *i: te.sum(kept(*i[:-1], k) * w[k, i[-1]], k)
        )

    def attention(self, x):
        n, form = _shape(x)[-2], self.rng.randrange(3)
        keys, values = self.input(n, x.shape[-1]), self.input(n, self.rng.choice(SIDES))
        d, (a, b, c) = (
            te.reduce_axis((0, x.shape[-1]), "d"),
            (te.reduce_axis((0, n), k) for k in "abc"),
        )
        low, square = self.number(self.rng.choice((float("-inf"), -1e9, -1e30))), [*x.shape[:-1], n]
        dots = self.compute(square, lambda *i: te.sum(x(*i[:-1], d) * keys[i[-1], d], d))

        def masked(*i):
            seen, score = self.mask(*i[-2:]), dots(*i) * 0.05
            added = score + te.if_then_else(seen, self.number(0), low)
            return [
                te.if_then_else(seen, score, low),
                tirx.Select(tirx.Not(seen), low, score),
                added,
            ][form]

        scores = self.compute(square, masked)
        peak = self.compute(square[:-1], lambda *i: te.max(scores(*i, a), a))
        terms = self.compute(square, lambda *i: te.exp(scores(*i) - peak(*i[:-1])))
        total = self.compute(square[:-1], lambda *i: te.sum(terms(*i, b), b))
        shares = self.compute(square, lambda *i: terms(*i) / total(*i[:-1]))
        return self.compute(
            [*square[:-1], values.shape[1]],
            lambda *i: te.sum(shares(*i[:-1], c) * values[c, i[-1]], c),
        )


_KINDS = (
    "stencil stencil window permuted upsampled gated normalised pairs forces triangular attention"
)


def random_pipeline(seed):
    """One to three kinds of stage. Some results on the way, or beside it, are outputs too."""
    rng = Random(f"pipeline {seed}")
    pipeline = _Pipeline(rng)
    x = pipeline.input(*rng.choice(([], [], [2], [3])), rng.choice(SIDES), rng.choice(SIDES))
    for kind in rng.choices(_KINDS.split(), k=rng.randint(1, 3)):
        before, x = x, getattr(pipeline, kind)(x)
    outputs = [t for t in pipeline.made[:-1] if rng.random() < 0.12]
    outputs += [pipeline.gated(before)] if rng.random() < 0.2 else []
    return to_graph([*pipeline.inputs, *outputs, x])


def _shape(tensor):
    return [int(extent) for extent in tensor.shape]
