"""From recorded trials back to candidates, and from a candidate's parentage to its record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from ..errors import Error
from ..ir.steps import Steps
from ..journal.checks import checked_nest
from ..journal.events import Ancestor, TreeNode, TrialMeasured
from ..journal.state import RunState
from ..space.sketch import Candidate, Sketch
from ..space.space import Space
from .task import draft_of, leaf_paths

WARM_STARTS = 4


def resumed(space: Space, state: RunState, trial: TrialMeasured) -> Candidate | None:
    """An earlier trial of this task. It can be bred from if its sketch is still in the space."""
    with suppress(Error):
        steps = state.steps_of(trial)
        with suppress(Error):
            candidate = space[trial.sketch].decide(trial.decisions, Random(0))
            if candidate.steps == steps:
                return candidate
        return fixed(space, trial.sketch, steps)
    return None


def warm_starts(space: Space, tree: Sequence[TreeNode], state: RunState) -> Iterator[Candidate]:
    """The best programs of another run, refitted: those of the same definition come first."""
    ours = {_derivation(path): name for name, path in leaf_paths(tree).items()}
    tracks = sorted(
        state.tracks.items(), key=lambda item: state.tasks[item[0][0]].graph != space.graph
    )
    found = 0
    for _, track in tracks:
        timed = [trial for trial in track.trials if trial.latency_s]
        for trial in sorted(timed, key=lambda t: state.latency_of(t) or 0)[:WARM_STARTS]:
            path = leaf_paths(state.tree_of(trial) or ()).get(trial.sketch, [])
            with suppress(Error):
                if name := ours.get(_derivation(path)):
                    candidate = space[name].candidate(trial.decisions)
                else:
                    candidate = _refitted(space, state.steps_of(trial))
                candidate.origin, found = "warm_start", found + 1
                yield candidate
        if found >= WARM_STARTS:
            return


def fixed(space: Space, sketch: str, steps: Steps) -> Candidate:
    """A program with no decisions to change."""
    checked_nest(space.graph, steps)
    return Sketch(sketch, draft_of(space, steps), (), space.checks).candidate({})


def lineage(candidate: Candidate) -> tuple[tuple[int, ...], tuple[Ancestor, ...]]:
    """Its nearest measured ancestors, and the unmeasured ones on the way from the first."""
    chain = [candidate]
    while chain[-1].parents and (chain[-1] is candidate or chain[-1].trial is None):
        chain.append(chain[-1].parents[0])
    ancestors = tuple(
        Ancestor(
            origin=each.origin,
            predicted=None if each.score is None else round(each.score, 4),
            changes={
                name: value
                for name, value in each.decisions.items()
                if not each.parents or each.parents[0].decisions.get(name) != value
            },
        )
        for each in reversed(chain[1:])
        if each.trial is None
    )
    return tuple(dict.fromkeys(_measured_ancestors(candidate))), ancestors


def _refitted(space: Space, steps: Steps) -> Candidate:
    """Steps from outside our tree, such as an Ansor log's, under the sketch that they resemble."""

    def shared(sketch: Sketch) -> int:
        kinds = [(type(step), step.stage) for step in sketch.steps]
        return len(kinds) if kinds == [(type(s), s.stage) for s in steps[: len(kinds)]] else -1

    return fixed(space, max(space.sketches, key=shared).name, steps)


def _measured_ancestors(candidate: Candidate) -> Iterator[int]:
    for parent in candidate.parents:
        if parent.trial is None:
            yield from _measured_ancestors(parent)
        else:
            yield parent.trial


def _derivation(path: Sequence[TreeNode]) -> tuple[tuple[str, str, str], ...]:
    return tuple((node.rule, node.stage, node.label) for node in path)
