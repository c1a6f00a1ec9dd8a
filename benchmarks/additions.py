"""What each of our additions to the paper gains: the default policy, less one at a time.

    python benchmarks/additions.py --keep FOLDER [--seconds 10] [--seeds 3] [CASE ...]

The kernels of a case are raced when all its searches have ended: each search's best, and
in brackets the one that led after a third of its time. A figure is the speed without the addition,
as a share of the default policy's, in the geometric mean over the seeds. The last row
has the standard error of that mean over all cases and seeds.
"""

import argparse
from collections.abc import Callable
from itertools import product
from math import log, sqrt
from pathlib import Path
from statistics import geometric_mean, stdev

from cases import Case
from definitions import DEFINITIONS
from racing import speedup, sprint

import ansor_explorer as ax

CASES = (
    "batch_matmul:6,100,150,70",
    "conv2d:1,28,28,96,96,3,1,1",
    "depthwise_conv2d:1,56,56,96,3,1,1",
    "layer_norm:300,900",
    "conv2d:1,20,20,128,128,3,1,1,layout=nchw",
    "matmul:1500,10,400",
    "attention:1,8,96,48",
    *DEFINITIONS,
)
ADDITIONS = (
    "register_tile",
    "vector_loops",
    "fusion",
    "winograd",
    "constructed",
    "guided_start",
    "pretrained",
    "descent",
    "arms",
    "small_rounds",
)


def early_best(run: ax.Run, seconds: float) -> ax.Program:
    """The fastest trial by then, or else the first that worked."""
    ok = run.trials.query("status == 'ok'")
    early = ok[ok["elapsed_s"] <= max(seconds, ok["elapsed_s"].min())]
    return run.program(int(early["latency_s"].idxmin()))


def shares(text: str, given: argparse.Namespace) -> dict[str, dict[str, list[float]]]:
    case = Case(text, DEFINITIONS[text]() if text in DEFINITIONS else None)
    calls, seconds, seeds = {}, given.seconds, given.seeds
    policies = {"": ax.Policy(), **{name: ax.Policy(**{name: False}) for name in given.without}}
    case.tune(trials=1)  # so that no search pays for the imports
    for seed, (name, policy) in product(range(seeds), policies.items()):
        path = given.keep / f"{text.replace(':', '-')}-{name or 'default'}-{seed}.ansor"
        if not path.exists():
            case.tune(seconds=seconds, policy=policy, seed=seed, path=path)
        run = case.load(path)
        calls[name, "early", seed] = case.call(early_best(run, seconds / 3))
        calls[name, "end", seed] = case.call(run.best)
    times = sprint(calls, rounds=30)

    def share(name: str, when: str) -> list[float]:
        return [speedup(times[name, when, seed], times["", when, seed]) for seed in range(seeds)]

    return {name: {when: share(name, when) for when in ("early", "end")} for name in given.without}


def pooled(found: list[dict], name: str, when: str) -> list[float]:
    return [share for case in found for share in case[name][when]]


def print_row(title: str, found: list[dict], summary: Callable = geometric_mean) -> None:
    cells = (
        "{:.2f} ({:.2f})".format(*(summary(pooled(found, name, w)) for w in ("end", "early")))
        for name in found[0]
    )
    print(f"| {title} |", " | ".join(cells), "|", flush=True)


def standard_error(shares: list[float]) -> float:
    return geometric_mean(shares) * stdev(map(log, shares)) / sqrt(len(shares))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", required=True, help="for the runs")
    parser.add_argument("--without", nargs="+", choices=ADDITIONS, default=ADDITIONS)
    given = parser.parse_args()
    given.keep.mkdir(exist_ok=True)
    print("| Case |", " | ".join(f"`{name}`" for name in given.without), "|")
    print("|---" * (len(given.without) + 1) + "|")
    found = []
    for case in given.cases:
        found.append(shares(case, given))
        print_row(f"`{case}`", found[-1:])
    print_row("Geometric mean", found)
    if len(found) * given.seeds > 1:
        print_row("Its standard error", found, standard_error)
