"""Which measurer a search gets: this machine's, or that of a pool of devices."""

from collections.abc import Sequence

from ..backend.targets.target import Machine
from ..workloads.tasks import Definition
from . import local
from .options import Measure


def measurer_for(
    definitions: Sequence[Definition], machine: Machine, options: Measure, seed: int = 0
) -> local.LocalMeasurer:
    if options.tracker:
        from .remote import RemoteMeasurer

        return RemoteMeasurer(definitions, machine, options, seed)
    return local.LocalMeasurer(definitions, machine, options, seed)
