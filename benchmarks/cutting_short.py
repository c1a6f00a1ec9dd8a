"""What it saves to time a slow candidate briefly: the same programs, with and without a best.

    python benchmarks/cutting_short.py [CASE ...]

The programs are random samples of the paper's space, and the best is the default policy's first.
"""

import sys
from functools import partial
from time import perf_counter

from cases import Case

import ansor_explorer as ax
from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.measure.timing import time_candidate


def seconds_to_time(call, best_s: float | None) -> float:
    sample = partial(open_device(resolve()).time, call)
    start = perf_counter()
    time_candidate(sample, sample(1), best_s)
    return perf_counter() - start


if __name__ == "__main__":
    print("| Case | Programs | Timing, cut short, as a share of in full |\n|---|---|---|")
    for text in sys.argv[1:] or ["matmul:200,600,300", "layer_norm:300,900"]:
        case = Case(text)
        best_s = case.tune(trials=1).trials["latency_s"].min()
        sketches = ax.sketches(case.entry, policy="ansor")
        programs = [p for s in sketches for p in s.sample(-(-24 // len(sketches)), seed=0)]
        short = full = 0.0
        for program in programs:
            call = partial(program.compile(), *case.arrays.values(), out=case.out)
            short, full = short + seconds_to_time(call, best_s), full + seconds_to_time(call, None)
        print(f"| `{text}` | {len(programs)} | {short / full:.2f} |", flush=True)
