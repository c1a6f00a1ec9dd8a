"""KernelBench's problems through `torch.compile(backend="ansor")`: checked, and raced.

    python benchmarks/kernelbench.py FOLDER [--seconds 15] [--draw 20] [--check] [level2/12 ...]

FOLDER holds `level1/` and `level2/` of github.com/ScalingIntelligence/KernelBench. Its sizes are
meant for a GPU, so the batch of an image or a volume is halved until the first input has at most
200,000 elements. Each problem gets a new process and an empty kernel cache. With `--check` they
share the process, and get one trial and no race.
"""

import argparse
import os
import random
import sys
import tempfile
import warnings
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from operator import call
from pathlib import Path
from statistics import geometric_mean, median

from cases import ax, in_a_new_process, usable_cores
from racing import race, speedup

LARGEST_INPUT = 200_000


def problems(folder: Path) -> dict[str, Path]:
    paths = sorted(
        folder.glob("level[12]/*.py"), key=lambda p: (p.parent, int(p.name.split("_")[0]))
    )
    return {f"{path.parent.name}/{path.name.split('_')[0]}": path for path in paths}


def loaded(path: Path) -> tuple:
    """The model and its inputs."""
    import torch

    torch.manual_seed(0)
    spec = spec_from_file_location("problem", path)
    problem = sys.modules["problem"] = module_from_spec(spec)
    spec.loader.exec_module(problem)
    model = problem.Model(*problem.get_init_inputs()).eval()
    while (inputs := problem.get_inputs())[0].numel() > LARGEST_INPUT and inputs[0].dim() > 2:
        if not 1 < getattr(problem, "batch_size", 1) == len(inputs[0]):
            break
        problem.batch_size //= 2
    return model, inputs


def one_problem(path: Path, options: dict, racing: bool) -> dict:
    import torch

    torch.set_num_threads(usable_cores())
    torch.compiler.reset()
    model, inputs = loaded(path)
    with tempfile.TemporaryDirectory() as cache, torch.no_grad(), warnings.catch_warnings():
        os.environ["ANSOR_EXPLORER_CACHE"] = cache
        warnings.filterwarnings("error", message=".*runs in PyTorch")
        ours = partial(torch.compile(model, backend="ansor", options=options), *inputs)
        wanted = model(*inputs)
        tolerance = 1e-4 * max(1, wanted.abs().nan_to_num(0, 0).max().item())
        torch.testing.assert_close(ours(), wanted, rtol=1e-3, atol=tolerance, equal_nan=True)
        split = ("a graph break",) * bool(torch._dynamo.utils.counters.pop("graph_break", ()))
        found = {"untuned": ax.Network.from_torch(model, tuple(inputs)).untuned + split}
        if not racing:
            return found
        # PyTorch keeps what it has compiled by the function's code, so its own gets another.
        compiled = partial(torch.compile(lambda *args: model(*args)), *inputs)
        compiled()
        times = race(
            {"ours": ours, "eager": partial(model, *inputs), "compiled": compiled}, rounds=5
        )
    ratios = {peer: speedup(times["ours"], times[peer]) for peer in ("eager", "compiled")}
    return found | ratios | {"ms": 1e3 * median(times["ours"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--draw", type=int, help="so many of level 2, at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--check", action="store_true")
    given = parser.parse_intermixed_args()
    paths = problems(given.folder)
    second = [name for name in paths if name.startswith("level2")]
    drawn = random.Random(given.seed).sample(second, given.draw) if given.draw else paths
    options = {"trials": 1} if given.check else {"seconds": given.seconds}
    print("| Problem | ms | × PyTorch | × `torch.compile` | Left to PyTorch |\n" + "|---" * 5 + "|")
    ratios, untuned, names = [], [], given.problems or drawn
    for name in names:
        try:
            job = one_problem, paths[name], options | {"progress": False}, not given.check
            r = call(*job) if given.check else in_a_new_process(*job)
        except Exception as error:
            print(f"| `{paths[name].stem}` | failed: {error!r:.600} |", flush=True)
            continue
        untuned.append(r["untuned"])
        figures = (
            "| |" if given.check else f"{r['ms']:.3g} | {r['eager']:.2f} | {r['compiled']:.2f}"
        )
        print(f"| `{paths[name].stem}` | {figures} | {', '.join(r['untuned'])} |", flush=True)
        ratios += [] if given.check else [min(r["eager"], r["compiled"])]
    print(f"\n{len(untuned)} of {len(names)} are right, {untuned.count(())} wholly in our kernels.")
    if ratios:
        mean, lowest = geometric_mean(ratios), min(ratios)
        print(f"Against the faster peer: geometric mean {mean:.2f}, lowest {lowest:.2f}.")


if __name__ == "__main__":
    main()
