"""Where did the search's time go? Which task got each round, and why."""

from ..networks import reloading_s
from . import Json, Scene, view


@view
def schedule(scene: Scene) -> Json:
    rounds: list[Json] = [
        {"at": planned.elapsed_s, "task": task, "reason": planned.why}
        for task, track in enumerate(scene.tracks)
        for planned in track.rounds
    ]
    rounds.sort(key=lambda each: each["at"])
    state = scene.state
    target = scene.tracks[-1].target if scene.tracks else ""
    calls = [
        (task.graph, task.weight, best.latency_s)
        for track in scene.tracks
        if track.target == target
        and (best := track.best)
        and (task := state.tasks[track.task]).graph
    ]
    return {"rounds": rounds, "reloading": reloading_s(state, target, calls)}
