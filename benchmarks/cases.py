"""The workloads that the benchmarks tune, their data, and the library calls that they race."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # some machines set these, slowing NumPy
    os.environ.pop(name, None)
if core := os.environ.get("NUMPY_KERNEL"):
    os.environ["OPENBLAS_CORETYPE"] = core

import numpy as np  # noqa: E402

import ansor_explorer as ax  # noqa: E402
from ansor_explorer.backend.targets.processor import usable_cores  # noqa: E402
from ansor_explorer.workloads.catalogue import parse  # noqa: E402
from ansor_explorer.workloads.libraries import onnx_call  # noqa: E402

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


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


class Case:
    """A catalogue text with random data. Its weights are constants where a library's would be."""

    def __init__(self, text: str, tensors: list | None = None) -> None:
        """`tensors` are for a workload that the catalogue does not have."""
        self.start, self.text, self.entry = time.perf_counter(), text, tensors or parse(text)
        rng, (*inputs, output) = np.random.default_rng(0), tensors or self.entry.tensors()
        self.arrays = {t.name: rng.random(tuple(map(int, t.shape)), "f") - 0.5 for t in inputs}
        held = () if tensors or text.startswith("matmul") else self.entry.weights
        self.constants = {name: self.arrays[name] for name in held}
        self.out = np.empty(tuple(map(int, output.shape)), "float32")

    def tune(self, **options) -> ax.Run:
        return ax.tune(self.entry, constants=self.constants or None, progress=False, **options)

    def tune_from_cold(self, seconds: float, **options) -> ax.Run:
        """The budget includes what has passed since the case was made, which imported TVM."""
        return self.tune(seconds=seconds - (time.perf_counter() - self.start), **options)

    def load(self, path: Path) -> ax.Run:
        return ax.load(path, constants=self.constants or None)

    def call(self, program: ax.Program):
        """The program's kernel as a user calls it, on ordinary NumPy arrays."""
        return self.bound(program.compile())

    def bound(self, kernel):
        given = [array for name, array in self.arrays.items() if name not in self.constants]
        return partial(kernel, *given, out=self.out)

    def library_calls(self) -> dict:
        arrays = [*self.arrays.values()]
        return {each.name: each.prepare(arrays, usable_cores()) for each in _libraries(self.entry)}


def _libraries(entry: ax.workloads.Entry) -> list:
    """The catalogue's library call and, where that is NumPy's, ONNX Runtime's as well."""
    kind, found = entry.text.partition(":")[0], [entry._library()]
    if kind in ("matmul", "batch_matmul"):
        found.append(onnx_call([("MatMul", "a b", {})], lambda a, b: ({"a": a, "b": b}, {})))
    if kind == "dense":
        steps = [("Gemm", "x w b", {"transB": 1}), ("Relu", "_", {})]
        found.append(onnx_call(steps, lambda x, w, b: ({"x": x}, {"w": w, "b": b})))
    return [library for library in found if library]
