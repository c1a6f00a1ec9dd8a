"""Measuring one program in depth, for Why: samples of its kernel, and a race against its parts."""

from contextlib import closing

from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.steps import Steps
from ..journal.events import RooflineMeasured
from ..measure.lock import machine_lock
from ..measure.profile import Profile, ablations
from ..workloads.tasks import Definition
from .setting import Setting

_RACE_S = 1.0


def profile(
    setting: Setting,
    definition: Definition,
    steps: Steps,
    here: Machine,
    latency_s: float | None,
    peaks: RooflineMeasured | None,
) -> Profile:
    """A time that is on show already is kept, so that the program has only one."""
    if here.hardware.kind != "cpu" or setting.measure.tracker:
        raise Error("Only a program for this machine's CPU can be measured step by step.")
    task, variants = definition.name, ablations(definition.graph, steps)
    with closing(setting.measurer([definition], here)) as measurer, machine_lock():
        [whole] = measurer.measure(task, [steps], None, bool)
        if whole.status != "ok":
            raise Error(f"The program failed ({whole.status.replace('_', ' ')}): {whole.error}")
        outcomes = dict(zip(variants, measurer.measure(task, [*variants.values()], 1e-9, bool)))
        racing = [dropped for dropped, outcome in outcomes.items() if outcome.status == "ok"]
        programs = [steps, *(variants[dropped] for dropped in racing)]
        own_s, *others = measurer.retime(task, programs, _RACE_S, bool)
        if own_s is None:
            raise Error("The program failed when it was timed again.")
        samples = measurer.samples(task, steps, bool)
    without: dict[Steps, float | str] = {
        dropped: outcome.status.replace("_", " ") for dropped, outcome in outcomes.items()
    }
    without |= {dropped: s / own_s if s else "failed" for dropped, s in zip(racing, others)}
    return Profile(latency_s or own_s, here.hardware.cores, peaks, samples, without)
