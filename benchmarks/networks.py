"""Tuned networks against ONNX Runtime with the same threads, in interleaved timings.

    python benchmarks/networks.py --seconds 180 resnet18 minilm

The trained models are downloaded, which needs the `benchmark` extra.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from network_models import MODELS
from racing import race, speedup

import ansor_explorer as ax


def compare(name, options):
    model, inputs = MODELS[name]()
    start = time.perf_counter()
    network = ax.Network.from_onnx(model, shapes={key: x.shape for key, x in inputs.items()})
    import_s = time.perf_counter() - start

    path = options.keep / f"{name}.ansor" if options.keep else None
    run = ax.tune(
        network, seconds=options.seconds, threads=options.threads, seed=0, path=path, progress=False
    )
    start = time.perf_counter()
    kernel = run.compile()
    compile_s = time.perf_counter() - start

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads = run._state.searches[-1].hardware.cores
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    ours, theirs = partial(kernel, *inputs.values()), partial(session.run, None, inputs)
    [expected] = theirs()
    error = np.abs(ours() - expected).max() / np.abs(expected).max()
    times = race({"ours": ours, "theirs": theirs})
    ours_s, [noted] = median(times["ours"]), run._state.networks.values()
    estimate_s = noted.estimate_s

    if options.tasks:
        print(run.tasks.drop(columns="best", errors="ignore").to_string())
    print(
        f"{name}: {speedup(times['ours'], times['theirs']):.2f}× ONNX Runtime "
        f"({ours_s * 1e3:.2f} ms against {median(times['theirs']) * 1e3:.2f} ms, "
        f"{threads} threads)\n"
        f"  by the run's own race, {noted.rivals[0].latency_s / noted.latency_s:.2f}×\n"
        f"  error {error:.1e} of the output's scale\n"
        f"  estimated {estimate_s * 1e3:.2f} ms, {estimate_s / ours_s - 1:+.0%} of that, and "
        f"{estimate_s / noted.latency_s - 1:+.0%} of what the run measured\n"
        f"  {len(network.tasks)} tasks, {len(run.trials)} trials in {options.seconds:g} s, "
        f"{(run.trials.status != 'ok').sum()} failed; "
        f"import {import_s:.0f} s, compile {compile_s:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; by default, all")
    parser.add_argument("--seconds", type=float, default=180, help="of search for each model")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tasks", action="store_true", help="also print each task's result")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for run files, to go on from")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")
    for name in options.models or MODELS:
        compare(name, options)
