"""The operators that TVM's converters lack or get wrong, and how the others are to be taken."""

import re

from ..tensors import Site, Subgraph
from . import (
    control,
    elementwise,
    indexing,
    quantised,
    recurrent,
    regions,
    resize,
    signals,
    windows,
)

__all__ = [
    "control", "elementwise", "indexing", "quantised", "recurrent", "regions",
    "resize", "signals", "windows",
]  # fmt: skip

_REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

SHAPING: dict[str, tuple[int, ...]] = {
    **dict.fromkeys([f"Reduce{name}" for name in _REDUCTIONS], (1,)),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split"], (1,)),
    **dict.fromkeys(["TopK", "OneHot", "CumSum", "AffineGrid", "Upsample"], (1,)),
    **dict.fromkeys(["SplitToSequence", "SequenceAt", "SequenceErase"], (1,)),
    **dict.fromkeys(["ConstantOfShape", "BlackmanWindow", "HammingWindow", "HannWindow"], (0,)),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "MaxUnpool": (2,),
    "NonMaxSuppression": (2, 3, 4),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}
"""The inputs that decide a shape or an axis."""

_EXPANDED = {"Attention", "MeanVarianceNormalization", "RMSNormalization"}


def can_be_folded(site: Site) -> bool:
    random = site.kind.startswith("Random") or site.kind in ("Bernoulli", "Multinomial")
    nested = any(isinstance(each, Subgraph) for each in site.attributes.values())
    return not (random or nested or site.domain or makes_a_sequence(site))


def makes_a_sequence(site: Site) -> bool:
    """Or an optional value. TVM holds both as tuples."""
    kinds = "SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SplitToSequence Optional"
    return site.kind in kinds.split()


def is_widened(site: Site) -> bool:
    """Whether it takes several steps, between which float16 would overflow or lose its digits."""
    steps = "Norm|Softmax|Reduce|Pool|LRN|^Attention|[eE]lu|GLU|Mish|Swish|Exp(m1)?$|Log1p|Loss"
    return bool(re.search(steps, site.kind)) and site.kind not in ("Relu", "MaxPool", "Exp")


def is_better_expanded(site: Site) -> bool:
    """Whether ONNX's definition is right where TVM's converter is not."""
    statistics = site.kind == "LayerNormalization" and any(site.outputs[1:])
    by_channel = site.kind == "SpaceToDepth" and site.get("mode") == "CRD"
    return statistics or by_channel or site.kind in _EXPANDED
