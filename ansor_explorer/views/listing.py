"""A loop nest as the lines that the screen draws."""

from collections.abc import Mapping
from typing import Any

from ..backend.lowering.statements import Origin
from ..ir import printing
from ..ir.bounds import Bounds
from ..ir.expr import show
from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..ir.open_sizes import symbolic

Json = dict[str, Any]


def lines(nest: Nest, hardware: Hardware | None = None, sketch: Nest | None = None) -> list[Json]:
    """The lines of a program, or of a sketch with its blanks.

    With `hardware`, each loop has the bytes that it touches. With the `sketch` that the program
    came from, the extents that were blank there are marked with their decisions.
    """
    listed = printing.listing(nest)
    blanks = printing.listing(sketch) if sketch else listed
    chosen = {(x.stage, part): x.decisions for x in blanks if x.loop for part in x.loop.parts}
    bounds = Bounds(nest) if hardware else None
    drawn: list[Json] = [
        {"depth": 0, "kind": "pragma", "keyword": "", "text": "", "note": note}
        for other in nest.others
        for note in [f"up to {show(other.extent)} = {other.up_to}, another program runs: see Sizes"]
    ]
    regions = Bounds(symbolic(nest)) if hardware and nest.graph.sizes else bounds
    begun = set()
    for line in listed:
        stage = nest[line.stage]
        if line.stage not in begun and (stage.site or stage.scope != "global"):
            scope, text = "buffer" if stage.scope == "global" else stage.scope, stage.name
            if regions:
                tile = (regions.extents[stage.name, axis.name] for axis in stage.node.axes)
                text += f"[{', '.join(map(str, tile))}]"
            drawn.append({"depth": line.depth, "kind": "buffer", "keyword": scope, "text": text})
            begun.add(line.stage)
        if line.kind == "pragma":  # a stage's notes share one line: its buffer's, if it has one
            note = line.text.removeprefix(f"# {stage.name}: ")
            if line.stage not in begun:
                drawn.append({"depth": line.depth, "kind": "pragma", "keyword": "", "text": ""})
                begun.add(line.stage)
                note = f"{stage.name}: {note}"
            drawn[-1]["note"] = "; ".join(filter(None, (drawn[-1].get("note"), note)))
            continue
        entry = _line(line, chosen)
        if line.loop and bounds and hardware:
            touched = sum(printing.footprint(bounds, line.stage, line.loop).values())
            entry |= {"bytes": int(touched), "fits": fits(touched, hardware)}
        drawn.append(entry)
    return drawn


def covered(nest: Nest) -> list[set[Origin]]:
    """For each of a program's `lines`, the statements that run in it."""
    listed = (line for line in printing.listing(nest) if line.kind != "pragma")
    found: list[set[Origin]] = []
    around: list[tuple[printing.Line, set[Origin]]] = []
    for drawn in lines(nest):
        found.append(set())
        if drawn["kind"] in ("loop", "body"):
            line = next(listed)
            around = [*(each for each in around if each[0].depth < line.depth), (line, found[-1])]
            reducing = False
            for outer, held in () if line.loop else around:
                reducing |= bool(outer.loop and outer.loop.reduce and outer.stage == line.stage)
                held |= {
                    Origin(line.stage, False),
                    Origin(line.stage, not (reducing and outer.loop)),
                }
    return found


def fits(touched: int, hardware: Hardware) -> str:
    """The nearest cache that can hold so many bytes. A GPU's scopes are in the nest instead."""
    if hardware.kind == "gpu":
        return ""
    caches = {"L1": hardware.l1_bytes, "L2": hardware.l2_bytes, "L3": hardware.l3_bytes}
    return next((name for name, room in caches.items() if touched <= room), "RAM")


def _line(line: printing.Line, chosen: Mapping[tuple[str, str], tuple[str, ...]]) -> Json:
    if line.loop is None:
        return {"depth": line.depth, "kind": "body", "keyword": "", "text": line.text}
    entry = {
        "depth": line.depth,
        "kind": "loop",
        "keyword": line.loop.annotation or "for",
        "text": line.loop.name,
        "extent": str(line.extent or "?"),
    }
    names = dict.fromkeys(n for part in line.loop.parts for n in chosen.get((line.stage, part), ()))
    if names or line.extent is None:
        entry["decision"] = f"set by {', '.join(names) or 'the tiles around it'}"
    return entry
