"""Pooling over square windows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .entry import Layout, Tensors, operator, te
from .libraries import Library, onnx_call
from .windows import Image, channels_first


def _pool(image: Image, kernel: int, stride: int, padding: int, reducer: Any, fill: Any) -> Tensors:
    x = te.placeholder(image.shape, name="X")
    padded, window = image.padded(x, padding, (padding, padding), fill), image.window_axes(kernel)

    def element(n: Any, at: Sequence[Any], c: Any) -> Any:
        source = [p * stride + r for p, r in zip(at, window)]
        return reducer(padded[image.ordered(n, source, c)], window)

    return [x, image.slid(image.channels, kernel, stride, padding).compute("pool", element)]


def _onnx_pool(
    op: str, extra: dict[str, int], kernel: int, stride: int, padding: int, layout: str, **_: Any
) -> Library | None:
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
    steps = [(op, "x", {**window, **extra})]
    return onnx_call(steps, lambda x: ({"x": channels_first(x, layout)}, {}), layout == "nhwc")


@operator(
    small=(1, 12, 12, 16, 3, 2, 1),
    typical=(1, 112, 112, 64, 3, 2, 1),
    library=partial(_onnx_pool, "MaxPool", {}),
)
def max_pool2d(
    batch: int, height: int, width: int, channels: int,
    kernel: int = 2, stride: int = 2, padding: int = 0, layout: Layout = "nhwc",
) -> Tensors:  # fmt: skip
    """The largest value in each window."""
    image = Image(batch, (height, width), channels, layout)
    return _pool(image, kernel, stride, padding, te.max, te.min_value("float32"))


@operator(
    small=(1, 12, 12, 16, 3, 2, 1),
    typical=(1, 56, 56, 128),
    library=partial(_onnx_pool, "AveragePool", {"count_include_pad": 1}),
)
def avg_pool2d(
    batch: int, height: int, width: int, channels: int,
    kernel: int = 2, stride: int = 2, padding: int = 0, layout: Layout = "nhwc",
) -> Tensors:  # fmt: skip
    """The mean of each window, in which padding counts as zeros."""
    image = Image(batch, (height, width), channels, layout)
    x, total = _pool(image, kernel, stride, padding, te.sum, 0.0)
    result, share = image.slid(channels, kernel, stride, padding), 1 / kernel**2
    return [x, result.compute("mean", lambda n, at, c: total[result.ordered(n, at, c)] * share)]
