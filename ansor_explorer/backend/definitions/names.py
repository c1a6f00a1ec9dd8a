"""Names of tensors and axes that are safe in a step, a schedule and generated source."""

import re
from collections.abc import Collection


def identifier(name: str, taken: Collection[str] = ()) -> str:
    """The name in ASCII letters, digits and underscores, numbered if it is taken."""
    stem = re.sub(r"\W", "_", name, flags=re.ASCII)
    stem = stem if stem[:1].isalpha() or stem[:1] == "_" else f"t{stem}"
    candidate, number = stem, 0
    while candidate in taken:
        number += 1
        candidate = f"{stem}_{number}"
    return candidate
