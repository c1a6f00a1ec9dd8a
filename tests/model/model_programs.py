"""Small graphs and hand-written programs for the tests of the cost model."""

import random
from math import prod

from ansor_explorer.ir.expr import Const, Op, Read, Var
from ansor_explorer.ir.graph import ACCUMULATOR, VALUE, Axis, Graph, Node, Reducer
from ansor_explorer.ir.hardware import Hardware
from ansor_explorer.ir.sizes import Blank
from ansor_explorer.ir.steps import Annotate, Fuse, Reorder, Split, UnrollLimit, replay

F32 = "float32"
CPU = Hardware("cpu", cores=4)
GPU = Hardware(
    "gpu", cores=80, vector_bytes=16, warp_size=32, max_threads_per_block=1024, max_vthreads=8,
    shared_bytes_per_block=49152, local_bytes_per_block=2**31 - 1,
)  # fmt: skip
SUM = Reducer(Op("+", (Var(ACCUMULATOR, F32), Var(VALUE, F32)), F32), Const(0.0, F32))


def matmul(n, constants=()):
    i, j, k = (Axis(name, n) for name in "ijk")
    a, b = Read("A", (Var("i"), Var("k")), F32), Read("B", (Var("k"), Var("j")), F32)
    c = Node("C", F32, (i, j), Op("*", (a, b), F32), (k,), SUM)
    return Graph((Node("A", F32, (i, k)), Node("B", F32, (k, j)), c), ("A", "B", "C"), constants)


def tiled_matmul(n, parallel=("i.0", "j.0"), vectorize=True, before=(), after=(), constants=()):
    """A nest with the blanks i, j (two lengths each), k and unroll."""
    steps = [
        *before,
        Split("C", "i", (Blank.of("i", 0), Blank.of("i", 1))),
        Split("C", "j", (Blank.of("j", 0), Blank.of("j", 1))),
        Split("C", "k", (Blank.of("k"),)),
        Reorder("C", ("i.0", "j.0", "k.0", "i.1", "j.1", "k.1", "i.2", "j.2")),
        UnrollLimit("C", Blank.of("unroll")),
        *([Fuse("C", parallel), Annotate("C", "@".join(parallel), "parallel")] if parallel else []),
        *([Annotate("C", "j.2", "vectorize")] if vectorize else []),
        *after,
    ]
    return replay(matmul(n, constants), steps)


def population(count, n=256, seed=0):
    rng = random.Random(seed)
    nests = [tiled_matmul(n, p, v) for p in [(), ("i.0",), ("i.0", "j.0")] for v in (False, True)]

    def lengths(levels):
        drawn = tuple(2 ** rng.randrange(6) for _ in range(levels))
        return drawn if prod(drawn) <= n else lengths(levels)

    def decisions():
        return {"i": lengths(2), "j": lengths(2), "k": lengths(1), "unroll": rng.choice([0, 64])}

    return [(rng.choice(nests), decisions()) for _ in range(count)]
