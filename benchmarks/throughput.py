"""Trials in 20 s from cold, and the wait for the first, against another checkout.

    python benchmarks/throughput.py CHECKOUT [--seeds 3] [TEXT ...]

Each search runs in a new process, and its clock starts before anything is imported.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

WORKLOADS = "matmul:600,450,380", "conv2d:1,24,24,40,72,5,1,2", "softmax:900,411"
SEARCH = """
import sys, time
start = time.monotonic()
import ansor_explorer as ax
tune, late = ax.tune, time.monotonic() - start
run = tune(sys.argv[1], seconds=float(sys.argv[2]) - late, seed=int(sys.argv[3]), progress=False)
ok = run.trials.query("status == 'ok'")
print([len({program.steps for program in ok.program}), late + float(ok.elapsed_s.min())])
"""


def searched(checkout: Path, *arguments: object) -> list[float]:
    command = [sys.executable, "-P", "-c", SEARCH, *map(str, arguments)]
    return json.loads(
        subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    given, ratios = parser.parse_args(), []
    print("| Case | Trials | Theirs | First trial, s | Theirs |\n" + "|---" * 5 + "|")
    for text in given.workloads:
        for seed in range(given.seeds):
            checkouts = Path(__file__).parents[1], given.checkout
            (n, s), (their_n, their_s) = (searched(c, text, given.seconds, seed) for c in checkouts)
            ratios.append((n / their_n, s / their_s))
            print(f"| `{text}` | {n} | {their_n} | {s:.1f} | {their_s:.1f} |", flush=True)
    trials, wait = map(geometric_mean, zip(*ratios))
    print(f"\n{trials:.2f}× the trials, and the first in {wait:.0%} of the time.")


if __name__ == "__main__":
    main()
