"""Can the model be trusted? Round by round: how its predictions fared, and the funnel."""

from collections import defaultdict
from collections.abc import Callable
from math import ceil, isnan, nan

from ...journal.events import TrialMeasured
from ...model import metrics
from . import Json, Scene, view

_WINDOW = 100  # the predictions that the running accuracy looks back on
_FEWEST_JUDGED = 6
_MOST_POINTS = 120  # in a longer run, neighbouring rounds are judged together


@view
def rounds(scene: Scene, task: int) -> list[Json]:
    track = scene.track(task)
    planned = list(track.rounds)
    by_round: dict[int, list[TrialMeasured]] = defaultdict(list)
    for trial in track.trials:
        by_round[trial.round].append(trial)
    stride = ceil(len(planned) / _MOST_POINTS)
    predicted: list[TrialMeasured] = []
    judged = 0
    answers = []
    for count, each in enumerate(planned, 1):
        trials = by_round[each.round]
        predicted += [t for t in trials if t.status == "ok" and t.predicted is not None]
        accuracy: Json = dict.fromkeys(("pairwise", "recall", "running", "estimate"))
        if count % stride == 0 or count == len(planned):
            accuracy = _accuracy(predicted[judged:], predicted[-_WINDOW:])
            judged = len(predicted)
        funnel = {
            "round": each.round,
            "at": trials[-1].elapsed_s if trials else each.elapsed_s,
            "ranker": each.ranker,
            "generations": [{"median": mid, "best": top} for _, mid, top in each.generations],
            "sampled": each.sampled,
            "rejected": each.rejected,
            "ranked": each.ranked,
            "measured": len(trials),
        }
        answers.append(accuracy | funnel)
    return answers


def _accuracy(new: list[TrialMeasured], recent: list[TrialMeasured]) -> Json:
    """Pairs that are nearly level are left out, since their order is largely luck.

    Each trial counts with its first timing, so that a replay shows nothing of later races.
    """

    def judged(
        metric: Callable[..., float], trials: list[TrialMeasured], by: str, *more: float
    ) -> float:
        scores = [nan if (score := getattr(trial, by)) is None else score for trial in trials]
        return metric(scores, [trial.pace / (trial.latency_s or 1) for trial in trials], *more)

    def in_order(trials: list[TrialMeasured], fewest: int, by: str = "predicted") -> float | None:
        share = judged(metrics.pairwise_accuracy, trials, by, metrics.CLEAR)
        return share if len(trials) >= fewest and not isnan(share) else None

    return {
        "pairwise": in_order(new, 3),
        "recall": judged(metrics.recall, new, "predicted", ceil(len(new) / 4)) if new[2:] else None,
        "running": in_order(recent, _FEWEST_JUDGED),
        "estimate": in_order(recent, _FEWEST_JUDGED, "estimated"),
    }
