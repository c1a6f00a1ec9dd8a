"""Einsum."""

from tvm import te

from .case import case


@case
def scattered_contraction(a=24, b=20, c=28, d=36, e=22, f=26):
    A, B = te.placeholder((a, e, b, f), name="A"), te.placeholder((d, f, c, e), name="B")
    p, q = te.reduce_axis((0, e), "e"), te.reduce_axis((0, f), "f")
    C = te.compute(
        (a, b, c, d), lambda a, b, c, d: te.sum(A[a, p, b, q] * B[d, q, c, p], [p, q]), "C"
    )
    return [A, B, C], lambda torch, a, b: torch.einsum("aebf,dfce->abcd", a, b).contiguous()


@case
def khatri_rao_product(rows=200, columns=150, depth=120, rank=32):
    X = te.placeholder((rows, columns, depth), name="X")
    B, C = te.placeholder((columns, rank), name="B"), te.placeholder((depth, rank), name="C")
    j, k = te.reduce_axis((0, columns), "j"), te.reduce_axis((0, depth), "k")
    M = te.compute((rows, rank), lambda i, r: te.sum(X[i, j, k] * B[j, r] * C[k, r], [j, k]), "M")
    return [X, B, C, M], lambda torch, x, b, c: torch.einsum("ijk,jr,kr->ir", x, b, c)


@case
def rotated_tensors(count=40000, n=6):
    R, S = (te.placeholder((count, n, n), name=name) for name in "RS")
    k, m = te.reduce_axis((0, n), "k"), te.reduce_axis((0, n), "m")
    T = te.compute(R.shape, lambda e, i, j: te.sum(R[e, i, k] * S[e, k, j], k), "T")
    Y = te.compute(R.shape, lambda e, i, j: te.sum(T[e, i, m] * R[e, j, m], m), "Y")
    return [R, S, Y], lambda torch, r, s: torch.einsum("eik,ekm,ejm->eij", r, s, r).contiguous()
