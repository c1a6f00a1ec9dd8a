"""Which of two programs is faster, if the timings can tell.

An exported page has to judge any pair with no Python, so `verdict.ts` says the same, word for word.
"""

from ..journal.events import TrialMeasured
from ..journal.state import RunState
from .units import digits

SIDE_BY_SIDE_NOISE = 0.03
_BUSY = 0.15  # of the timings, the share that may be disturbed without a word


def busy(state: RunState) -> list[str]:
    """A warning, if other work shared the machine with the latest search."""
    trials = state.trials[state.first_trials[-1] if state.first_trials else 0 :]
    timed = [trial.disturbed for trial in trials if trial.status == "ok"]
    if sum(timed) <= max(2, _BUSY * len(timed)):
        return []
    return [f"The machine was busy: other work disturbed {sum(timed):,} of {len(timed):,} timings."]


def is_tie(latency_s: float, other_s: float, noise: float) -> bool:
    return max(latency_s, other_s) <= min(latency_s, other_s) * (1 + noise)


def against(latency_s: float, other_s: float, name: str, noise: float, about: str = "") -> str:
    """Such as "2.1× faster than NumPy"."""
    if is_tie(latency_s, other_s, noise):
        return f"a tie with {name}"
    times = digits(max(latency_s, other_s) / min(latency_s, other_s))
    return f"{about}{times}× {'faster' if latency_s < other_s else 'slower'} than {name}"


def verdict(state: RunState, trial: TrialMeasured, other: TrialMeasured) -> str:
    """Of two ok trials. It never goes against their times as shown, nor against the best."""
    track, name = state.track_of(trial), f"#{other.trial}"
    ours, theirs = state.latency_of(trial) or 0, state.latency_of(other) or 0
    ahead = ours < theirs
    pair = {trial.trial, other.trial}
    together = [each.latencies_s for each in track.retimings if pair <= each.latencies_s.keys()]
    if together:
        ours, theirs = together[-1][trial.trial], together[-1][other.trial]
    noise = SIDE_BY_SIDE_NOISE if together else track.noise
    if is_tie(ours, theirs, noise) or ahead != (ours < theirs):
        return f"a tie with {name}"
    if track.best and track.best.trial == (other if ahead else trial).trial:
        return f"not confirmed against {name}"
    if together:
        return f"{against(ours, theirs, name, noise)} side by side"
    return against(ours, theirs, name, noise, "about ")


def typical_sizes(state: RunState) -> list[str]:
    """What a latency means where sizes are open."""
    graphs = (task.graph for task in list(state.tasks.values()) if task.graph)
    sizes = dict.fromkeys(size for graph in graphs for size in graph.sizes)
    lists = (f"{size.name} = {', '.join(map(str, size.typical))}" for size in sizes)
    return [f"Times are geometric means over the typical sizes: {'; '.join(lists)}."] * bool(sizes)
