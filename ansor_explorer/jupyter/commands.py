"""What the page can do to a search in this kernel, and the form that starts one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from ..errors import Error
from ..run.options import duration
from ..run.run import Run
from ..views.listing import Json
from ..views.questions.edit import Changes, edited
from ..views.registry import checked
from ..views.scene import Scene
from ..workloads.catalogue import operators

_AS_GIVEN = "as given"  # what the form shows for a target or policy that is an object


def form_update(problem: str) -> Json:
    """What the page is told in place of a run."""
    run = {"id": "form", "state": "form", "message": problem, "tasks": [], "rivals": []}
    return {"run": run, "actions": [], "since": 0, "trials": {"number": []}}


def _steer(scene: Scene, task: int, off: list[str]) -> None:
    current = {name for name in off if not name.endswith("′")}  # those are of an earlier tree
    scene.driver.steer(scene.track(task).task, current)


def _measure(scene: Scene, trial: int, changes: Changes) -> int:
    """The new trial will be the first edited one from the number that this returns."""
    parent, count = scene.trial(trial), len(scene.state.trials)
    candidate, problem = edited(scene, parent, changes)
    if problem:
        raise Error(problem)
    scene.driver.submit(parent.task, parent.sketch, candidate.decisions, trial)
    return count


def _extend(scene: Scene, seconds: float) -> None:
    """What a stop has left of the budget is kept."""
    left = scene.driver.budget.seconds_left if scene.state.state == "stopped" else 0
    scene.driver.extend(seconds=duration("seconds", seconds) + (left if 0 < left < inf else 0))


IMMEDIATE = ("pause", "step", "resume", "stop")
_OTHERS: dict[str, Callable[..., Any]] = {"steer": _steer, "measure": _measure, "extend": _extend}
COMMANDS = (*IMMEDIATE, *_OTHERS)


def perform(scene: Scene, name: str, args: Mapping[str, Any]) -> Any:
    if scene.driver is None:
        raise Error("This run was loaded from a file, so it has no search here to control.")
    if name in IMMEDIATE:
        return getattr(scene.driver, "wind_up" if name == "stop" else name)()
    return _OTHERS[name](scene, **checked(_OTHERS[name], args))


@dataclass
class Form:
    begin: Callable[..., Run]
    defaults: Mapping[str, Any]  # the options that `ax.explore` was given

    def catalogue(self) -> Json:
        entries = [
            {
                "name": operator.name,
                "help": operator.summary,
                "parameters": operator.usage.partition(":")[2].replace(",", ", "),
                "presets": {
                    label: text.partition(":")[2] for label, text in operator.presets.items()
                },
            }
            for operator in operators()
        ]
        return {
            "entries": entries,
            "targets": self._choices("target", "cpu", "cuda", "opencl"),
            "policies": self._choices("policy", "default", "ansor", "random"),
            "seconds": self.defaults.get("seconds") or 60,
        }

    def start(self, workload: str, seconds: float, **chosen: str) -> Run:
        changed = {name: value for name, value in chosen.items() if value != _AS_GIVEN}
        return self.begin(workload, seconds=seconds, **changed)

    def _choices(self, option: str, *names: str) -> list[str]:
        """The one that was given comes first."""
        given = self.defaults.get(option) or names[0]
        return list(dict.fromkeys([given if isinstance(given, str) else _AS_GIVEN, *names]))
