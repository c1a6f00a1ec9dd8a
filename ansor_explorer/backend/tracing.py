"""Which statement of the nest each line of TIR, assembly or CUDA comes from.

The program is lowered a second time, with each statement numbered in its span. The numbers reach
the machine code as a line table, which changes no instruction. No search builds in this way.
"""

import re
from difflib import SequenceMatcher
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from ..ir.graph import Graph
from ..ir.steps import Steps, replay
from .lowering.build import MAIN, PREPARE, build, module_of
from .lowering.lower import Lowered, lower
from .lowering.scope import identifier
from .lowering.statements import Origin
from .source import is_instruction, source
from .targets.target import Machine

_ENTRY = 1_000_000  # the line that every function starts at, which is no statement's
_NUMBER = re.compile(r"\s*# statement (\d+)$")
_ASSIGNED = re.compile(r"\s*(?:\*\(.*?\)\()?(\w+)_ptr(?:\[.*\]| \+ .*\)) = ")

Line = tuple[str, list[int]]
"""Its text, and the statements that it belongs to or holds."""


class Traced(NamedTuple):
    lowered: Lowered
    origins: dict[int, Origin]  # by the statement's number


def traced(graph: Graph, steps: Steps, machine: Machine) -> Traced:
    """A store to a buffer that only the lowering has belongs to the next store of a stage."""
    nest, written = replay(graph, steps), list[Origin]()
    lowered, origins = lower(graph, steps, machine.hardware, origins=written), {}
    for number, (tensor, starts) in reversed(list(enumerate(written, 1))):
        if tensor in nest:
            origins[number] = Origin(tensor, starts and nest[tensor].node.reducer is not None)
        else:
            origins[number] = origins[number + 1]
    return Traced(lowered, origins)


def listings(
    graph: Graph, steps: Steps, machine: Machine
) -> tuple[dict[int, Origin], list[Line], list[Line]]:
    """The statements, the TIR, and the assembly or CUDA as `source` gives it."""
    lowered, origins = traced(graph, steps, machine)
    if machine.hardware.kind == "gpu":
        return origins, _tir(lowered), _cuda(source(graph, steps, machine, "cuda"), origins)
    located = with_line_table(build(graph, lowered, machine).module).inspect_source("asm")
    return origins, _tir(lowered), _assembly(source(graph, steps, machine, "asm"), located)


def with_line_table(module: Any) -> Any:
    """The same optimised LLVM module. TVM's own gives no lines for the body of a parallel loop."""
    text = module.inspect_source("ll")
    lines = dict(re.findall(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", text, re.M))
    [(unit, file)] = re.findall(r"^(!\d+) = distinct !DICompileUnit\(.*?file: (!\d+)", text, re.M)
    unused = count(1 + max(map(int, re.findall(r"^!(\d+) = ", text, re.M))))

    def described(function: re.Match[str]) -> str:
        scope, (head, *body) = f"!{next(unused)}", function[0].splitlines()
        code = [re.sub(r"( !dbg !\d+)? \{$", f" !dbg {scope} {{", head)]
        for line in body:
            if "#dbg_" in line or "@llvm.dbg." in line:
                continue
            if place := re.search(r", !dbg (!\d+)", line):
                where = f", !dbg !DILocation(line: {lines[place[1]]}, scope: {scope})"
                line = line.replace(place[0], where)
            elif re.search(r"\bcall .*\(", line):
                line += f", !dbg !DILocation(line: 0, scope: {scope})"
            code.append(line)
        return "\n".join(code) + (
            f'\n{scope} = distinct !DISubprogram(name: "kernel", file: {file}, unit: {unit}, '
            f"type: !DISubroutineType(types: !{{}}), scopeLine: {_ENTRY}, "
            "spFlags: DISPFlagDefinition | DISPFlagOptimized)"
        )

    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ll")
        path.write_text(re.sub(r"^define .*?^\}", described, text, flags=re.M | re.S), "utf-8")
        return tvm.runtime.load_module(str(path))


def _tir(lowered: Lowered) -> list[Line]:
    module, notes = module_of({MAIN: lowered.main, PREPARE: lowered.prepare}), {}

    def note(node: Any) -> None:
        if isinstance(node, tirx.BufferStore | tirx.Evaluate) and node.span:
            notes[node] = f"statement {node.span.line}"

    for function in module.functions.values():
        tvm_ffi.structural_walk(function.body, note)
    text = (module if lowered.prepare else module[MAIN]).script(obj_to_annotate=notes)
    return _nested(
        [(_NUMBER.sub("", line), [*map(int, _NUMBER.findall(line))]) for line in text.splitlines()]
    )


def _cuda(text: str, origins: dict[int, Origin]) -> list[Line]:
    """CUDA has no line table, so a line goes with all statements of the stage that it stores."""
    stores: dict[str, list[int]] = {}
    for number, origin in origins.items():
        stores.setdefault(identifier(origin.stage), []).append(number)
    targets = ((line, _ASSIGNED.match(line)) for line in text.splitlines())
    return _nested([(line, stores.get(found[1], []) if found else []) for line, found in targets])


def _nested(lines: list[Line]) -> list[Line]:
    """Each loop and branch also gets the statements that are indented under it."""
    found: list[Line] = []
    around: list[tuple[int, list[int]]] = []
    for text, own in lines:
        indent = len(text) - len(text.lstrip())
        around = [each for each in around if each[0] < indent]
        for _, held in around:
            held += [number for number in own if number not in held]
        found.append((text, list(own)))
        if re.match(r"[\s}]*(for|if|elif|else)\b", text):
            around.append((indent, found[-1][1]))
    return found


def _assembly(plain: str, located: str) -> list[Line]:
    """An instruction that LLVM has merged or moved has no line. It goes with its block."""
    theirs, numbers, block, number = [], list[int](), 0, 0
    for line in located.splitlines():
        if place := re.match(r"\s*\.loc\s+\d+ (\d+)", line):
            number = int(place[1]) % _ENTRY
        elif is_instruction(line):
            theirs.append(line)
            numbers.append(number or (numbers[-1] if numbers[block:] else 0))
            if number and not numbers[block]:
                numbers[block:] = [number] * (len(numbers) - block)
        elif re.match(r"\.?L(BB|func_begin)", line):
            block = len(numbers)

    lines: list[Line] = [(line, []) for line in plain.splitlines()]
    ours = [line for line in lines if is_instruction(line[0])]
    texts = [text for text, _ in ours]
    alike = SequenceMatcher(None, texts, theirs).get_matching_blocks
    for here, there, length in [(0, 0, len(texts))] if texts == theirs else alike():
        for (_, own), number in zip(ours[here : here + length], numbers[there:]):
            own += [number] if number else []
    return lines
