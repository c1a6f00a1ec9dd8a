"""A program made by hand, as a candidate that the search can breed from. Not in the paper."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import Any

from msgspec.structs import replace

from ..errors import Error
from ..ir.nest import Nest
from ..ir.sizes import Blank
from ..ir.steps import Split, Steps
from ..ir.steps.finishing import Finishing
from ..space.choices import Choice
from ..space.cpu import finishing
from ..space.rule import Draft
from ..space.sketch import Annotation, Candidate, Sketch
from ..space.space import Space
from .history import fixed

_FACTORS = 1 / 4, 1 / 2, 2 / 3, 3 / 4, 1, 4 / 3, 3 / 2, 2, 4
"""By which the search may change each of its tile sizes."""


def adopted(space: Space, name: str, steps: Steps, decisions: Mapping[str, Any]) -> Candidate:
    """It joins a sketch that has it, or else becomes a sketch of this name with its sizes blank."""
    for sketch in space.sketches if decisions else ():
        with suppress(Error):
            if (candidate := sketch.decide(decisions, Random(0))).steps == steps:
                return candidate
    bare = tuple(step for step in steps if not isinstance(step, Finishing))
    ending = finishing.ANNOTATIONS if space.hardware.kind == "cpu" else ()
    for kept, annotations in (bare, ending), (steps, ()):  # the tails change with the sizes
        with suppress(Error):
            sketch, sizes = _blanked(space, name, kept, annotations)
            if (candidate := sketch.decide(sizes, Random(0))).steps == steps:
                space.sketches += [sketch] if candidate.choices else []
                return candidate
    return fixed(space, name, steps)


def _blanked(
    space: Space, name: str, steps: Steps, annotations: Sequence[Annotation]
) -> tuple[Sketch, dict[str, int]]:
    draft, sizes = Draft(Nest.naive(space.graph), space.hardware), {}
    for step in steps:
        if isinstance(step, Split):
            blanks = []
            for level, size in enumerate(step.lengths, 1):
                assert isinstance(size, int)
                sizes[decision := f"{step.stage}.{step.loop}.{level}"] = size
                values = sorted({max(1, round(size * factor)) for factor in _FACTORS})
                draft = draft.choosing(Choice(decision, step.stage, "tile", values, reshapes=True))
                blanks.append(Blank.of(decision))
            step = replace(step, lengths=tuple(blanks))
        draft = draft.then(step)
    return Sketch(name, draft, annotations, space.checks), sizes
