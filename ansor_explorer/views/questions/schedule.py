"""Where did the search's time go? Which task got each round, and why."""

from . import Json, Scene, view


@view
def schedule(scene: Scene) -> Json:
    rounds: list[Json] = [
        {"at": planned.elapsed_s, "task": task, "reason": planned.why}
        for task, track in enumerate(scene.tracks)
        for planned in track.rounds
    ]
    rounds.sort(key=lambda each: each["at"])
    network = scene.state.network
    return {"rounds": rounds, "measured": network and network.latency_s}
