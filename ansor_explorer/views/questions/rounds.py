"""Can the model be trusted? Round by round: how its predictions fared, and the funnel."""

from collections import defaultdict
from math import ceil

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
        accuracy: Json = dict.fromkeys(("pairwise", "recall", "running"))
        if count % stride == 0 or count == len(planned):
            accuracy, judged = _accuracy(predicted[judged:], predicted[-_WINDOW:]), len(predicted)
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
    def scores_and_speeds(trials: list[TrialMeasured]) -> tuple[list[float], list[float]]:
        return [t.predicted or 0 for t in trials], [1 / (t.latency_s or 1) for t in trials]

    enough, enough_in_all = len(new) > 2, len(recent) >= _FEWEST_JUDGED
    return {
        "pairwise": metrics.pairwise_accuracy(*scores_and_speeds(new)) if enough else None,
        "recall": metrics.recall(*scores_and_speeds(new), ceil(len(new) / 4)) if enough else None,
        "running": metrics.pairwise_accuracy(*scores_and_speeds(recent)) if enough_in_all else None,
    }
