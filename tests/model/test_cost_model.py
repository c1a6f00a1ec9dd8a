import sys

import numpy as np
import pytest
from model_programs import CPU, matmul, population

from ansor_explorer.errors import Error
from ansor_explorer.ir.steps import CacheWrite, replay
from ansor_explorer.model.cost_model import CostModel
from ansor_explorer.model.features import extract
from ansor_explorer.model.metrics import pairwise_accuracy, recall


@pytest.fixture(scope="module")
def measured():
    """A pretend machine, on which only threads and the width of the vectors matter."""
    programs = population(400)
    speeds = [
        (4 if nest["C"].loops[0].annotation else 1)
        * (min(decisions["j"][1], 8) if nest["C"].loops[-1].annotation else 1)
        for nest, decisions in programs
    ]
    return extract(programs, CPU), np.array(speeds) / 32


def trained(features, labels, seed=0):
    model = CostModel(seed)
    model.train(features.take(range(300)), labels[:300])
    return model


def test_the_model_ranks_programs_that_it_has_not_seen(measured):
    features, labels = measured
    scores = trained(features, labels).predict(features.take(range(300, 400)))
    assert pairwise_accuracy(scores, labels[300:]) > 0.95
    assert np.sqrt(np.mean((scores - labels[300:]) ** 2)) < 0.1


def test_the_same_seed_gives_the_same_scores(measured):
    first, second = (trained(*measured, seed=7).predict(measured[0]) for _ in range(2))
    assert first.tolist() == second.tolist()


def test_contributions_add_up_to_the_score_and_name_what_matters(measured):
    model = trained(*measured)
    features = extract([*population(20, seed=1), (replay(matmul(64), [CacheWrite("C")]), {})], CPU)
    explained = model.contributions(features)
    assert [sum(e.values()) for e in explained] == pytest.approx(model.predict(features), abs=1e-3)
    effects = {name: sum(abs(e.get(name, 0)) for e in explained) for name in explained[0]}
    del effects["average program"]
    assert set(sorted(effects, key=effects.get)[-2:]) == {"vectorisation", "parallelism"}


def test_an_untrained_model_and_one_that_saw_only_a_failure_prefer_nothing(measured):
    features, model = measured[0].take(range(3)), CostModel()
    assert (model.trained, model.predict(features).tolist()) == (False, [0, 0, 0])
    model.train(features.take([0]), [0.0])
    assert (model.trained, model.predict(features).tolist()) == (True, [0, 0, 0])


def test_labels_that_are_not_throughputs_are_refused(measured):
    with pytest.raises(Error, match="2 throughputs, each finite"):
        CostModel().train(measured[0].take([0, 1]), [1.0, float("nan")])


def test_a_missing_xgboost_is_an_error_that_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(Error, match=r"needs XGBoost.*pip install"):
        CostModel.check()


def test_pairwise_accuracy_equals_a_count_over_all_pairs():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 40, 300)
    x = y + rng.integers(0, 30, 300)
    dx, dy = np.subtract.outer(x, x), np.subtract.outer(y, y)
    assert pairwise_accuracy(x, y) == pytest.approx(np.mean((np.sign(dx[dy > 0]) + 1) / 2))
    assert pairwise_accuracy([3, np.nan, 2, 1], [1, 5, 2, 3]) == 0
    assert np.isnan(pairwise_accuracy([1, 2], [1, 1])) and np.isnan(pairwise_accuracy([], []))


def test_recall_has_its_textbook_value():
    assert recall([4, 3, 2, 1], [9, 0, 8, 1], k=2) == 0.5
