"""The paper's convolutions that are not one sum over a window and all channels."""

from collections.abc import Sequence
from typing import Any

from ..errors import DefinitionError
from .entry import Tensors, operator, te
from .libraries import Library
from .windows import Image, onnx_window, sliding

_T2D = [(1, 4, 4, 512, 256), (1, 8, 8, 256, 128), (1, 16, 16, 128, 64), (1, 32, 32, 64, 3)]
_CAP = [
    (1, 16, 16, 32, 32, 3, 2, 1), (1, 8, 8, 32, 32, 3, 1, 1),
    (1, 16, 16, 8, 16, 3, 2, 1), (1, 8, 8, 16, 16, 3, 1, 1),
]  # fmt: skip


def _onnx_transposed(stride: int, padding: int, **_: Any) -> Library:
    steps = [("ConvTranspose", "x w", sliding(stride, padding))]
    return onnx_window(steps, "nhwc", lambda w: {"w": w.transpose(2, 3, 0, 1)})


@operator(small=(1, 4, 4, 8, 8), paper=("T2D", _T2D), weights=("W",), library=_onnx_transposed)
def transposed_conv2d(
    batch: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 4, stride: int = 2, padding: int = 1,
) -> Tensors:  # fmt: skip
    """Transposed convolution, which enlarges an image.

    It is a convolution with the flipped kernel over the input spread out by zeros. The zeros are a
    condition inside the sum, so unrolling can remove their multiplications.
    """
    image = Image(batch, (height, width), in_channels)
    size = tuple((length - 1) * stride + kernel - 2 * padding for length in image.size)
    if padding >= kernel or min(size) < 1:
        raise DefinitionError(f"A padding of {padding} is too much for a kernel of {kernel}.")
    x = te.placeholder(image.shape, name="X")
    w = te.placeholder((kernel, kernel, in_channels, out_channels), name="W")
    border = kernel - 1 - padding  # around the input once it is spread out
    margin = -(-border // stride)  # the same, in whole input pixels
    padded = image.padded(x, margin)
    (rh, rw), rc = image.window_axes(kernel), te.reduce_axis((0, in_channels), "rc")

    def element(n: Any, at: Sequence[Any], f: Any) -> Any:
        row, column = (p + r + (margin * stride - border) for p, r in zip(at, (rh, rw)))
        on_pixel = te.all(row % stride == 0, column % stride == 0)
        value = te.if_then_else(on_pixel, padded[n, row // stride, column // stride, rc], 0.0)
        return te.sum(value * w[kernel - 1 - rh, kernel - 1 - rw, rc, f], [rh, rw, rc])

    return [x, w, Image(batch, size, out_channels).compute("conv", element)]


@operator(small=(1, 4, 4, 4, 8, 3, 1, 1), paper=("CAP", _CAP), weights=("W",))
def capsule_conv2d(
    batch: int, height: int, width: int, in_channels: int, out_channels: int,
    kernel: int = 3, stride: int = 1, padding: int = 0, capsule: int = 4,
) -> Tensors:  # fmt: skip
    """Convolution in which each product is that of two small matrices.

    X is (batch, height, width, capsule, capsule, in_channels), and W is
    (kernel, kernel, capsule, capsule, in_channels, out_channels).
    """
    image, cell = Image(batch, (height, width), in_channels), (capsule, capsule)
    x = te.placeholder((batch, height, width, *cell, in_channels), name="X")
    weight = te.placeholder((kernel, kernel, *cell, in_channels, out_channels), name="W")

    def bordered(n: Any, h: Any, w: Any, i: Any, j: Any, c: Any) -> Any:
        inside = te.all(h >= padding, h < height + padding, w >= padding, w < width + padding)
        return te.if_then_else(inside, x[n, h - padding, w - padding, i, j, c], 0.0)

    shape = (batch, height + 2 * padding, width + 2 * padding, *cell, in_channels)
    padded = te.compute(shape, bordered, "pad") if padding else x
    rh, rw = image.window_axes(kernel)
    rk, rc = te.reduce_axis((0, capsule), "rk"), te.reduce_axis((0, in_channels), "rc")

    def element(n: Any, h: Any, w: Any, i: Any, j: Any, c: Any) -> Any:
        value = padded[n, h * stride + rh, w * stride + rw, i, rk, rc]
        return te.sum(value * weight[rh, rw, rk, j, rc, c], [rh, rw, rk, rc])

    size = image.slid(out_channels, kernel, stride, padding).size
    return [x, weight, te.compute((batch, *size, *cell, out_channels), element, "conv")]
