"""How long a run file takes to open, and how much memory, as it grows.

    python benchmarks/loading.py

A short real search is repeated to each size. Each file is opened in a fresh process, alternating
with the peer: the standard library's `json.loads` on every line, which checks and keeps nothing.
Times are CPU seconds.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import psutil
from msgspec.structs import replace

import ansor_explorer as ax
from ansor_explorer.journal.events import RoundPlanned, TrialMeasured, TrialsRetimed
from ansor_explorer.journal.file import encode
from ansor_explorer.logs.source import Source

SEARCH = Path(__file__).parents[1] / "tests" / "fixtures" / "version1.ansor"
SIZES = 10_000, 50_000, 100_000
REPEATS = 3


def write_long_run(events: list, trials: int, path: Path) -> None:
    """The search's own rounds and trials, over and over, with its other events once."""
    repeated = [event for event in events if isinstance(event, RoundPlanned | TrialMeasured)]
    once = [e for e in events if not isinstance(e, RoundPlanned | TrialMeasured | TrialsRetimed)]
    with path.open("wb") as file:
        file.writelines(map(encode, once))
        number = 0
        for event in islice(cycle(repeated), 2 * trials):
            if isinstance(event, TrialMeasured):
                event, number = replace(event, trial=number), number + 1
            file.write(encode(event))
            if number == trials:
                break


def open_once(how: str, path: str) -> None:
    import pandas  # noqa: F401  (imports are not what is being timed)

    load, memory = ax.load, psutil.Process().memory_info
    before, started = memory().rss, time.thread_time()
    if how == "json":
        with open(path, "rb") as file:
            kept = [len(json.loads(line)) for line in file]
    else:
        kept = load(path).trials
    print(time.thread_time() - started, (memory().rss - before) / 2**20, len(kept))


def main() -> None:
    events = Source(SEARCH).state.events
    print("| trials | file, MiB | ax.load(...).trials, s | memory, MiB | json.loads, s | ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            write_long_run(events, size, path := Path(folder, "long.ansor"))
            results: dict[str, list] = {"ours": [], "json": []}
            for how in [*results] * REPEATS:
                output = subprocess.check_output([sys.executable, __file__, how, path])
                results[how].append([float(word) for word in output.split()])
            ours, peer = ([*map(statistics.median, zip(*each))] for each in results.values())
            assert ours[2] == size
            print(
                f"| {size:,} | {path.stat().st_size / 2**20:.0f} | {ours[0]:.2f} | {ours[1]:.0f} "
                f"| {peer[0]:.2f} | {ours[0] / peer[0]:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    open_once(*sys.argv[1:]) if len(sys.argv) > 1 else main()
