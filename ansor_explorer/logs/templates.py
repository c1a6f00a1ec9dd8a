"""Another tool's steps in our terms, with blanks for the numbers.

A long log holds few structures. Each is translated once, and a record only fills in its numbers.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod

import msgspec

from ..errors import StepError
from ..ir.nest import Nest
from ..ir.sizes import Blank, Value
from ..ir.steps import Steps

Numbers = Sequence[int | tuple[int, ...]]
"""What one record decided, in the order of its template's `decisions`."""

_HOLE = msgspec.Raw(b"\0")  # JSON has no such byte of its own


@dataclass(eq=False)
class Template:
    steps: Steps
    decisions: Sequence[str]
    sketch: Steps  # the steps that the tool's derivation took
    replay_error: str = ""

    def __post_init__(self) -> None:
        self._positions = {name: position for position, name in enumerate(self.decisions)}
        self._blanks: list[tuple[tuple[int, int], ...]] = []
        text = msgspec.json.encode([step.map_blanks(self._hole) for step in self.steps])
        self._format = text.replace(b"%", b"%%").replace(b"\0", b"%d")

    def fill(self, numbers: Numbers) -> tuple[msgspec.Raw, dict[str, Value]]:
        """One record's encoded steps and its decisions."""
        levels = [(n,) if isinstance(n, int) else n for n in numbers]
        sizes = [
            levels[terms[0][0]][terms[0][1]]
            if len(terms) == 1
            else prod([levels[decision][level] for decision, level in terms])
            for terms in self._blanks
        ]
        return msgspec.Raw(self._format % tuple(sizes)), dict(zip(self.decisions, numbers))

    def _hole(self, blank: Blank) -> msgspec.Raw:
        self._blanks.append(tuple((self._positions[name], level) for name, level in blank.terms))
        return _HOLE


def unused(name: str, taken: Collection[str]) -> str:
    """The name, numbered if it is taken."""
    return f"{name} ({len(taken) + 1})" if name in taken else name


def check_extent(nest: Nest, stage: str, loop: str, logged: int) -> None:
    """Refuse a split of whole axes that the log gives another extent. Others can be stale."""
    node = nest[stage].node
    extents = {axis.name: axis.extent for axis in node.axes + node.reduce_axes}
    parts = loop.split("@")
    if logged and nest[stage].site is None and not nest[stage].blank_axes:
        true = prod(extents.get(part, 0) for part in parts)
        if true and true != logged:
            raise StepError(f"loop {loop} of {stage} has the extent {true}, not {logged}.")
