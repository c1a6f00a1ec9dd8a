"""Names of tensors and axes that are safe in a step, a schedule and generated source."""

import re
from collections.abc import Collection, Iterable

from ...errors import DefinitionError
from ...ir.graph import Graph


def identifier(name: str, taken: Collection[str] = ()) -> str:
    """The name in ASCII letters, digits and underscores, numbered if it is taken."""
    stem = re.sub(r"\W", "_", name, flags=re.ASCII)
    stem = stem if stem[:1].isalpha() or stem[:1] == "_" else f"t{stem}"
    candidate, number = stem, 0
    while candidate in taken:
        number += 1
        candidate = f"{stem}_{number}"
    return candidate


def input_names(graph: Graph, names: Iterable[str], option: str) -> list[str]:
    """The graph's names for inputs that the user named under `option`."""
    found = [identifier(str(name)) for name in names]
    for name in found:
        if name not in graph.inputs:
            raise DefinitionError(
                f"`{option}` names {name}, which is not an input. "
                f"The inputs are: {', '.join(graph.inputs) or 'none'}."
            )
    return found
