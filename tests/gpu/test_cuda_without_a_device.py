"""CUDA source, its compilation, and what a person is told where there is no GPU."""

import os
import re
import socket
import subprocess
import sys
from random import Random

import pytest
from gpu_programs import SM_90, best_sketch, constructed, graph_of, reachable, sm_90, space_for
from narrow_graphs import product, with_constants
from tvm import te

import ansor_explorer as ax
from ansor_explorer.backend.source import source
from ansor_explorer.backend.targets import cuda_compiler
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.bounds import Bounds
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy
from ansor_explorer.space.ansor.gpu_kernels import launches
from ansor_explorer.workloads import catalogue

ENTRIES = [
    [f"{operator.name}:{preset}" for preset in operator.shapes]
    for operator in catalogue.operators()
]


def assert_compiles_within_the_limits(workload, program, compiler):
    code = source(graph_of(workload), program.steps, sm_90(), "cuda")
    usage = compiler.compile(code, "sm_90").usage
    planned = list(launches(Bounds(program.nest, program.decisions)))
    declared = re.findall(r"__global__ void (?:__launch_bounds__\((\d+)\) )?(\w+)", code)
    threads = {name: int(count or 1) for count, name in declared}
    assert sorted(threads.values()) == sorted(kernel.threads for kernel in planned)
    assert {used.kernel for used in usage} == set(threads)
    for used in usage:
        assert threads[used.kernel] <= 1024 and used.shared_bytes <= 48 << 10
        assert 0 < used.registers <= 255 and used.registers * threads[used.kernel] <= 64 << 10
    assert max(used.shared_bytes for used in usage) <= max(k.shared_bytes for k in planned)


QUICK = 0, 37, 74, 111, 185


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in range(200)]
)
def test_a_sampled_program_compiles_for_sm_90_within_its_limits(seed, compiler):
    rng = Random(seed)
    workload = rng.choice(ENTRIES[seed % len(ENTRIES)])
    space = space_for(workload, ("ansor", "default")[seed // len(ENTRIES) % 2])
    assert_compiles_within_the_limits(workload, reachable(space, rng)[0], compiler)


@pytest.mark.parametrize("find", [cuda_compiler.nvrtc, cuda_compiler.nvcc])
def test_either_compiler_reports_registers_and_shared_memory_or_its_whole_error(find):
    if (compiler := find()) is None:
        pytest.skip(f"{find.__name__} is not installed")
    code = """extern "C" __global__ void swap(float* x) {
        __shared__ float held[64];
        held[threadIdx.x] = x[threadIdx.x]; __syncthreads();
        x[threadIdx.x] = held[63 - threadIdx.x];
    }"""
    compiled = compiler.compile(code, "sm_90")
    ((name, registers, shared_bytes, spilled_bytes),) = compiled.usage
    assert (name, shared_bytes, spilled_bytes) == ("swap", 256, 0) and 0 < registers < 32
    assert compiled.cubin.startswith(b"\x7fELF")
    with pytest.raises(ax.Error, match='identifier "y" is undefined'):
        compiler.compile(code.replace("= x[", "= y["), "sm_90")


@pytest.mark.parametrize(
    ("arch", "dtype", "shape"),
    [("sm_75", "float16", "k8"), ("sm_80", "float16", "k16"), ("sm_90", "bfloat16", "k16")],
)
def test_tensor_core_programs_compile_with_no_spill(arch, dtype, shape, compiler):
    machine = resolve({"kind": "cuda", "arch": arch})
    graph = with_constants(product(2048, 1000, 2048, dtype, dtype))
    steps = constructed(best_sketch(space_of(graph, machine.hardware, Policy()))).steps
    code = source(graph, steps, machine, "cuda")
    assert (
        f"mma.sync.aligned.m16n8{shape}." in code and "ax_mma" in code.rpartition("__global__")[2]
    )
    assert [usage.spilled_bytes for usage in compiler.compile(code, arch).usage] == [0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_products_of_other_types_compile(dtype, compiler):
    workload = f"matmul:64,64,64,dtype={dtype}"
    program = constructed(best_sketch(space_for(workload, "default")))
    assert_compiles_within_the_limits(workload, program, compiler)


def test_an_infinite_constant_compiles(compiler):
    x = te.placeholder((64,), name="x")
    masked = [x, te.compute((64,), lambda i: te.if_then_else(i < 9, x[i], float("-inf")), "y")]
    assert_compiles_within_the_limits(masked, constructed(space_for(masked).sketches[0]), compiler)


def test_sketches_samples_and_both_sources_need_no_device():
    (sketch,) = ax.sketches("matmul:128,128,128", target=SM_90, policy="ansor")
    (program,) = sketch.sample(1, seed=0)
    assert {"threadIdx.x"} <= set(program.loops.annotation)
    assert "__shared__" in program.source("cuda") and "__syncthreads" in program.source("cuda")
    assert "__local" in program.source("opencl") and "barrier(" in program.source("opencl")
    pasted = {}
    exec(program.source("python"), pasted)
    assert pasted["sch"].mod.script() == program.schedule().mod.script()
    assert pasted["kernel"]["main"].script() == program.source("tir")


def without_devices(*arguments):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "PYOPENCL_CTX": "no such platform"}
    command = [sys.executable, "-m", "ansor_explorer", *arguments]
    return subprocess.run(command, env=os.environ | hidden, capture_output=True, text=True)


def test_a_cuda_search_with_no_device_says_what_is_missing_and_what_still_works(tmp_path):
    done = without_devices(
        "tune", "matmul:8,8,8", "--target", "cuda", "--out", tmp_path / "r.ansor"
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert re.search(r"CUDA code cannot run here\. .*NVIDIA.*ax\.sketches.*doctor", done.stderr)


def test_the_doctor_tries_each_target_and_says_how_to_get_the_rest():
    done = without_devices("doctor")
    lines = {line[4:22].strip(): (line[:2], line[22:]) for line in done.stdout.splitlines()}
    assert done.returncode == 0
    assert lines["CPU search"][0] == "ok" and "the right answer" in lines["CPU search"][1]
    assert lines["CUDA search"][0] == "no" and "NVIDIA" in lines["CUDA search"][1]
    assert lines["OpenCL search"][0] == "no" and "opencl" in lines["OpenCL search"][1].lower()


def test_a_malformed_arch_is_refused():
    with pytest.raises(ax.Error, match="sm_90"):
        ax.sketches("matmul:8,8,8", target={"kind": "cuda", "arch": "sm_90 --run"})


def test_an_arch_that_the_compiler_lacks_is_refused_before_any_search(compiler):
    with socket.socket() as ours, pytest.raises(ax.Error, match="cannot compile for sm_21"):
        ours.bind(("127.0.0.1", 0))
        measure = ax.Measure(tracker=f"127.0.0.1:{ours.getsockname()[1]}", key="gpu")
        ax.tune("matmul:8,8,8", target={"kind": "cuda", "arch": "sm_21"}, measure=measure)


def test_nvrtc_is_kept_from_its_cache_which_has_no_register_counts(monkeypatch):
    api = pytest.importorskip("cuda.bindings.nvrtc")
    real, seen = api.nvrtcCompileProgram, []
    monkeypatch.setattr(api, "nvrtcCompileProgram", lambda *a: seen.extend(a[2]) or real(*a))
    compiled = cuda_compiler.nvrtc().compile("__global__ void one(int* x) { *x = 1; }", "sm_90")
    assert b"--no-cache" in seen and compiled.usage[0].registers > 0


def test_the_doctor_of_a_machine_with_no_gpu_says_why_and_fails():
    done = without_devices("doctor", "--gpu")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert re.search(r"no  cuda .*NVIDIA.*\nno  opencl ", done.stdout)
