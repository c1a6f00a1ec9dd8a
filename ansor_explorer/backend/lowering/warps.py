"""Finding the straight code that a warp's tensor cores do at once.

    unroll k, i, j: C.local[i, j] += mma(A.shared[.., i, k], B.shared[.., k, j])     in each thread

`mma` wants a warp as 8 groups of 4 threads. It gives a thread 2×2 sums, where a group shares its
rows, and the threads at one place in their groups share their columns. If the threads' tiles lie
so, each thread need only load its share of the operands. Code that has another form stays as it is.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...ir.expr import Cast, Const, Expr, Read, Var, substitute, variables
from ...ir.hardware import Hardware
from ...ir.indices import affine, index_op, linear
from ...ir.instructions import Dot, Instruction
from ...ir.numeric import evaluate
from .statements import Body, Cases, For, Routine, Statement, Store

WARP, GROUP = 32, 4
THREAD = Var("threadIdx.x")


def in_warps(body: Body, hardware: Hardware, threads: int = 1) -> Body:
    found: list[Statement] = []
    for statement in body:
        if isinstance(statement, For):
            count = statement.extent if statement.var == THREAD.name else threads
            inside = replace(statement, body=in_warps(statement.body, hardware, count))
            statement = _product(statement, hardware, threads) or inside
        elif isinstance(statement, Cases) and THREAD.name not in variables(linear(statement.terms)):
            cases = tuple((a, b, in_warps(c, hardware, threads)) for a, b, c in statement.cases)
            statement = replace(statement, cases=cases)
        found.append(statement)
    return tuple(found)


def _product(words: For, hardware: Hardware, threads: int) -> For | None:
    match words.body:
        case (For(body=(For(body=(Store(sums, Dot() as dot, guards=()),)) as lanes,)) as rows,):
            (a, b), entry = dot.args, dot.instruction
        case _:
            return None
    if not (entry.shape and entry.runs_on(hardware) and threads % WARP == 0):
        return None
    whole = all(loop.span == (0, loop.extent) for loop in (words, rows, lanes))
    sized = words.extent == entry.shape.words and not (rows.extent % 2 or lanes.extent % 2)
    apart = words.var in variables(sums) or lanes.var in variables(a) or rows.var in variables(b)
    every = np.arange(threads)
    shared = (a, every // GROUP * GROUP), (b, every // WARP * WARP + every % GROUP)
    if apart or not (whole and sized and all(_is_the_same(*each) for each in shared)):
        return None

    def at(read: Expr, row: int, lane: Expr, word: int = 0, thread: Expr = THREAD) -> Expr:
        values = {
            rows.var: linear([(Var(rows.var), 2)], row),
            lanes.var: linear([(Var(lanes.var), 2), (lane, 1)]),
            words.var: linear([(index_op("%", THREAD, GROUP), 1)], word),
        }
        return substitute(read, values | {THREAD.name: thread})

    # A group loads one column of `b`, for the threads that hold its sums.
    group = index_op("/", index_op("%", THREAD, WARP), GROUP)
    holder = linear([(index_op("/", THREAD, WARP), WARP), (index_op("/", group, 2), 1)])
    starts = range(0, words.extent, GROUP)
    results = [at(sums, row, Const(lane)) for row in (0, 1) for lane in (0, 1)]
    left = [at(a, row, Const(0), word) for word in starts for row in (0, 1)]
    right = [at(b, 0, index_op("%", group, 2), word, holder) for word in starts]
    source = _function(entry, len(left), len(right))
    loads = (Cast((x,), "int32") for x in (*left, *right))  # TVM puts its barriers before those
    call = Routine(f"ax_{entry.name}", (source,), (*results, *loads), sums.tensor)
    pairs = For(lanes.var, "unroll", lanes.extent // 2, (call,))
    return For(rows.var, "unroll", rows.extent // 2, (pairs,))


def _is_the_same(read: Expr, others: np.ndarray) -> bool:
    """Whether each thread reads what the other that is given for it does."""
    if not isinstance(read, Read):
        return False
    own = linear([item for item in affine(read.args[0])[0] if THREAD.name in variables(item[0])])
    if variables(own) - {THREAD.name}:
        return False
    places = np.broadcast_to(evaluate(own, {THREAD.name: np.arange(len(others))}), others.shape)
    return bool((places == places[others]).all())


def _function(entry: Instruction, left: int, right: int) -> str:
    count = 4 + left + right
    numbers = range(4), range(4, 4 + left), range(4 + left, count), range(4)
    registers = ", ".join("{" + ", ".join(f"%{n}" for n in each) + "}" for each in numbers)
    pointers = ", ".join(f"{'float*' if n < 4 else 'int'} p{n}" for n in range(count))
    written = ", ".join(f'"+f"(*p{n})' for n in range(4))
    read = ", ".join(f'"r"(p{n})' for n in range(4, count))
    return (
        f"__device__ __forceinline__ void ax_{entry.name}({pointers}) {{ "
        f'asm volatile("{entry.code} {registers};" : {written} : {read}); }}'
    )
