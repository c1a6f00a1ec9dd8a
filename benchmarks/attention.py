"""What a mask saves in long attention, and how much memory the kernels take.

    python benchmarks/attention.py [--tokens 4096] [--seconds 20]

The memory is what the process grows by in the kernels' first calls.
"""

import argparse
from functools import partial
from statistics import median

import psutil
from cases import ax, np
from own_kernels.transformers import causal_attention
from racing import race, speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=20)
    given = parser.parse_args()
    arrays = [*np.random.default_rng(0).random((3, 1, 4, given.tokens, 64), "f") - 0.5]
    calls, grown, out = {}, [], np.ones_like(arrays[0])
    for name in "causal", "full":
        tensors, _ = causal_attention(4, given.tokens, 64, causal=name == "causal")
        kernel = ax.tune(tensors, seconds=given.seconds, seed=0, progress=False).compile()
        calls[name], before = partial(kernel, *arrays, out=out), psutil.Process().memory_info().rss
        calls[name]()
        grown.append(psutil.Process().memory_info().rss - before)
    times = race(calls)
    print(f"Inputs: {3 * out.nbytes >> 20} MiB. Scores: {16 * given.tokens**2 >> 20} MiB.")
    print(f"The kernels took {sum(grown) / 2**20:.0f} MiB between them.")
    print(", ".join(f"{name} {1e3 * median(each):.1f} ms" for name, each in times.items()))
    print(f"Causal takes {speedup(times['full'], times['causal']):.2f} of the time of full.")


if __name__ == "__main__":
    main()
