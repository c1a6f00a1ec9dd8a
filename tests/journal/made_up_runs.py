"""Small runs written by hand, so that the journal's tests need no search."""

from pathlib import Path

from ansor_explorer.ir.expr import Const, Op, Read, Var
from ansor_explorer.ir.graph import Axis, Graph, Node, Reducer
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.steps import Annotate, Split
from ansor_explorer.journal import events as ev
from ansor_explorer.journal.file import HEADER, encode

F = "float32"
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version1.ansor"  # from a real search


def product(n=8):
    i, j, k = (Axis(name, n) for name in "ijk")
    a, b = Read("A", (Var("i"), Var("k")), F), Read("B", (Var("k"), Var("j")), F)
    add = Reducer(Op("+", (Var("acc", F), Var("value", F)), F), Const(0.0, F))
    c = Node("C", F, (i, j), Op("*", (a, b), F), (k,), add)
    return Graph((Node("A", F, (i, k)), Node("B", F, (k, j)), c), ("A", "B", "C"))


def started(target="cpu", elapsed_s=0.0):
    return ev.SearchStarted(
        target=target,
        target_config={"kind": "llvm"},
        hardware=Hardware("cpu", 2),
        policy={},
        seed=0,
        trials=3,
        seconds=None,
        unix_time=0.0,
        elapsed_s=elapsed_s,
    )


def trial(number, latency_s, steps=None, **changes):
    steps = steps or (Split("C", "j", (4,)), Annotate("C", "i", "parallel"))
    fields = {
        "trial": number,
        "task": "mm",
        "target": "cpu",
        "round": 0,
        "sketch": "S1",
        "origin": "sampled",
        "steps": ev.encode_steps(steps),
        "status": "ok" if latency_s else "crash",
        "elapsed_s": number + 1.0,
        "latency_s": latency_s,
    }
    return ev.TrialMeasured(**fields | changes)


def opening(graph=None):
    return [HEADER, started(), ev.TaskDefined(task="mm", graph=graph or product())]


def three_trials():
    """Trial 1 is the best, at 2.5 ms. Trial 2 failed."""
    return [
        *opening(),
        trial(0, 0.004),
        trial(1, 0.002, parents=(0,)),
        ev.TrialsRetimed(task="mm", target="cpu", latencies_s={0: 0.004, 1: 0.0025}, elapsed_s=2),
        trial(2, None, error="Segmentation fault"),
        ev.StateChanged(state="finished", elapsed_s=3.0),
    ]


def as_bytes(events):
    return b"".join(map(encode, events))
