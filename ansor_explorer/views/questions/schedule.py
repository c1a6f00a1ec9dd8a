"""Where did the search's time go? Which task got each round, and why."""

from ..listing import Json
from ..registry import view
from ..scene import Scene


@view
def schedule(scene: Scene) -> Json:
    turns: list[Json] = [
        {"at": planned.elapsed_s, "task": task, "reason": planned.why}
        for task, track in enumerate(scene.tracks)
        for planned in track.rounds
    ]
    turns.sort(key=lambda turn: turn["at"])
    network = scene.state.network
    return {"turns": turns, "measured": network and network.latency_s}
