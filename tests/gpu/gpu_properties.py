"""What holds for every program of a random graph, on any GPU."""

from random import Random

from checking import check
from gpu_programs import reachable
from random_graphs import assert_shows_what_is_built, random_graph

from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy


def check_random_graph(seed, machine):
    graph, rng = random_graph(seed), Random(seed)
    for policy in ("ansor", "default"):
        for program in reachable(space_of(graph, machine.hardware, Policy.named(policy)), rng):
            assert_shows_what_is_built(graph, program.steps, machine.hardware)
            outcome = check(graph, program.steps, machine)
            assert outcome.status == "ok", f"{outcome.error}\n{program}"
