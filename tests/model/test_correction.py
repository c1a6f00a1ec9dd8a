"""The trees that correct the estimate: those that are shipped, and those of a run."""

import json
from random import Random

import numpy as np
import pytest

import ansor_explorer as ax
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.model.correction import Correction, shipped
from ansor_explorer.model.estimate import estimate
from ansor_explorer.model.metrics import CLEAR, pairwise_accuracy
from ansor_explorer.model.relative import describe
from ansor_explorer.search.parts import space_of
from ansor_explorer.workloads.tasks import define

CPU = Hardware("cpu", 2)


@pytest.fixture(scope="module")
def programs():
    sketches = space_of(define("layer_norm:300,900")[0].graph, CPU, ax.Policy()).sketches
    drawn = [each for sketch in sketches[-4:] for each in sketch.sample(20, Random(0))]
    return [(each.nest, each.decisions) for each in drawn]


def test_the_shipped_trees_were_trained_on_todays_features(programs):
    """If not, train them again: benchmarks/pretraining/."""
    described = describe(programs, CPU)
    assert tuple(json.loads(shipped().attr("features"))) == described[0].names
    assert all(np.isfinite(each.rows).all() for each in described)
    estimated, corrected, own = Correction(0, pretrained=True).seconds(described)
    assert estimated == pytest.approx(estimate(programs, CPU), rel=1e-4)
    assert (corrected == own).all() and (corrected != estimated).all()


def test_a_run_teaches_it_what_the_estimate_misses_whatever_the_scale_of_each_task(programs):
    described = describe(programs, CPU)
    column = described[0].names.index("chunks")
    chunks = np.array([each.rows[:, column].any() for each in described])
    seconds = estimate(programs, CPU) * np.where(chunks, 8, 1)  # here, chunks lose
    model, scales = Correction(0, pretrained=False), np.resize([1, 1000], 40)
    model.train(described[::2], seconds[::2] * scales, scales.tolist())
    before, _, after = 1 / model.seconds(described[1::2])
    accuracies = [pairwise_accuracy(each, 1 / seconds[1::2], CLEAR) for each in (before, after)]
    assert accuracies[0] + 0.05 < accuracies[1] > 0.85


def test_only_pairs_that_are_far_enough_apart_are_judged():
    assert pairwise_accuracy([2, 1, 3], [1.0, 1.1, 2.0], CLEAR) == 1
    assert pairwise_accuracy([2, 1, 3], [1.0, 1.1, 2.0]) == pytest.approx(2 / 3)
