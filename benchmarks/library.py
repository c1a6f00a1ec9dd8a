"""Tune each case from cold, then race its kernel against NumPy and ONNX Runtime.

    python benchmarks/library.py [--seconds 30] [--policy NAME] [--plot out.html] [CASE ...]

A case is a catalogue text, or one of the suites "first", "operators" and "random:SEED". Each runs
in a new process, so the search pays for its imports. Kernels are called as a user calls them, on
ordinary NumPy arrays. Where a library holds the weights as constants, so does the kernel.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from random import Random
from statistics import geometric_mean, median

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # some machines set these, slowing NumPy
    os.environ.pop(name, None)

import numpy as np  # noqa: E402
from racing import race, speedup  # noqa: E402

import ansor_explorer as ax  # noqa: E402
from ansor_explorer.backend.processor import usable_cores  # noqa: E402
from ansor_explorer.workloads.catalogue import parse  # noqa: E402
from ansor_explorer.workloads.libraries import onnx_call  # noqa: E402

FIRST = [
    "matmul:1024,1024,1024",
    "matmul:1000,800,700",
    "matmul:509,1021,257",
    "conv2d:1,56,56,64,64,3,1,1",
]
OPERATORS = [
    "matmul:128,128,128",
    "matmul:1024,1024,1024",
    "matmul:2048,2048,2048",
    "matmul:509,1021,257",
    "matmul:1,4096,1024",
    "dense:128,3072,768",
    "batch_matmul:12,128,128,64",
    "conv2d:1,224,224,3,64,7,2,3",
    "conv2d:1,56,56,64,64,1,1,0",
    "conv2d:1,14,14,256,256,3,1,1",
    "conv2d:1,7,7,512,512,3,1,1",
    "conv2d:1,14,14,256,256,3,1,1,layout=nchw",
    "depthwise_conv2d:1,112,112,32,3,1,1",
    "group_conv2d:1,56,56,64,128,3,2,1",
    "transposed_conv2d:1,8,8,256,128",
    "conv1d:1,64,256,256,5,1,2",
    "norm:1,1024,1024",
    "softmax:1024,1024",
    "layer_norm:512,768",
    "transpose_matmul_softmax:1,128,12,64",
]


def random_cases(seed: int) -> list[str]:
    """Ten shapes that nobody has tuned on: any lengths, and channels in multiples of eight."""
    rng = Random(seed)

    def sizes(count: int, low: int, high: int, step: int = 1) -> str:
        return ",".join(str(rng.randrange(low, high, step)) for _ in range(count))

    return [
        *(f"matmul:{sizes(3, 48, 1200)}" for _ in range(2)),
        f"dense:{sizes(1, 2, 256)},{sizes(2, 128, 2048)}",
        f"batch_matmul:{sizes(1, 2, 24)},{sizes(3, 24, 256)}",
        f"conv2d:1,{sizes(2, 7, 64)},{sizes(2, 16, 256, 8)},3,1,1",
        f"conv2d:1,{sizes(2, 7, 64)},{sizes(2, 16, 512, 8)},1,1,0,layout=nchw",
        f"depthwise_conv2d:1,{sizes(2, 14, 112)},{sizes(1, 16, 256, 8)},3,{sizes(1, 1, 3)},1",
        f"conv1d:1,{sizes(1, 32, 512)},{sizes(2, 32, 384, 8)},3,1,1",
        f"softmax:{sizes(2, 100, 2000)}",
        f"layer_norm:{sizes(2, 100, 2000)}",
    ]


def libraries(entry: ax.workloads.Entry) -> list:
    """The catalogue's library call and, where that is NumPy's, ONNX Runtime's as well."""
    kind, found = entry.text.partition(":")[0], [entry._library()]
    if kind in ("matmul", "batch_matmul"):
        found.append(onnx_call([("MatMul", "a b", {})], lambda a, b: ({"a": a, "b": b}, {})))
    if kind == "dense":
        steps = [("Gemm", "x w b", {"transB": 1}), ("Relu", "_", {})]
        found.append(onnx_call(steps, lambda x, w, b: ({"x": x}, {"w": w, "b": b})))
    return [library for library in found if library]


def one_case(text: str, options: dict) -> dict:
    start, entry, rng = time.perf_counter(), parse(text), np.random.default_rng(0)
    held = () if text.startswith("matmul") else entry.weights
    shapes = {t.name: tuple(map(int, t.shape)) for t in entry.tensors()[:-1]} if held else {}
    constants = {name: rng.random(shapes[name], "float32") - 0.5 for name in held if name in shapes}
    options = options | {"seconds": options["seconds"] - (time.perf_counter() - start)}
    run = ax.tune(entry, constants=constants or None, progress=False, **options)
    took = time.perf_counter() - start

    *inputs, output = entry.tensors()
    arrays = {t.name: rng.random(tuple(map(int, t.shape)), "float32") - 0.5 for t in inputs}
    arrays |= constants
    given = [array for name, array in arrays.items() if name not in constants]
    kernel, out = run.compile(), np.empty(tuple(map(int, output.shape)), "float32")
    calls = {lib.name: lib.prepare([*arrays.values()], usable_cores()) for lib in libraries(entry)}
    for call in calls.values():
        np.testing.assert_allclose(kernel(*given), call(), atol=1e-4 * np.abs(call()).max())
    times = race({"ours": lambda: kernel(*given, out=out), **calls})

    ok = run.trials.query("status == 'ok'")
    first, lag = ok["elapsed_s"].iloc[0], took - run.trials["elapsed_s"].max()
    return {
        "ratios": {name: speedup(times["ours"], times[name]) for name in calls},
        "ms": 1e3 * median(times["ours"]),
        "gflops": ok["gflops"].iloc[0] * ok["latency_s"].iloc[0] / median(times["ours"]),
        "took": took,
        "first": first,
        "rate": ok["program"].astype(str).nunique() / (ok["elapsed_s"].iloc[-1] + lag - first),
        "curve": (
            ok["elapsed_s"].tolist(),
            (ok["latency_s"].min() / ok["latency_s"].cummin()).tolist(),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["first"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", help="an HTML file for speed against search time")
    given = parser.parse_args()
    cases = []
    for case in given.cases:
        if case.startswith("random:"):
            cases += random_cases(int(case.removeprefix("random:")))
        else:
            cases += {"first": FIRST, "operators": OPERATORS}.get(case, [case])

    options, results = {name: getattr(given, name) for name in ("seconds", "policy", "seed")}, {}
    print(
        "| case | ms | GFLOP/s | × NumPy | × ONNX Runtime | took, s | first trial, s | trials/s |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for case in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            r = results[case] = process.submit(one_case, case, options).result()
        ratios = (r["ratios"].get(name) for name in ("NumPy", "ONNX Runtime"))
        shown = " | ".join(f"{ratio:.2f}" if ratio else "" for ratio in ratios)
        clock = f"{r['took']:.1f} | {r['first']:.1f} | {r['rate']:.1f}"
        print(f"| `{case}` | {r['ms']:.3g} | {r['gflops']:.0f} | {shown} | {clock} |", flush=True)
    ratios = [min(result["ratios"].values()) for result in results.values()]
    mean, lowest = geometric_mean(ratios), min(ratios)
    print(f"\nAgainst the faster library: geometric mean {mean:.2f}, lowest {lowest:.2f}.")

    if given.plot:
        import plotly.graph_objects as go

        lines = [
            go.Scatter(x=r["curve"][0], y=r["curve"][1], name=c, line_shape="hv")
            for c, r in results.items()
        ]
        axes = {"xaxis_title": "search time, s", "yaxis_title": "speed, as a share of the final"}
        go.Figure(lines, axes).write_html(given.plot)


if __name__ == "__main__":
    main()
