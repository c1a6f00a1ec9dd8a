"""Tune kernels that no library has from cold, and race them against PyTorch and `torch.compile`.

    python benchmarks/own.py [--seconds 20] [--keep DIR] [tuned | held_out | NAME ...]

Every side is called as a user calls it, and so makes a fresh output. "Of a copy" is the time of the
faster of NumPy's and PyTorch's copies that moves as many bytes as the inputs and outputs hold, as a
share of ours: near 100%, memory is the limit.
"""

import argparse
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean, median

from cases import ax, in_a_new_process, np, usable_cores
from own_kernels.case import CASES
from racing import race, speedup

GROUPS = {
    "tuned": "transformers images stencils distances movement gradients einsums",
    "held_out": "held_out",
}


def names_in(group: str) -> list[str]:
    modules = [import_module(f"own_kernels.{name}").__name__ for name in GROUPS[group].split()]
    return [name for name, function in CASES.items() if function.__module__ in modules]


def made(name: str) -> tuple[list, list[np.ndarray], object]:
    """The case's tensors, data for its inputs, and its PyTorch function."""
    next(group for group in GROUPS if name in names_in(group))
    tensors, pytorch = CASES[name]()
    rng, inputs = np.random.default_rng(0), [t for t in tensors if not hasattr(t.op, "body")]
    return tensors, [rng.random(tuple(map(int, t.shape)), "f") - 0.5 for t in inputs], pytorch


def peers(pytorch, arrays: list[np.ndarray]) -> dict:
    import torch

    torch.set_num_threads(usable_cores())
    torch.set_grad_enabled(False)
    given = [torch, *(torch.tensor(array) for array in arrays)]
    return {"eager": partial(pytorch, *given), "compiled": partial(torch.compile(pytorch), *given)}


def copies(size: int) -> dict:
    import torch

    source, target = np.ones((2, size // 8), "f")
    threaded = partial(torch.from_numpy(target).copy_, torch.from_numpy(source))
    return {"NumPy's copy": partial(np.copyto, target, source), "PyTorch's copy": threaded}


def results(call) -> list[np.ndarray]:
    found = call()
    return [np.asarray(each) for each in (found if isinstance(found, tuple) else [found])]


def check(ours: list[np.ndarray], theirs: list[np.ndarray]) -> None:
    """A near tie may give another index."""
    for a, b in zip(ours, theirs, strict=True):
        assert a.dtype.kind != "f" or a.dtype == b.dtype
        wrong = np.mean(~(abs(a - b) <= 2e-4 * abs(b).max() * (b.dtype.kind == "f")))
        assert wrong <= 1e-3 * (b.dtype.kind != "f"), f"{wrong:.2%} of the results differ"


def one_case(name: str, seconds: float, seed: int, keep: Path | None) -> dict:
    start = time.perf_counter()
    tensors, arrays, pytorch = made(name)
    file = {"path": keep / f"{name}.ansor"} if keep else {}
    seconds -= time.perf_counter() - start
    run = ax.tune(tensors, seconds=seconds, seed=seed, progress=False, **file)
    calls = {"ours": partial(run.compile(), *arrays), **peers(pytorch, arrays)}
    check(outputs := results(calls["ours"]), results(calls["compiled"]))
    times = race(calls | copies(sum(array.nbytes for array in [*arrays, *outputs])), rounds=5)
    ours = times.pop("ours")
    eager, compiled, *copying = (speedup(ours, each) for each in times.values())
    trials = int((run.trials.status == "ok").sum())
    ms, copy = 1e3 * median(ours), min(copying)
    return {"ms": ms, "eager": eager, "compiled": compiled, "copy": copy, "trials": trials}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["tuned"])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the run files")
    given = parser.parse_args()
    print(
        "| Kernel | ms | × PyTorch | × `torch.compile` | Of a copy | Trials |\n" + "|---" * 6 + "|"
    )
    ratios = []
    for name in (n for case in given.cases for n in (names_in(case) if case in GROUPS else [case])):
        r = in_a_new_process(one_case, name, given.seconds, given.seed, given.keep)
        ratios.append(min(r["eager"], r["compiled"]))
        figures = f"{r['ms']:.3g} | {r['eager']:.2f} | {r['compiled']:.2f} | {r['copy']:.0%}"
        print(f"| `{name}` | {figures} | {r['trials']} |", flush=True)
    mean, lowest = geometric_mean(ratios), min(ratios)
    print(f"\nAgainst the faster peer: geometric mean {mean:.2f}, lowest {lowest:.2f}.")


if __name__ == "__main__":
    main()
