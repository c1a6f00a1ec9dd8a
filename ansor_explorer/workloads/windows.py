"""What convolutions and pooling share: a window that slides over a padded image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DefinitionError
from .entry import Layout, te
from .libraries import Library, Step, onnx_call


@dataclass(frozen=True)
class Image:
    """A batch of images in either layout, always addressed as (batch, position, channel)."""

    batch: int
    size: tuple[int, ...]
    channels: int
    layout: Layout = "nhwc"

    def ordered(self, batch: Any, position: Sequence[Any], channel: Any) -> tuple[Any, ...]:
        last = self.layout == "nhwc"
        return (batch, *position, channel) if last else (batch, channel, *position)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ordered(self.batch, self.size, self.channels)

    @property
    def position_names(self) -> str:
        return "dhw"[-len(self.size) :]

    def compute(self, name: str, element: Callable[[Any, Sequence[Any], Any], Any]) -> Any:
        def body(n: Any, *rest: Any) -> Any:
            last = self.layout == "nhwc"
            return element(n, rest[:-1], rest[-1]) if last else element(n, rest[1:], rest[0])

        names = list(self.ordered("n", self.position_names, "c"))[1:]
        return te.compute(self.shape, body, name, varargs_names=names)

    def mapped(self, name: str, tensor: Any, change: Callable[[Any, Any], Any]) -> Any:
        """An elementwise stage. `change` is given each value of the tensor, and its channel."""
        return self.compute(name, lambda n, at, c: change(tensor[self.ordered(n, at, c)], c))

    def padded(self, tensor: Any, before: int, after: Sequence[int] = (), fill: Any = 0.0) -> Any:
        """The tensor with a border, as a stage of its own; itself if the border is empty."""
        after = after or [before] * len(self.size)
        if not before and not any(after):
            return tensor

        def element(n: Any, at: Sequence[Any], c: Any) -> Any:
            inside = [te.all(p >= before, p < before + size) for p, size in zip(at, self.size)]
            value = tensor[self.ordered(n, [p - before for p in at], c)]
            return te.if_then_else(te.all(*inside), value, fill)

        size = tuple(before + length + end for length, end in zip(self.size, after))
        return Image(self.batch, size, self.channels, self.layout).compute("pad", element)

    def slid(self, channels: int, span: int, stride: int, padding: int) -> "Image":
        """The image that a window of this span makes of this one."""
        if span > min(self.size) + 2 * padding:
            raise DefinitionError(
                f"A window that spans {span} does not fit an image of "
                f"{'×'.join(map(str, self.size))} with padding {padding}."
            )
        size = tuple((length + 2 * padding - span) // stride + 1 for length in self.size)
        return Image(self.batch, size, channels, self.layout)

    def window_axes(self, kernel: int) -> list[Any]:
        return [te.reduce_axis((0, kernel), f"r{name}") for name in self.position_names]


def onnx_window(
    steps: Sequence[Step], layout: str, weights: Callable[..., dict[str, np.ndarray]] = dict
) -> Library:
    """ONNX Runtime on the image `x`, channels first. `weights` arranges the other inputs."""

    def arrange(x: np.ndarray, *others: np.ndarray) -> Any:
        return {"x": np.moveaxis(x, -1, 1) if layout == "nhwc" else x}, weights(*others)

    return onnx_call(steps, arrange, channels_last=layout == "nhwc")


def sliding(stride: int, padding: int, rank: int = 2, **more: Any) -> dict[str, Any]:
    """The attributes of an ONNX operator with a window."""
    return {"strides": [stride] * rank, "pads": [padding] * 2 * rank, **more}
