"""Tune each case from cold, then race its kernel against NumPy and ONNX Runtime.

    python benchmarks/library.py [--seconds 60] [--plot out.html] [CASE ...]

A case is a catalogue text, or one of the suites "operators" and "random:SEED". Each runs in a new
process, so the search pays for its imports. A loop of nothing but multiply-adds runs in the same
race, and gives the peak. NUMPY_KERNEL=Haswell in the environment holds NumPy to that kernel.
"""

import argparse
import time
from statistics import geometric_mean, median

from cases import OPERATORS, Case, in_a_new_process, random_cases
from racing import race, speedup

LIBRARIES = "NumPy", "ONNX Runtime"


def one_case(text: str, options: dict) -> dict:
    case = Case(text)
    run = case.tune_from_cold(**options)
    took = time.perf_counter() - case.start

    import numpy as np
    from threadpoolctl import threadpool_info

    from ansor_explorer.backend.runtime.device import open_device
    from ansor_explorer.backend.targets.target import resolve
    from ansor_explorer.measure.baselines import multiply_adds

    ours, calls, machine = case.call(run.best), case.library_calls(), resolve(options["target"])
    for call in calls.values():
        np.testing.assert_allclose(ours(), call(), atol=1e-4 * np.abs(call()).max())
    peak, peak_flops = multiply_adds(machine, open_device(machine))
    times = race({"ours": ours, **calls, "peak": peak})

    ok = run.trials.query("status == 'ok'")
    first, lag = ok["elapsed_s"].iloc[0], took - run.trials["elapsed_s"].max()
    flops = 1e9 * ok["gflops"].iloc[0] * ok["latency_s"].iloc[0]
    ratios = {name: speedup(times["ours"], times[name]) for name in calls}
    return {
        "ratios": ratios,
        "ms": 1e3 * median(times["ours"]),
        "peak": speedup(times["ours"], times["peak"]) * flops / peak_flops,
        "took": took,
        "first": first,
        "rate": ok["program"].astype(str).nunique() / (ok["elapsed_s"].iloc[-1] + lag - first),
        "kernel": next((i["architecture"] for i in threadpool_info() if "architecture" in i), "?"),
        "curve": (
            ok["elapsed_s"].tolist(),
            (min(ratios.values()) * ok["latency_s"].min() / ok["latency_s"].cummin()).tolist(),
        ),
    }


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
    print(
        "| Case | ms | Of peak | × NumPy | × ONNX Runtime | Took, s | First trial, s | Trials/s |"
    )
    print("|---" * 8 + "|")
    for case in cases:
        r = results[case] = in_a_new_process(one_case, case, options)
        shown = " | ".join(f"{r['ratios'][n]:.2f}" if n in r["ratios"] else "" for n in LIBRARIES)
        clock = f"{r['took']:.1f} | {r['first']:.1f} | {r['rate']:.1f}"
        print(f"| `{case}` | {r['ms']:.3g} | {r['peak']:.0%} | {shown} | {clock} |", flush=True)
    ratios = [min(result["ratios"].values()) for result in results.values()]
    mean, lowest = geometric_mean(ratios), min(ratios)
    print(f"\nAgainst the faster library: geometric mean {mean:.2f}, lowest {lowest:.2f}.")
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
