"""Square windows over each channel by itself: pooling and the depthwise convolution."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .entry import Layout, Tensors, operator, te
from .libraries import Library
from .windows import Image, onnx_window, sliding

_IMAGE = (1, 12, 12, 16)
_SMALL = (*_IMAGE, 3, 2, 1)
_DEP = [
    (1, 112, 112, 32, 3, 1, 1), (1, 112, 112, 64, 3, 2, 1),
    (1, 14, 14, 512, 3, 2, 1), (1, 7, 7, 1024, 3, 1, 1),
]  # fmt: skip


def _folded(
    image: Image, name: str, kernel: int, stride: int, padding: int, fold: Callable, fill: Any = 0.0
) -> Tensors:
    """The image and the result. `fold` is given a pixel, the window's axes and the channel."""
    x = te.placeholder(image.shape, name="X")
    padded, window = image.padded(x, padding, fill=fill), image.window_axes(kernel)

    def element(n: Any, at: Sequence[Any], c: Any) -> Any:
        source = [p * stride + r for p, r in zip(at, window)]
        return fold(padded[image.ordered(n, source, c)], window, c)

    return [x, image.slid(image.channels, kernel, stride, padding).compute(name, element)]


def _onnx_pool(op: str, kernel: int, stride: int, padding: int, layout: str, **_: Any) -> Library:
    padding_counts = {"count_include_pad": 1} if op == "AveragePool" else {}
    window = sliding(stride, padding, 2, kernel_shape=[kernel] * 2, **padding_counts)
    return onnx_window([(op, "x", window)], layout)


@operator(small=_SMALL, typical=(1, 112, 112, 64, 3, 2, 1), library=partial(_onnx_pool, "MaxPool"))
def max_pool2d(
    batch: int, height: int, width: int, channels: int,
    kernel: int = 2, stride: int = 2, padding: int = 0, layout: Layout = "nhwc",
) -> Tensors:  # fmt: skip
    """The largest value in each window."""
    image, lowest = Image(batch, (height, width), channels, layout), te.min_value("float32")
    return _folded(image, "pool", kernel, stride, padding, lambda x, r, _: te.max(x, r), lowest)


@operator(small=_SMALL, typical=(1, 56, 56, 128), library=partial(_onnx_pool, "AveragePool"))
def avg_pool2d(
    batch: int, height: int, width: int, channels: int,
    kernel: int = 2, stride: int = 2, padding: int = 0, layout: Layout = "nhwc",
) -> Tensors:  # fmt: skip
    """The mean of each window, in which padding counts as zeros."""
    image = Image(batch, (height, width), channels, layout)
    x, total = _folded(image, "pool", kernel, stride, padding, lambda x, r, _: te.sum(x, r))
    result, share = image.slid(channels, kernel, stride, padding), 1 / kernel**2
    return [x, result.mapped("mean", total, lambda value, _: value * share)]


def _onnx_depthwise(channels: int, stride: int, padding: int, **_: Any) -> Library:
    steps = [("Conv", "x w", sliding(stride, padding, group=channels))]
    return onnx_window(steps, "nhwc", lambda w: {"w": np.moveaxis(w, -1, 0)[:, None]})


@operator(small=(*_IMAGE, 3, 1, 1), paper=("DEP", _DEP), weights=("W",), library=_onnx_depthwise)
def depthwise_conv2d(
    batch: int, height: int, width: int, channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0,
) -> Tensors:  # fmt: skip
    """Convolution of each channel by itself; W is (kernel, kernel, channels)."""
    image = Image(batch, (height, width), channels)
    w = te.placeholder((kernel, kernel, channels), name="W")
    x, y = _folded(image, "conv", kernel, stride, padding, lambda x, r, c: te.sum(x * w[*r, c], r))
    return [x, w, y]
