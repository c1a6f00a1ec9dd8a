"""Seeded definitions in narrow types: products and convolutions, and quantised weights."""

from random import Random

from msgspec.structs import replace
from tvm import te

from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.ir.open_sizes import declared

WHOLE = ("int8", "uint8")


def with_constants(tensors, constants=(), sizes=None):
    return replace(to_graph(tensors, declared(sizes or {})), constants=tuple(constants))


def product(m, n, k, left="int8", right="int8"):
    a, b = te.placeholder((m, k), left, "A"), te.placeholder((k, n), right, "B")
    r, wide = te.reduce_axis((0, k), "k"), "float32" if "float" in left else "int32"

    def element(i, j):
        return te.sum(a[i, r].astype(wide) * b[r, j].astype(wide), r)

    return [a, b, te.compute((m, n), element, "C")]


def convolution(left, right, size=18, channels=64, filters=32):
    x = te.placeholder((size + 2, size + 2, channels), left, "X")
    w, wide = (
        te.placeholder((3, 3, channels, filters), right, "W"),
        "float32" if "float" in left else "int32",
    )
    r, s, c = (te.reduce_axis((0, n), name) for n, name in zip((3, 3, channels), "rsc"))

    def element(i, j, f):
        return te.sum(x[i + r, j + s, c].astype(wide) * w[r, s, c, f].astype(wide), [r, s, c])

    return [x, w, te.compute((size, size, filters), element, "Y")]


class _Maker:
    def __init__(self, rng, dtypes):
        self.rng, self.inputs, self.dtypes = rng, [], dtypes
        self.wide = "float32" if "float" in dtypes[0] else "int32"

    def input(self, name, shape, dtype):
        self.inputs.append(te.placeholder(shape, dtype, name))
        return self.inputs[-1]

    def widened(self, name, shape, by_axis=None):
        """A function of its indices. It may have a zero point, and may be a stage of its own."""
        rng, dtype = self.rng, self.dtypes[name != "A"]
        x, kind = self.input(name, shape, dtype), rng.randrange(5) if dtype in WHOLE else 0
        zero = rng.randrange(100) if kind == 2 else None
        if kind > 2:
            own = [shape[by_axis]] if kind == 4 and by_axis is not None else []
            zeros = self.input(f"{name}_zero", own, dtype)

        def value(*at):
            if kind > 2:
                return x[at].astype(self.wide) - zeros(*[at[by_axis] for _ in own]).astype("int32")
            return x[at].astype(self.wide) - zero if zero else x[at].astype(self.wide)

        return te.compute(shape, value, f"{name}_wide") if rng.random() < 0.5 else value

    def product(self, **opened):
        rng = self.rng
        batch = rng.choice([(), (), (2,)])
        m, n = opened.get("m", rng.choice([1, 5, 16, 37, 48])), rng.choice([3, 16, 40, 64])
        k = opened.get("k", rng.choice([3, 8, 30, 64, 128, 131]))
        a_order, b_order = rng.choice([1, 1, -1]), rng.choice([1, -1])
        a = self.widened("A", (*batch, *(m, k)[::a_order]), len(batch) + (a_order < 0))
        b, r = self.widened("B", (k, n)[::b_order], b_order > 0), te.reduce_axis((0, k), "k")

        def element(*at):
            return te.sum(a(*at[:-2], *(at[-2], r)[::a_order]) * b(*(r, at[-1])[::b_order]), r)

        return te.compute((*batch, m, n), element, "sums")

    def convolution(self):
        rng = self.rng
        size, taps, stride = rng.choice([5, 8, 19]), rng.choice([1, 3]), rng.choice([1, 1, 2])
        groups, depth, filters = rng.choice([1, 1, 2]), rng.choice([3, 8, 64]), rng.choice([6, 32])
        edge, order = taps // 2, rng.choice([(0, 1, 2), (2, 0, 1)])

        def placed(*at):
            return [at[n] for n in order]

        x = self.widened("A", placed(size, size, groups * depth))
        w = self.widened("B", (taps, taps, depth, filters), 3)

        def pixel(*at):
            y, z, c = (at[order.index(n)] for n in range(3))
            inside = te.all(y >= edge, y < size + edge, z >= edge, z < size + edge)
            return te.if_then_else(
                inside, x(*placed(y - edge, z - edge, c)), te.const(0, self.wide)
            )

        shape = placed(size + 2 * edge, size + 2 * edge, groups * depth)
        padded = te.compute(shape, pixel, "padded") if edge else x
        r, s, c = (te.reduce_axis((0, n), name) for n, name in zip((taps, taps, depth), "rsc"))

        def element(*at):
            y, z, f = (at[order.index(n)] for n in range(3))
            channel = f // (filters // groups) * depth + c if groups > 1 else c
            image = padded(*placed(y * stride + r, z * stride + s, channel))
            return te.sum(image * w(r, s, c, f), [r, s, c])

        return te.compute(placed(*[(size - 1) // stride + 1] * 2, filters), element, "sums")


def random_narrow_graph(seed, dtypes=None, open_sizes=False):
    rng = Random(seed)
    floats = [(name, name) for name in ("bfloat16", "float16")]
    drawn = [*[(rng.choice(WHOLE), rng.choice(WHOLE))] * 5, ("int16", "int8"), *floats]
    maker, sizes = _Maker(rng, dtypes or rng.choice(drawn)), {}
    if open_sizes:
        sizes = {rng.choice("mk"): [7, 40]}
        sums = maker.product(**{name: te.var(name) for name in sizes})
    else:
        sums = rng.choice([maker.product, maker.convolution])()
    last = sums
    if rng.random() < 0.5:
        narrow = maker.dtypes[0] if maker.wide == "float32" else "int32"
        last = te.compute(sums.shape, lambda *at: te.max(sums[at], 0).astype(narrow), "Y")
    fixed = rng.random() < 0.5 and "k" not in sizes
    constants = [x.name for x in maker.inputs if fixed and x.name.startswith("B")]
    return with_constants([*maker.inputs, last], constants, sizes)


def random_quantised_graph(seed):
    """Weights in nibbles of bytes or of words, or in bytes, with a scale for each group."""
    rng = Random(seed)
    sizes = {"m": [1, 9]} if seed % 3 == 0 else {}
    m, n, k = (
        te.var("m") if sizes else rng.choice([1, 1, 3]),
        rng.choice([16, 50]),
        rng.choice([64, 192]),
    )
    dtype, fields = rng.choice([("uint8", 2), ("uint8", 2), ("uint32", 8), ("int8", 1)])
    group, order, zero = rng.choice([16, 32, k]), rng.choice([1, -1]), rng.randrange(4)
    x, q = te.placeholder((m, k), name="X"), te.placeholder((n, k // fields)[::order], dtype, "Q")
    scales = te.placeholder((n, k // group), rng.choice(["float32", "float16"]), "S")
    zeros = te.placeholder((n, k // group), "uint8", "Z")

    def weight(j, r):
        code = q[(j, r // fields)[::order]]
        if fields > 1:
            code = code >> (r % fields * 4).astype(dtype) & te.const(15, dtype)
        code = code.astype("int32") - [0, 8, zeros[j, r // group].astype("int32"), 0][zero]
        value = code.astype("float32") - 8.0 if zero == 3 else code.astype("float32")
        return value * scales[j, r // group].astype("float32")

    w, r = te.compute((n, k), weight, "W"), te.reduce_axis((0, k), "k")
    y = te.compute((m, n), lambda i, j: te.sum(x[i, r] * w[j, r], r), "Y")
    weights = [q, scales, *[zeros] * (zero == 2)]
    return with_constants([x, *weights, y], [each.name for each in weights if seed % 2], sizes)
