"""The memory of the searching process and of its workers over a long search.

    python benchmarks/memory.py [--trials 5000] [--workload matmul:48,48,48] [--policy NAME]

Each row is the peak resident memory during one tenth of the trials. The workers' figure is a sum,
in which the pages that they share count once for each.
"""

import argparse
from contextlib import suppress

import psutil

import ansor_explorer as ax


def resident_mib(processes: list[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with suppress(psutil.Error):  # a worker may have just been replaced
            total += process.memory_info().rss
    return total / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--workload", default="matmul:48,48,48")
    parser.add_argument("--policy", default="default")
    arguments = parser.parse_args()

    options = {"trials": arguments.trials, "policy": arguments.policy, "seed": 0, "threads": 1}
    run = ax.explore(arguments.workload, **options).run
    this = psutil.Process()
    print("| trials | this process, MiB | its workers, MiB |\n|---|---|---|")
    for tenth in range(1, 11):
        own = workers = 0.0
        while run.wait(1).state == "running":
            own = max(own, resident_mib([this]))
            workers = max(workers, resident_mib(this.children(recursive=True)))
            if len(run.trials) >= arguments.trials * tenth / 10:
                break
        if own:
            print(f"| {len(run.trials):,} | {own:.0f} | {workers:.0f} |", flush=True)
    print(run.wait())


if __name__ == "__main__":
    main()
