"""TVM's passes from loop-level TIR to machine code. An exported script holds this text too."""

from typing import Any

import tvm
from tvm import s_tir, tirx


def passes(on_gpu: bool) -> tuple[Any, Any, Any]:
    """The loops are final, so none of TVM's passes that analyse or simplify them is needed."""
    T, S, in_order = tirx.transform, s_tir.transform, tvm.transform.Sequential
    threads = [S.InjectVirtualThread(), S.ThreadSync("shared"), S.LowerThreadAllreduce()]
    loops = [T.VerifyMemory(), *threads] if on_gpu else [T.UnrollLoop()]  # a GPU gets pragmas
    calling = [T.AnnotateEntryFunc(), T.SplitHostDevice(), T.MakePackedAPI()]
    return (
        in_order([T.VectorizeLoop(), S.RewriteUnsafeSelect(), *loops, *calling]),
        lambda: in_order([T.LowerTVMBuiltin(), T.LowerIntrin()]),
        lambda: in_order([T.LowerWarpMemory(), T.LowerIntrin()]),
    )


tirx.register_tir_pipeline("loops on a cpu", lambda: passes(False))
tirx.register_tir_pipeline("loops on a gpu", lambda: passes(True))
