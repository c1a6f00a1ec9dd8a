import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm
from numpy.testing import assert_array_equal
from tvm import te

from ansor_explorer import workloads
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.lowering.build import build
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.runtime.arrays import placed, readable
from ansor_explorer.backend.runtime.exporting import export_library
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.source import hot_loop, source
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import Error
from ansor_explorer.ir.steps import (
    Annotate,
    CacheWrite,
    ComputeAt,
    Pack,
    Pad,
    Relayout,
    Reorder,
    Rfactor,
    Split,
)
from ansor_explorer.search.guesses import first_guesses
from ansor_explorer.workloads.tasks import define

TENSORS = workloads.matmul(32, 32, 32).tensors()
A, B = np.random.default_rng(0).integers(-4, 5, (2, 32, 32)).astype("float32")
TILED = (
    Split("C", "j", (16,)),
    Reorder("C", ("j.0", "i", "k", "j.1")),
    Annotate("C", "j.0", "parallel"),
    Annotate("C", "j.1", "vectorize"),
)
PACKED = (Pack("C", "B"), *TILED, Relayout("B.pack", "C"))


@pytest.fixture(scope="module")
def kernel():
    return compile_kernel(to_graph(TENSORS), TILED, resolve())


def test_arrays_at_any_element_alignment_go_in_as_they_are(kernel):
    a, b, out = (placed((32, 32), "float32", offset) for offset in (4, 20, 36))
    a[:], b[:] = A, B
    assert kernel(a, b, out=out) is out
    assert_array_equal(out, A @ B)


def test_strided_read_only_and_dlpack_arrays_give_the_same_product(kernel):
    frozen, wide = B.copy(), np.zeros((32, 64), "float32")
    frozen.flags.writeable = False
    assert np.shares_memory(readable(frozen), frozen)
    kernel(np.asfortranarray(A), frozen, out=wide[:, ::2])
    assert_array_equal(wide[:, ::2], A @ B)
    assert not wide[:, 1::2].any()
    assert_array_equal(kernel(tvm.runtime.tensor(A), B), A @ B)


def test_an_output_may_be_one_of_the_inputs(kernel):
    a = A.copy()
    assert_array_equal(kernel(a, B, out=a), A @ B)
    for view_in, view_out in (True, False), (False, True), (True, True):
        a = A.copy()
        assert_array_equal(kernel(a[:] if view_in else a, B, out=a[:] if view_out else a), A @ B)


@pytest.mark.parametrize(
    ("args", "out", "words"),
    [
        ((A,), None, r"takes 2 inputs \(A, B\), not 1"),
        ((A, B, A), None, "goes in `out=`"),
        (
            (A, B[:8]),
            None,
            r"B must be float32 of shape \(32, 32\), not float32 of shape \(8, 32\)",
        ),
        ((A.astype(float), B), None, "not float64"),
        ((A.tolist(), B), None, "not list"),
        ((A, B), np.broadcast_to(A, A.shape), "read-only"),
        ((A, B), (A, B), "one array for each output"),
    ],
)
def test_a_wrong_argument_is_named(kernel, args, out, words):
    with pytest.raises(Error, match=words):
        kernel(*args, out=out)


def test_several_outputs_come_as_a_tuple_and_bad_indices_are_refused():
    d, idx = te.placeholder((50, 8), name="D"), te.placeholder((3,), "int32", "idx")
    rows = te.compute((3, 8), lambda i, j: d[idx[i], j], "O")
    gather = compile_kernel(
        to_graph([d, idx, rows, te.compute((), lambda: rows[2, 7])]), (), resolve()
    )
    table = np.arange(400, dtype="float32").reshape(50, 8)
    picked, last = gather(table, np.array([49, 0, 7], "int32"))
    assert_array_equal(picked, table[[49, 0, 7]])
    assert last == 63
    with pytest.raises(Error, match="idx holds indices from 0 to 50; only 0 to 49"):
        gather(table, np.array([50, 0, 7], "int32"))


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_kernel_uses_the_runs_threads_and_leaves_the_affinity_alone(threads, monkeypatch):
    monkeypatch.setattr("ansor_explorer.backend.runtime.cpu._YOUNG_S", 0)

    def call():
        before = os.sched_getaffinity(0)
        assert_array_equal(
            compile_kernel(to_graph(TENSORS), TILED, resolve("cpu", threads))(A, B), A @ B
        )
        return tvm.runtime.num_threads(), os.sched_getaffinity(0) == before

    with ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(call).result() == (threads, True)


def test_constants_are_packed_once_and_not_passed():
    graph, machine = define(TENSORS, {"B": B})[0].graph, resolve()
    built = build(graph, lower(graph, PACKED, machine.hardware), machine)
    assert built.packed == (((2 * 32 * 16,), "float32"),)
    assert_array_equal(compile_kernel(graph, PACKED, machine, {"B": B})(A), A @ B)
    with pytest.raises(Error, match="tuned with B fixed"):
        compile_kernel(graph, PACKED, machine)


@pytest.mark.parametrize("constants", [{}, {"B": B}], ids=["plain", "constants"])
def test_an_exported_library_runs_with_tvm_alone(tmp_path, constants):
    path = tmp_path / "it's a kernel.so"
    export_library(define(TENSORS, constants)[0].graph, PACKED, resolve(), constants, path)
    main, out = tvm.runtime.load_module(str(path))["main"], np.empty_like(A)
    main(*([A] if constants else [A, B]), out)
    assert_array_equal(out, A @ B)
    with pytest.raises(TypeError):
        main(A)


@pytest.mark.parametrize(
    ("triple", "mcpu"), [("x86_64-linux-gnu", "haswell"), ("aarch64-linux-gnu", "cortex-a72")]
)
def test_assembly_is_shown_for_any_processor_with_its_multiply_adds_counted(triple, mcpu):
    graph = to_graph(workloads.matmul(32, 32, 500).tensors())
    machine = resolve({"kind": "llvm", "mtriple": triple, "mcpu": mcpu})
    loop = hot_loop(source(graph, TILED, machine, "asm"))
    assert loop.fmas > 0 and loop.fmas % (16 // machine.hardware.lanes("float32")) == 0
    assert "fmuladd" in source(graph, TILED, machine, "llvm")
    with pytest.raises(Error, match="It has: python, tir, llvm, asm"):
        source(graph, TILED, machine, "cuda")


@pytest.mark.parametrize(
    ("triple", "mcpu"),
    [
        ("aarch64-linux-gnu", "neoverse-n1"),
        ("x86_64-linux-gnu", "haswell"),
        ("x86_64-linux-gnu", "skylake-avx512"),
    ],
)
def test_the_first_constructed_product_keeps_its_tile_in_vector_registers(triple, mcpu):
    graph = to_graph(workloads.matmul(1024, 1024, 1024).tensors())
    machine = resolve({"kind": "llvm", "mtriple": triple, "mcpu": mcpu, "num-cores": 4})
    assembly = source(graph, first_guesses(graph, machine.hardware, 1)[0], machine, "asm")
    loop, hardware = hot_loop(assembly), machine.hardware
    assert loop.spills == 0 and loop.fmas >= hardware.vector_registers // 2
    register = {16: r"v\d+\.4s", 32: "%ymm", 64: "%zmm"}[hardware.vector_bytes]
    assert len(re.findall(rf"(fmla|vfmadd).*{register}", assembly)) >= loop.fmas


def test_spills_are_counted_in_the_innermost_loop_only():
    assembly = """
    .LBB0_1:
        vmovaps %ymm3, 64(%rsp)
    .LBB0_2:
        vmovaps 32(%rsp), %ymm0
        vfmadd231ps (%rdi), %ymm0, %ymm1
        vfmadd231ps 32(%rdi), %ymm0, %ymm2
        jne .LBB0_2
        jne .LBB0_1
    """
    assert hot_loop(assembly) == (2, 1, 4)


def test_a_tile_that_lies_wholly_past_the_edge_is_not_peeled_backwards():
    graph = to_graph(workloads.matmul(4, 77, 3).tensors())
    steps = (
        CacheWrite("C"),
        Split("C", "j", (3, 24)),  # the tiles from column 96 on hold nothing
        Reorder("C", ("j.0", "i", "j.1", "j.2")),
        ComputeAt("C.local", "C", "j.1"),
        Pad("C.local", ("j",)),
        Annotate("C", "j.2", "vectorize"),
    )
    a, b = A[:4, :3], np.tile(B[:3], 3)[:, :77]
    assert_array_equal(compile_kernel(graph, steps, resolve())(a, b), a @ b)


def test_a_border_that_moves_past_a_tile_is_not_peeled_backwards():
    x = te.placeholder((48, 48), name="X")
    lower = te.compute(x.shape, lambda i, j: te.if_then_else(j < i - 20, x[i, j], 0.0), "L")
    steps = (Annotate("L", "j", "vectorize"),)
    ones = np.ones((48, 48), "float32")
    kernel = compile_kernel(to_graph([x, lower]), steps, resolve())
    assert_array_equal(kernel(ones), np.tril(ones, -21))


@pytest.mark.parametrize("cores", [2, 6])
def test_a_vector_times_a_large_matrix_can_give_each_thread_its_own_rows(cores):
    graph, machine = to_graph(workloads.matmul(1, 2003, 2048).tensors()), resolve(threads=cores)
    programs = first_guesses(graph, machine.hardware, 8)
    steps = next(steps for steps in programs if isinstance(steps[0], Rfactor))
    assert 2048 // steps[0].factor >= cores
    a, b = np.tile(A[:1], 64), np.tile(B, (64, 63))[:, :2003]
    assert_array_equal(compile_kernel(graph, steps, machine)(a, b), a @ b)
