"""int8 and bfloat16 layers against the fastest library, and quantised weights against memory.

    python benchmarks/narrow_types.py [--seconds 20] [--show] [PART_OF_A_NAME ...]

Products of int8 end in int32. Convolutions end in uint8, as the libraries' fast ones do.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import onnxruntime
import torch
from cases import ax, np, usable_cores
from onnx import helper, numpy_helper
from racing import race, speedup
from torch.nn import functional
from tvm import te

RANDOM = np.random.default_rng(0)
ZERO, SCALE = 117, 2.0**-11


class Case(NamedTuple):
    tensors: list
    weights: tuple[str, ...]
    peers: Callable[..., dict[str, Callable]] | None


def drawn(tensor):
    shape, dtype = [*map(int, tensor.shape)], np.dtype(str(tensor.dtype))
    if dtype.kind in "iu":
        return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
    return RANDOM.standard_normal(shape).astype(dtype)


def as_torch(array):
    return torch.from_numpy(array.view("int16")).view(torch.bfloat16)


def in_onnx_runtime(kind, arguments, fed, result, **attributes):
    """`fed` counts the first arguments. The others are initializers, which it packs once."""
    names, number = [f"x{at}" for at in range(len(arguments))], helper.np_dtype_to_tensor_dtype
    feeds = dict(zip(names[:fed], arguments))
    graph = helper.make_graph(
        [helper.make_node(kind, names, ["y"], **attributes)],
        kind,
        [helper.make_tensor_value_info(n, number(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_tensor_value_info("y", number(np.dtype(result)), None)],
        [*map(numpy_helper.from_array, map(np.asarray, arguments[fed:]), names[fed:])],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=9, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    [output], binding = session.run(None, feeds), session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, output.dtype, output.shape, output.ctypes.data)
    return lambda: session.run_with_iobinding(binding) or output


def product(m, n, k, left, right, fixed=True):
    a, b = te.placeholder((m, k), left, "A"), te.placeholder((k, n), right, "B")
    r, wide = te.reduce_axis((0, k), "k"), "float32" if "float" in left else "int32"
    c = sums = te.compute(
        (m, n), lambda i, j: te.sum(a[i, r].astype(wide) * b[r, j].astype(wide), r), "sums"
    )
    if wide == "float32":
        c = te.compute((m, n), lambda i, j: sums[i, j].astype(left), "C")

    def peers(a, b):
        if wide == "float32":
            x, w = as_torch(a), as_torch(b)
            turned = {"PyTorch, linear": partial(functional.linear, x, w.T.contiguous())}
            return {"PyTorch": partial(torch.mm, x, w)} | (turned if fixed else {})
        found = {"ONNX Runtime": in_onnx_runtime("MatMulInteger", [a, b], 2 - fixed, wide)}
        return found | {"PyTorch": partial(torch._int_mm, *map(torch.from_numpy, (a, b)))}

    return Case([a, b, c], ("B",) * fixed, peers)


def convolution(height, width, channels, filters, taps, stride, dtype):
    whole, edge = dtype == "uint8", taps // 2
    x = te.placeholder((1, height, width, channels), dtype, "X")
    w = te.placeholder((taps, taps, channels, filters), "int8" if whole else dtype, "W")
    wide = "int32" if whole else "float32"

    def pixel(n, y, z, c):
        value = x[n, y - edge, z - edge, c].astype(wide)
        inside = te.all(y >= edge, y < height + edge, z >= edge, z < width + edge)
        value = value - ZERO if whole else value
        return te.if_then_else(inside, value, te.const(0, wide)) if edge else value

    padded = te.compute((1, height + 2 * edge, width + 2 * edge, channels), pixel, "padded")
    r, s, c = (te.reduce_axis((0, n), name) for n, name in zip((taps, taps, channels), "rsc"))
    shape = 1, (height - 1) // stride + 1, (width - 1) // stride + 1, filters

    def term(n, y, z, f):
        return padded[n, y * stride + r, z * stride + s, c] * w[r, s, c, f].astype(wide)

    sums = te.compute(shape, lambda n, y, x, f: te.sum(term(n, y, x, f), [r, s, c]), "sums")

    def result(*at):
        if not whole:
            return sums[at].astype(dtype)
        level = te.nearbyint(sums[at].astype("float32") * SCALE).astype("int32") + ZERO
        return te.min(te.max(level, 0), 255).astype(dtype)

    def peers(x, w):
        w = np.ascontiguousarray(w.transpose(3, 2, 0, 1))
        if not whole:
            image = as_torch(x).permute(0, 3, 1, 2)
            kernel = as_torch(w).contiguous(memory_format=torch.channels_last)
            call = partial(functional.conv2d, image, kernel, None, stride, edge)
            return {"PyTorch": lambda: call().permute(0, 2, 3, 1)}
        one, zero = np.float32(1), np.uint8(ZERO)
        arguments = [x, one, zero, w, np.float32(SCALE), np.int8(0), one, zero]
        sliding = {"strides": [stride] * 2, "pads": [edge] * 4, "channels_last": 1}
        onnx = in_onnx_runtime(
            "QLinearConv", arguments, 1, dtype, domain="com.microsoft", **sliding
        )
        image, scales = torch.from_numpy(x).permute(0, 3, 1, 2), torch.full([filters], SCALE)
        zeros, spacing = torch.zeros(filters, dtype=int), ([stride] * 2, [edge] * 2, [1, 1], 1)
        dnn = torch.ops.onednn
        packed = dnn.qconv_prepack(torch.from_numpy(w), scales, 1.0, ZERO, *spacing, image.shape)
        given = image, 1.0, ZERO, packed, scales, zeros, None, *spacing, 1.0, ZERO
        call = partial(dnn.qconv_pointwise, *given, None, "none", [], "")
        return {"ONNX Runtime": onnx, "PyTorch": lambda: call().permute(0, 2, 3, 1)}

    return Case([x, w, te.compute(shape, result, "Y")], ("W",), peers)


def one_token(bits, group, fixed=True, n=4096, k=4096):
    x, scales = te.placeholder((1, k), name="X"), te.placeholder((n, k // group), name="S")
    q = te.placeholder((n, k * bits // 8), "uint8" if bits == 4 else "int8", "Q")

    def weight(j, r):
        code = q[j, r] if bits == 8 else ((q[j, r // 2].astype("int32") >> r % 2 * 4) & 15) - 8
        return code.astype("float32") * scales[j, r // group]

    w, r = te.compute((n, k), weight, "W"), te.reduce_axis((0, k), "k")
    y = te.compute((1, n), lambda i, j: te.sum(x[i, r] * w[j, r], r), "Y")
    return Case([x, q, scales, y], ("Q", "S") * fixed, None)


CASES = {
    "int8 512×512×512, both inputs": partial(product, 512, 512, 512, "int8", "int8", False),
    "int8 128×3072×768": partial(product, 128, 3072, 768, "uint8", "int8"),
    "int8 197×1001×333": partial(product, 197, 1001, 333, "int8", "int8"),
    "int8 conv 56×56×64 to 64, 3×3": partial(convolution, 56, 56, 64, 64, 3, 1, "uint8"),
    "int8 conv 14×14×256 to 1024, 1×1": partial(convolution, 14, 14, 256, 1024, 1, 1, "uint8"),
    "int8 conv 59×47×35 to 90, 3×3 by 2": partial(convolution, 59, 47, 35, 90, 3, 2, "uint8"),
    "bf16 512×512×512, both inputs": partial(product, 512, 512, 512, *["bfloat16"] * 2, False),
    "bf16 128×3072×768": partial(product, 128, 3072, 768, "bfloat16", "bfloat16"),
    "bf16 197×1001×333": partial(product, 197, 1001, 333, "bfloat16", "bfloat16"),
    "bf16 conv 56×56×64 to 64, 3×3": partial(convolution, 56, 56, 64, 64, 3, 1, "bfloat16"),
    "bf16 conv 14×14×256 to 1024, 1×1": partial(convolution, 14, 14, 256, 1024, 1, 1, "bfloat16"),
    "bf16 conv 59×47×35 to 90, 3×3 by 2": partial(convolution, 59, 47, 35, 90, 3, 2, "bfloat16"),
    "token 4 bits in groups of 32": partial(one_token, 4, 32),
    "token 8 bits in groups of 128": partial(one_token, 8, 128),
    "token 4 bits in groups of 32, as inputs": partial(one_token, 4, 32, False),
    "token 8 bits in groups of 128, as inputs": partial(one_token, 8, 128, False),
}


def from_memory(case, program, arrays):
    """A share of the rate at which PyTorch sums an array. Neither can stay in a cache."""
    held = sum(array.nbytes for array in arrays.values())
    copies = [{n: x.copy() for n, x in arrays.items()} for _ in range((1 << 29) // held)]
    layers = [
        partial(
            ax.load(program, constants={n: each[n] for n in case.weights}).compile(),
            *(x for n, x in each.items() if n not in case.weights),
        )
        for each in copies
    ]
    plain = torch.ones(len(copies) * held // 4)
    times = race({"ours": lambda: [layer() for layer in layers], "sum": plain.sum}, rounds=5)
    rate = plain.nbytes / median(times["sum"]) / 1e9
    said = f"{median(times['ours']) / len(layers) * 1e6:,.0f} µs | memory, at {rate:.1f} GB/s"
    return speedup(times["ours"], times["sum"]), said


def against_peers(case, kernel, arrays):
    calls = case.peers(*arrays.values())
    ours = partial(kernel, *(x for name, x in arrays.items() if name not in case.weights))
    wanted = ours().astype(float)
    for call in calls.values():
        theirs = torch.as_tensor(call()).double().numpy()
        np.testing.assert_allclose(theirs, wanted, rtol=2**-6, atol=1)
    times = race({"ours": ours, **calls}, rounds=5)
    peer = min(calls, key=lambda name: median(times[name]))
    return speedup(times["ours"], times[peer]), f"{median(times['ours']) * 1e6:,.0f} µs | {peer}"


def main(parts, seconds, show):
    torch.set_num_threads(usable_cores())
    ratios = defaultdict(list)
    for name in (name for name in CASES if not parts or any(part in name for part in parts)):
        case = CASES[name]()
        arrays = {x.name: drawn(x) for x in case.tensors[:-1]}
        constants = {key: arrays[key] for key in case.weights}
        run = ax.tune(case.tensors, constants=constants, seconds=seconds, progress=False)
        if show:
            print(len(run.trials), "trials", run.best, sep="\n")
        if case.peers:
            ratio, said = against_peers(case, run.compile(), arrays)
        else:
            ratio, said = from_memory(case, run.path, arrays)
        ratios[name.split()[0]].append(ratio)
        print(f"| {name} | {said} | {ratio:.2f}× |", flush=True)
    for kind, each in ratios.items():
        print(f"{kind}: {geometric_mean(each):.2f}× in the geometric mean, least {min(each):.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--show", action="store_true", help="print each best program")
    main(**vars(parser.parse_args()))
