"""Time programs of random definitions, as examples for `train.py`.

    python benchmarks/pretraining/collect.py FOLDER [--first 0] [--seconds 900]

Each definition gets a file, named by its seed. Its programs are the constructed ones, random ones,
and the neighbours of the fastest so far, since those are what a search has to tell apart.
"""

import argparse
import pickle
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path
from random import Random

from definitions import definition

from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.measure.local import LocalMeasurer
from ansor_explorer.search.descent import neighbours
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy

CONSTRUCTED, SAMPLED, NEIGHBOURS = 10, 8, 14


def examples(seed: int) -> dict:
    task, machine, rng = definition(seed), resolve(), Random(seed)
    sketches, seen, timed = space_of(task.graph, machine.hardware, Policy()).sketches, set(), {}
    weights = [4**sketch.promise for sketch in sketches]

    def measure(origin, candidates, most):
        new = []
        for each in candidates:
            if each and not each.rejection() and (identity := each.identity()) not in seen:
                seen.add(identity)
                each.origin = origin
                new.append(each)
            if len(new) == most:
                break
        best_s = min(timed.values(), default=None)
        for each, outcome in zip(
            new, measurer.measure(task.name, [c.steps for c in new], best_s, bool, True)
        ):
            if outcome.steady_s and not outcome.disturbed:
                timed[each] = outcome.steady_s
            elif outcome.status not in ("ok", "run_timeout", "build_timeout"):
                print(seed, outcome.status, outcome.error[:200])

    with closing(LocalMeasurer([task], machine)) as measurer:
        measurer.expect(task.name)
        first = max(sketches, key=lambda sketch: (bool(sketch.family), sketch.promise))
        drawn = [(first, 0), *((s, rng.randrange(4)) for s in rng.choices(sketches, weights, k=20))]
        measure("constructed", (s.draw(rng, Counter(), n) for s, n in drawn), CONSTRUCTED)
        drawn = rng.choices(sketches, weights, k=20)
        measure("sampled", (sketch.draw(rng, Counter()) for sketch in drawn), SAMPLED)
        near = [c for start in sorted(timed, key=timed.get)[:2] for c in neighbours(start, rng)]
        measure("descent", rng.sample(near, len(near)), NEIGHBOURS)
    programs = [(each.steps, each.origin, seconds) for each, seconds in timed.items()]
    return {"graph": task.graph, "hardware": machine.hardware, "programs": programs}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=900)
    given, start = parser.parse_args(), time.monotonic()
    given.folder.mkdir(exist_ok=True)
    for seed in count(given.first):
        if not (path := given.folder / f"{seed}.pickle").exists():
            path.write_bytes(pickle.dumps(examples(seed)))
        if time.monotonic() - start > given.seconds:
            break
