"""How many distinct candidates evolution handles in a second: mutate, bounds, features, predict.

    python benchmarks/evolution.py [RUN_FILE]

The model is trained on 500 real trials of a convolution under the paper's policy. They are measured
first, unless RUN_FILE holds them already. The peer, interleaved with the rounds, is the least that
ranking through TVM would cost: making each candidate's schedule.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from random import Random

import ansor_explorer as ax
from ansor_explorer.backend.schedule.loops import scheduled
from ansor_explorer.logs.source import Source
from ansor_explorer.search.evolution import Evolution
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.plan import Plan
from ansor_explorer.search.ranking import Ranker
from ansor_explorer.search.task import TaskSearch

WORKLOAD = "conv2d:1,14,14,64,64,3,1,1"
TRIALS, POPULATION, GENERATIONS, ROUNDS = 500, 2048, 4, 5


def through_tvm(candidates: list, graph, hardware) -> float:
    """Candidates a second."""
    started = time.perf_counter()
    for candidate in candidates:
        scheduled(graph, candidate.steps, hardware)
    return len(candidates) / (time.perf_counter() - started)


def main(path: Path) -> None:
    policy = ax.Policy.named("ansor")
    if (missing := TRIALS - (len(ax.load(path).trials) if path.exists() else 0)) > 0:
        ax.tune(WORKLOAD, trials=missing, policy=policy, seed=0, path=path)
    state, rng = Source(path).state, Random(0)
    trials, hardware = state.trials[:TRIALS], state.searches[0].hardware
    task = trials[0].task
    space = space_of(state.graph_of(task), hardware, policy)
    measured = [space[trial.sketch].decide(trial.decisions, rng) for trial in trials]
    ranker = Ranker(hardware, seed=0)
    for trial, example in zip(trials, ranker.examples_of(task, measured)):
        example.latency_s, ranker.examples[trial.trial] = trial.latency_s, example
    ranker.train()

    print("| round | distinct candidates | a second | through TVM, a second | ratio |")
    print("|---|---|---|---|---|")
    rates = []
    for number in range(1, ROUNDS + 1):
        population = [rng.choice(space.sketches).sample(1, rng)[0] for _ in range(POPULATION)]
        fresh = TaskSearch(task, space.graph, 1, space, state.tracks[task, "cpu"], rng)
        plan = Plan(fresh, 64, ranker, samples=population)
        started = time.perf_counter()
        Evolution(POPULATION, GENERATIONS).propose(plan)
        rates.append(len(plan.scores) / (time.perf_counter() - started))
        peer = through_tvm(population[:12], space.graph, hardware)
        print(
            f"| {number} | {len(plan.scores):,} | {rates[-1]:,.0f} | {peer:.0f} "
            f"| {rates[-1] / peer:.0f} |"
        )
    print(f"\nMedian: {statistics.median(rates):,.0f} distinct candidates a second on one core.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(folder, "conv2d.ansor"))
