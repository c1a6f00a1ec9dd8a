"""Programs taken over from a similar task or an earlier run, and refitted. Not in the paper."""

from collections.abc import Iterator
from contextlib import suppress
from math import log

from ..errors import Error
from ..ir.graph import Graph
from ..ir.steps import Steps
from ..journal.state import RunState, Track
from ..space.sketch import Candidate, Sketch
from ..space.space import Space
from .history import fixed, leaf_paths
from .plan import Plan, Proposer

NEAREST_TASKS = 2
WARM_STARTS = 4


class Borrowing(Proposer):
    """The best programs of the nearest tasks of the same form, for half a round at most."""

    def propose(self, plan: Plan) -> list[Candidate]:
        task, found = plan.task, []
        similar = [
            (peer, peer.measured[peer.best])
            for peer in plan.peers
            if peer is not task and peer.best is not None and task.form and peer.form == task.form
        ]
        similar.sort(key=lambda pair: _distance(task.graph, pair[0].graph))
        ours = {key: sketch for sketch, key in _reductions(task.space).items()}
        for peer, best in similar[:NEAREST_TASKS]:
            if sketch := ours.get(_reductions(peer.space).get(best.sketch, ())):
                with suppress(Error):
                    found.append(sketch.candidate(best.decisions))
                    found[-1].origin = "borrowed"
        return found[: plan.size // 2]


class WarmStart(Proposer):
    """In a task's first round, the best programs of another run: first, of the same definition."""

    def propose(self, plan: Plan) -> list[Candidate]:
        earlier, plan.task.warm_start = plan.task.warm_start, None
        return list(_warm_starts(plan.task.space, earlier)) if earlier and earlier.trials else []


def from_nearest(space: Space, earlier: RunState) -> Iterator[Candidate]:
    """The best programs of the run's nearest task with the same stages, refitted."""
    stages = [node.name for node in space.graph.nodes]
    alike = [
        (_distance(space.graph, graph), n, track)
        for n, track in enumerate(earlier.tracks.values())
        if (graph := earlier.tasks[track.task].graph) and [x.name for x in graph.nodes] == stages
    ]
    return _warm_starts(space, earlier, [track for *_, track in sorted(alike)[:1]])


def _warm_starts(
    space: Space, earlier: RunState, only: list[Track] | None = None
) -> Iterator[Candidate]:
    ours = {
        tuple((n.rule, n.parent.stage, n.draft.label) for n in leaf.path() if n.parent): sketch
        for sketch, leaf in zip(space.sketches, space.leaves)
    }
    tracks, found = earlier.tracks.values() if only is None else only, 0
    for track in sorted(tracks, key=lambda track: earlier.tasks[track.task].graph != space.graph):
        timed = [trial for trial in track.trials if trial.latency_s]
        for trial in sorted(timed, key=lambda t: earlier.latency_of(t) or 0)[:WARM_STARTS]:
            path = leaf_paths(earlier.tree_of(trial)).get(trial.sketch, [])
            with suppress(Error):
                if sketch := ours.get(tuple((n.rule, n.stage, n.label) for n in path[1:])):
                    candidate = sketch.candidate(trial.decisions)
                else:
                    candidate = _resembling(space, earlier.steps_of(trial))
                candidate.origin, found = "warm_start", found + 1
                yield candidate
        if found >= WARM_STARTS:
            return


def _resembling(space: Space, steps: Steps) -> Candidate:
    """Steps from outside our tree, such as an Ansor log's, under the sketch that they resemble."""

    def shared(sketch: Sketch) -> int:
        kinds = [(type(step), step.stage) for step in sketch.steps]
        return len(kinds) if kinds == [(type(s), s.stage) for s in steps[: len(kinds)]] else -1

    return fixed(space, max(space.sketches, key=shared).name, steps)


def _distance(one: Graph, other: Graph) -> float:
    """How far apart the extents of their reducing stages are, in ratios."""
    ours, theirs = (
        [a.extent for node in graph.nodes if node.reduce_axes for a in node.axes + node.reduce_axes]
        for graph in (one, other)
    )
    return sum(abs(log(a / b)) for a, b in zip(ours, theirs))


def _reductions(space: Space) -> dict[Sketch, tuple]:
    """What was done to the reducing stages of each sketch, whatever their epilogues are called."""
    return {
        sketch: tuple(
            (node.rule, node.draft.label)
            for node in leaf.path()
            if node.parent and node.parent.draft.nest[node.parent.stage].node.reduce_axes
        )
        for sketch, leaf in zip(space.sketches, space.leaves)
    }
