"""The start of a search with nothing measured, for a task that has had no trial."""

from random import Random

from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.steps import Steps
from ..journal.state import Track
from ..space.space import Space
from .loop import propose, rank
from .parts import parts_of
from .plan import Plan
from .policy import Policy
from .task import TaskSearch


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
