"""A run whose programs are real and whose timings are made up, so that answers can be foretold."""

from random import Random

from journal.made_up_runs import product

from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.journal import events as ev
from ansor_explorer.journal.file import HEADER, encode
from ansor_explorer.search.history import tree_nodes
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy, stored

MARKUP = '<img src=x onerror="document.title=1"></script>'
TASK = f"mm {MARKUP}"
LATENCIES = (0.008, 0.004, None, 0.006, 0.002, None, 0.003, 0.005)
HARDWARE = Hardware("cpu", 2, l1_bytes=16 << 10, l2_bytes=64 << 10)
WHERE = {"task": TASK, "target": "cpu"}


def space():
    return space_of(product(64), HARDWARE, Policy.named("ansor"))


def events():
    """Trials 0 to 5 are of S1, and the rest of S2. Trial 4 is the best; it descends from trial 1.

    The predictions have every pair in order but two: trial 7 is ranked above trials 1 and 6.
    """
    sketches = space().sketches
    first = sketches[0].sample(1, Random(0))[0].decisions
    first |= {"C.i": (4, 1, 4, 4), "C.j": (2, 2, 2, 8), "C.k": (8, 8)}
    tiles_of_k = [(64, 1), (8, 8), (32, 2), (16, 4), (2, 32), (1, 64)]
    candidates = [sketches[0].candidate(first | {"C.k": tiles}) for tiles in tiles_of_k]
    candidates += sketches[1].sample(2, Random(0))
    predictions = (0.1, 0.6, 0.5, 0.2, 0.9, 0.5, 0.65, 0.7)
    started = ev.SearchStarted(
        target="cpu",
        target_config={"kind": "llvm"},
        hardware=HARDWARE,
        policy=stored(Policy.named("ansor")),
        seed=0,
        trials=8,
        seconds=None,
        unix_time=0.0,
        elapsed_s=0.0,
    )
    yield from (HEADER, started, ev.TaskDefined(task=TASK, graph=product(64)))
    yield ev.SketchesDerived(**WHERE, nodes=tree_nodes(space()))
    yield ev.RooflineMeasured(target="cpu", peak_gflops=1.0, bandwidth_gbs=0.5)
    yield ev.BaselineMeasured(**WHERE, kind="library", name="NumPy", latency_s=0.003)
    yield ev.RoundPlanned(
        **WHERE,
        round=0,
        elapsed_s=0.5,
        ranker="model",
        sampled=50,
        rejected={MARKUP: 7},
        ranked=400,
        generations=((0.1, 0.2, 0.5), (0.2, 0.4, 0.9)),
        waiting=(),
    )
    for number, (candidate, latency) in enumerate(zip(candidates, LATENCIES)):
        descends = number == 4
        between = ev.Ancestor(origin="mutated", predicted=0.7, changes={"C.k": (4, 16)})
        yield ev.TrialMeasured(
            **WHERE,
            trial=number,
            round=0,
            sketch=candidate.sketch.name,
            origin="mutated" if descends else "sampled",
            parents=(1,) if descends else (),
            ancestors=(between,) if descends else (),
            steps=ev.encode_steps(candidate.steps),
            decisions=candidate.decisions,
            predicted=predictions[number],
            contributions={"vector use": predictions[number] + 0.25, "cache misses": -0.25},
            status="ok" if latency else "build_error",
            error="" if latency else f"{MARKUP} at line {number}\n" + "detail " * 500 + "the end",
            latency_s=latency,
            output_error=latency and 0.0,
            elapsed_s=number + 1.0,
        )
        if number in (1, 4):
            latencies = {0: 0.008, number: latency}
            yield ev.TrialsRetimed(**WHERE, latencies_s=latencies, elapsed_s=number + 1.0)
    yield ev.StateChanged(state="finished", elapsed_s=10.0)


def write(path):
    path.write_bytes(b"".join(map(encode, events())))
    return path
