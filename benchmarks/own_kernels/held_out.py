"""Eight more kernels of the same families. No rule is tuned on these."""

from math import pi

from tvm import te

from .case import case


@case
def grouped_query_decoding(batch=8, groups=4, share=4, cached=1536, width=96, cap=30.0):
    Q = te.placeholder((batch, groups, share, width), name="Q")
    K, V = (te.placeholder((batch, groups, cached, width), name=name) for name in "KV")
    rows, scores = (batch, groups, share), (batch, groups, share, cached)
    d = te.reduce_axis((0, width), "d")
    t1, t2, t3 = (te.reduce_axis((0, cached), "t") for _ in range(3))
    S = te.compute(scores, lambda b, g, h, t: te.sum(Q[b, g, h, d] * K[b, g, t, d], d), "S")
    scale = width**-0.5 / cap
    C = te.compute(scores, lambda b, g, h, t: cap * te.tanh(S[b, g, h, t] * scale), "C")
    peak = te.compute(rows, lambda b, g, h: te.max(C[b, g, h, t1], t1), "peak")
    E = te.compute(scores, lambda b, g, h, t: te.exp(C[b, g, h, t] - peak[b, g, h]), "E")
    total = te.compute(rows, lambda b, g, h: te.sum(E[b, g, h, t2], t2), "total")
    U = te.compute(Q.shape, lambda b, g, h, c: te.sum(E[b, g, h, t3] * V[b, g, t3, c], t3), "U")
    Y = te.compute(Q.shape, lambda b, g, h, c: U[b, g, h, c] / total[b, g, h], "Y")

    def pytorch(torch, q, k, v):
        return torch.softmax(cap * torch.tanh(q @ k.mT * scale), -1) @ v

    return [Q, K, V, Y], pytorch


@case
def modulated_layer_norm(batch=6, tokens=256, width=1152):
    X = te.placeholder((batch, tokens, width), name="X")
    scale, shift = (te.placeholder((batch, width), name=name) for name in ("scale", "shift"))
    k1, k2 = (te.reduce_axis((0, width), "k") for _ in range(2))
    total = te.compute((batch, tokens), lambda b, t: te.sum(X[b, t, k1], k1), "total")
    C = te.compute(X.shape, lambda b, t, c: X[b, t, c] - total[b, t] / width, "C")
    S = te.compute(total.shape, lambda b, t: te.sum(C[b, t, k2] * C[b, t, k2], k2), "S")
    N = te.compute(X.shape, lambda b, t, c: C[b, t, c] / te.sqrt(S[b, t] / width + 1e-6), "N")
    Y = te.compute(X.shape, lambda b, t, c: N[b, t, c] * (1 + scale[b, c]) + shift[b, c], "Y")

    def pytorch(torch, x, scale, shift):
        normal = torch.nn.functional.layer_norm(x, (width,), eps=1e-6)
        return torch.addcmul(shift[:, None], normal, 1 + scale[:, None])

    return [X, scale, shift, Y], pytorch


@case
def structural_similarity(height=540, width=960, size=7):
    A, B = (te.placeholder((height, width), name=name) for name in "AB")
    h, w = height - size + 1, width - size + 1

    def mean(pixel, name):
        r, s = te.reduce_axis((0, size), "r"), te.reduce_axis((0, size), "s")
        down = te.compute((h, width), lambda y, x: te.sum(pixel(y + r, x), r), f"{name}_down")
        box = te.compute((h, w), lambda y, x: te.sum(down[y, x + s], s), f"{name}_box")
        return te.compute((h, w), lambda y, x: box[y, x] * (1 / size**2), name)

    def similarity(a, b, aa, bb, ab):
        light, spread = a * a + b * b, aa + bb - a * a - b * b
        return (2 * a * b + 1e-4) * (2 * (ab - a * b) + 9e-4) / ((light + 1e-4) * (spread + 9e-4))

    means = [
        mean(lambda y, x: A[y, x], "a"),
        mean(lambda y, x: B[y, x], "b"),
        mean(lambda y, x: A[y, x] * A[y, x], "aa"),
        mean(lambda y, x: B[y, x] * B[y, x], "bb"),
        mean(lambda y, x: A[y, x] * B[y, x], "ab"),
    ]
    Y = te.compute((h, w), lambda y, x: similarity(*(M[y, x] for M in means)), "Y")

    def pytorch(torch, a, b):
        def mean(p):
            down = sum((p[r : r + h] for r in range(1, size)), p[:h])
            return sum((down[:, s : s + w] for s in range(1, size)), down[:, :w]) * (1 / size**2)

        return similarity(*map(mean, (a, b, a * a, b * b, a * b)))

    return [A, B, Y], pytorch


@case
def maxwell_step(rows=900, columns=1300, courant=0.5):
    E = te.placeholder((rows, columns), name="E")
    Hx = te.placeholder((rows, columns - 1), name="Hx")
    Hy = te.placeholder((rows - 1, columns), name="Hy")
    C = te.placeholder((rows - 2, columns - 2), name="C")
    Hx1 = te.compute(Hx.shape, lambda i, j: Hx[i, j] - courant * (E[i, j + 1] - E[i, j]), "Hx1")
    Hy1 = te.compute(Hy.shape, lambda i, j: Hy[i, j] + courant * (E[i + 1, j] - E[i, j]), "Hy1")

    def electric(i, j):
        curl = Hy1[i + 1, j + 1] - Hy1[i, j + 1] - Hx1[i + 1, j + 1] + Hx1[i + 1, j]
        return E[i + 1, j + 1] + C[i, j] * curl

    def pytorch(torch, e, hx, hy, c):
        hx = torch.add(hx, e[:, 1:] - e[:, :-1], alpha=-courant)
        hy = torch.add(hy, e[1:] - e[:-1], alpha=courant)
        curl = hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1]
        return hx, hy, torch.addcmul(e[1:-1, 1:-1], c, curl)

    return [E, Hx, Hy, C, Hx1, Hy1, te.compute(C.shape, electric, "E1")], pytorch


@case
def chamfer_distance(clouds=4, m=1024, n=1400):
    X, Y = te.placeholder((clouds, m, 3), name="X"), te.placeholder((clouds, n, 3), name="Y")
    c = te.reduce_axis((0, 3), "c")
    i1, i2 = (te.reduce_axis((0, m), "i") for _ in range(2))
    j1, j2 = (te.reduce_axis((0, n), "j") for _ in range(2))
    D = te.compute(
        (clouds, m, n), lambda b, i, j: te.sum(te.power(X[b, i, c] - Y[b, j, c], 2), c), "D"
    )
    to_y = te.compute((clouds, m), lambda b, i: te.min(D[b, i, j1], j1), "to_y")
    to_x = te.compute((clouds, n), lambda b, j: te.min(D[b, i1, j], i1), "to_x")
    there = te.compute((clouds,), lambda b: te.sum(te.sqrt(to_y[b, i2]), i2), "there")
    back = te.compute((clouds,), lambda b: te.sum(te.sqrt(to_x[b, j2]), j2), "back")

    def pytorch(torch, x, y):
        d = torch.cdist(x, y)
        return d.amin(2).mean(1) + d.amin(1).mean(1)

    return [X, Y, te.compute((clouds,), lambda b: there[b] / m + back[b] / n, "L")], pytorch


@case
def shifted_windows(batch=8, channels=96, size=56, window=7):
    X = te.placeholder((batch, channels, size, size), name="X")
    count, shift = size // window, window // 2

    def token(b, w, t, c):
        y, x = w // count * window + t // window, w % count * window + t % window
        return X[b, c, (y + shift) % size, (x + shift) % size]

    shape = batch, count * count, window * window, channels

    def pytorch(torch, x):
        cut = x.roll((-shift, -shift), (2, 3)).view(batch, channels, count, window, count, window)
        return cut.permute(0, 2, 4, 3, 5, 1).reshape(shape)

    return [X, te.compute(shape, token, "Y")], pytorch


@case
def bias_gelu_gradient(rows=768, width=2560):
    X, G = (te.placeholder((rows, width), name=name) for name in "XG")
    B, r = te.placeholder((width,), name="B"), te.reduce_axis((0, rows), "r")

    def gradient(i, j):
        z = X[i, j] + B[j]
        density = te.exp(-0.5 * z * z) * (2 * pi) ** -0.5
        return G[i, j] * (0.5 * (1 + te.erf(z * 0.5**0.5)) + z * density)

    DX = te.compute(X.shape, gradient, "DX")
    DB = te.compute(B.shape, lambda j: te.sum(DX[r, j], r), "DB")

    def pytorch(torch, x, g, b):
        dx = torch.ops.aten.gelu_backward(g, x + b)
        return dx, dx.sum(0)

    return [X, G, B, DX, DB], pytorch


@case
def triangle_update(residues=144, channels=48):
    A, B, G = (te.placeholder((residues, residues, channels), name=name) for name in "ABG")
    k = te.reduce_axis((0, residues), "k")
    T = te.compute(A.shape, lambda i, j, c: te.sum(A[i, k, c] * B[j, k, c], k), "T")
    Y = te.compute(A.shape, lambda i, j, c: te.sigmoid(G[i, j, c]) * T[i, j, c], "Y")

    def pytorch(torch, a, b, g):
        a, b = (each.permute(2, 0, 1).contiguous() for each in (a, b))
        return torch.sigmoid(g) * torch.einsum("cik,cjk->ijc", a, b)

    return [A, B, G, Y], pytorch
