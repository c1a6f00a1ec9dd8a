"""Where did it come from? Its ancestors back to a sample, measured or not."""

from collections.abc import Iterator, Mapping

from ...ir.sizes import Value
from ...journal.events import TrialMeasured
from ..units import decided
from . import Json, Scene, view


@view
def lineage(scene: Scene, trial: int) -> list[Json]:
    """Newest first, along first parents. A crossover's other parent is a branch of one."""
    entries: list[Json] = []
    current: TrialMeasured | None = scene.trial(trial)
    while current is not None:
        parent = scene.trial(current.parents[0]) if current.parents else None
        newest, *unmeasured = reversed(list(_descent(parent, current)))
        others = (scene.trial(number) for number in current.parents[1:])
        branches = [_entry(other.trial, other.origin, other.predicted, [], 1) for other in others]
        entries += [newest, *branches, *unmeasured]
        current = parent
    return entries


def _descent(parent: TrialMeasured | None, trial: TrialMeasured) -> Iterator[Json]:
    """The candidates from a measured parent down to the trial, oldest first."""
    decisions = dict(parent.decisions) if parent else {}
    for ancestor in trial.ancestors:
        changes = _changes(decisions, ancestor.changes)
        yield _entry(None, ancestor.origin, ancestor.predicted, changes)
        decisions |= ancestor.changes
    yield _entry(trial.trial, trial.origin, trial.predicted, _changes(decisions, trial.decisions))


def _changes(before: Mapping[str, Value], after: Mapping[str, Value]) -> list[str]:
    return [
        f"{name}: {decided(before[name])} → {decided(value)}"
        for name, value in after.items()
        if before.get(name, value) != value
    ]


def _entry(
    trial: int | None, origin: str, predicted: float | None, changes: list[str], branch: int = 0
) -> Json:
    return {
        "trial": trial,
        "origin": origin.replace("_", " "),
        "predicted": predicted,
        "changes": changes,
        "branch": branch,
    }
