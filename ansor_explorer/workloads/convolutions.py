"""The ordinary convolutions of Ansor's paper.

Channels come last and weights are (kernel..., in_channels / groups, out_channels). With
`layout="nchw"` they come first, and weights are (out_channels, in_channels / groups, kernel...).
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..errors import DefinitionError
from .entry import Layout, Tensors, operator, te
from .libraries import Library
from .windows import Image, onnx_window, sliding

_C1D = [
    (1, 256, 64, 128, 3, 2, 1), (1, 128, 128, 256, 1, 2, 0),
    (1, 64, 256, 256, 5, 1, 2), (1, 32, 512, 512, 3, 1, 1),
]  # fmt: skip
_C2D = [
    (1, 224, 224, 3, 64, 7, 2, 3), (1, 56, 56, 64, 64, 1, 1, 0),
    (1, 14, 14, 256, 256, 3, 1, 1), (1, 7, 7, 512, 512, 3, 1, 1),
]  # fmt: skip
_C3D = [(1, 16, *shape[1:]) for shape in _C2D]
# Four groups cannot share the three channels of the paper's first shape, so this is TVM's.
_GRP = [(1, 56, 56, 64, 128, 3, 2, 1), *_C2D[1:]]
_LAYERS = [_C2D[0], (1, 56, 56, 64, 64, 3, 2, 1), (1, 28, 28, 128, 256, 1, 2, 0), _C2D[3]]
_VECTORS = ("bias", "scale", "offset")  # of a layer, with one value for each filter
_SMALL = (1, 10, 10, 8, 16, 3, 1, 1)


def _convolve(
    image: Image, filters: int, kernel: int, stride: int, padding: int,
    dilation: int = 1, groups: int = 1,
) -> Tensors:  # fmt: skip
    if image.channels % groups or filters % groups:
        raise DefinitionError(
            f"{groups} groups must divide both the {image.channels} input channels "
            f"and the {filters} output channels."
        )
    rank, depth, last = len(image.size), image.channels // groups, image.layout == "nhwc"
    result = image.slid(filters, dilation * (kernel - 1) + 1, stride, padding)
    x = te.placeholder(image.shape, name="X")
    taps = (kernel,) * rank
    w = te.placeholder((*taps, depth, filters) if last else (filters, depth, *taps), name="W")
    padded = image.padded(x, padding)
    window, rc = image.window_axes(kernel), te.reduce_axis((0, depth), "rc")

    def element(n: Any, at: Sequence[Any], f: Any) -> Any:
        source = [p * stride + r * dilation for p, r in zip(at, window)]
        channel = rc if groups == 1 else f // (filters // groups) * depth + rc
        weight = w[(*window, rc, f)] if last else w[(f, rc, *window)]
        term = padded[image.ordered(n, source, channel)] * weight
        return te.sum(term, [*window, rc] if last else [rc, *window])

    return [x, w, result.compute("conv", element)]


def _weights_first(w: np.ndarray, layout: str) -> np.ndarray:
    return np.moveaxis(w, (-1, -2), (0, 1)) if layout == "nhwc" else w


def _onnx_conv(stride: int, padding: int, layout: str = "nhwc", **sizes: Any) -> Library:
    rank = 1 if "length" in sizes else 3 if "depth" in sizes else 2
    spacing = {"dilations": [sizes.get("dilation", 1)] * rank, "group": sizes.get("groups", 1)}
    steps = [("Conv", "x w", sliding(stride, padding, rank, **spacing))]
    return onnx_window(steps, layout, lambda w: {"w": _weights_first(w, layout)})


_convolution = partial(operator, weights=("W",), library=_onnx_conv)


@_convolution(small=(1, 24, 8, 16, 3, 1, 1), paper=("C1D", _C1D))
def conv1d(
    batch: int, length: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0,
) -> Tensors:  # fmt: skip
    """Convolution along one dimension."""
    return _convolve(Image(batch, (length,), in_channels), out_channels, kernel, stride, padding)


@_convolution(small=_SMALL, typical=(1, 56, 56, 64, 64, 3, 1, 1), paper=("C2D", _C2D))
def conv2d(
    batch: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1,
    layout: Layout = "nhwc",
) -> Tensors:  # fmt: skip
    """Convolution of images, with channels last or first."""
    image = Image(batch, (height, width), in_channels, layout)
    return _convolve(image, out_channels, kernel, stride, padding, dilation, groups)


@_convolution(small=(1, 4, 6, 6, 4, 8, 3, 1, 1), paper=("C3D", _C3D))
def conv3d(
    batch: int, depth: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0,
) -> Tensors:  # fmt: skip
    """Convolution of volumes with a cubic kernel."""
    image = Image(batch, (depth, height, width), in_channels)
    return _convolve(image, out_channels, kernel, stride, padding)


@_convolution(small=_SMALL, paper=("GRP", _GRP))
def group_conv2d(
    batch: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0, groups: int = 4,
) -> Tensors:  # fmt: skip
    """Convolution whose channels fall into groups that do not mix."""
    image = Image(batch, (height, width), in_channels)
    return _convolve(image, out_channels, kernel, stride, padding, groups=groups)


@_convolution(small=_SMALL, paper=("DIL", _C2D))
def dilated_conv2d(
    batch: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0, dilation: int = 2,
) -> Tensors:  # fmt: skip
    """Convolution with gaps between the kernel's taps."""
    image = Image(batch, (height, width), in_channels)
    return _convolve(image, out_channels, kernel, stride, padding, dilation)


def _onnx_conv_layer(stride: int, padding: int, layout: str, **_: Any) -> Library:
    def folded(w: Any, bias: Any, scale: Any, offset: Any) -> dict[str, np.ndarray]:
        w = _weights_first(w, layout) * scale[:, None, None, None]
        return {"w": w, "b": bias * scale + offset}

    steps = [("Conv", "x w b", sliding(stride, padding)), ("Relu", "_", {})]
    return onnx_window(steps, layout, folded)


@operator(
    small=_SMALL, paper=("ConvLayer", _LAYERS), weights=("W", *_VECTORS), library=_onnx_conv_layer
)
def conv_layer(
    batch: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0, layout: Layout = "nhwc",
) -> Tensors:  # fmt: skip
    """Convolution, bias, batch norm as a scale and an offset, and ReLU."""
    image = Image(batch, (height, width), in_channels, layout)
    x, w, conv = _convolve(image, out_channels, kernel, stride, padding)
    result = image.slid(out_channels, kernel, stride, padding)
    bias, scale, offset = (te.placeholder((out_channels,), name=name) for name in _VECTORS)
    y = result.mapped("biased", conv, lambda value, c: value + bias[c])
    y = result.mapped("scaled", y, lambda value, c: value * scale[c])
    y = result.mapped("shifted", y, lambda value, c: value + offset[c])
    return [x, w, bias, scale, offset, result.mapped("relu", y, lambda y, _: te.max(y, 0.0))]
