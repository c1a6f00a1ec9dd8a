"""The analytic model of a CPU: what a loop body, a cache miss and a set conflict cost.

`Hardware` has a machine's sizes, and the constants here are those of a typical core. `cpu_costs`
puts whole programs to these functions, and `microkernels` the shapes of a register tile. A count
is an array with an entry for each statement or shape, or one number for them all.
"""

import numpy as np

from ..ir.hardware import PAGE

Count = np.ndarray | float

HERTZ = 3e9
PORTS = 2  # multiply-adds in a cycle
LOOP = 0.4  # cycles to count an iteration and branch
ISSUE = 4  # instructions of any kind in a cycle
SHARED_ROW = 190  # cycles for each other core that writes part of a row, and prefetches the rest
_LOADS = 1.5  # in a cycle: a loop seldom keeps both ports for loads full
_LATENCY = 4  # cycles before an accumulator can be used again
_SPILL = 2  # loads and stores for updating an accumulator that has no register
_FILLS = {"L1": (48, 1), "L2": (16, 6), "L3": (6, 20)}  # bytes in a cycle; cycles for a jump


def body_cycles(
    arithmetic: Count, chain: Count, loads: Count, stores: Count = 0, spills: Count = 0
) -> dict[str, np.ndarray]:
    """Cycles for straight code whose data is in the L1 cache, as what each further limit adds.

    The arguments count instructions. `chain` is how many updates wait for one another, and
    `spills` are the updates of accumulators that have no register.
    """

    def ports(loads: Count, stores: Count) -> np.ndarray:
        issued = (arithmetic + loads + stores) / ISSUE
        return np.maximum(issued, np.maximum(loads / _LOADS, stores))

    limits = {
        "arithmetic": arithmetic / PORTS,
        "waiting for accumulators": chain * _LATENCY,
        "loads and stores": ports(loads, stores),
        "register spills": ports(loads + _SPILL * spills, stores + _SPILL * spills),
    }
    cycles: dict[str, np.ndarray] = {}
    for name, limit in limits.items():
        cycles[name] = np.maximum(limit - sum(cycles.values()), 0)
    return cycles


def fill_cycles(cache: str, size: Count, runs: Count = 0) -> Count:
    """Cycles to fetch `size` bytes into a cache, with a jump to each run of adjacent addresses."""
    rate, jump = _FILLS[cache]
    return size / rate + runs * jump


def bytes_taken(runs: Count, run_bytes: Count, pitch: np.ndarray, line: int) -> np.ndarray:
    """How much of a cache runs take: `pitch` bytes apart, they reach only some of its sets.

    A pitch just off a whole number of lines conflicts too, until the runs have drifted by a line.
    """
    whole = np.maximum(np.rint(pitch / line), pitch > 0) * line
    aligned = runs / np.maximum(runs * abs(pitch - whole) / line, 1)
    return np.maximum(runs * run_bytes, aligned * np.gcd(whole.astype(np.int64), PAGE))
