"""Distances and clustering."""

from tvm import te, topi

from .case import case


def _squared_distances(X, Y):
    k = te.reduce_axis((0, X.shape[1]), "k")
    return te.compute(
        (X.shape[0], Y.shape[0]),
        lambda i, j: te.sum((X[i, k] - Y[j, k]) * (X[i, k] - Y[j, k]), k),
        "D",
    )


@case
def nearest_centre(points=20000, centres=256, width=64):
    X, C = te.placeholder((points, width), name="X"), te.placeholder((centres, width), name="C")
    labels = topi.argmin(_squared_distances(X, C), axis=1)
    return [X, C, labels], lambda torch, x, c: torch.cdist(x, c).argmin(1)


@case
def kernel_density(queries=2000, samples=3000, width=16):
    X, Y = te.placeholder((queries, width), name="X"), te.placeholder((samples, width), name="Y")
    W, j = te.placeholder((samples,), name="W"), te.reduce_axis((0, samples), "j")
    D = _squared_distances(X, Y)
    P = te.compute((queries,), lambda i: te.sum(te.exp(-0.5 * D[i, j]) * W[j], j), "P")
    return [X, Y, W, P], lambda torch, x, y, w: torch.exp(-0.5 * torch.cdist(x, y) ** 2) @ w


@case
def manhattan_distances(rows=500, columns=700, width=128):
    X, Y = te.placeholder((rows, width), name="X"), te.placeholder((columns, width), name="Y")
    k = te.reduce_axis((0, width), "k")
    D = te.compute((rows, columns), lambda i, j: te.sum(te.abs(X[i, k] - Y[j, k]), k), "D")
    return [X, Y, D], lambda torch, x, y: (x[:, None] - y).abs().sum(-1)
