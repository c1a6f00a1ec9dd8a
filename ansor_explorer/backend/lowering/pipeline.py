"""TVM's passes from loop-level TIR to machine code. An exported script holds this text too."""

from typing import Any

import tvm
from tvm import s_tir, tirx

SIMD = "tirx.simd"  # a call of an imported LLVM function, which has a form for each vector type


def _imported(call: Any) -> Any:
    name = f"ax_{call.attrs['function']}_{call.ty.dtype}"
    return tirx.call_pure_extern(call.ty, name, *call.args)


def passes(on_gpu: bool) -> tuple[Any, Any, Any]:
    """The loops are final, so none of TVM's passes that analyse or simplify them is needed."""
    T, S, in_order = tirx.transform, s_tir.transform, tvm.transform.Sequential
    threads = [S.InjectVirtualThread(), S.ThreadSync("shared"), S.LowerThreadAllreduce()]
    loops = [T.VerifyMemory(), *threads] if on_gpu else [T.UnrollLoop()]  # a GPU gets pragmas
    calling = [
        T.AnnotateEntryFunc(),
        T.SplitHostDevice(),
        T.MakePackedAPI(),
        T.BF16StorageLegalize(),
    ]
    return (
        in_order([T.VectorizeLoop(), S.RewriteUnsafeSelect(), *loops, *calling]),
        lambda: in_order([T.LowerTVMBuiltin(), T.LowerIntrin()]),
        lambda: in_order([T.LowerWarpMemory(), T.LowerIntrin()]),
    )


if SIMD not in tvm.ir.Op.list_op_names():
    tvm.ir.register_op_attr(SIMD, "TVectorizable", True)
    tvm.ir.register_op_attr(SIMD, "TCallEffectKind", 1)  # pure
    tvm.ir.register_op_attr(SIMD, "default.FLowerIntrinsic", _imported)
tirx.register_tir_pipeline("loops on a cpu", lambda: passes(False))
tirx.register_tir_pipeline("loops on a gpu", lambda: passes(True))
