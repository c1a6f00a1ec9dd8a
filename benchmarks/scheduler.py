"""The gradient task scheduler against round robin, at an equal budget, over several seeds.

    python benchmarks/scheduler.py

Every search's network is compiled, and then all of them are timed in turns.
"""

import argparse
from functools import partial
from statistics import geometric_mean, median

from network_models import MODELS
from racing import race, speedup

import ansor_explorer as ax

STRATEGIES = "gradient", "round_robin"


def main(options):
    model, inputs = MODELS[options.model]()
    network = ax.Network.from_onnx(model, shapes={key: x.shape for key, x in inputs.items()})
    calls, trials = {}, {}
    for seed in range(options.seeds):
        for strategy in STRATEGIES[:: -1 if seed % 2 else 1]:
            policy = ax.Policy.named(options.policy, strategy=strategy)
            run = ax.tune(
                network, seconds=options.seconds, policy=policy, seed=seed, progress=False
            )
            calls[strategy, seed] = partial(run.compile(), *inputs.values())
            trials[strategy, seed] = len(run.trials)
    times = race(calls)

    print(f"{options.model}, {len(network.tasks)} tasks, {options.seconds:g} s for each search")
    ratios = []
    for seed in range(options.seeds):
        ratios.append(speedup(*(times[strategy, seed] for strategy in STRATEGIES)))
        results = (
            f"{each} {median(times[each, seed]) * 1e3:.2f} ms ({trials[each, seed]} trials)"
            for each in STRATEGIES
        )
        print(f"  seed {seed}: {', '.join(results)}: {ratios[-1]:.2f}×")
    print(f"The gradient scheduler's network is {geometric_mean(ratios):.2f}× as fast.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=MODELS, default="minilm")
    parser.add_argument("--seconds", type=float, default=30, help="for each search")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--policy", default="default", help="default, ansor or random")
    main(parser.parse_args())
