"""What if? A program's decisions as knobs, and the program that changing them makes."""

from collections.abc import Iterator

from ...errors import Error, StepError
from ...ir.sizes import Value
from ...ir.steps import replay
from ...journal.events import TrialMeasured
from ...space.sketch import Candidate
from .. import listing
from ..listing import Json
from ..scene import Scene
from . import view

Changes = list[tuple[str, str]]
"""Each knob that was changed and the text of its new value, in order."""


@view
def edit(scene: Scene, trial: int, changes: Changes) -> Json:
    measured = scene.trial(trial)
    candidate, problem = edited(scene, measured, changes)
    nest = replay(candidate.nest.graph, candidate.steps)
    before = predicted = None
    if scene.driver and changes and not problem:
        before = scene.driver.predict(measured.task, measured.sketch, measured.decisions)
        predicted = scene.driver.predict(measured.task, measured.sketch, candidate.decisions)
    return {
        "knobs": list(_knobs(candidate)),
        "lines": listing.lines(nest, scene.hardware(measured), candidate.sketch.nest),
        "before": before,
        "predicted": predicted,
        "problem": problem,
    }


def edited(scene: Scene, trial: TrialMeasured, changes: Changes) -> tuple[Candidate, str]:
    """The program after the changes that are valid, and why the last one is not, if it is not."""
    if trial.origin == "imported":
        raise Error("A program from another tool's log has steps, but no decisions to change.")
    tree = scene.state.tree_of(trial)
    if trial.sketch not in (node.sketch for node in tree):
        raise Error(
            "It comes from a program made by hand. Change that one's steps, and run.add it."
        )
    sketch = scene.space(scene.state.track_of(trial), tree)[trial.sketch]
    candidate, problem = sketch.candidate(trial.decisions), ""
    for knob, text in changes:
        try:
            decisions = {**candidate.decisions, **_changed(candidate, knob, text)}
            candidate, problem = sketch.candidate(decisions), ""
        except StepError as error:
            problem = f"{text} is not possible here: {error}"
    return candidate, problem


def _levels(value: Value) -> tuple[int | str, ...]:
    return value if isinstance(value, tuple) else (value,)


def _knobs(candidate: Candidate) -> Iterator[Json]:
    """A tiling has a knob for each of its levels."""
    for name, options in candidate.options().items():
        now = _levels(candidate.decisions[name])
        for level, value in enumerate(now):
            values = list(dict.fromkeys([*(_levels(option)[level] for option in options), value]))
            yield {
                "id": f"{level} {name}",
                "group": name,
                "name": name if len(now) == 1 else f"{name}, level {level}",
                "value": str(value),
                "options": [str(each) for each in sorted(values, key=_numbers_first)],
            }


def _numbers_first(value: int | str) -> tuple[bool, int]:
    return isinstance(value, str), 0 if isinstance(value, str) else value


def _changed(candidate: Candidate, knob: str, text: str) -> dict[str, Value]:
    """Of the legal values with this text at the knob's level, the one that changes least."""
    number, _, name = knob.partition(" ")
    options = candidate.options().get(name, [])
    matching = [option for option in options if str(_levels(option)[int(number)]) == text]
    if not matching:
        raise StepError(f"it is not a legal value of {name}.")
    now = _levels(candidate.decisions[name])

    def distance(option: Value) -> tuple[int, list[bool]]:
        differs = [old != new for old, new in zip(now, _levels(option))]
        return sum(differs), differs[::-1]

    return {name: min(matching, key=distance)}
