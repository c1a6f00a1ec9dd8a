"""Which code is this loop? Definition, nest, TIR and machine code, with each line's statements."""

import re

from ...errors import Error
from ...ir import printing
from ...ir.graph import Graph
from ...ir.nest import Nest
from ...ir.steps import Steps
from ...journal.events import SearchStarted
from ...measure.lock import machine_lock, patience
from ...measure.sources import recorded_machine
from ..listing import covered
from . import Json, Scene, view
from .code import coloured

_LONGEST_LINE = 300


@view
def linked(scene: Scene, trial: int) -> Json:
    measured = scene.trial(trial)
    if (search := scene.state.search_of(measured)) is None:
        raise Error("The file does not say which machine this program is for.")
    nest, steps = scene.state.nest_of(measured), scene.state.steps_of(measured)
    origins, tir, lowest, loops = scene.with_tvm(_generate, nest.graph, steps, search)
    naive, on_cpu = Nest.naive(nest.graph), search.hardware.kind == "cpu"
    definition = [
        (printing.statement(naive, stage), [n for n, o in origins.items() if o.stage in stages])
        for stage in naive.computed
        for stages in [_computing(nest, stage.name)]
    ]
    return {
        "definition": _listing("Definition", "python", definition),
        "nest": [[n for n, origin in origins.items() if origin in line] for line in covered(nest)],
        "tir": _listing("TIR", "python", tir),
        "lowest": _listing(*(("Assembly", "gas") if on_cpu else ("CUDA", "cuda")), lowest),
        "loops": loops,
    }


def _computing(nest: Nest, name: str) -> set[str]:
    """The stages that do the work of one in the definition: its readers, if it is inlined."""
    if name not in nest:
        return set()
    if nest[name].inlined:
        return set(nest.consumers(name)).union(*(_computing(nest, r) for r in nest.readers(name)))
    return _with_added(nest, name)


def _with_added(nest: Nest, name: str) -> set[str]:
    """The stage, and those that steps have added for it."""
    added = {r.tensor for r in nest[name].node.reads} - {node.name for node in nest.graph.nodes}
    return {name}.union(*(_with_added(nest, each) for each in added))


def _listing(name: str, language: str, lines: list[tuple[str, list[int]]]) -> Json:
    cut = (text[:_LONGEST_LINE] + "…" * (len(text) > _LONGEST_LINE) for text, _ in lines)
    rows: list[list[tuple[str, str]]] = [[]]
    for kind, run in coloured("\n".join(text.replace("\n", " ") for text in cut) + "\n", language):
        first, *rest = run.split("\n")
        rows[-1].append((kind, first))
        rows += [[(kind, piece)] for piece in rest]
    tokens = [[token for token in row if token[1]] for row in rows[: len(lines)]]
    return {"name": name, "lines": tokens, "statements": [own for _, own in lines]}


def _generate(graph: Graph, steps: Steps, search: SearchStarted) -> tuple:
    """The assembly is shown without its directives, and the TIR with narrow indents."""
    from ...backend.source import innermost_loops, is_instruction
    from ...backend.tracing import listings

    with machine_lock(patience(5)):
        origins, tir, lowest = listings(graph, steps, recorded_machine(search))
    tir = [(re.sub("^ +", lambda indent: indent[0][::4], text), own) for text, own in tir]
    if search.hardware.kind == "gpu":
        start = next((at for at, (text, _) in enumerate(lowest) if "__global__" in text), 0)
        return origins, tir, lowest[start:], []
    lowest = [
        (text.replace("\t", "  ", 1).replace("\t", " "), own)
        for text, own in lowest
        if is_instruction(text) or text.lstrip(".").startswith("LBB")
    ]
    loops = innermost_loops("\n".join(text for text, _ in lowest))
    return origins, tir, lowest, [lines for _, lines in loops]
