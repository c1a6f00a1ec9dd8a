"""Our search after seconds, against MetaSchedule after minutes and the paper's policy.

    python benchmarks/tuners.py --keep FOLDER [--plot out.html] [CASE ...]

Every search starts cold and runs alone. Then all their kernels are raced, and the first
seed's against the libraries, whose speed is the unit. MetaSchedule counts with the fastest of its
best three. A search that the folder holds already is not repeated.
"""

import argparse
from pathlib import Path
from statistics import median

from cases import Case, in_a_new_process
from racing import race, speedup, sprint

CASES = "matmul:1024,1024,1024", "conv2d:1,56,56,64,64,3,1,1", "matmul:509,1021,257"


def search(text: str, options: dict) -> None:
    Case(text).tune_from_cold(**options)


def compare(text: str, given: argparse.Namespace) -> dict[str, tuple[list, list]]:
    """Print the case's row. Returns each search's speed over time, in units of the library's."""
    import metaschedule_peer

    folder = given.keep / text.replace(":", "-")
    if not folder.exists():
        metaschedule_peer.search(text, given.peer_seconds, folder)
    seeds = [f"seed {seed}" for seed in range(given.seeds)]
    searches = {name: {"seconds": given.seconds, "seed": n} for n, name in enumerate(seeds)}
    searches["ansor"] = {"seconds": given.ansor_seconds, "seed": 0, "policy": "ansor"}
    paths = {name: folder / f"{name.replace(' ', '-')}.ansor" for name in searches}
    for name, options in searches.items():
        if not paths[name].exists():
            in_a_new_process(search, text, options | {"path": paths[name]})

    case = Case(text)
    runs = {name: case.load(path) for name, path in paths.items()}
    libraries = case.library_calls()
    peers = {f"peer {n}": call for n, call in enumerate(metaschedule_peer.fastest(folder, 3))}
    times = sprint({name: case.call(run.best) for name, run in runs.items()} | peers)
    peer = min((times[name] for name in peers), key=median)
    anchor = race({"ours": case.call(runs[seeds[0]].best), **libraries})
    scale = min(speedup(anchor["ours"], anchor[name]) for name in libraries)
    speeds = {name: scale * speedup(times[name], times[seeds[0]]) for name in runs}
    speeds["MetaSchedule"] = scale * speedup(peer, times[seeds[0]])

    ours, curves = [speeds[name] for name in seeds], {}
    curves["MetaSchedule"] = metaschedule_peer.progress(folder)
    print(
        f"| `{text}` | {', '.join(f'{speed:.2f}' for speed in ours)} | {speeds['ansor']:.2f} | "
        f"{speeds['MetaSchedule']:.2f} ({len(curves['MetaSchedule'][0])} trials) | "
        f"{median(speedup(times[name], peer) for name in seeds[:3]):.2f} | "
        f"{1 - min(ours) / max(ours):.0%} |",
        flush=True,
    )
    for name, run in runs.items():
        ok = run.trials.query("status == 'ok'")
        curves[name] = ok["elapsed_s"].tolist(), ok["latency_s"].cummin().tolist()
    return {
        name: (at, [speeds[name] * best[-1] / each for each in best])
        for name, (at, best) in curves.items()
    }


def plot(curves: dict[str, dict], path: str) -> None:
    from plotly.subplots import make_subplots

    figure = make_subplots(cols=len(curves), subplot_titles=[*curves], shared_yaxes=True)
    for column, lines in enumerate(curves.values(), 1):
        for name, (x, y) in lines.items():
            colour = {"MetaSchedule": "#d55e00", "ansor": "#009e73"}.get(name, "#0072b2")
            style = {"line": {"shape": "hv", "color": colour}, "showlegend": column == 1}
            figure.add_scatter(x=x, y=y, name=name, mode="lines", row=1, col=column, **style)
    figure.update_xaxes(type="log", title="search time, s")
    figure.update_yaxes(title="speed, × the faster library", col=1).write_html(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", required=True)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ansor-seconds", type=float, default=20)
    parser.add_argument("--peer-seconds", type=float, default=600)
    parser.add_argument("--plot", help="an HTML file for speed against search time")
    given = parser.parse_args()
    print(
        f'| Case | Ours, {given.seconds:g} s, each seed | `"ansor"`, {given.ansor_seconds:g} s | '
        f"MetaSchedule, {given.peer_seconds:g} s | Ours × MetaSchedule | Slowest seed lags |"
    )
    print("|---" * 6 + "|")
    curves = {case: in_a_new_process(compare, case, given) for case in given.cases}
    if given.plot:
        plot(curves, given.plot)
