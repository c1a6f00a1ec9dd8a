"""Small definitions that several tests tune."""

import numpy as np
import tvm
import tvm_ffi
from tvm import te

from ansor_explorer.backend.lowering.lower import Lowered

FOUR_CORES = {"kind": "llvm", "num-cores": 4}


def product(a, b, name="C"):
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), name)


def matmul(m, n, k):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    return [a, b, product(a, b)]


def as_lowered(function):
    """A function of TVM's blocks in place of our lowering's, by TVM's own passes up to loops."""
    S, size = tvm.s_tir.transform, lambda param: np.dtype(str(param.dtype)).itemsize
    loose = {
        param: tvm.tirx.decl_buffer(
            param.shape, param.dtype, param.name, data_alignment=size(param)
        )
        for param in function.params
    }
    function = tvm_ffi.structural_map(function, (tvm.tirx.Var, lambda var: loose.get(var, var)))
    passes = [
        S.LowerInitBlock(), S.PlanAndUpdateBufferAllocationLocation(), S.ConvertBlocksToOpaque(),
        S.CompactBufferAllocation(), S.StmtSimplify(), S.LowerOpaqueBlock(),
        tvm.tirx.transform.FlattenBuffer(),
    ]  # fmt: skip
    return Lowered(tvm.transform.Sequential(passes)(tvm.IRModule({"main": function}))["main"])
