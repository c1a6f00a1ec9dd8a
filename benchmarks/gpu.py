"""Tune each case for CUDA, then race its kernel against PyTorch's, which calls cuBLAS and cuDNN.

    python benchmarks/gpu.py [--seconds 30] [CASE ...]

Both sides work in float32 without tensor cores (TF32 is off), on tensors that lie on the GPU.
"Kernel" is the time on the device, as PyTorch's profiler records it. "Call" is the wall time of one
call from Python, up to a synchronisation.
"""

import argparse
from functools import partial
from statistics import geometric_mean, median

from cases import Case, in_a_new_process
from racing import race, speedup

CASES = [
    "matmul:1024,1024,1024",
    "matmul:4096,4096,4096",
    "matmul:509,1021,257",
    "batch_matmul:12,128,128,64",
    "conv2d:1,56,56,64,64,3,1,1,layout=nchw",
    "softmax:4096,1024",
]


def pytorch_call(entry):
    import torch

    if entry.name == "conv2d":
        window = {name: entry.arguments[name] for name in ("stride", "padding")}
        return partial(torch.nn.functional.conv2d, **window)
    return partial(torch.softmax, dim=-1) if entry.name == "softmax" else torch.matmul


def device_seconds(call, number: int = 20) -> float:
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as recorded:
        for _ in range(number):
            call()
    return sum(event.self_device_time_total for event in recorded.key_averages()) / number / 1e6


def one_case(text: str, options: dict) -> dict:
    case = Case(text)
    run = case.tune(target="cuda", **options)

    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    tensors = {name: torch.from_numpy(array).cuda() for name, array in case.arrays.items()}
    given = [tensor for name, tensor in tensors.items() if name not in case.constants]
    kernel, library, out = (
        run.compile(),
        pytorch_call(case.entry),
        torch.from_numpy(case.out).cuda(),
    )

    def theirs():
        result = library(*tensors.values())
        torch.cuda.synchronize()
        return result

    calls = {"ours": partial(kernel, *given, out=out), "theirs": theirs}
    expected = theirs()
    atol = 1e-4 * expected.abs().max().item()
    torch.testing.assert_close(calls["ours"](), expected, rtol=0, atol=atol)
    rounds = [[device_seconds(call) for call in calls.values()] for _ in range(5)]
    ours, peer = map(list, zip(*rounds))
    return {
        "device": torch.cuda.get_device_name(),
        "us": 1e6 * median(ours),
        "kernel": speedup(ours, peer),
        "call": speedup(*race(calls, rounds=5).values()),
        "trials": f"{(run.trials.status == 'ok').sum()} of {len(run.trials)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    options = {name: getattr(given, name) for name in ("seconds", "policy", "seed")}
    print("| Case | Kernel, µs | Kernel, × PyTorch | Call, × PyTorch | Correct trials |")
    print("|---" * 5 + "|")
    ratios = []
    for case in given.cases:
        r = in_a_new_process(one_case, case, options)
        ratios.append(r["kernel"])
        figures = f"{r['us']:.4g} | {r['kernel']:.2f} | {r['call']:.2f} | {r['trials']}"
        print(f"| `{case}` | {figures} |", flush=True)
    print(f"\nOn {r['device']}: geometric mean of the kernels {geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
