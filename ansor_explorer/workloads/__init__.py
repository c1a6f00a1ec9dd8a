"""The catalogue of workloads. `matmul(64, 64, 64)` and the text `"matmul:64,64,64"` are the same.

Naming an entry imports no TVM; asking for its tensors does.
"""

from .channelwise import avg_pool2d, depthwise_conv2d, max_pool2d
from .convolutions import conv1d, conv2d, conv3d, conv_layer, dilated_conv2d, group_conv2d
from .entry import Entry
from .products import batch_matmul, dense, matmul
from .rows import attention, layer_norm, norm, softmax, transpose_matmul_softmax
from .special_convolutions import capsule_conv2d, transposed_conv2d
from .winograd import winograd_conv2d, winograd_weights

__all__ = [
    "Entry", "attention", "avg_pool2d", "batch_matmul", "capsule_conv2d", "conv1d", "conv2d",
    "conv3d", "conv_layer", "dense", "depthwise_conv2d", "dilated_conv2d", "group_conv2d",
    "layer_norm", "matmul", "max_pool2d", "norm", "softmax", "transpose_matmul_softmax",
    "transposed_conv2d", "winograd_conv2d", "winograd_weights",
]  # fmt: skip
