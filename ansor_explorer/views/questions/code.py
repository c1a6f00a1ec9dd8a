"""What does the machine run? A program's source at each level, cut into coloured tokens."""

import re
from itertools import groupby

from pygments import token
from pygments.lexers import get_lexer_by_name

from ...errors import Error
from ...ir.graph import Graph
from ...ir.steps import Steps
from ...journal.events import SearchStarted, TrialMeasured
from ...measure.lock import machine_lock, patience
from ...measure.sources import recorded_machine, source_of
from .. import anatomy
from ..listing import Json
from ..scene import Scene
from ..units import size
from . import view

_KINDS = {  # its name on screen, and Pygments' name for its language
    "python": ("Python", "python"),
    "tir": ("TIR", "python"),
    "llvm": ("LLVM IR", "llvm"),
    "asm": ("Assembly", "gas"),
    "cuda": ("CUDA", "cuda"),
    "opencl": ("OpenCL", "c"),
}
_TOKENS = {
    token.Comment: "comment",
    token.Keyword: "keyword",
    token.String: "string",
    token.Number: "number",
    token.Name.Function: "name",
    token.Name.Decorator: "name",
}
_KERNEL = re.compile(r"__global__|@T\.prim_func")
_MOST_COLOURED = 300_000  # characters; longer code is shown whole, but plain


def sources(scene: Scene, trial: TrialMeasured) -> list[Json]:
    search = scene.state.search_of(trial)
    if search is None:
        return []
    lowest = ("cuda", "opencl") if search.hardware.kind == "gpu" else ("llvm", "asm")
    return [{"kind": kind, "name": _KINDS[kind][0]} for kind in ("python", "tir", *lowest)]


@view
def code(scene: Scene, trial: int, kind: str) -> Json:
    measured = scene.trial(trial)
    if kind not in (each["kind"] for each in sources(scene, measured)):
        raise Error(f"This program has no {kind} source.")
    graph, steps = scene.state.nest_of(measured).graph, scene.state.steps_of(measured)
    search = scene.state.search_of(measured)
    text, facts, hot = scene.with_tvm(_generate, graph, steps, search, kind)
    return {
        "tokens": coloured(text, _KINDS[kind][1]),
        "facts": anatomy.as_json(facts),
        "line": hot[0] if hot else _first_kernel(text),
        "hot": hot,
    }


def _first_kernel(code: str) -> int:
    """The line where the preamble of CUDA or of the Python script ends."""
    starts = (at for at, line in enumerate(code.splitlines()) if _KERNEL.search(line))
    return next(starts, 0)


def _generate(
    graph: Graph, steps: Steps, search: SearchStarted, kind: str
) -> tuple[str, list[anatomy.Fact], tuple[int, int] | None]:
    """The text, facts about it, and the first and last line of its hot loop."""
    from ...backend.source import innermost_loops

    text = source_of(graph, steps, recorded_machine(search), kind)
    if kind == "cuda":
        return text, _resources(text, search), None
    if kind != "asm" or not (loops := innermost_loops(text)):
        return text, [], None
    loop, lines = loops[0]
    facts = [
        (
            "hot loop",
            f"{loop.instructions:,} instructions",
            "The innermost loop with the most arithmetic",
        ),
        ("FMAs", f"{loop.fmas:,}", "Fused multiply-adds in the hot loop"),
        ("spills", f"{loop.spills:,}", "Vector registers that it moves to or from the stack"),
    ]
    return text, facts, lines


def _resources(cuda: str, search: SearchStarted) -> list[anatomy.Fact]:
    """What ptxas gives each kernel, in the order of the source."""
    from ...backend.targets import cuda_compiler
    from ...backend.targets.gpu import arch_for

    try:
        arch = arch_for(search.target_config)
        with machine_lock(patience(5)):
            usage = cuda_compiler.find().compile(cuda, arch).usage
    except Error as error:
        return [("registers", "not known", str(error))]
    usage.sort(key=lambda used: cuda.index(f" {used.kernel}("))
    by = f", by ptxas for {arch}" + ", in each kernel" * (len(usage) > 1)
    return [
        ("registers", ", ".join(str(u.registers) for u in usage), f"For each thread{by}"),
        ("shared memory", ", ".join(size(u.shared_bytes) for u in usage), f"For each block{by}"),
        ("spills", ", ".join(size(u.spilled_bytes) for u in usage), f"For each thread{by}"),
    ]


def coloured(text: str, language: str) -> list[tuple[str, str]]:
    if len(text) > _MOST_COLOURED:
        return [("", text)]
    lex = get_lexer_by_name(language).get_tokens_unprocessed
    pieces = (
        (next((name for family, name in _TOKENS.items() if kind in family), ""), piece)
        for part in re.split("(?<=''')", text)  # the script's TVMScript is code, not a string
        for _, kind, piece in lex(part)
    )
    runs = groupby(pieces, key=lambda piece: piece[0])
    return [(name, "".join(piece for _, piece in run)) for name, run in runs]
