"""Why is it as fast as it is? What limits it, and what made the score that it got beforehand."""

from ...journal.events import TrialMeasured
from ..limits import limit, shares
from . import Json, Scene, view

_SHOWN = 9


@view
def why(scene: Scene, trial: int) -> Json:
    measured = scene.trial(trial)
    nest, hardware = scene.state.nest_of(measured), scene.hardware(measured)
    causes = shares(nest, hardware) if hardware and measured.status == "ok" else {}
    return _prediction(scene, measured) | {
        "limit": limit(nest, causes),
        "shares": [{"name": name, "value": value} for name, value in causes.items()],
    }


def _prediction(scene: Scene, measured: TrialMeasured) -> Json:
    if measured.predicted is None:
        return {"summary": "No prediction was made for this program.", "contributions": []}
    track = scene.state.track_of(measured)
    ranker = next((each.ranker for each in track.rounds if each.round == measured.round), "model")
    judge = "analytic estimate" if ranker == "estimate" else "learned model"
    visible = (factor for factor in measured.contributions.items() if abs(factor[1]) >= 0.0005)
    factors = sorted(visible, key=lambda factor: -abs(factor[1]))
    shown = sorted(factors[:_SHOWN], key=lambda factor: -factor[1])
    if factors[_SHOWN:]:
        shown.append(("everything else", sum(value for _, value in factors[_SHOWN:])))
    summary = f"Before measuring, the {judge} scored it {measured.predicted:.2f}."
    return {
        "summary": f"{summary} What raised and lowered that:" if shown else summary,
        "contributions": [{"name": name, "value": value} for name, value in shown],
    }
