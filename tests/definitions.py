"""Small definitions that several tests tune."""

from tvm import te

FOUR_CORES = {"kind": "llvm", "num-cores": 4}


def product(a, b, name="C"):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), name)


def matmul(m, n, k):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    return [a, b, product(a, b)]
