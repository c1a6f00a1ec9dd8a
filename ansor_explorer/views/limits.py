"""What limits a program, by the analytic model of the machine."""

from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..model.estimate import estimate_contributions
from .anatomy import recomputations
from .units import digits

_LEAST_SHARE = 0.02
MEANINGS = {
    "arithmetic": "That is the work itself, and the rest is overhead",
    "idle threads": "The work is not shared out evenly among the cores",
    "waiting for accumulators": "Each update waits for the one before; a larger tile overlaps them",
    "empty SIMD lanes": "The innermost loop does not fill the vector registers",
    "loads and stores": "Too little arithmetic is done for each value that is moved",
    "register spills": "The tile of results does not fit in the registers",
    "loop overhead": "The innermost loop does too little in each iteration",
    "L1 misses": "The inner loops walk more data than the L1 cache holds",
    "L2 misses": "Data has left the L2 cache before it is used again",
    "L3 misses": "Its data comes from main memory",
    "launches": "The work is so short that starting threads counts",
    "global memory": "Too little of what a block loads is used again",
    "low occupancy": "There are too few blocks or threads to fill the device",
}


def shares(nest: Nest, hardware: Hardware) -> dict[str, float]:
    """Each cause's share of the modelled time, the largest first. Slivers are left out."""
    [seconds] = estimate_contributions([(nest, {})], hardware)
    total = sum(seconds.values())
    return {cause: each / total for cause, each in seconds.items() if each >= _LEAST_SHARE * total}


def limit(nest: Nest, causes: dict[str, float]) -> str:
    """The largest of `shares` in words, and any stage that is computed many times over."""
    said = repetitions(nest)
    for cause, share in list(causes.items())[:1]:
        meaning = "" if said and cause == "arithmetic" else MEANINGS.get(cause, "")
        said[:0] = [f"What limits it: {cause}, {share:.0%} of its modelled time", meaning]
    return " ".join(f"{sentence}." for sentence in said if sentence)


def repetitions(nest: Nest) -> list[str]:
    return [
        f"{stage} is computed {digits(times)} times over"
        for stage, times in recomputations(nest).items()
        if times >= 2
    ]
