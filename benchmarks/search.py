"""What a search gains: over its own first trial, and over random sampling of the same space.

    python benchmarks/search.py [--seeds 3] [--no-random] [--busy] [tuned | held_out | NAME | TEXT]

Each search runs in a new process. Then its best, its first trial and the six that it took for the
best's nearest rivals are raced afresh, as a user calls them. With `--busy`, another process uses
one core on and off during the search.
"""

import argparse
import multiprocessing
import time
from functools import partial
from math import nan
from pathlib import Path
from random import Random
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory

from cases import ax, in_a_new_process, np
from own import GROUPS, made, names_in
from racing import speedup, sprint

from ansor_explorer.model.metrics import CLEAR, pairwise_accuracy

RIVALS, NEAR = 6, 1.05
GUIDES = "evolution model constructed guided_start descent arms stop_early"
RANDOM = ax.Policy(**dict.fromkeys(GUIDES.split(), False))


def tensors_of(name: str) -> list:
    return ax.workloads.catalogue.parse(name).tensors() if ":" in name else made(name)[0]


def searched(name: str, seconds: float, **options) -> None:
    """As in a notebook, where TVM has been imported to write the definition."""
    tensors = tensors_of(name)
    ax.tune(tensors, seconds=seconds, progress=False, **options)


def on_and_off(seed: int) -> None:
    rng = Random(seed)
    while True:
        end = time.monotonic() + rng.uniform(0.2, 2)
        while time.monotonic() < end:
            pass
        time.sleep(rng.uniform(0.2, 2))


def judged(name: str, path: Path, random_path: Path) -> dict:
    run = ax.load(path)
    ok = run.trials.query("status == 'ok'")
    latencies = ok.confirmed_s.fillna(ok.steady_s)
    rivals = latencies.drop(run.best.trial).nsmallest(RIVALS).index
    programs = {n: ok.program[n] for n in (run.best.trial, ok.index[0], *rivals)}
    if random_path.exists():
        programs["random"] = ax.load(random_path).best
    rng, inputs = (
        np.random.default_rng(0),
        [t for t in tensors_of(name) if not hasattr(t.op, "body")],
    )
    arrays = [rng.random(tuple(map(int, t.shape)), "f") - 0.5 for t in inputs]
    times = sprint({n: partial(each.compile(), *arrays) for n, each in programs.items()}, 40)
    gains = {n: speedup(times[run.best.trial], each) for n, each in times.items()}
    return {
        "trials": len(ok),
        "first_s": ok.elapsed_s.iloc[0],
        "ordered": pairwise_accuracy(ok.predicted, 1 / latencies, CLEAR),
        "over_first": gains[ok.index[0]],
        "over_random": gains.pop("random", nan),
        "behind": 1 / min(gains.values()),
        "ending": run.trials.elapsed_s.max(),
    }


def one_search(name: str, seed: int, given: argparse.Namespace, folder: Path) -> dict:
    ours, random = (folder / f"{name}-{seed}-{kind}.ansor" for kind in ("default", "random"))
    other = multiprocessing.Process(target=on_and_off, args=(seed,), daemon=True)
    if given.busy:
        other.start()
    in_a_new_process(partial(searched, name, given.seconds, seed=seed, path=ours))
    if given.busy:
        other.kill()
    if given.random:
        options = {"seed": seed, "path": random, "policy": RANDOM}
        in_a_new_process(partial(searched, name, given.seconds, **options))
    return judged(name, ours, random)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["tuned"])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--random", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--busy", action="store_true")
    parser.add_argument("--keep", type=Path, help="an empty folder for the run files")
    given, results = parser.parse_args(), []
    print(
        "| Kernel | Trials | First, s | Last, s | Pairs in order | × first trial | × random "
        "| Behind a rival |\n" + "|---" * 8 + "|"
    )
    with TemporaryDirectory() as folder:
        for name in (n for c in given.cases for n in (names_in(c) if c in GROUPS else [c])):
            for seed in range(given.seeds):
                results.append(r := one_search(name, seed, given, given.keep or Path(folder)))
                print(
                    f"| `{name}` | {r['trials']} | {r['first_s']:.1f} | {r['ending']:.0f} "
                    f"| {r['ordered']:.0%} | {r['over_first']:.2f} | {r['over_random']:.2f} "
                    f"| {r['behind'] - 1:.0%} |",
                    flush=True,
                )
    first, random = (geometric_mean(r[k] for r in results) for k in ("over_first", "over_random"))
    ordered = fmean(r["ordered"] for r in results if not np.isnan(r["ordered"]))
    near = sum(r["behind"] <= NEAR for r in results)
    print(f"\n{first:.2f}× the first trial, {random:.2f}× random; {ordered:.0%} of pairs in order.")
    print(f"The best is within 5% of the fastest rival in {near} of {len(results)} searches.")


if __name__ == "__main__":
    main()
