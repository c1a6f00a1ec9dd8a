"""How well the cost model and the estimate rank programs from real searches.

    python benchmarks/ablation.py --keep runs
    python benchmarks/cost_model.py runs/*.ansor

As in the paper, the model is trained on a random four fifths of the trials and judged on the rest.
No model can do better than the measurements repeat, so some of the held-out programs are timed a
second time, and that timing is judged as if it were a prediction. A program that several searches
tried counts once, so none is both learned and judged.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import ansor_explorer as ax
from ansor_explorer.ir.printing import text
from ansor_explorer.logs.source import Source
from ansor_explorer.model.cost_model import CostModel
from ansor_explorer.model.estimate import estimate
from ansor_explorer.model.features import Features, extract
from ansor_explorer.model.metrics import pairwise_accuracy, recall

RETIMED = 100


def rmse(predicted: ArrayLike, measured: ArrayLike) -> float:
    return float(np.sqrt(np.mean(np.subtract(predicted, measured) ** 2)))


def r_squared(predicted: ArrayLike, measured: ArrayLike) -> float:
    """The share of the measurements' variance that the predictions explain."""
    return float(1 - rmse(predicted, measured) ** 2 / np.var(measured))


def report(paths: list[Path]) -> None:
    parts, programs, tasks, latencies, seconds, seen = [], [], [], [], [], set()
    for path in paths:
        state, run = Source(path).state, ax.load(path)
        timed = {(t.task, text(state.nest_of(t))): t for t in state.trials if t.status == "ok"}
        trials = [trial for key, trial in timed.items() if key not in seen]
        seen |= timed.keys()
        nests, hardware = [(state.nest_of(t), {}) for t in trials], state.searches[0].hardware
        parts.append(extract(nests, hardware))
        programs += [run.program(trial.trial) for trial in trials]
        tasks += [trial.task for trial in trials]
        latencies += [trial.latency_s for trial in trials]
        seconds += list(estimate(nests, hardware))
    bests = pd.Series(latencies).groupby(tasks).transform("min").to_numpy()
    estimated = pd.Series(seconds).groupby(tasks).transform("min").to_numpy() / seconds
    features, speeds = Features.concatenate(parts), bests / latencies
    test, train = np.split(np.random.default_rng(0).permutation(len(speeds)), [len(speeds) // 5])
    model = CostModel()
    model.check()
    started = time.perf_counter()
    model.train(features.take(train), speeds[train])
    print(f"Trained on {len(train):,} trials in {time.perf_counter() - started:.1f} s.\n")

    scores, again = model.predict(features), test[:RETIMED]
    rows = {
        "model": (scores[test], test),
        "estimate": (estimated[test], test),
        "model, on those timed again": (scores[again], again),
        "second timing": ([bests[at] / programs[at].measure() for at in again], again),
    }
    print("| predictor | programs | pairwise accuracy | recall@30 | RMSE | R² |")
    print("|---|---|---|---|---|---|")
    for name, (predicted, which) in rows.items():
        pair = predicted, speeds[which]
        figures = pairwise_accuracy(*pair), recall(*pair, 30), rmse(*pair), r_squared(*pair)
        print(f"| {name} | {len(which)} |", " | ".join(f"{each:.3f}" for each in figures), "|")


if __name__ == "__main__":
    report([Path(name) for name in sys.argv[1:]])
