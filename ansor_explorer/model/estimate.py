"""An analytic estimate of latency, which ranks candidates before anything has been measured.

It knows the nest and the hardware's sizes, and assumes a typical core for the rest. Trust its order
more than its seconds.
"""

import numpy as np

from ..ir.hardware import Hardware
from .cpu_costs import cpu_seconds
from .gpu_costs import gpu_seconds
from .table import Programs, tabulate


def estimate(programs: Programs, hardware: Hardware) -> np.ndarray:
    """About how many seconds each program takes; infinite if it is not valid."""
    _, seconds, valid = _costs(programs, hardware)
    return np.where(valid, seconds.sum(axis=0), np.inf)


def estimate_contributions(programs: Programs, hardware: Hardware) -> list[dict[str, float]]:
    """Where each program's estimated seconds go, the largest share first."""
    names, seconds, _ = _costs(programs, hardware)
    return [
        {names[at]: float(column[at]) for at in np.argsort(-column) if column[at] > 0}
        for column in seconds.T
    ]


def _costs(programs: Programs, hardware: Hardware) -> tuple[list[str], np.ndarray, np.ndarray]:
    table, valid = tabulate(programs)
    costs = (gpu_seconds if hardware.kind == "gpu" else cpu_seconds)(table, hardware)
    seconds = [np.bincount(table.owner, each, len(programs)) for each in costs.values()]
    return list(costs), np.array(seconds), valid
