"""What each finishing step gains: the first constructed program, built without it.

    python benchmarks/finishing.py

A figure is the speed without the step, as a share of the speed with it.
"""

import multiprocessing
import os
from contextlib import contextmanager

from cases import Case
from racing import speedup, sprint

from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.steps import Chunk, Peel, Prefetch, VectorMath
from ansor_explorer.workloads.tasks import define

CASES = {
    Peel: ("matmul:300,333,100", "softmax:1536,127", "depthwise_conv2d:1,112,112,32,3,1,1"),
    VectorMath: ("softmax:1024,1024",),
    Prefetch: (
        "softmax:1024,1024",
        "softmax:1731,1339",
        "dense:128,3072,768",
        "conv2d:1,7,7,512,512,3,1,1",
    ),
    Chunk: ("softmax:1024,1024", "matmul:509,1021,257", "matmul:1024,1024,1024"),
}


def share(kind: type, text: str, rounds: int = 60) -> str:
    case, machine = Case(text), resolve()
    graph = define(text, case.constants)[0].graph
    (steps,) = first_guesses(graph, machine.hardware, 1)
    without = tuple(step for step in steps if not isinstance(step, kind))
    if without == steps:
        return "not taken on this machine"
    calls = {
        s: case.bound(compile_kernel(graph, s, machine, case.constants)) for s in (without, steps)
    }
    return f"{speedup(*sprint(calls, rounds).values()):.2f}"


def spin() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    while True:
        pass


@contextmanager
def one_core_busy():
    neighbour = multiprocessing.get_context("spawn").Process(target=spin, daemon=True)
    neighbour.start()
    try:
        yield
    finally:
        neighbour.kill()


if __name__ == "__main__":
    print("| Step | Case | Speed without it |\n|---|---|---|")
    for kind, texts in CASES.items():
        for text in texts:
            print(f"| `{kind.__name__}` | `{text}` | {share(kind, text)} |", flush=True)
    with one_core_busy():
        busy = share(Chunk, "matmul:2048,2048,2048", rounds=9)
    print(f"| `Chunk` | `matmul:2048,2048,2048`, another process on one core | {busy} |")
