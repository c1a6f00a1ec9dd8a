"""What has happened since the screen last looked: the headline facts, and the new trials."""

from collections.abc import Iterator
from functools import partial

from ...ir.open_sizes import flops
from ...journal.events import BaselineMeasured, NetworkMeasured, RooflineMeasured
from ...journal.state import LEAST_NOISE, Track
from ..networks import check_of, with_share
from ..scene import colour
from ..units import counted, titled
from ..verdict import SIDE_BY_SIDE_NOISE, busy, is_tie, typical_sizes
from . import Json, Scene, view
from .roofline import roofs


@view
def update(scene: Scene, since: int = 0) -> Json:
    state = scene.state
    since = since if 0 <= since <= len(state.trials) else 0
    trials = state.trials[since:]
    places = {
        (track.task, track.target): (number, track, scene.sketch_names(track))
        for number, track in enumerate(scene.tracks)
    }
    tasks, sketches = [], []
    for trial in trials:
        number, track, names = places[trial.task, trial.target]
        name = scene.sketch_name(track, trial) if len(track.trees) > 1 else trial.sketch or "–"
        tasks.append(number)
        sketches.append(names.setdefault(name, len(names)))
    timed = scene.timed
    columns = {
        "number": list(range(since, since + len(trials))),
        "task": tasks,
        "sketch": sketches,
        "origin": [trial.origin.replace("_", " ") for trial in trials],
        "predicted": [trial.predicted for trial in trials],
        "status": [trial.status for trial in trials],
        "latency": [(t.latency_s or 0) / t.pace if t.status == "ok" else None for t in trials],
        "at": [round(trial.elapsed_s, 3) if timed else trial.trial for trial in trials],
    }
    run = _run(scene, since + len(trials))
    return {"run": run, "actions": _actions(scene), "since": since, "trials": columns}


def title(scene: Scene) -> str:
    untasked = scene.state.searches and not (scene.state.tasks or scene.state.is_live)
    named = "Nothing to tune" if untasked and scene.state.networks else titled(scene.state.tasks)
    return f"{scene.path.name} · {named}" if scene.path and len(scene.state.tasks) > 1 else named


def _run(scene: Scene, trials: int) -> Json:
    state = scene.state
    search = state.searches[-1] if state.searches else None
    seconds_before, trials_before = (search.elapsed_s, state.first_trials[-1]) if search else (0, 0)
    phase = ""
    if state.is_live and state.phase:
        under_way = state.phase.removesuffix("e") + "ing"  # "deriving", "training"
        phase = under_way if state.state == "running" else f"next: {state.phase}"
    return {
        "id": scene.id,
        "title": title(scene),
        "file": str(scene.path) if scene.driver else "",
        "state": state.state if scene.searched else "sketches",
        "phase": phase,
        "message": state.message,
        "notes": list(_notes(scene)),
        "elapsed": scene.elapsed_s if scene.timed else trials,
        "timed": scene.timed,
        "budget": {
            "seconds": state.budget_seconds and seconds_before + state.budget_seconds,
            "trials": state.budget_trials and trials_before + state.budget_trials,
        },
        "rivals": scene.rivals,
        "tasks": [_task(scene, track, trials) for track in scene.tracks],
        "networks": [_network(each) for each in list(state.networks.values())],
    }


def _network(network: NetworkMeasured) -> Json:
    ours = network.latency_s
    return {
        "name": network.network,
        "seconds": ours,
        "problem": network.problem,
        "disturbed": network.disturbed,
        "check": check_of(network),
        "checkedAgainst": network.checked_against,
        "untuned": [*map(with_share, network.untuned)],
        "untunedSeconds": (ours or 0) * sum(each.share or 0 for each in network.untuned),
        "rivals": [
            {
                "name": rival.name,
                "seconds": (theirs := rival.latency_s),
                "tie": bool(ours and theirs and is_tie(ours, theirs, SIDE_BY_SIDE_NOISE)),
                "error": rival.error,
            }
            for rival in network.rivals
        ],
    }


def _notes(scene: Scene) -> Iterator[str]:
    state = scene.state
    yield from state.notes
    if state.state in ("finished", "stopped") and state.message:
        yield state.message
    if state.steering:
        yield state.steering
    yield from state.remarks
    yield from typical_sizes(state)
    yield from busy(state)
    if len(state.searches) > 1 and state.searches[-1].policy and state.first_trials[-1]:
        yield f"This search goes on from {counted(state.first_trials[-1], 'earlier trial')}."


def _task(scene: Scene, track: Track, trials: int) -> Json:
    state = scene.state
    defined, search = state.tasks[track.task], state.search_on(track.target)
    dated = [(at, each) for at, each in list(state.dated) if each.target == track.target]
    names = scene.sketch_names(track)
    off = state.off.get(track.task, ())
    device = [search.hardware.name] if search else []
    if search and search.hardware.kind == "cpu":
        device.insert(0, counted(search.hardware.cores, "thread"))
    pace = track.pace
    return {
        "name": track.task,
        "target": track.target,
        "device": " · ".join(filter(None, device)),
        "flops": scene.remember(("flops", track), lambda: defined.graph and flops(defined.graph)),
        "sizes": [size.name for size in defined.graph.sizes] if defined.graph else [],
        "weight": defined.weight,
        "pace": pace,
        "peaks": [
            {"at": at, **scene.remember(("roofs", track, at), partial(roofs, each, defined.graph))}
            for at, each in dated
            if isinstance(each, RooflineMeasured)
        ],
        "baselines": [
            _baseline(at, each, pace)
            for at, each in dated
            if isinstance(each, BaselineMeasured) and each.task == track.task
        ],
        "bests": [
            {
                "at": at if scene.timed else trial,
                "trial": trial,
                "seconds": latency * pace,
                "checked": state.is_checked(state.trials[trial]),
            }
            for at, trial, latency in track.leads
            if trial < trials
        ],
        "leastNoise": LEAST_NOISE,
        "retimings": [
            {
                "at": at,
                "seconds": {n: s * pace for n, s in steady.items()},
                "noise": noise,
                "pace": then,
            }
            for at, steady, noise, then in track.retimings
        ],
        "sketches": [
            {"name": name, "colour": colour(number), "off": name in off}
            for name, number in list(names.items())
        ],
        "waiting": [
            {"sketch": names.get(each.sketch, -1), "predicted": each.predicted}
            for each in track.waiting
        ],
        # It changes when a round is planned or measured, or the search ends.
        "revision": f"{len(track.rounds)} {not track.waiting} {state.is_live}",
    }


def _baseline(at: float, baseline: BaselineMeasured, pace: float) -> Json:
    return {
        "at": at,
        "name": baseline.name,
        "seconds": baseline.latency_s and baseline.latency_s / baseline.pace * pace,
        "untuned": baseline.kind == "untuned",
        "atLeast": baseline.at_least,
    }


def _actions(scene: Scene) -> list[str]:
    if scene.driver is None:
        return list(scene.actions)
    state, budget = scene.state, scene.driver.budget
    done = len(state.trials) - state.first_trials[-1] if state.first_trials else 0
    controls = {
        "running": ["pause", "step", "stop", "steer"],
        "paused": ["resume", "step", "stop", "steer"],
        "stopped": ["resume"] * (min(budget.seconds_left, budget.trials_left(done)) > 0)
        + ["extend"],
        "finished": ["extend"] * bool(state.tasks),
    }
    return [*scene.actions, *controls.get(state.state, ()), "measure"]
