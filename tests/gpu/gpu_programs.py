"""GPU programs for the tests to run, and the machines to run them on."""

from collections import Counter
from contextlib import suppress
from functools import cache
from random import Random

from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import StepError
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy
from ansor_explorer.space.ansor.crossover import crossover
from ansor_explorer.workloads import catalogue
from ansor_explorer.workloads.tasks import define

SM_90 = {"kind": "cuda", "arch": "sm_90"}
SMALL = [f"{operator.name}:small" for operator in catalogue.operators()]


@cache
def sm_90():
    return resolve(SM_90)


def graph_of(workload):
    return define(workload)[0].graph


def space_for(workload, policy="ansor", machine=None):
    return space_of(graph_of(workload), (machine or sm_90()).hardware, Policy.named(policy))


def best_sketch(space):
    """The first of the sketches that the policy expects the most of."""
    return max(space.sketches, key=lambda sketch: sketch.promise)


def constructed(sketch, variant=0):
    rejected = Counter()
    candidate = sketch.draw(Random(0), rejected, variant)
    assert candidate, rejected
    return candidate


def reachable(space, rng):
    """A sample that has been mutated and crossed, and a constructed program."""
    (sketch,) = rng.choices(space.sketches, [3**s.promise for s in space.sketches])
    bred, mate = sketch.sample(2, rng)
    with suppress(StepError):
        for mutate in rng.choices(list(space.recipe.mutations), k=rng.choice((0, 6))):
            bred = mutate(bred, rng) or bred
        child = crossover(bred, mate, rng)
        bred = child if child and not child.rejection() else bred
    built = sketch.draw(rng, Counter(), variant=rng.randrange(8)) if sketch.promise else None
    return [bred, built] if built and built.key != bred.key else [bred]
