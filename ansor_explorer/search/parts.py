"""A policy as a value: its rules, annotations, mutations, proposers, ranker and task scheduler.

This is the only file that reads a `Policy`'s switches. A new part is registered here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf

from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..model import fused_tiles, microkernels
from ..space.ansor import annotation, gpu_annotation, gpu_checks, gpu_rules, mutation, rules
from ..space.ansor.mutation import Mutation
from ..space.cpu import annotation as cpu
from ..space.cpu import finishing
from ..space.cpu.broadcasts import Broadcasts
from ..space.cpu.fusion import FuseInTiles, InTile
from ..space.cpu.inlining import Dissolve
from ..space.cpu.register_tile import RegisterTile
from ..space.cpu.transposing import transposing
from ..space.cpu.vector_reduction import VectorReduction
from ..space.cpu.winograd import FewerProducts
from ..space.gpu import annotation as gpu
from ..space.gpu.reduction import BlockReduction, ReductionAcrossBlocks
from ..space.gpu.thread_tile import ThreadTile
from ..space.gpu.warp_tile import WarpTile
from ..space.mutations import any_decision, within_limits
from ..space.narrow_types import MatrixInstruction, OffsetSums, QuantisedWeights
from ..space.recurrence import TimeLoop, sparing
from ..space.rule import Rule
from ..space.sketch import Annotation
from ..space.space import Recipe, Space, one_template
from .budget import Budget
from .construction import Construction
from .descent import Descent
from .dispatching import Dispatching, Specialists
from .evolution import Evolution
from .extensions import UserMutation, UserProposer
from .guided import GuidedRanker
from .plan import Proposer
from .policy import Policy
from .ranking import WARM_UP, Ranker
from .sampling import Sampling
from .scheduler import RoundRobin, Scheduler
from .task import Task
from .transfer import Borrowing, WarmStart

USER_MUTATION_WEIGHT = 0.25
"""Beside the policy's own mutations, which together weigh 1."""

ROUND = 64
TRIALS_A_SECOND = 5
"""About, in the paper's space."""

FEW_SKETCHES = 32
"""A graph of many stages has fused sketches, and hundreds of others would each get one trial."""


@dataclass(frozen=True)
class Parts:
    recipe: Recipe
    openers: Sequence[Proposer]  # they go first, in this order, and may fill a whole round
    proposers: Sequence[Proposer]  # they share the rest
    ranker: Callable[[int], Ranker]  # from a seed
    scheduler: Callable[[Sequence[Task]], Scheduler]
    round_size: int
    first_rounds_size: float  # of all tasks together
    hurries: bool  # whether planning is held to a share of the time that measuring takes
    stops_early: bool
    remark: str  # how the budget has changed these


def parts_of(policy: Policy, hardware: Hardware, budget: Budget | None = None) -> Parts:
    small = policy.small_rounds
    recipe = (_cpu_recipe if hardware.kind == "cpu" else _gpu_recipe)(policy)
    size = 12 if small else _papers_round(budget)
    population, warm_up = 2048 * size // ROUND, WARM_UP * size // ROUND
    evolution = Evolution(192, 2, pressure=4, random_share=0.09) if small else Evolution(population)
    ranker: Callable[..., Ranker] = partial(Ranker, warm_up=WARM_UP if small else warm_up)
    if policy.guided_start:
        ranker = partial(GuidedRanker, pretrained=policy.pretrained)
    remark = ""
    if size < ROUND and not small and policy.model:
        remark = f"The budget is short, so a round has {size} trials, not the paper's {ROUND}"
        waits = f", and the model takes over after {2 * size}, not {2 * ROUND}."
        remark += "." if policy.guided_start else waits
    if not policy.evolution:
        evolution = replace(evolution, generations=0)
    if not policy.crossover:
        evolution = replace(evolution, crossover_probability=0)
    return Parts(
        recipe=replace(recipe, keep=one_template) if policy.limited_space else recipe,
        openers=[
            WarmStart(),
            Dispatching(),
            *[Specialists()] * policy.constructed,
            *[Borrowing()] * policy.borrowing,
            *[Construction(repairs=policy.guided_start and policy.descent)] * policy.constructed,
        ],
        proposers=[
            Sampling(32 if small else population, policy.arms),
            evolution,
            *[Descent()] * policy.descent,
            *map(UserProposer, policy.proposers),
        ],
        ranker=partial(ranker, hardware, learns=policy.model, growth=1.08 if small else 1),
        scheduler=partial(
            RoundRobin if policy.strategy == "round_robin" else Scheduler,
            objective=policy.objective,
        ),
        round_size=size,
        first_rounds_size=12 if policy.constructed else inf,  # every task soon has a program
        hurries=small,
        stops_early=policy.stop_early and budget is not None and budget.trials is None,
        remark=remark,
    )


def _papers_round(budget: Budget | None) -> int:
    """Two rounds go to random programs, so a budget for less than six gets smaller ones."""
    seconds, trials = (budget.seconds or inf, budget.trials or inf) if budget else (inf, inf)
    expected = min(TRIALS_A_SECOND * seconds, trials if trials <= 2 * ROUND else inf)
    return int(min(max(expected / 6, ROUND / 4), ROUND))


def space_of(graph: Graph, hardware: Hardware, policy: Policy, rules: Sequence[Rule] = ()) -> Space:
    return Space(graph, hardware, parts_of(policy, hardware).recipe, rules)


def _cpu_recipe(policy: Policy) -> Recipe:
    free, marks = not policy.limited_space, cpu if policy.vector_loops else annotation
    fuses = policy.fusion and free
    narrow = policy.instructions and free
    derivation = [
        *[MatrixInstruction(), QuantisedWeights()] * narrow,
        *[Dissolve(), InTile(microkernels), FuseInTiles(fused_tiles.best_tiles)] * fuses,
        *[OffsetSums()] * narrow,
        TimeLoop(),
        *rules.SIMPLIFYING,
        *[Broadcasts()] * policy.vector_loops,
        *[FewerProducts()] * (policy.winograd and free),
        *[RegisterTile(ranking=microkernels)] * policy.register_tile,
        *[VectorReduction()] * policy.vector_loops,
        rules.ReductionFactorization(),
        *rules.TILING,
    ]
    loops = [marks.parallel, marks.vectorize]
    annotations: list[Annotation] = [
        annotation.rewrite_layout,
        *[marks.compute_location] * free,
        *[transposing] * fuses,
        *(reversed(loops) if policy.vector_loops else loops),
        *[cpu.unroll if policy.register_tile else marks.unroll, marks.unroll_limit] * free,
        *finishing.ANNOTATIONS,
        *[finishing.stream, finishing.interleave] * fuses,
    ]
    annotations = sparing(annotations, but=finishing.ALWAYS)
    recipe = Recipe(derivation, annotations, _mutations(policy, mutation.ON_CPU))
    return replace(recipe, most_sketches=FEW_SKETCHES) if fuses else recipe


def _gpu_recipe(policy: Policy) -> Recipe:
    fitted, marks = policy.vector_loops, gpu_annotation
    derivation = [
        *[MatrixInstruction(), WarpTile()] * (policy.instructions and not policy.limited_space),
        TimeLoop(),
        gpu_rules.AddSharedCache(),
        gpu_rules.SpecialComputeLocation(),
        *rules.SIMPLIFYING,
        *[ReductionAcrossBlocks()] * fitted,
        BlockReduction() if fitted else gpu_rules.CrossThreadReduction(),
        *[ThreadTile()] * policy.register_tile,
        *rules.TILING,
    ]
    fetch_width = gpu.fetch_width if policy.constructed else marks.fetch_width
    unroll_limit = gpu.unroll_limit if policy.constructed else annotation.unroll_limit
    annotations: list[Annotation] = [
        marks.bind_rows,
        marks.bind_tiles,
        gpu.bind_elements_to_fill if fitted else marks.bind_elements,
        marks.fetch_together,
        gpu.wide_fetch if fitted else fetch_width,
        *[annotation.unroll, unroll_limit] * (not policy.limited_space),
    ]
    mutations = {within_limits(each): w for each, w in _mutations(policy, mutation.ON_GPU).items()}
    return Recipe(derivation, sparing(annotations), mutations, gpu_checks.CHECKS)


def _mutations(policy: Policy, papers: dict[Mutation, float]) -> dict[Mutation, float]:
    """Our rules and annotations have decisions that the paper's mutations would never touch."""
    ours = policy.register_tile or policy.vector_loops or policy.fusion
    own = {any_decision: 1.0} if ours else papers
    return {**own, **{UserMutation(each): USER_MUTATION_WEIGHT for each in policy.mutations}}
