"""A program as text: a script, its TIR, and what the compiler makes of it."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from ..errors import Error
from ..ir.graph import Graph
from ..ir.steps import Steps
from .lowering.build import MAIN, PREPARE, build, module_of
from .lowering.gpu_code import source_of
from .lowering.lower import lower
from .python_source import python_source
from .targets.target import Machine

_COMPILED = {"llvm": "ll", "asm": "asm"}

_LABEL = re.compile(r"(\.?LBB\w+):")
_BRANCH = re.compile(r"(?:j\w+|b|b\.\w+|b[a-z]{2}|[ct]bn?z)\s.*?(\.?LBB\w+)")
_FMA = re.compile(r"v?fn?m(add|sub|la|ls)|vpdp|vpmaddwd|vdpbf16|sdot|smmla")
_VECTOR_REGISTER = re.compile(r"%[xyz]mm|\b[qvdsz]\d+\b")
_STACK = re.compile(r"\(%rsp\)|\[sp\b|\[x29\b")


class HotLoop(NamedTuple):
    fmas: int
    spills: int  # vector instructions that touch a fixed place on the stack
    instructions: int


def source(graph: Graph, steps: Steps, machine: Machine, kind: str) -> str:
    on_cpu = machine.hardware.kind == "cpu"
    kinds = ("python", "tir", *(_COMPILED if on_cpu else ("cuda", "opencl")))
    if kind not in kinds:
        raise Error(
            f"A {machine.label} program has no {kind!r} source. It has: {', '.join(kinds)}."
        )

    if kind == "python":
        return python_source(graph, steps, machine)
    hardware = replace(machine.hardware, features=()) if kind == "opencl" else machine.hardware
    lowered = lower(graph, steps, hardware, stand_ins=kind == "opencl")
    module = module_of({MAIN: lowered.main, PREPARE: lowered.prepare})
    if kind == "tir":
        return (module if lowered.prepare else module[MAIN]).script()
    if not on_cpu:
        return source_of(module, machine, kind)
    return build(graph, lowered, machine).module.inspect_source(_COMPILED[kind])


def is_instruction(line: str) -> bool:
    return bool(line := line.strip()) and line[0] not in ".#;/" and not line.endswith(":")


def hot_loop(assembly: str) -> HotLoop | None:
    return next((loop for loop, _ in innermost_loops(assembly)), None)


def innermost_loops(assembly: str) -> list[tuple[HotLoop, tuple[int, int]]]:
    """Each with its first and last line: those with the most multiply-adds, or else with the most
    vector work, first.
    """
    lines, labels, loops = [*map(str.strip, assembly.splitlines())], {}, []
    for at, line in enumerate(lines):
        if label := _LABEL.match(line):
            labels[label[1]] = at
        elif (branch := _BRANCH.match(line)) and branch[1] in labels:
            loops.append((labels[branch[1]], at))

    ranked = []
    for start, end in loops:
        # An outer loop may branch back from the middle of an inner one.
        if not any(start < a <= end or (a == start and b < end) for a, b in loops):
            instructions = [*filter(is_instruction, lines[start : end + 1])]
            vector = [line for line in instructions if _VECTOR_REGISTER.search(line)]
            fmas = sum(bool(_FMA.match(line)) for line in vector)
            spills = sum(bool(_STACK.search(line)) for line in vector)
            ranked.append(
                (fmas, len(vector), HotLoop(fmas, spills, len(instructions)), (start, end))
            )
    return [(loop, place) for _, _, loop, place in sorted(ranked, reverse=True)]
