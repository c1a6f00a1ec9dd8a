"""Tune each case from cold, then race its kernel against NumPy and ONNX Runtime.

    python benchmarks/library.py [--seconds 60] [--plot out.html] [CASE ...]

A case is a catalogue text, or one of the suites "operators" and "random:SEED". Each runs in a new
process, so the search pays for its imports. A loop of nothing but multiply-adds runs in the same
race, and gives the peak. NUMPY_KERNEL=Haswell in the environment holds NumPy to that kernel.

The means are given for groups of cases that compare like with like, and both with and without the
time that ONNX Runtime spends on changing layouts.
"""

import argparse
import time
from statistics import geometric_mean, median

from cases import OPERATORS, Case, in_a_new_process, random_cases
from racing import race, speedup

ONNX, BARE = "ONNX Runtime", "ONNX Runtime without layout changes"
PRODUCTS = "matmul:", "dense:", "batch_matmul:"
GROUPS = {
    "All": lambda case, result: True,
    "Plain products": lambda case, result: case.startswith(PRODUCTS),
    "As many multiplications as the library": lambda case, result: not result["winograd"],
    "Fewer multiplications, by Winograd": lambda case, result: result["winograd"],
}


def one_case(text: str, options: dict) -> dict:
    case = Case(text)
    run = case.tune_from_cold(**options)
    took = time.perf_counter() - case.start

    import numpy as np
    from layouts import layout_share
    from threadpoolctl import threadpool_info

    from ansor_explorer.backend.runtime.opening import open_device
    from ansor_explorer.backend.targets.target import resolve
    from ansor_explorer.measure.baselines import multiply_adds
    from ansor_explorer.steps import Winograd

    ours, calls, machine = case.call(run.best), case.library_calls(), resolve(options["target"])
    for call in calls.values():
        np.testing.assert_allclose(ours(), call(), atol=1e-4 * np.abs(call()).max())
    peak, peak_flops = multiply_adds(machine, open_device(machine))
    times = race({"ours": ours, **calls, "peak": peak})

    ok = run.trials.query("status == 'ok'")
    first, lag = ok["elapsed_s"].iloc[0], took - run.trials["elapsed_s"].max()
    flops = 1e9 * ok["gflops"].iloc[0] * ok["latency_s"].iloc[0]
    ratios = {name: speedup(times["ours"], times[name]) for name in calls}
    if ONNX in ratios:
        ratios[BARE] = ratios[ONNX] * (1 - layout_share(case))
    return {
        "ratios": ratios,
        "winograd": any(isinstance(step, Winograd) for step in run.best.steps),
        "ms": 1e3 * median(times["ours"]),
        "peak": speedup(times["ours"], times["peak"]) * flops / peak_flops,
        "took": took,
        "first": first,
        "rate": ok["program"].astype(str).nunique() / (ok["elapsed_s"].iloc[-1] + lag - first),
        "kernel": next((i["architecture"] for i in threadpool_info() if "architecture" in i), "?"),
        "curve": (
            ok["elapsed_s"].tolist(),
            (against_faster(ratios) * ok["latency_s"].min() / ok["latency_s"].cummin()).tolist(),
        ),
    }


def against_faster(ratios: dict, onnx: str = ONNX) -> float:
    return min(ratios[name] for name in ("NumPy", onnx) if name in ratios)


def means(results: dict) -> list[str]:
    """A table of each group's speed against the faster library."""
    lines = ["| Cases | Count | Geometric mean | Lowest | Mean without layout changes | Lowest |"]
    lines.append("|---" * 6 + "|")
    for name, belongs in GROUPS.items():
        if group := [each["ratios"] for case, each in results.items() if belongs(case, each)]:
            speeds = ([against_faster(ratios, onnx) for ratios in group] for onnx in (ONNX, BARE))
            figures = " | ".join(f"{geometric_mean(s):.2f} | {min(s):.2f}" for s in speeds)
            lines.append(f"| {name} | {len(group)} | {figures} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["operators"])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", help="an HTML file for speed against search time")
    given = parser.parse_args()
    cases = []
    for case in given.cases:
        if case.startswith("random:"):
            cases += random_cases(int(case.removeprefix("random:")))
        else:
            cases += OPERATORS if case == "operators" else [case]

    options = {name: getattr(given, name) for name in ("seconds", "policy", "target", "seed")}
    results = {}
    print("| Case | ms | Of peak | × NumPy | × ONNX Runtime | Without layout changes ", end="")
    print("| Winograd | Took, s | First trial, s | Trials/s |\n" + "|---" * 10 + "|")
    for case in cases:
        r = results[case] = in_a_new_process(one_case, case, options)
        shown = [f"{r['ratios'][n]:.2f}" if n in r["ratios"] else "" for n in ("NumPy", ONNX, BARE)]
        shown += ["yes" * r["winograd"], *(f"{r[name]:.1f}" for name in ("took", "first", "rate"))]
        print(f"| `{case}` | {r['ms']:.3g} | {r['peak']:.0%} | {' | '.join(shown)} |", flush=True)
    print("\nAgainst the faster library:\n", *means(results), "", sep="\n")
    print(f"NumPy ran its {r['kernel']} kernel.")

    if given.plot:
        import plotly.graph_objects as go

        lines = [
            go.Scatter(x=r["curve"][0], y=r["curve"][1], name=c, line_shape="hv")
            for c, r in results.items()
        ]
        axes = {"xaxis_title": "search time, s", "yaxis_title": "speed, × the faster library"}
        go.Figure(lines, axes).write_html(given.plot)


if __name__ == "__main__":
    main()
