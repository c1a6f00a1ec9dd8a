"""Limits on graphs and steps, so that a file cannot make us run its code or exhaust the memory.

They lie far above real use. Workloads pass the same check before a search, so every file that we
write can be read again.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from math import prod
from numbers import Integral
from typing import Any

from ..errors import DefinitionError, FileError, StepError
from ..ir import recurrence
from ..ir.bounds import Bounds
from ..ir.expr import BRANCHES, Call, Const, Expr, Op, Read, Var, dtype_bytes, walk
from ..ir.formulas import LARGEST, is_formula, sizes_in
from ..ir.graph import ACCUMULATOR, VALUE, Graph, Node
from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..ir.numeric import FUNCTIONS
from ..ir.open_sizes import at, described, points
from ..ir.steps import Dispatch, Split, Steps, replay
from .events import TreeNode

MAX_WORKLOAD_BYTES = 16 << 30  # all the tensors of one task
MAX_STAGES = 1000
MAX_AXES = 32  # of one stage
MAX_EXTENT = (1 << 31) - 1
MAX_EXPRESSION_DEPTH = 150  # also with inlined stages written out
MAX_EXPRESSION_PARTS = 200_000  # in one program, with inlined stages written out
MAX_SIZES, MAX_TYPICAL, MAX_FORMULA_PARTS = 6, 12, 100
MAX_STEPS = 50_000
MAX_LOOPS = 256  # of one stage
MAX_UNROLLED = 1 << 20  # copies of one statement, by unrolling and vectorising

_DTYPE = re.compile(r"bool|u?int(1|8|16|32|64)|float(16|32|64)|bfloat16")


def check_graph(graph: Graph) -> None:
    """Refuse a graph that is malformed, too large, or calls anything but arithmetic."""
    if not 0 < len(graph.nodes) <= MAX_STAGES:
        raise DefinitionError(f"A workload has 1 to {MAX_STAGES} stages, not {len(graph.nodes)}.")
    earlier: dict[str, Node] = {}
    groups = recurrence.recurrences(graph.nodes)
    for node in graph.nodes:
        peers = groups[node.recurrence.name] if node.recurrence else []
        readable = {peer.name: peer for peer in peers} | earlier
        if problem := "repeats a name" if node.name in earlier else _problem(node, readable):
            raise DefinitionError(f"Stage {node.name} {problem}.")
        earlier[node.name] = node
    if problem := recurrence.problem(graph):
        raise DefinitionError(problem)
    params, inputs = set(graph.params), {node.name for node in graph.nodes if node.is_input}
    if len(params) != len(graph.params) or not inputs < params <= earlier.keys():
        raise DefinitionError("A workload's parameters are its inputs and outputs, once each.")
    if not inputs.issuperset(graph.constants):
        raise DefinitionError("Only inputs can be constants.")
    if graph.index_dtype not in ("int32", "int64"):
        raise DefinitionError(f"Indices are int32 or int64, not {graph.index_dtype!r}.")
    if graph.sizes or any(node.formulas for node in graph.nodes):
        _check_open_sizes(graph)
    needed = sum(node.size * dtype_bytes(node.dtype) for node in graph.nodes)
    if needed > MAX_WORKLOAD_BYTES:
        raise DefinitionError(
            f"The workload's tensors need {needed / 2**30:,.1f} GiB of memory, which is over the "
            f"limit of {MAX_WORKLOAD_BYTES >> 30} GiB."
        )


def typical_values(size: object, given: Any) -> tuple[int, ...]:
    """Those of an open size, as a person gives them: any collection of whole numbers, or one."""
    values = [*islice(given, 1000)] if isinstance(given, Iterable) else [given]
    whole = all(isinstance(n, Integral) and not isinstance(n, bool) for n in values)
    if not (
        whole and 0 < len({*values}) <= MAX_TYPICAL and 0 < min(values) <= max(values) <= LARGEST
    ):
        raise DefinitionError(
            f"The size {size} needs 1 to {MAX_TYPICAL} typical values, each a whole number from 1 "
            f"to {LARGEST:,}, not {given!r:.80}."
        )
    return tuple(sorted({*map(int, values)}))


def _check_open_sizes(graph: Graph) -> None:
    names = [size.name for size in graph.sizes]
    if not len({*names}) == len(names) <= MAX_SIZES:
        raise DefinitionError(f"A workload has up to {MAX_SIZES} open sizes, each named once.")
    for size in graph.sizes:
        if typical_values(size.name, size.typical) != size.typical:
            raise DefinitionError(f"The typical values of the size {size.name} are out of order.")
    for node in graph.nodes:
        for formula in node.formulas:
            plain = _extent(formula, {})[1] <= MAX_FORMULA_PARTS and is_formula(formula)
            if not (plain and sizes_in(formula) <= {*names}):
                raise DefinitionError(
                    f"Stage {node.name} has an extent that is no formula of sizes."
                )
        if node.formulas and node.name in graph.constants:
            raise DefinitionError(f"{node.name} has an open size, so it cannot be a constant.")
    try:
        typical_sizes = points(graph)
    except ArithmeticError:
        raise DefinitionError("At its typical sizes, an extent is divided by zero.") from None
    for sizes in typical_sizes:
        try:
            check_graph(at(graph, sizes))
        except DefinitionError as error:
            raise DefinitionError(f"With {described(sizes)}: {error}") from None


def check_hardware(hardware: Hardware) -> None:
    numbers = [getattr(hardware, name) for name in hardware.__struct_fields__]
    divisors = hardware.cores, hardware.vector_bytes, hardware.cache_line_bytes
    if min(divisors) < 1 or not all(0 <= n < 1 << 40 for n in numbers if isinstance(n, int)):
        raise FileError("the hardware's numbers are out of range")


def check_tree(nodes: tuple[TreeNode, ...]) -> None:
    for position, node in enumerate(nodes):
        placed = position == 0 if node.parent is None else 0 <= node.parent < position
        if node.id != position or not placed:
            raise FileError(f"node {position} of the sketch tree does not follow its parent")


def checked_nest(graph: Graph, steps: Steps) -> Nest:
    """Replay the steps of a program or a sketch, refusing a nest too large to print or build."""
    splits: Counter[str] = Counter()
    for step in steps:
        if isinstance(step, Dispatch):
            checked_nest(graph, step.steps)
        if isinstance(step, Split):
            splits[step.stage] += len(step.lengths)
            if prod(n for n in step.lengths[:MAX_LOOPS] if isinstance(n, int)) > MAX_EXTENT:
                raise StepError(f"cannot {step}: that is an impossible length.")
        if getattr(step, "scope", "local") not in ("global", "shared", "local"):
            raise StepError(f"cannot {step}: a buffer is global, shared or local.")
    if len(steps) > MAX_STEPS or max(splits.values(), default=0) > MAX_LOOPS:
        raise StepError(f"A program has at most {MAX_STEPS} steps, and {MAX_LOOPS} loops a stage.")
    try:
        nest = replay(graph, steps)
        _check_inlining(nest)
        _check_sizes(nest)
    except (ArithmeticError, AssertionError, LookupError, RecursionError, StopIteration, TypeError,
            ValueError) as error:  # fmt: skip
        # Each step checks its own place in the nest; only inference finds out if they disagree.
        raise StepError(f"The steps do not make a valid program ({error!r}).") from error
    return nest


def _problem(node: Node, earlier: dict[str, Node]) -> str | None:
    axes = node.axes + node.reduce_axes
    names = {axis.name for axis in axes}
    if len(names) != len(axes):
        return "repeats a name"
    if not all(name.isascii() and name.isidentifier() for name in (node.name, *names)):
        return "has a name or an axis that is not an identifier"
    if len(axes) > MAX_AXES:
        return f"has over {MAX_AXES} axes"
    for axis in axes:
        if not 0 < axis.extent <= MAX_EXTENT:
            return f"has an axis {axis.name} of length {axis.extent}, outside 1 to {MAX_EXTENT}"
    if node.size * node.reduce_size >= 1 << 62:
        return "has too many iterations"
    if not _DTYPE.fullmatch(node.dtype):
        return f"has the unsupported dtype {node.dtype!r}"
    if (node.reduce_axes and not node.reducer) or (node.reducer and node.body is None):
        return "has half a reduction"
    if node.scalar and (axes or not node.is_input):
        return "is a scalar argument, but has axes or a body"
    scopes = [] if node.body is None else [(node.body, names)]
    if node.reducer:
        scopes += [(node.reducer.combine, {ACCUMULATOR, VALUE}), (node.reducer.identity, set())]
    for expr, known in scopes:
        if _extent(expr, {})[0] > MAX_EXPRESSION_DEPTH:
            return f"has an expression that nests over the limit of {MAX_EXPRESSION_DEPTH} deep"
        for part in walk(expr):
            if problem := _part_problem(part, known, earlier):
                return problem
    return None


def _part_problem(part: Expr, known: set[str], earlier: dict[str, Node]) -> str | None:
    if not _DTYPE.fullmatch(part.dtype):
        return f"uses the unsupported dtype {part.dtype!r}"
    match part:
        case Var(name) if name not in known:
            return f"uses the unknown variable {name}"
        case Const(int(value)) if not -(1 << 63) <= value < 1 << 64:
            return "has a constant that needs over 64 bits"
        case Read(tensor, args) if tensor not in earlier or len(args) != len(earlier[tensor].axes):
            return f"reads {tensor}, which is not an earlier tensor with {len(args)} dimensions"
        case Op(op, args) if len(args) != (3 if op in BRANCHES else 1 if op == "not" else 2):
            return f"gives {op} {len(args)} operands"
        case Call(function) if function not in FUNCTIONS:
            return f"calls {function}, which is not a known arithmetic function"
    return None


def _extent(expr: Expr, inlined: dict[str, tuple[int, int]]) -> tuple[int, int]:
    """Upper bounds on an expression's depth and parts, given those of the inlined stages."""
    depth, parts, pending = 0, 0, [(expr, 1)]
    while pending:
        part, level = pending.pop()
        below, size = inlined.get(part.tensor, (0, 1)) if isinstance(part, Read) else (0, 1)
        depth, parts = max(depth, level + below), parts + size
        if not isinstance(part, Var | Const):
            pending += [(arg, level + 1) for arg in part.args]
    return depth, parts


def _check_inlining(nest: Nest) -> None:
    """Inlining a chain of stages that each read the last one twice doubles it at every link."""
    inlined: dict[str, tuple[int, int]] = {}
    copies: dict[str, int] = {}  # of its own variables in an inlined body, which indices replace
    for stage in nest.stages:
        if stage.node.body is None:
            continue
        depth, parts = _extent(stage.node.body, inlined)
        uses = Counter(part.name for part in stage.node.walk() if isinstance(part, Var))
        for read in stage.node.reads:
            for part in (part for index in read.args for part in walk(index)):
                extra = copies.get(read.tensor, 1) - 1
                parts += extra
                uses[part.name if isinstance(part, Var) else ""] += extra
        if depth > 2 * MAX_EXPRESSION_DEPTH or parts > MAX_EXPRESSION_PARTS:
            raise StepError(f"With the inlined stages written out, {stage.name} is too large.")
        if stage.inlined:
            inlined[stage.name] = depth, parts
            copies[stage.name] = max([1, *(n for name, n in uses.items() if name)])


def _check_sizes(nest: Nest) -> None:
    bounds = Bounds(nest, defaultdict(lambda: 1))
    for stage in nest.computed:
        loops = nest.loops_of(stage.name)
        extents = [(loop.annotation, bounds.extent(owner, loop)) for owner, loop in loops]
        copies = prod(n for mark, n in extents if mark in ("unroll", "vectorize", "vthread"))
        if max(copies, bounds.unroll_limit(stage) or 0) > MAX_UNROLLED:
            raise StepError(f"Stage {stage.name} is unrolled over {MAX_UNROLLED:,} times.")
        if any(not 0 < n <= 1 << 40 for _, n in extents):
            raise StepError(f"A loop of stage {stage.name} has an impossible length.")
        if bounds.buffer_bytes(stage) > MAX_WORKLOAD_BYTES:
            raise StepError(f"Stage {stage.name} needs over {MAX_WORKLOAD_BYTES >> 30} GiB.")
