"""The backward pass of training."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .entry import Tensors, operator, te
from .libraries import Library, numpy_call
from .windows import Image


def _numpy_weight_gradient(kernel: int, stride: int, padding: int, **_: Any) -> Library:
    def call(x: np.ndarray, g: np.ndarray, out: Any) -> np.ndarray:
        padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        seen = sliding_window_view(padded, (kernel, kernel), (1, 2))[:, ::stride, ::stride]
        return np.einsum("nhwcrs,nhwf->rscf", seen, g, out=out, optimize=True)

    return numpy_call(call)


@operator(
    small=(2, 6, 6, 8, 16, 3, 1, 1),
    typical=(8, 28, 28, 64, 64, 3, 1, 1),
    library=_numpy_weight_gradient,
)
def conv2d_weight_gradient(
    batch: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0,
) -> Tensors:  # fmt: skip
    """The gradient of `conv2d`'s weights, from its input X and the gradient G of its output."""
    image = Image(batch, (height, width), in_channels)
    result = image.slid(out_channels, kernel, stride, padding)
    x, g = te.placeholder(image.shape, name="X"), te.placeholder(result.shape, name="G")
    padded = image.padded(x, padding)
    n, h, w = (te.reduce_axis((0, size), name) for size, name in zip(result.shape, "nhw"))

    def element(r: Any, s: Any, c: Any, f: Any) -> Any:
        return te.sum(padded[n, h * stride + r, w * stride + s, c] * g[n, h, w, f], [n, h, w])

    return [x, g, te.compute((kernel, kernel, in_channels, out_channels), element, "gradient")]
