"""One kernel for every size, against a search for each size and `torch.compile(dynamic=True)`.

    python benchmarks/open_sizes.py [--seconds 60] [--each 20] [--keep DIR] [NAME ...]

None of the sizes that are raced is a typical one. With `--keep`, searches are made only once.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from cases import ax, np, usable_cores
from racing import race, speedup
from tvm import te, topi

LENGTHS = [(n,) for n in (1, 3, 7, 29, 61, 101, 251, 389, 769, 1024)]
IMAGES = [
    (1, 1),
    (5, 3),
    (7, 7),
    (13, 17),
    (23, 23),
    (19, 61),
    (31, 37),
    (47, 43),
    (83, 71),
    (112, 112),
]


def dense(n):
    x, w = te.placeholder((n, 768), name="X"), te.placeholder((768, 768), name="W")
    bias, k = te.placeholder((768,), name="bias"), te.reduce_axis((0, 768), "k")
    product = te.compute((n, 768), lambda i, j: te.sum(x[i, k] * w[j, k], k), "product")
    return [
        x,
        w,
        bias,
        te.compute((n, 768), lambda i, j: te.max(product[i, j] + bias[j], 0.0), "Y"),
    ]


def softmax(n):
    return [x := te.placeholder((512, n), name="X"), topi.nn.softmax(x)]


def attention(n):
    q = te.placeholder((12, 64, 64), name="Q")
    k, v = (te.placeholder((12, n, 64), name=name) for name in "KV")
    d, key = te.reduce_axis((0, 64), "d"), te.reduce_axis((0, n), "key")
    dots = te.compute((12, 64, n), lambda h, i, j: te.sum(q[h, i, d] * k[h, j, d], d), "dots")
    p = topi.nn.softmax(te.compute(dots.shape, lambda h, i, j: dots[h, i, j] * 0.125, "scaled"))
    return [
        q,
        k,
        v,
        te.compute(q.shape, lambda h, i, e: te.sum(p[h, i, key] * v[h, key, e], key), "O"),
    ]


def convolution(h, w):
    x, filters = te.placeholder((1, h, w, 64), name="X"), te.placeholder((3, 3, 64, 64), name="W")
    return [x, filters, topi.nn.conv2d_nhwc(x, filters, 1, 1, 1)]


def in_pytorch(name: str, weights: dict) -> Callable:
    import torch
    from torch.nn import functional

    held = {key: torch.from_numpy(array) for key, array in weights.items()}
    if name == "convolution":
        held["W"] = held["W"].permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return {
        "dense": lambda x: functional.linear(x, held["W"], held["bias"]).relu(),
        "softmax": lambda x: x.softmax(-1),
        "attention": lambda *qkv: functional.scaled_dot_product_attention(*(x[None] for x in qkv))[
            0
        ],
        "convolution": lambda x: functional.conv2d(
            x.permute(0, 3, 1, 2), held["W"], padding=1
        ).permute(0, 2, 3, 1),
    }[name]


class Case(NamedTuple):
    define: Callable
    typical: dict[str, list[int]]
    raced: list[tuple[int, ...]]
    weights: tuple[str, ...] = ()


CASES = {
    "dense": Case(dense, {"n": [16, 128, 512]}, LENGTHS, ("W", "bias")),
    "softmax": Case(softmax, {"n": [16, 128, 512]}, LENGTHS),
    "attention": Case(attention, {"n": [16, 128, 512]}, LENGTHS),
    "convolution": Case(convolution, {"h": [14, 56], "w": [14, 56]}, IMAGES, ("W",)),
}


def one_case(name: str, seconds: float, each_s: float, folder: Path) -> None:
    import torch

    case, random = CASES[name], np.random.default_rng(0)

    def arrays(sizes):
        *inputs, _ = case.define(*sizes)
        return {x.name: random.standard_normal([*map(int, x.shape)], "float32") for x in inputs}

    def kernel(stem, extents, **options):
        if not (path := folder / f"{name}-{stem}.ansor").exists():
            ax.tune(case.define(*extents), constants=weights, path=path, progress=False, **options)
        return ax.load(path, constants=weights).compile()

    weights = {key: x for key, x in arrays(case.raced[0]).items() if key in case.weights}
    ours = kernel("open", map(te.var, case.typical), sizes=case.typical, seconds=seconds)
    fixed = [kernel("x".join(map(str, s)), s, seconds=each_s) for s in case.raced]
    torch.set_num_threads(usable_cores())
    torch.set_grad_enabled(False)
    compiled, ratios = torch.compile(in_pytorch(name, weights), dynamic=True), []
    for sizes, searched in zip(case.raced, fixed):
        inputs = [x for key, x in arrays(sizes).items() if key not in weights]
        calls = {
            "ours": partial(ours, *inputs),
            "searched": partial(searched, *inputs),
            "compiled": partial(compiled, *map(torch.from_numpy, inputs)),
        }
        np.testing.assert_allclose(calls["ours"](), calls["compiled"](), rtol=1e-3, atol=1e-3)
        times = race(calls, rounds=5)
        ratios.append([speedup(times["ours"], times[peer]) for peer in ("searched", "compiled")])
        print(f"  {sizes}: {min(times['ours']) * 1e6:,.0f} µs", *(f"{x:.2f}×" for x in ratios[-1]))
    searched, compiled = (f"{geometric_mean(x):.2f}× (least {min(x):.2f})" for x in zip(*ratios))
    larger = geometric_mean(ratio for ratio, _ in ratios[3:])
    print(f"| {name} | {searched} | {larger:.2f}× | {compiled} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--each", type=float, default=20)
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in given.names:
            one_case(name, given.seconds, given.each, given.keep or Path(temporary))
