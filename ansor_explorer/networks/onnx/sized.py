"""Values that are known from shapes alone, in a model whose sizes are to stay open.

They are known, since later shapes depend on them. Where they are data, such as the positions of a
sentence's tokens, they must not become weights: the model computes them in each call.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax, te


def as_formula(builder: Any, array: np.ndarray) -> Any:
    """A Relax expression for one value, or evenly spaced ones. Any other array is a constant."""
    dtype, first = str(array.dtype), array.flat[0] if array.size else None
    if first is None or not array.ndim:
        return relax.const(array, dtype)
    if (array == first).all():
        return builder.emit(relax.op.full(array.shape, relax.const(first, dtype), dtype))
    step = array.flat[1] - first if array.ndim == 1 and array.dtype.kind != "b" else 0
    if step != int(step) or not np.array_equal(array, int(first) + step * np.arange(len(array))):
        return relax.const(array, dtype)

    def spaced() -> Any:
        element: Callable[..., Any] = lambda i: (i * int(step) + int(first)).astype(dtype)  # noqa: E731
        return te.compute(array.shape, element, "range")

    return builder.emit_te(spaced)
