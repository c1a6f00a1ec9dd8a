"""How to search: one switch for each part of the paper, and for each of our additions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from ..errors import Error
from .scheduler import NetworkObjective, Objective


@dataclass(frozen=True, kw_only=True)
class Policy:
    """`Policy()` is the default policy. `Policy.named("ansor", model=False)` is an ablation."""

    # The paper's parts
    evolution: bool = True
    """Breed candidates. Without it, the model only ranks random samples."""
    crossover: bool = True
    model: bool = True
    """Learn a cost model. Without it, and without `guided_start`, scores are random."""
    limited_space: bool = False
    """One sketch with fixed compute locations and no unrolling, as a template has."""

    # Our additions
    register_tile: bool = True
    """The rule that accumulates a tile in registers, from packed and padded operands."""
    vector_loops: bool = True
    """Vector reductions, row-wise fusion, and annotations fitted to the hardware."""
    fusion: bool = True
    """Groups of stages in one loop over tiles, transposes in registers, and streaming stores."""
    winograd: bool = True
    """The rule that gives a 3×3 convolution with constant weights fewer multiplications."""
    instructions: bool = True
    """The rules for narrow types: matrix instructions, and weights unpacked in registers."""
    constructed: bool = True
    """Begin with candidates worked out from the vector width, the caches and the cores."""
    guided_start: bool = True
    """Rank by an analytic estimate, which the model learns to correct."""
    pretrained: bool = True
    """With `guided_start` on a CPU, that model begins with what it has learned on other kernels."""
    descent: bool = True
    """Also try the neighbours of the best few programs, one decision at a time."""
    small_rounds: bool = True
    """Rounds of 12 trials from a population of 192, not 64 from 2,048."""
    arms: bool = True
    """Sample from the sketches whose programs have done well, not from all alike."""
    stop_early: bool = True
    """With a budget of time alone, end when nothing more is to be gained, and say why."""

    # Several tasks
    borrowing: bool = False
    """Begin each round with the best programs of similar tasks, refitted. Not in the paper.

    It has gained nothing over constructed programs.
    """
    strategy: Literal["gradient", "round_robin"] = "gradient"
    objective: Objective | None = None
    """By default, the sum of the tasks' latencies, each as often as its network calls it.

    `ax.objectives` has the paper's others.
    """

    # Your own parts
    mutations: Sequence[Callable[..., Any]] = ()
    """Functions from a parent and a `random.Random` to a new candidate, or to None."""
    proposers: Sequence[Callable[..., Any]] = ()
    """Functions from the plan of a round to candidates for it."""

    def __post_init__(self) -> None:
        for name in "mutations", "proposers":
            given = getattr(self, name)
            if not isinstance(given, list | tuple) or not all(map(callable, given)):
                raise Error(f"{name} is a list of functions, not {given!r}.")
            object.__setattr__(self, name, tuple(given))
        if self.strategy not in ("gradient", "round_robin"):
            raise Error(f'strategy is "gradient" or "round_robin", not {self.strategy!r}.')
        if not (isinstance(self.objective, NetworkObjective | None) or callable(self.objective)):
            raise Error("objective is a function from the tasks' latencies to a number.")
        for field in fields(self):
            if field.type == "bool" and not isinstance(value := getattr(self, field.name), bool):
                raise Error(f"the policy's {field.name} is True or False, not {value!r}.")

    @classmethod
    def named(cls, name: str | Policy, **changes: Any) -> Policy:
        """The policy "default", "ansor" or "random", with some fields changed."""
        policy = _NAMED.get(name) if isinstance(name, str) else name
        if not isinstance(policy, Policy):
            raise Error(f'policy is "default", "ansor", "random" or an ax.Policy, not {name!r}.')
        if unknown := changes.keys() - {field.name for field in fields(cls)}:
            raise Error(f"a policy has no field {', '.join(sorted(unknown))}.")
        return replace(policy, **changes)


def stored(policy: Policy) -> dict[str, Any]:
    """The fields that a run file can hold: all but the functions."""
    return {name: value for name, value in vars(policy).items() if isinstance(value, bool | str)}


def restored(record: Mapping[str, Any]) -> Policy:
    """An addition that the record does not name was not part of its search."""
    return replace(_ANSOR, **{name: record[name] for name in stored(_ANSOR) if name in record})


_ANSOR = Policy(
    register_tile=False,
    vector_loops=False,
    fusion=False,
    winograd=False,
    instructions=False,
    constructed=False,
    guided_start=False,
    pretrained=False,
    descent=False,
    arms=False,
    stop_early=False,
    small_rounds=False,
)
_NAMED = {
    "default": Policy(),
    "ansor": _ANSOR,
    "random": replace(_ANSOR, evolution=False, crossover=False, model=False),
}
