"""Training gradients."""

from tvm import te, topi

from .case import case


@case
def weight_gradient(batch=8, channels=64, filters=64, size=28):
    X = te.placeholder((batch, channels, size, size), name="X")
    G = te.placeholder((batch, filters, size, size), name="G")
    P = topi.nn.pad(X, (0, 0, 1, 1), name="P")
    n, y, x = (te.reduce_axis((0, e), name) for e, name in zip((batch, size, size), "nyx"))
    shape = filters, channels, 3, 3
    W = te.compute(
        shape, lambda o, c, r, s: te.sum(G[n, o, y, x] * P[n, c, y + r, x + s], [n, y, x]), "W"
    )
    return [X, G, W], lambda torch, x, g: torch.nn.grad.conv2d_weight(x, shape, g, padding=1)


@case
def layer_norm_gradient(rows=2048, width=768):
    X, G = (te.placeholder((rows, width), name=name) for name in "XG")
    W = te.placeholder((width,), name="W")

    def mean(term, name):
        k = te.reduce_axis((0, width), "k")
        return te.compute((rows,), lambda i: te.sum(term(i, k) * (1 / width), k), name)

    mu = mean(lambda i, k: X[i, k], "mu")
    var = mean(lambda i, k: (X[i, k] - mu[i]) * (X[i, k] - mu[i]), "var")
    scale = te.compute((rows,), lambda i: te.rsqrt(var[i] + 1e-5), "scale")
    N = te.compute(X.shape, lambda i, j: (X[i, j] - mu[i]) * scale[i], "N")
    H = te.compute(X.shape, lambda i, j: G[i, j] * W[j], "H")
    a, b = mean(lambda i, k: H[i, k], "a"), mean(lambda i, k: H[i, k] * N[i, k], "b")
    D = te.compute(X.shape, lambda i, j: scale[i] * (H[i, j] - a[i] - N[i, j] * b[i]), "D")

    def pytorch(torch, x, g, w):
        centred = x - x.mean(-1, keepdim=True)
        scale = torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)
        n, h = centred * scale, g * w
        return scale * (h - h.mean(-1, keepdim=True) - n * (h * n).mean(-1, keepdim=True))

    return [X, G, W, D], pytorch


@case
def adam_step(size=2_000_000):
    P, G, M, V = (te.placeholder((size,), name=name) for name in "PGMV")
    M1 = te.compute(P.shape, lambda i: 0.9 * M[i] + 0.1 * G[i], "M1")
    V1 = te.compute(P.shape, lambda i: 0.999 * te.abs(V[i]) + 0.001 * G[i] * G[i], "V1")
    P1 = te.compute(P.shape, lambda i: P[i] - 1e-3 * M1[i] / (te.sqrt(V1[i]) + 1e-8), "P1")

    def pytorch(torch, p, g, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v.abs() + 0.001 * g * g
        return p - 1e-3 * m / (v.sqrt() + 1e-8), m, v

    return [P, G, M, V, P1, M1, V1], pytorch
