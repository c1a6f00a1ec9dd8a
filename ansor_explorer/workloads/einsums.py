"""Workloads whose difficulty is the order of their axes."""

from functools import partial
from typing import Any, Literal

import numpy as np

from .entry import Tensors, operator, te
from .libraries import Library, numpy_call

Order = Literal["cadb", "acbd", "acdb", "adbc", "abdc", "dcba"]


def _numpy_permute(order: str, **_: Any) -> Library:
    def call(x: np.ndarray, out: Any) -> np.ndarray:
        view = np.einsum(f"abcd->{order}", x)
        out = np.empty(view.shape, x.dtype) if out is None else out
        out[...] = view
        return out

    return numpy_call(call)


@operator(small=(3, 16, 5, 24), typical=(16, 64, 32, 48), library=_numpy_permute)
def permute(a: int, b: int, c: int, d: int, order: Order = "cadb") -> Tensors:
    """A copy of X (a, b, c, d) with its axes in another order."""
    x = te.placeholder((a, b, c, d), name="X")

    def element(*at: Any) -> Any:
        return x[tuple(at[order.index(axis)] for axis in "abcd")]

    shape = [x.shape["abcd".index(axis)] for axis in order]
    return [x, te.compute(shape, element, "permuted", varargs_names=list(order))]


_NUMPY_CONTRACTION = numpy_call(partial(np.einsum, "aebf,dfce->abcd", optimize=True))


@operator(small=(3, 4, 5, 16, 6, 4), typical=(24,) * 6, weights=("B",), library=_NUMPY_CONTRACTION)
def contraction(a: int, b: int, c: int, d: int, e: int, f: int) -> Tensors:
    """The einsum `aebf,dfce->abcd`: a GEMM whose axes are scattered over both operands."""
    x, y = te.placeholder((a, e, b, f), name="A"), te.placeholder((d, f, c, e), name="B")
    p, q = te.reduce_axis((0, e), "e"), te.reduce_axis((0, f), "f")
    shape = (a, b, c, d)
    z = te.compute(shape, lambda a, b, c, d: te.sum(x[a, p, b, q] * y[d, q, c, p], [p, q]), "C")
    return [x, y, z]
