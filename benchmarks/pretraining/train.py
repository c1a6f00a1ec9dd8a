"""Train the shipped model on what `collect.py` has timed, and judge it on definitions held out.

    python benchmarks/pretraining/train.py FOLDER [FOLDER ...]

Each fifth of the definitions is judged by trees trained on the others. Then all are used.
"""

import argparse
import gzip
import json
import pickle
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from ansor_explorer.ir.steps import replay
from ansor_explorer.model import correction
from ansor_explorer.model.metrics import CLEAR, pairwise_accuracy
from ansor_explorer.model.relative import describe

SETTINGS = {"max_depth": 6, "eta": 0.07, "min_child_weight": 2, "lambda": 5, "subsample": 0.8}
TREES, FOLDS = 250, 5


def loaded(path: Path) -> list[tuple]:
    """For each program: its definition, statements, origin and seconds."""
    found = pickle.loads(path.read_bytes())
    nests = [(replay(found["graph"], steps), {}) for steps, *_ in found["programs"]]
    described = describe(nests, found["hardware"]) if nests else []
    return [(path, each, *rest) for each, (_, *rest) in zip(described, found["programs"]) if each]


def trained(examples: list[tuple]):
    tasks, programs, _, seconds = zip(*examples)
    stack = correction.stacked(programs)
    return correction.boosted(*stack, np.array(seconds), tasks, SETTINGS, TREES)


def judged(trees, examples: list[tuple]) -> np.ndarray:
    """For the estimate and the model: three accuracies, and the speed of the first choice."""
    _, programs, origins, seconds = zip(*examples)
    rows, owner, estimated = correction.stacked(programs)
    speeds, origins, figures = min(seconds) / np.array(seconds), np.array(origins), []
    for parts in estimated, estimated * np.exp(trees.inplace_predict(rows)):
        scores = 1 / np.bincount(owner, parts)
        groups = origins == "sampled", origins == "descent", origins != ""
        figures.append([pairwise_accuracy(scores[g], speeds[g], CLEAR) for g in groups])
        figures[-1].append(speeds[np.argmax(scores * (origins == "constructed"))])
    return np.array(figures)


def main(folders: list[Path]) -> None:
    tasks = [each for f in folders for path in sorted(f.glob("*.pickle")) if (each := loaded(path))]
    figures = []
    for fold in range(FOLDS):
        trees = trained([e for at, task in enumerate(tasks) if at % FOLDS != fold for e in task])
        figures += [judged(trees, task) for task in tasks[fold::FOLDS]]
    print(f"{len(tasks)} definitions, {sum(map(len, tasks)):,} programs\n")
    print("| | Random programs | Neighbours of the best | All | Speed of its first choice |")
    print("|---" * 5 + "|")
    for name, (*shares, first) in zip(("estimate", "model"), np.transpose(figures, (1, 2, 0))):
        cells = (f"{fmean(each[~np.isnan(each)]):.1%}" for each in shares)
        print(f"| The {name} | {' | '.join(cells)} | {geometric_mean(first):.3f} |")

    trees = trained([example for task in tasks for example in task])
    trees.set_attr(features=json.dumps(tasks[0][0][1].names))
    model = json.loads(trees.save_raw("json"))
    model["learner"]["learner_model_param"]["base_score"] = "0"  # as XGBoost 2 also reads it
    text = json.dumps(model, separators=(",", ":")).encode()
    Path(correction.__file__).with_name(correction.SHIPPED).write_bytes(
        gzip.compress(text, mtime=0)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    main(parser.parse_args().folders)
