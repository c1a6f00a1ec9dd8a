"""Descent: the programs that differ from a measured one in a single decision. Not in the paper."""

from __future__ import annotations

from contextlib import suppress
from random import Random

from ..errors import StepError
from ..space.sketch import Candidate


def neighbours(start: Candidate, rng: Random) -> list[Candidate]:
    found = []
    for choice in start.choices:
        for value in choice.neighbours(start.decisions[choice.name], start.decisions):
            with suppress(StepError):
                found.append(start.changing(choice, value, rng, "descent"))
    return found
