"""Values as people read them. A number has three digits and a unit."""

import re
from collections.abc import Collection
from math import log2


def digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 1000 else f"{rounded:g}"


def seconds(value: float) -> str:
    for scale, unit in (1, "s"), (1e-3, "ms"), (1e-6, "µs"):
        if value >= scale * 0.9995:
            return f"{digits(value / scale)} {unit}"
    return f"{digits(value * 1e9)} ns"


def size(count: float) -> str:
    power = min(3, int(log2(max(count, 1)) // 10))
    return f"{digits(count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def titled(tasks: Collection[str]) -> str:
    """What to call a search: by its task, or by how many it has."""
    if len(tasks) == 1:
        return next(iter(tasks))
    return counted(len(tasks), "task") if tasks else "New search"


def file_stem(title: str) -> str:
    return re.sub(r"[^\w.-]+", "-", title, flags=re.ASCII).strip("-.")[:60] or "run"


def printable(text: str) -> str:
    """The text with control characters escaped, so that a file cannot command a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def decided(value: object) -> str:
    """A decision's value: tile sizes read as 4×8."""
    return "×".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
