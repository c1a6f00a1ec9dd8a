"""Programs for tasks that no search has reached."""

from collections.abc import Callable
from contextlib import closing

from ..backend.targets.target import Machine
from ..errors import Error
from ..ir.steps import Steps
from ..measure.lock import machine_lock
from ..progress import counting
from ..workloads.tasks import Definition
from .setting import Setting

Timed = tuple[Steps, float]


def checked_programs(
    tasks: list[Definition],
    guesses: Callable[[Definition], list[Steps]],
    setting: Setting,
    machine: Machine,
) -> dict[str, Timed]:
    """The fastest guess for each. A worker checks them before any runs here."""
    found: dict[str, Timed] = {}
    if not tasks:
        return found

    def passing(task: str, programs: list[Steps]) -> list[Timed]:
        outcomes = list(measurer.measure(task, programs, None, bool))
        return [(steps, o.latency_s) for steps, o in zip(programs, outcomes) if o.latency_s]

    bar = counting("Fitting", "tasks", len(tasks), setting.progress)
    with closing(setting.measurer(tasks, machine)) as measurer, bar:
        for each in tasks:
            programs = guesses(each)
            with machine_lock():
                good = passing(each.name, programs) or passing(each.name, [()])
            if not good:
                raise Error(f"No program of {each.name} works, not even the untuned one.")
            found[each.name] = min(good, key=lambda timed: timed[1])
            bar.update()
    return found
