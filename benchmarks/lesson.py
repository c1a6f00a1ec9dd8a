"""The paper's policy against random sampling, in the time that a class will wait.

    python benchmarks/lesson.py [--workload matmul:512,512,512] [--seconds 20] [--seeds 3]

Each search runs in a new process. Then the best kernels and the library are raced.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from cases import Case, in_a_new_process
from racing import race, speedup


def searched(text: str, seconds: float, **options) -> None:
    Case(text).tune_from_cold(seconds, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workload", default="matmul:512,512,512")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    given, ratios = parser.parse_args(), []
    case = Case(given.workload)
    name, library = next(iter(case.library_calls().items()))
    print(
        f'| Trials | Chosen by the model | × {name} | × "random" | Its trials |\n'
        + "|---" * 5
        + "|"
    )
    for seed in range(given.seeds):
        with TemporaryDirectory() as folder:
            runs = {}
            for policy in "ansor", "random":
                options = {"policy": policy, "seed": seed, "path": Path(folder, f"{policy}.ansor")}
                in_a_new_process(partial(searched, given.workload, given.seconds, **options))
                runs[policy] = case.load(options["path"])
        times = race({name: library} | {n: case.call(run.best) for n, run in runs.items()}, 7)
        ratios.append([speedup(times["ansor"], times[other]) for other in (name, "random")])
        trials = runs["ansor"].trials
        cells = len(trials), trials.predicted.count(), *(f"{each:.2f}" for each in ratios[-1])
        print("|", " | ".join(map(str, (*cells, len(runs["random"].trials)))), "|", flush=True)
    print("\nGeometric means: {:.2f} and {:.2f}.".format(*map(geometric_mean, zip(*ratios))))


if __name__ == "__main__":
    main()
