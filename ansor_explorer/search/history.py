"""Between the search and its journal: sketch trees and candidates, written down and read back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from ..errors import Error
from ..ir.nest import Nest
from ..ir.steps import Steps
from ..journal.checks import checked_nest
from ..journal.events import Ancestor, RuleVerdict, TreeNode, TrialMeasured
from ..journal.state import RunState, path_to
from ..space.rule import Draft
from ..space.sketch import Candidate, Sketch
from ..space.space import Space

MOST_SIZED = 96
"""Counting the programs of hundreds of sketches would hold up the first trial by seconds."""


def tree_nodes(space: Space) -> tuple[TreeNode, ...]:
    sketches = dict(zip(space.leaves, space.sketches))
    nodes = list(dict.fromkeys(node for leaf in space.leaves for node in leaf.path()))
    ids = {node: number for number, node in enumerate(nodes)}
    walks = max(1, 24 // len(sketches))
    most = int(MOST_SIZED * space.effort**3)
    sized = sorted(space.sketches, key=lambda sketch: -sketch.promise)[:most]
    return tuple(
        TreeNode(
            id=ids[node],
            parent=ids[node.parent] if node.parent else None,
            rule=node.rule,
            stage=node.parent.stage if node.parent else "",
            label=node.draft.label,
            reason=node.reason,
            steps=node.draft.steps[len(node.parent.draft.steps) :] if node.parent else (),
            next_stage=node.stage,
            verdicts=tuple(
                RuleVerdict(rule=rule, answer=verdict.answer, reason=verdict.reason)
                for rule, verdict in node.verdicts
            ),
            sketch=sketches[node].name if node in sketches else "",
            size=sketches[node].size(walks) if sketches.get(node) in sized else 0,
        )
        for node in nodes
    )


def leaf_paths(nodes: Sequence[TreeNode]) -> dict[str, list[TreeNode]]:
    """For each sketch of a recorded tree, the nodes from the root down to it."""
    return {node.sketch: path_to(nodes, node) for node in nodes if node.sketch}


def restore_sketches(space: Space, nodes: Sequence[TreeNode]) -> Space:
    """Give the space a recorded tree's sketches. One from a user's rule is rebuilt from steps."""
    drafts = {leaf.draft.steps: leaf.draft for leaf in space.leaves}
    space.sketches = []
    for name, path in leaf_paths(nodes).items():
        steps = tuple(step for node in path for step in node.steps)
        draft = drafts.get(steps) or _draft_of(space, steps)
        space.sketches.append(Sketch(name, draft, space.recipe.annotations, space.checks))
    return space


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


def fixed(space: Space, sketch: str, steps: Steps) -> Candidate:
    """A program with no decisions to change."""
    checked_nest(space.graph, steps)
    return Sketch(sketch, _draft_of(space, steps), (), space.checks).candidate({})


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


def _measured_ancestors(candidate: Candidate) -> Iterator[int]:
    for parent in candidate.parents:
        if parent.trial is None:
            yield from _measured_ancestors(parent)
        else:
            yield parent.trial


def _draft_of(space: Space, steps: Steps) -> Draft:
    return Draft(Nest.naive(space.graph), space.hardware).then(*steps)
