"""A task's search space: the sketches that a recipe derives from its graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..errors import Error
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.steps import Rfactor
from . import checks
from .ansor.mutation import Mutation
from .rule import Rule
from .sketch import Annotation, Check, Sketch
from .tree import MAX_SKETCHES, Derivation, derive

USUAL_STAGES, MANY_STAGES = 16, 48
"""Past the second, stages are not moved into one another: weighing each move takes too long."""


@dataclass(frozen=True)
class Recipe:
    """The part of a policy that shapes the space."""

    rules: Sequence[Rule]
    annotations: Sequence[Annotation]
    mutations: dict[Mutation, float]  # with their weights
    checks: Sequence[Check] = checks.COMMON
    keep: Callable[[list[Derivation]], list[Derivation]] = list  # which leaves become sketches
    most_sketches: int = MAX_SKETCHES


def effort(graph: Graph) -> float:
    """A program costs more to draw the more stages it has, so fewer are drawn."""
    return min(1.0, USUAL_STAGES / stage_count(graph))


@lru_cache(maxsize=64)
def stage_count(graph: Graph) -> int:
    return sum(not node.is_input for node in graph.nodes)


class Space:
    def __init__(
        self, graph: Graph, hardware: Hardware, recipe: Recipe, rules: Sequence[Rule] = ()
    ) -> None:
        self.graph, self.hardware, self.recipe = graph, hardware, recipe
        self.effort = effort(graph)
        most = max(1, int(recipe.most_sketches * self.effort**2))
        derives = any(type(rule).condition is not Rule.condition for rule in rules)
        ours = [rule for rule in recipe.rules if not (derives and rule.begins_family)]
        leaves = derive(graph, hardware, [*rules, *ours], most)
        self.leaves = recipe.keep(leaves)
        self.checks = [*recipe.checks, *map(checks.of_rule, rules)]
        self.sketches = [
            Sketch(f"S{number}", leaf.draft, recipe.annotations, self.checks)
            for number, leaf in enumerate(self.leaves, 1)
        ]

    def __getitem__(self, name: str) -> Sketch:
        for sketch in self.sketches:
            if sketch.name == name:
                return sketch
        raise Error(f"there is no sketch {name}; they are S1 to S{len(self.sketches)}.")


def one_template(leaves: list[Derivation]) -> list[Derivation]:
    """The one sketch that a template's author would write: fully tiled and fused, no rfactor."""

    def fit(leaf: Derivation) -> tuple[bool, int]:
        steps = leaf.draft.steps
        return not any(isinstance(step, Rfactor) for step in steps), len(steps)

    return [max(reversed(leaves), key=fit)]
