"""The gradient task scheduler against round robin, and against itself with a switch thrown.

    python benchmarks/scheduler.py

Every search's network is compiled, and then all of them are raced.
"""

import argparse
from functools import partial
from statistics import geometric_mean, median

from network_models import MODELS
from racing import speedup, sprint

import ansor_explorer as ax

VARIANTS = {
    "gradient": {},
    "round robin": {"strategy": "round_robin"},
    "borrowing": {"borrowing": True},
    "no guided start": {"guided_start": False},
    "no small rounds": {"small_rounds": False},
}


def main(options):
    model, inputs = MODELS[options.model]()
    network = ax.Network.from_onnx(model, shapes={key: x.shape for key, x in inputs.items()})
    calls, trials, names = {}, {}, ["gradient", *options.against]
    for seed in range(options.seeds):
        for name in names[:: -1 if seed % 2 else 1]:
            changes = dict.fromkeys(options.without, False) | VARIANTS[name]
            policy = ax.Policy.named(options.policy, **changes)
            run = ax.tune(
                network, seconds=options.seconds, policy=policy, seed=seed, progress=False
            )
            calls[name, seed] = partial(run.compile(), *inputs.values())
            trials[name, seed] = len(run.trials)
    times = sprint(calls, rounds=25)

    print(f"{options.model}, {len(network.tasks)} tasks, {options.seconds:g} s for each search")
    print("| Policy | ms (trials), each seed | Gradient is faster by, each seed | Mean |")
    print("|---" * 4 + "|")
    seeds = range(options.seeds)
    for name in names:
        results = (f"{median(times[name, s]) * 1e3:.1f} ({trials[name, s]})" for s in seeds)
        ratios = [speedup(times["gradient", seed], times[name, seed]) for seed in seeds]
        shown = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"| {name} | {', '.join(results)} | {shown} | {geometric_mean(ratios):.2f}× |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=MODELS, default="minilm")
    parser.add_argument("--seconds", type=float, default=30, help="for each search")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--policy", default="default", help="default, ansor or random")
    parser.add_argument("--without", nargs="+", default=[], help="additions that no search has")
    parser.add_argument("--against", nargs="+", choices=[*VARIANTS][1:], default=[*VARIANTS][1:3])
    main(parser.parse_args())
