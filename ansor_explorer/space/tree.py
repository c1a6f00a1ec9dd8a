"""Sketch derivation: apply the rules to each stage, last to first, and keep every verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..errors import Error
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.nest import Nest
from .halting import checkpoint
from .rule import Draft, Rule, Verdict

MAX_SKETCHES = 512
"""Branches multiply from stage to stage. Past this many, the least promising are dropped."""


@dataclass(eq=False)
class Derivation:
    """A node of the sketch tree: the paper's state (S, i)."""

    draft: Draft
    cursor: int  # the stage that the rules look at; below 0, the sketch is finished
    parent: Derivation | None = None
    rule: str = ""  # the rule that made it, and its reason
    reason: str = ""
    verdicts: list[tuple[str, Verdict]] = field(default_factory=list)

    @property
    def stage(self) -> str:
        return self.draft.nest.stages[self.cursor].name if self.cursor >= 0 else ""

    def path(self) -> list[Derivation]:
        """Its ancestors from the root down, and itself."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


def derive(
    graph: Graph, hardware: Hardware, rules: Sequence[Rule], most: int = MAX_SKETCHES
) -> list[Derivation]:
    """The leaves of the sketch tree, breadth first, and at most so many of each family."""
    frontier = [Derivation(Draft(Nest.naive(graph), hardware), len(graph.nodes) - 1)]
    leaves: list[Derivation] = []
    for _ in range(8 * len(graph.nodes)):
        children = [child for node in frontier for child in _children(node, rules)]
        kept, taken = set(), Counter(leaf.draft.family for leaf in leaves)
        for child in sorted(children, key=lambda child: -child.draft.promise):
            taken[child.draft.family] += 1
            if taken[child.draft.family] <= (-(-most // 4) if child.draft.family else most):
                kept.add(child)
        leaves += [child for child in children if child in kept and child.cursor < 0]
        frontier = [child for child in children if child in kept and child.cursor >= 0]
        if not frontier:
            break
    if frontier:
        raise Error(f"the derivation does not end: rule {frontier[0].rule!r} applies for ever.")
    if not leaves:
        raise Error("the rules left no sketch: one of them stopped a stage and returned no draft.")
    return leaves


def _children(node: Derivation, rules: Sequence[Rule]) -> Iterator[Derivation]:
    checkpoint()
    draft = replace(node.draft, label="", revisit=None)
    stage = draft.nest.stages[node.cursor]
    for rule in rules:
        try:
            verdict = rule.condition(draft, stage)
            if not isinstance(verdict, Verdict):
                raise TypeError(f"condition() gave {verdict!r}, not Skip, Apply or ApplyAndStop")
            results = [] if verdict.answer == "pass" else list(rule.apply(draft, stage))
            if not all(isinstance(result, Draft) for result in results):
                raise TypeError("apply() must return a list of drafts")
        except Exception as error:  # the rule may be the user's
            raise Error(f"rule {rule.name!r} failed on stage {stage.name}: {error}") from error
        node.verdicts.append((rule.name, verdict))
        for result in results:
            cursor = result.nest.index(result.revisit) if result.revisit else node.cursor - 1
            yield Derivation(result, cursor, node, rule.name, verdict.reason)
        if verdict.answer == "stop":
            return
