"""The start of a search with nothing measured, for a task that has had no trial."""

from itertools import islice
from random import Random

from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.steps import Steps
from ..journal.state import RunState, Track
from ..space.space import Space
from .loop import propose, rank
from .parts import parts_of, space_of
from .plan import Plan
from .policy import Policy
from .task import TaskSearch
from .transfer import from_nearest


def first_guesses(
    graph: Graph, hardware: Hardware, count: int, policy: Policy | str = "default"
) -> list[Steps]:
    """The programs that the policy would measure first."""
    parts = parts_of(Policy.named(policy), hardware)
    space = Space(graph, hardware, parts.recipe)
    plan = Plan(TaskSearch("", graph, 1, space, Track("", ""), Random(0)), count, parts.ranker(0))
    list(propose(plan, parts))
    rank(plan)
    return [candidate.steps for candidate in plan.picked.values()]


def refitted(
    graph: Graph, hardware: Hardware, earlier: RunState | None, policy: Policy | str = "default"
) -> list[Steps]:
    """The best program of another size, and the one that the policy would measure first."""
    space = space_of(graph, hardware, Policy.named(policy))
    taken = [each.steps for each in islice(from_nearest(space, earlier), 1)] if earlier else []
    return list(dict.fromkeys([*taken, *first_guesses(graph, hardware, 2 - len(taken), policy)]))
