"""Definitions with a recurrence, as their authors would write them."""

from tvm import te, tirx


def scan(shape, first, update, given=1):
    """`S[0] = first(...)`, and `S[t] = update(S, t, ...)` from step `given` on."""
    state, names = te.placeholder(shape, name="state"), ["t", "i", "j", "l"][: len(shape)]
    start = te.compute((given, *shape[1:]), lambda *i: first(*i[1:]), "start")
    step = te.compute(shape, lambda *i: update(state, *i), "step", varargs_names=names)
    return te.scan(start, step, state, name="S")


def ema(steps, width):
    x = te.placeholder((steps, width), name="X")

    def update(s, t, i):
        return s[t - 1, i] + 0.1 * (x[t, i] - s[t - 1, i])

    return [x, scan(x.shape, lambda i: x[0, i], update)]


def _curvature(u, t, i, width):
    return u[t, te.max(i - 1, 0)] - 2 * u[t, i] + u[t, te.min(i + 1, width - 1)]


def heat(steps, width):
    x = te.placeholder((width,), name="X")
    u = scan((steps, width), x, lambda u, t, i: u[t - 1, i] + 0.25 * _curvature(u, t - 1, i, width))
    return [x, te.compute((width,), lambda i: u[steps - 1, i], "last")]


def wave(steps, width):
    def update(u, t, i):
        return 2 * u[t - 1, i] - u[t - 2, i] + 0.3 * _curvature(u, t - 1, i, width)

    x = te.placeholder((width,), name="X")
    return [x, scan((steps, width), x, update, given=2)]


def rnn(steps, batch, width):
    shape, k = (steps, batch, width), te.reduce_axis((0, width), "k")
    x, w = te.placeholder(shape, name="X"), te.placeholder((width, width), name="W")
    h = te.placeholder(shape, name="h")
    mixed = te.compute(shape, lambda t, b, j: te.sum(h[t - 1, b, k] * w[j, k], k), "mixed")
    step = te.compute(shape, lambda t, b, j: te.tanh(mixed[t, b, j] + x[t, b, j]), "step")
    start = te.compute((1, batch, width), lambda t, b, j: x[0, b, j], "start")
    return [x, w, te.scan(start, step, h, name="S")]


def lstm(steps, batch, width):
    """With two gates."""
    shape, k = (steps, batch, width), te.reduce_axis((0, width), "k")
    x = te.placeholder((steps, batch, 2, width), name="X")
    w = te.placeholder((2, width, width), name="W")
    h, c = te.placeholder(shape, name="h"), te.placeholder(shape, name="c")
    mixed = te.compute(x.shape, lambda t, b, g, j: te.sum(h[t - 1, b, k] * w[g, j, k], k), "mixed")
    gates = te.compute(x.shape, lambda *i: mixed(*i) + x(*i), "gates")

    def memory(t, b, j):
        return c[t - 1, b, j] * te.sigmoid(gates[t, b, 0, j]) + te.tanh(gates[t, b, 1, j])

    next_c = te.compute(shape, memory, "next_c")
    next_h = te.compute(shape, lambda t, b, j: te.tanh(next_c[t, b, j]), "next_h")
    zeros = [te.compute((1, batch, width), lambda *i: 0.0, "zeros") for _ in range(2)]
    return [x, w, *te.scan(zeros, [next_h, next_c], [h, c], name="S")]


def _over_rows(x, combine, starts, terms):
    k = te.reduce_axis((0, x.shape[-1]), "k")
    reducer = te.comm_reducer(combine, lambda *types: tuple(map(te.const, starts, types)))
    return te.compute(x.shape[:-1], lambda *i: reducer(terms(x(*i, k)), axis=k), "R")


def moments(x):
    """The count, the mean and the squared deviations of each row, by Welford's method."""

    def merge(a, b):
        count, gap = a[0] + b[0], b[1] - a[1]
        return count, a[1] + gap * b[0] / count, a[2] + b[2] + gap * gap * a[0] * b[0] / count

    return _over_rows(x, merge, (0.0, 0.0, 0.0), lambda v: (tirx.const(1.0), v, tirx.const(0.0)))


def welford(rows, columns):
    x = te.placeholder((rows, columns), name="X")
    count, mean, squares = moments(x)
    return [x, mean, te.compute((rows,), lambda i: squares[i] / count[i], "variance")]


def log_sum_exp(rows, columns):
    def merge(a, b):
        top = te.max(a[0], b[0])
        return top, a[1] * te.exp(a[0] - top) + b[1] * te.exp(b[0] - top)

    x = te.placeholder((rows, columns), name="X")
    top, total = _over_rows(x, merge, (-3.4028234663852886e38, 0.0), lambda v: (v, tirx.const(1.0)))
    return [x, te.compute((rows,), lambda i: top[i] + te.log(total[i]), "Y")]
