"""Records the searches that the lessons replay: `python notebooks/recorded/record.py`.

The last of them is also written as the original Ansor would have logged it.
"""

import gzip
import json
import time
from pathlib import Path

import ansor_explorer as ax
from ansor_explorer.ir.nest import Nest
from ansor_explorer.ir.steps import finishing
from ansor_explorer.steps import (
    Annotate,
    CacheWrite,
    ComputeAt,
    Fuse,
    Reorder,
    Split,
    UnrollLimit,
)

HERE = Path(__file__).parent
CONVOLUTION = "conv2d:1,14,14,64,64,3,1,1"
SEARCHES = {
    "conv-ansor": (CONVOLUTION, "ansor", 320),
    "conv-random": (CONVOLUTION, "random", 320),
    "conv-default": (CONVOLUTION, "default", 96),
}
LOGGED = (256, 256, 256)
ANNOTATIONS = {"unroll": 1, "vectorize": 2, "parallel": 3}


def positional(step: object, nest: Nest) -> list:
    """A step as Ansor wrote it: stages and loops by their place at that moment."""
    stage, at = nest[step.stage], nest.index(step.stage)
    match step:
        case CacheWrite():
            return ["CHW", at, step.scope]
        case Split():  # an extent of 0 stands for one that is not recorded
            return ["SP", at, stage.position(step.loop), 0, list(step.lengths), 1]
        case Reorder():
            return ["RE", at, [stage.position(loop) for loop in step.loops]]
        case Fuse():
            return ["FU", at, [stage.position(loop) for loop in step.loops]]
        case ComputeAt():
            return ["CA", at, nest.index(step.host), nest[step.host].position(step.loop)]
        case Annotate():
            return ["AN", at, stage.position(step.loop), ANNOTATIONS[step.annotation]]
        case UnrollLimit():
            return ["PR", at, 0, f"auto_unroll_max_step${step.limit}"]
    raise ValueError(f"a product's search takes no step like {step}")


def ansor_log(run: ax.Run, started: float) -> str:
    key = json.dumps(["matmul", *LOGGED, "float32"])
    task, lines = [key, "llvm -keys=cpu", [2, 64, 64, 0, 0, 0, 0, 0], "", 0, []], []
    for trial in run.trials.query("status == 'ok'").itertuples():
        nest, steps = Nest.naive(trial.program._graph), []
        for step in trial.program.steps:
            if step.__module__ != finishing.__name__:  # Ansor had none of those
                steps.append(positional(step, nest))
                nest = step.apply(nest)
        result = [[trial.latency_s], 0, 0, round(started + trial.elapsed_s)]
        lines.append(json.dumps({"i": [task, [[], steps]], "r": result, "v": "v0.6"}))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name, (workload, policy, trials) in SEARCHES.items():
        run = ax.tune(workload, policy=policy, trials=trials, seed=0)
        (HERE / f"{name}.ansor.gz").write_bytes(gzip.compress(run.path.read_bytes(), mtime=0))
    started = time.time()
    run = ax.tune(ax.workloads.matmul(*LOGGED), policy="ansor", trials=96, seed=0)
    (HERE / "matmul-ansor-log.json").write_text(ansor_log(run, started))
