"""What `ax.jit` costs beside its kernel: starting, starting again, a new size, and a call.

    python benchmarks/jit.py [--seconds 4]

Each clock starts once `torch` and `ansor_explorer` are imported, before `ax.jit` is first named.
"""

import argparse
import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from timeit import repeat

import ansor_explorer as ax


def assign(points, centres):
    return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)


def seconds_of(function, *args) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def run_files() -> list[Path]:
    return [*Path(os.environ["ANSOR_EXPLORER_CACHE"]).glob("*.ansor")]


def first_process(seconds: float) -> dict:
    import torch

    points, centres, start = torch.randn(4096, 32), torch.randn(64, 32), time.time()
    fast = ax.jit(assign, seconds=seconds, progress=False)
    call = threading.Thread(target=fast, args=(points, centres))
    call.start()
    while not any(b'"trial_measured"' in path.read_bytes() for path in run_files()):
        time.sleep(0.02)
    found = {"To the first trial, s": time.time() - start}
    call.join()
    found["A new size, s"] = seconds_of(fast, points[:3000], centres)
    tiny = ax.jit(lambda a, b: a * b + 1, trials=1, progress=False)
    for name, x in {"PyTorch": torch.ones(8), "NumPy": torch.ones(8).numpy()}.items():
        tiny(x, x)
        fastest = min(repeat(lambda x=x: tiny(x, x), number=2000, repeat=20))
        found[f"A whole call on 8 elements of {name}'s, µs"] = fastest / 2000 * 1e6
    return found


def second_process() -> dict:
    import torch

    points, centres, start = torch.randn(4096, 32), torch.randn(64, 32), time.perf_counter()
    (fast := ax.jit(assign, progress=False))(points, centres)
    found = {"The first call of a new process, s": time.perf_counter() - start}
    return found | {"A new size there, s": seconds_of(fast, points[:2000], centres)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=4)
    with tempfile.TemporaryDirectory() as os.environ["ANSOR_EXPLORER_CACHE"]:
        for job in (first_process, parser.parse_args().seconds), (second_process,):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for name, figure in process.submit(*job).result().items():
                    print(f"| {name} | {figure:.2g} |")
