"""A task's search space. Rules, annotations and mutations are registered here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import Error
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.steps import Rfactor
from . import checks
from .ansor import annotation, gpu_annotation, gpu_checks, gpu_mutation, gpu_rules, mutation
from .ansor import rules as paper_rules
from .ansor.mutation import Mutation
from .cpu import annotation as vector_annotation
from .cpu.register_tile import RegisterTile
from .cpu.vector_reduction import VectorReduction
from .cpu.winograd import FewerProducts
from .gpu.reduction import BlockReduction, ReductionAcrossBlocks
from .gpu.thread_tile import ThreadTile
from .rule import Rule
from .sketch import Annotation, Check, Sketch
from .tree import Derivation, derive


@dataclass(frozen=True)
class Options:
    """The switches of a `Policy` that shape the space."""

    register_tile: bool = False
    vector_loops: bool = False
    limited: bool = False
    winograd: bool = False


@dataclass(frozen=True)
class Recipe:
    rules: Sequence[Rule]
    annotations: Sequence[Annotation]
    mutations: dict[Mutation, float]  # with their weights
    checks: Sequence[Check] = checks.COMMON


def cpu_recipe(options: Options) -> Recipe:
    rules = [
        paper_rules.AlwaysInline(),
        paper_rules.SimplifyConstTensor(),
        *([FewerProducts()] if options.winograd and not options.limited else []),
        *([RegisterTile()] if options.register_tile else []),
        *([VectorReduction()] if options.vector_loops else []),
        paper_rules.ReductionFactorization(),
        paper_rules.AddCacheStage(),
        paper_rules.MultiLevelTilingWithFusion(),
        paper_rules.MultiLevelTiling(),
        paper_rules.SkipStage(),
    ]
    marks = vector_annotation if options.vector_loops else annotation
    loops = [marks.parallel, marks.vectorize]
    unroll = vector_annotation.unroll if options.register_tile else marks.unroll
    annotations = [
        annotation.rewrite_layout,
        *([] if options.limited else [marks.compute_location]),
        *(reversed(loops) if options.vector_loops else loops),
        *([] if options.limited else [unroll, marks.unroll_limit]),
    ]
    mutations: dict[Mutation, float] = {
        mutation.tile_size: 0.90,
        mutation.unroll_limit: 0.04,
        mutation.compute_location: 0.05,
        mutation.parallel: 0.01,
    }
    if options.register_tile or options.vector_loops:
        mutations = {mutation.any_decision: 1.0}
    return Recipe(rules, annotations, mutations)


def gpu_recipe(options: Options) -> Recipe:
    fitted, marks = options.vector_loops, gpu_annotation
    rules = [
        gpu_rules.AddSharedCache(),
        gpu_rules.SpecialComputeLocation(),
        paper_rules.AlwaysInline(),
        paper_rules.SimplifyConstTensor(),
        *([ReductionAcrossBlocks()] if fitted else []),
        BlockReduction() if fitted else gpu_rules.CrossThreadReduction(),
        *([ThreadTile()] if options.register_tile else []),
        paper_rules.AddCacheStage(),
        paper_rules.MultiLevelTilingWithFusion(),
        paper_rules.MultiLevelTiling(),
        paper_rules.SkipStage(),
    ]
    unrolling = [annotation.unroll, marks.unroll_limit]
    annotations: list[Annotation] = [
        marks.bind_rows,
        marks.bind_tiles,
        marks.bind_elements_to_fill if fitted else marks.bind_elements,
        marks.fetch_together,
        marks.wide_fetch if fitted else marks.fetch_width,
        *([] if options.limited else unrolling),
    ]
    # In Ansor, the width of a fetch is one more tile size.
    mutations: dict[Mutation, float] = {
        mutation.tile_size: 0.75,
        gpu_mutation.fetch_width: 0.15,
        mutation.unroll_limit: 0.10,
    }
    if options.register_tile or fitted:
        mutations = {mutation.any_decision: 1.0}
    mutations = {gpu_mutation.within_limits(each): share for each, share in mutations.items()}
    return Recipe(rules, annotations, mutations, gpu_checks.CHECKS)


RECIPES = {"cpu": cpu_recipe, "gpu": gpu_recipe}


class Space:
    def __init__(
        self, graph: Graph, hardware: Hardware, options: Options, rules: Sequence[Rule] = ()
    ) -> None:
        self.graph, self.hardware = graph, hardware
        self.recipe = recipe = RECIPES[hardware.kind](options)
        for rule in rules:
            if not isinstance(rule, Rule):
                raise Error(f"rules takes instances of ax.rules.Rule; {rule!r} is not one.")
        self.leaves = derive(graph, hardware, [*rules, *recipe.rules])
        if options.limited:
            self.leaves = [_template(self.leaves)]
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


def _template(leaves: list[Derivation]) -> Derivation:
    """The one sketch that a template's author would write: fully tiled and fused, no rfactor."""

    def fit(leaf: Derivation) -> tuple[bool, int]:
        steps = leaf.draft.steps
        return not any(isinstance(step, Rfactor) for step in steps), len(steps)

    return max(reversed(leaves), key=fit)
