"""The catalogue of workloads. `matmul(64, 64, 64)` and the text `"matmul:64,64,64"` are the same.

Naming an entry imports no TVM; asking for its tensors does.
"""

from .channelwise import avg_pool2d, depthwise_conv2d, max_pool2d
from .convolutions import conv1d, conv2d, conv3d, conv_layer, dilated_conv2d, group_conv2d
from .einsums import contraction, permute
from .entry import Entry
from .gradients import conv2d_weight_gradient
from .pairs import nbody_forces, nearest_centre, pairwise_distances
from .products import batch_matmul, dense, matmul
from .rows import (
    attention,
    causal_attention,
    layer_norm,
    norm,
    residual_rms_norm,
    softmax,
    transpose_matmul_softmax,
)
from .special_convolutions import capsule_conv2d, transposed_conv2d
from .stencils import harris_corners, heat3d
from .winograd import winograd_conv2d, winograd_weights

__all__ = [
    "Entry", "attention", "avg_pool2d", "batch_matmul", "capsule_conv2d", "causal_attention",
    "contraction", "conv1d", "conv2d", "conv2d_weight_gradient", "conv3d", "conv_layer", "dense",
    "depthwise_conv2d", "dilated_conv2d", "group_conv2d", "harris_corners", "heat3d", "layer_norm",
    "matmul", "max_pool2d", "nbody_forces", "nearest_centre", "norm", "pairwise_distances",
    "permute", "residual_rms_norm", "softmax", "transpose_matmul_softmax", "transposed_conv2d",
    "winograd_conv2d", "winograd_weights",
]  # fmt: skip
