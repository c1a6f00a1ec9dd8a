"""Which candidates would be built into the same code, so that only one of them is measured."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ..ir.bounds import Bounds
from ..ir.hardware import UNROLLED_VECTORS, Hardware
from ..ir.nest import Nest
from ..ir.printing import listing
from ..ir.sizes import ceil_div

_LEVELS = re.compile(r"\.\d+")


def identity(nest: Nest, hardware: Hardware) -> int:
    """Blind to loops of extent 1, and to an unrolling limit except for what it unrolls."""
    layouts = (stage.laid_out_for for stage in nest.stages)
    others = ((each.extent, each.up_to, identity(each.nest, hardware)) for each in nest.others)
    return hash((*_lines(nest, hardware), *layouts, *others))


def _lines(nest: Nest, hardware: Hardware) -> Iterator[object]:
    """From the last line to the first, so that a loop comes after its body."""
    bounds = Bounds(nest)
    statements = defaultdict[int, float](int)  # at each depth; infinite beside a real loop
    for line in reversed(listing(nest)):
        stage = nest[line.stage]
        if line.loop and line.extent:
            owners = (stage, *(nest[owner] for owner, _ in nest.loops_around(stage.name)[::-1]))
            limit = next((bounds.unroll_limit(s) for s in owners if s.unroll_limit is not None), 0)
            kind, extent = line.loop.annotation, line.extent
            if kind == "vectorize":
                extent = ceil_div(extent, hardware.lanes(stage.node.dtype) * stage.interleaved)
                kind = "unroll" if extent <= UNROLLED_VECTORS else ""
            size = extent * statements.pop(line.depth + 1, 0)
            unrolled = kind == "unroll" or (not kind and size <= limit)
            statements[line.depth] += size if unrolled else float("inf")
            parts = ((part, bounds.extents[stage.name, part]) for part in line.loop.parts)
            real = (f"{_LEVELS.sub('', part)} {n}" for part, n in parts if n > 1)
            yield (
                line.depth,
                line.stage,
                line.loop.annotation.replace("unroll", ""),
                unrolled,
                *real,
            )
        elif "unroll up to" not in line.text:
            statements[line.depth] += line.kind == "statement"
            yield line.depth, line.stage, _LEVELS.sub("", line.text)
