"""What a nest says about each of its statements before any tile size is known.

Fusing and marking loops on a CPU moves no bound and no stride. So the nests of a search fall into
a few `Geometry` groups, each studied once, and a nest adds only its marks.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce

import numpy as np

from ..ir.expr import (
    LOGIC,
    Call,
    Expr,
    Op,
    Read,
    Var,
    dtype_bytes,
    is_float,
    rewrite,
    variables,
    walk,
)
from ..ir.graph import Node
from ..ir.indices import affine, element
from ..ir.indices import slopes as index_slopes
from ..ir.instructions import Dot
from ..ir.narrow import as_one_read
from ..ir.nest import ANNOTATIONS, BINDINGS, THREADS, Nest, Stage
from ..ir.numeric import evaluate, mesh
from ..ir.sizes import Blank
from ..ir.spans import Key

MARKS = ("", *ANNOTATIONS)

_KINDS = ("mad", "add_sub", "mul", "div_mod", "compare", "math_call", "other_call")
OPERATIONS = (*(f"{t}_{kind}" for t in ("float", "int") for kind in _KINDS), "bool_op", "select")
_KIND_OF = {
    "+": "add_sub", "-": "add_sub", "*": "mul", "if_then_else": "math_call",
    **dict.fromkeys(("/", "%", "//", "floormod"), "div_mod"),
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Accesses:
    """How a statement indexes its buffers, as linear maps. The buffer that it writes is first.

    `x // 4` counts as a quarter of `x` and `x % 4` as `x`, which the buffer's shape then limits.
    Dimensions are aligned at the last one.
    """

    tensors: tuple[str, ...]
    slopes: np.ndarray  # (buffer, dimension, axis): how far a step of the axis moves the index
    last_slopes: np.ndarray  # the same, kept only in the last dimension that mentions the axis
    spread: np.ndarray  # (buffer, dimension): the width that the reads cover with no loop running
    element_bytes: np.ndarray  # (buffer,)
    reads: np.ndarray  # (buffer,): distinct elements read in one iteration
    guarded: np.ndarray  # (axis,): a branch, a division or a gather depends on the axis
    operations: np.ndarray  # one count for each of OPERATIONS


@dataclass(frozen=True, eq=False)
class Statement:
    stage: Stage
    accesses: Accesses
    levels: dict[Key, int]  # the loop parts around it, innermost first
    reduces: np.ndarray  # (level,): whether the part belongs to a reduction
    merged: tuple[int, ...]  # a consumer's threads, which are this stage's threads too
    earlier: np.ndarray  # (2, buffer): the first level that holds earlier statements which touch
    # the buffer, and how many of them it holds
    share: float  # of its iterations that no mask rules out


@dataclass(frozen=True, eq=False)
class Geometry:
    """All that bounds depend on. `nest` is any one of the nests that share it."""

    nest: Nest
    decisions: tuple[str, ...]  # those that fill its blanks
    statements: tuple[Statement, ...]


def study(nest: Nest) -> tuple[Geometry, np.ndarray]:
    """A nest's geometry, and the mark and loop number of every level of every statement."""
    return _study(_Keyed(nest, id(nest)))


@dataclass(frozen=True, slots=True)
class _Keyed:
    """Lets a cache look a nest up by a cheaper key than the whole of it, and keeps it alive."""

    nest: Nest = field(compare=False)
    key: object


@lru_cache(maxsize=4096)
def _study(keyed: _Keyed) -> tuple[Geometry, np.ndarray]:
    nest = keyed.nest
    geometry = _geometry(_Keyed(nest, (nest.graph, *map(_outline, nest.stages))))
    marks = [
        (MARKS.index(loop.annotation), number)
        for statement in geometry.statements
        for number, (_, loop) in enumerate(reversed(nest.loops_of(statement.stage.name)))
        for _ in loop.parts
    ]
    return geometry, np.array(marks, np.int16).reshape(-1, 2)


def _outline(stage: Stage) -> tuple[Stage, tuple[str, ...]]:
    bound = tuple(loop for loop in stage.loops if loop.annotation in BINDINGS)
    return replace(stage, loops=bound), stage.parts


@lru_cache(maxsize=1024)
def _geometry(keyed: _Keyed) -> Geometry:
    nest = keyed.nest
    lengths = [n for s in nest.stages for tiling in s.tilings for n in tiling.lengths]
    blanks = [n for n in (*lengths, *(s.unroll_limit for s in nest.stages)) if isinstance(n, Blank)]
    statements: list[Statement] = []
    for stage in nest.computed:
        if stage.name not in nest.precomputed:
            statements.append(_statement(nest, stage, statements))
    decisions = dict.fromkeys(name for blank in blanks for name, _ in blank.terms)
    return Geometry(nest, tuple(decisions), tuple(statements))


def _statement(nest: Nest, stage: Stage, before: list[Statement]) -> Statement:
    node = stage.node
    accesses = _accesses(
        element(node),
        tuple(axis.name for axis in node.axes + node.reduce_axes),
        nest.body(node.name),
        node.reducer.combine if node.reducer else None,
    )
    parts = [(s, part, loop) for s, loop in nest.loops_of(node.name) for part in loop.parts][::-1]
    levels = {(owner, part): level for level, (owner, part, _) in enumerate(parts)}
    together = {loop.annotation for loop in stage.loops} & set(THREADS)
    together |= {"vthread"} if stage.scope == "shared" else set()
    merged = [
        levels[s, p] for s, p, loop in parts if s != node.name and loop.annotation in together
    ]

    earlier = np.zeros((2, len(accesses.tensors)), np.float32)
    for buffer, tensor in enumerate(accesses.tensors):
        meetings: Counter[int] = Counter()
        for other in before:
            common = [levels[key] for key in other.levels if key in levels]
            if common and tensor in other.accesses.tensors:
                initialises = tensor == other.stage.name and bool(other.stage.node.reducer)
                meetings[min(common)] += 1 + initialises
        earlier[:, buffer] = min(meetings.items(), default=(0, 0))
    reduces = np.array([loop.reduce for *_, loop in parts], bool)
    return Statement(
        stage,
        accesses,
        levels,
        reduces,
        tuple(merged),
        earlier,
        _share(node, tuple(nest.needed.get(node.name, ()))),
    )


@lru_cache(maxsize=256)
def _share(node: Node, tests: tuple[Expr, ...]) -> float:
    names = frozenset().union(*map(variables, tests))
    axes = (axis for axis in node.axes + node.reduce_axes if axis.name in names)
    grid = mesh({a.name: np.linspace(0, a.extent - 1, 16).astype(int) for a in axes})
    return float(np.mean(reduce(np.logical_and, (evaluate(test, grid) for test in tests), True)))


@lru_cache(maxsize=1024)
def _accesses(target: Read, axes: tuple[str, ...], body: Expr, combine: Expr | None) -> Accesses:
    by_tensor: dict[str, dict[Read, None]] = {target.tensor: {target: None}}
    guarded: set[str] = set()
    body = rewrite(body, lambda part: as_one_read(part) or part)
    for part in walk(body):
        if isinstance(part, Read):
            by_tensor.setdefault(part.tensor, {})[part] = None
        elif isinstance(part, Op) and part.op == "if_then_else":
            guarded |= variables(part.args[0])
    firsts = [next(iter(reads)) for reads in by_tensor.values()]
    rank = max(1, *(len(read.args) for read in firsts))
    slopes = np.zeros((len(firsts), rank, len(axes)), np.float32)
    spread = np.ones((len(firsts), rank), np.float32)
    for buffer, reads in enumerate(by_tensor.values()):
        columns = list(zip(*(read.args for read in reads)))
        for dimension, indices in enumerate(columns, rank - len(columns)):
            offsets = [affine(index)[1] for index in indices]
            spread[buffer, dimension] += max(offsets) - min(offsets)
            row = slopes[buffer, dimension]
            for index in indices:
                for name, slope in index_slopes(index).items():
                    row[axes.index(name)] = max(row[axes.index(name)], slope)
                irregular = (term for term, _ in affine(index)[0] if not isinstance(term, Var))
                guarded.update(*map(variables, irregular))
    mentions_from_here = np.cumsum(slopes[:, ::-1] > 0, axis=1)[:, ::-1]
    counts = Counter(_operation(p) for e in (body, combine) if e is not None for p in walk(e))
    loads = [combine is not None, *map(len, list(by_tensor.values())[1:])]
    return Accesses(
        tensors=tuple(by_tensor),
        slopes=slopes,
        last_slopes=slopes * (mentions_from_here == 1),
        spread=spread,
        element_bytes=np.array([dtype_bytes(read.dtype) for read in firsts], np.float32),
        reads=np.array(loads, np.float32),
        guarded=np.array([axis in guarded for axis in axes], bool),
        operations=np.array([counts[name] for name in OPERATIONS], np.float32),
    )


def _operation(expr: Expr) -> str | None:
    if isinstance(expr, Dot):
        return "float_mul"
    if isinstance(expr, Call):
        return f"{'float' if is_float(expr.dtype) else 'int'}_math_call"
    if not isinstance(expr, Op):
        return None
    if expr.op in LOGIC or expr.op == "select":
        return "select" if expr.op == "select" else "bool_op"
    return f"{'float' if expr.on_floats else 'int'}_{_KIND_OF.get(expr.op, 'compare')}"
