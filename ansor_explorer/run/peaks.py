"""This machine's peak arithmetic and bandwidth, for a roofline that no search has measured."""

from collections.abc import Hashable
from contextlib import closing

from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.steps.tensorize import suited
from ..journal.events import RooflineMeasured
from ..measure.lock import machine_lock
from ..workloads.tasks import Definition
from .setting import Setting

_known: dict[Hashable, RooflineMeasured] = {}


def peaks(setting: Setting, here: Machine, timed_on: Hardware, graph: Graph) -> RooflineMeasured:
    """They are measured once in a process, and only for timings that were taken on this CPU."""
    ours = here.hardware
    if (ours.name, ours.cores) != (timed_on.name, timed_on.cores):
        raise Error("The run does not hold its machine's peaks, and was timed on another machine.")
    if (key := (here.label, ours, *suited(graph))) not in _known:
        with closing(setting.measurer([Definition("", graph)], here)) as measurer, machine_lock():
            if not (measured := measurer.roofline(bool)):
                raise Error("This machine's peaks could not be measured.")
        _known[key] = measured
    return _known[key]
