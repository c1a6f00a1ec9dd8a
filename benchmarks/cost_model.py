"""How well the cost model and the estimate rank programs from real searches.

    python benchmarks/cost_model.py [FOLDER]

As in the paper, the model is trained on a random four fifths of the trials and judged on the rest.
No model can do better than the measurements repeat, so some of the held-out programs are timed a
second time, and that timing is judged as if it were a prediction. FOLDER keeps the searches; those
that it holds already are not run again.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ansor_explorer as ax
from ansor_explorer.journal.source import Source
from ansor_explorer.model.cost_model import CostModel
from ansor_explorer.model.estimate import estimate
from ansor_explorer.model.features import Features, extract
from ansor_explorer.model.metrics import pairwise_accuracy, r_squared, recall, rmse

WORKLOADS = (
    "matmul:128,128,128",
    "conv2d:1,14,14,32,32,padding=1",
    "conv2d:1,28,28,32,64,kernel=1",
    "depthwise_conv2d:1,28,28,64,padding=1",
    "conv_layer:1,14,14,32,64,stride=2,padding=1",
    "dense:16,256,256",
)
TRIALS = 512  # of each
THREADS = 1  # so that the timings repeat even where other work shares the machine
RETIMED = 120


def searched(folder: Path) -> list[Path]:
    paths = [folder / f"{number}.ansor" for number in range(len(WORKLOADS))]
    for workload, path in zip(WORKLOADS, paths):
        if (missing := TRIALS - (len(ax.load(path).trials) if path.exists() else 0)) > 0:
            ax.tune(workload, trials=missing, policy="ansor", threads=THREADS, seed=0, path=path)
    return paths


def report(paths: list[Path]) -> None:
    parts, programs, bests, latencies, estimated = [], [], [], [], []
    for path in paths:
        state, run = Source(path).state, ax.load(path)
        trials = [trial for trial in state.trials if trial.status == "ok"]
        nests, hardware = [(state.nest_of(t), {}) for t in trials], state.searches[0].hardware
        parts.append(extract(nests, hardware))
        programs += [run.program(trial.trial) for trial in trials]
        latencies += [trial.latency_s for trial in trials]
        bests += [min(trial.latency_s for trial in trials)] * len(trials)
        seconds = estimate(nests, hardware)
        estimated += list(seconds.min() / seconds)
    features, speeds = Features.concatenate(parts), np.divide(bests, latencies)
    test, train = np.split(np.random.default_rng(0).permutation(len(speeds)), [len(speeds) // 5])
    model = CostModel()
    model.check()
    started = time.perf_counter()
    model.train(features.take(train), speeds[train])
    print(f"Trained on {len(train):,} trials in {time.perf_counter() - started:.1f} s.\n")

    scores, again = model.predict(features), test[:RETIMED]
    rows = {
        "model": (scores[test], test),
        "estimate": (np.array(estimated)[test], test),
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
    with tempfile.TemporaryDirectory() as scratch:
        report(searched(Path(sys.argv[1] if len(sys.argv) > 1 else scratch)))
