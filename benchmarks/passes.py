"""What each of the build's passes gains: the first constructed program, built without it.

    python benchmarks/passes.py

A figure is the speed without the pass, as a share of the speed with it.
"""

import multiprocessing
import os
from contextlib import contextmanager
from unittest.mock import patch

from cases import Case
from racing import speedup, sprint

from ansor_explorer.backend import passes
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.workloads.tasks import define

CASES = {
    "with_plain_interior": ("matmul:300,333,100", "batch_matmul:12,52,126,145"),
    "with_whole_last_vector": ("softmax:1536,127", "softmax:361,495", "layer_norm:4000,50"),
    "with_tree_folds": ("softmax:1024,1024", "layer_norm:512,768"),
    "with_prefetches": ("softmax:1024,1024", "softmax:1731,1339"),
    "with_panels_ahead": (
        "matmul:1024,1024,1024",
        "dense:128,3072,768",
        "conv2d:1,7,7,512,512,3,1,1",
    ),
    "with_tiles_on_the_stack": ("batch_matmul:12,128,128,64", "conv2d:1,56,56,64,64,1,1,0"),
    "with_vector_math": ("softmax:1024,1024",),
    "with_chunks": ("softmax:1024,1024", "matmul:509,1021,257", "matmul:1024,1024,1024"),
}


def share(name: str, text: str, rounds: int = 60) -> float:
    case, machine = Case(text), resolve()
    graph = define(text, case.constants)[0].graph
    (steps,) = first_guesses(graph, machine.hardware, 1)
    kernels = {"with": compile_kernel(graph, steps, machine, case.constants)}
    with patch.object(passes, name, lambda function, *_: function):
        kernels["without"] = compile_kernel(graph, steps, machine, case.constants)
    times = sprint({key: case.bound(kernel) for key, kernel in kernels.items()}, rounds)
    return speedup(times["without"], times["with"])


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
    print("| Pass | Case | Speed without it |\n|---|---|---|")
    for name, texts in CASES.items():
        for text in texts:
            print(f"| `{name}` | `{text}` | {share(name, text):.2f} |", flush=True)
    with one_core_busy():
        busy = share("with_chunks", "matmul:2048,2048,2048", rounds=9)
    print(f"| `with_chunks` | `matmul:2048,2048,2048`, another process on one core | {busy:.2f} |")
