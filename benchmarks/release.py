"""Race this checkout's first constructed programs against another checkout's, such as a release.

    python benchmarks/release.py OTHER_CHECKOUT [CASE ...]

Each side exports its first trial as a library. The other's run file is also compiled here, and our
program is also built by its own Python script. Speeds are multiples of the other's; "build" is the
mean time that one of a search's first trials took to build.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

from cases import OPERATORS, Case
from racing import speedup, sprint

from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets.target import resolve

HERE = Path(__file__).resolve().parents[1]
SEARCH = """
import sys
from cases import Case

folder, trials, *texts = sys.argv[1:]
for number, text in enumerate(texts):
    run = Case(text).tune(trials=int(trials), seed=0, path=f"{folder}/{number}.ansor")
    run.program(0).export(f"{folder}/{number}.so")
"""


def search(checkout: Path, folder: Path, trials: int, texts: list[str]) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        paths = os.pathsep.join(map(str, (checkout, checkout / "benchmarks")))
        command = [sys.executable, "-P", "-c", SEARCH, folder, str(trials), *texts]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True)


def build_ms(run_file: Path) -> float:
    events = map(json.loads, run_file.read_text().splitlines())
    return 1e3 * fmean(event["build_s"] for event in events if "build_s" in event)


def speeds(text: str, theirs: Path, ours: Path) -> list[float]:
    import tvm

    case, pasted = Case(text), {}
    case.load(theirs.with_suffix(".ansor")).program(0).export(again := ours.with_suffix(".old.so"))
    exec(case.load(ours.with_suffix(".ansor")).program(0).source("python"), pasted)
    given = [array for name, array in case.arrays.items() if name not in case.constants]
    calls = {
        path: partial(tvm.runtime.load_module(str(path))["main"], *given, case.out)
        for path in (theirs.with_suffix(".so"), ours.with_suffix(".so"), again)
    }
    calls[ours] = partial(pasted["build"]()["main"], *case.arrays.values(), case.out)
    with open_device(resolve()).steadied():
        other, *times = sprint(calls).values()
    return [speedup(each, other) for each in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path)
    parser.add_argument("cases", nargs="*", default=OPERATORS)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="a folder in which searches are kept and found")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        theirs, ours = ((given.keep or Path(temporary)) / side for side in ("theirs", "ours"))
        search(given.other.resolve(), theirs, given.trials, given.cases)
        search(HERE, ours, given.trials, given.cases)
        print("| Case | Ours | Their run file | Our script | Their build, ms | Our build, ms |")
        print("|---" * 6 + "|")
        rows = []
        for number, text in enumerate(given.cases):
            stems = theirs / str(number), ours / str(number)
            rows.append(
                [*speeds(text, *stems), *(build_ms(s.with_suffix(".ansor")) for s in stems)]
            )
            print(row(f"`{text}`", rows[-1]), flush=True)
        print(row("Geometric mean", [*map(geometric_mean, zip(*rows))]))


def row(name: str, figures: list[float]) -> str:
    cells = [*(f"{x:.2f}" for x in figures[:3]), *(f"{x:.0f}" for x in figures[3:])]
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
