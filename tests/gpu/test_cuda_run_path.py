"""From `target="cuda"` to the launch, through TVM's real runtime and a stand-in driver.

The stand-in runs the generated CUDA C on the CPU, warp shuffles included. It says nothing of speed.
"""

import re
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pretend_gpu
import pytest
from gpu_programs import best_sketch, constructed, graph_of, sm_90, space_for

from ansor_explorer.backend.runtime.exporting import export_library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TVM has CUDA only on Linux")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return pretend_gpu.environment(tmp_path_factory.mktemp("cuda"))


@pytest.fixture(scope="module")
def on_pretend_gpu(environment):
    def run(code, *launcher, **more):
        command = [*launcher, sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, env=environment | more, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()

    return run


def test_a_search_takes_its_limits_from_the_device_and_outlives_a_fault(on_pretend_gpu):
    printed = on_pretend_gpu("""
        import os, pathlib, cuda_checks, ansor_explorer as ax
        from ansor_explorer.backend.targets.target import resolve

        _, config, gpu = resolve("cuda")
        print(config["arch"], gpu.name, gpu.cores, gpu.max_threads_per_block)
        pathlib.Path(os.environ["PRETEND_FAULT"]).touch()
        cold = ax.Measure(cache="cold")
        run = ax.tune("matmul:32,48,24", target="cuda", trials=4, measure=cold, progress=False)
        print(*run.trials.status == "ok", "cudaErrorIllegalAddress" in run.trials.error.iloc[0])

        cuda_checks.product_kernel_takes_host_and_device_tensors(run.compile(), 32, 48, 24)
        cuda_checks.an_output_that_overlaps_an_input_is_refused()
        cuda_checks.constructed_programs_are_right("softmax:3,1000", "matmul:37,67,19")
        try:
            ax.tune("matmul:8,8,8", target={"kind": "cuda", "arch": "sm_90"}, trials=1)
        except ax.Error as error:
            print(error)
    """)
    assert printed == [
        "sm_86 Pretend GPU 6 512",
        "False True True True True",
        "Code for sm_90 cannot run on this machine's Pretend GPU, which is sm_86. "
        'Use target="cuda" to tune for it.',
    ]


@pytest.mark.slow
def test_the_cuda_source_of_every_catalogue_entry_computes_its_definition(on_pretend_gpu):
    printed = on_pretend_gpu("""
        import cuda_checks, gpu_programs
        cuda_checks.constructed_programs_are_right(*gpu_programs.SMALL, "norm:1,128,256")
        print(len(gpu_programs.SMALL))
    """)
    assert int(printed[-1]) >= 20


def test_a_network_is_compiled_with_its_tuned_kernels_left_as_they_are(on_pretend_gpu):
    printed = on_pretend_gpu("""
        import numpy as np, ansor_explorer as ax
        from tvm import relax

        builder = relax.BlockBuilder()
        x, y = (relax.Var(name, relax.TensorType((4, 6), "float32")) for name in "xy")
        with builder.function("main", [x, y]):
            builder.emit_func_output(relax.op.reshape(relax.op.add(x, y), (3, 8)))
        run = ax.tune(ax.Network.from_relax(builder.get()), target="cuda", trials=1, progress=False)
        a = np.arange(24, dtype="float32").reshape(4, 6)
        print(run.compile()(a, a)[2].tolist())
    """)
    assert printed == [str([2.0 * n for n in range(16, 24)])]


def test_one_process_at_a_time_uses_the_gpu_and_a_fault_in_retiming_costs_one_program(
    on_pretend_gpu, tmp_path
):
    code = """
        import os, pathlib, numpy as np, tvm, ansor_explorer as ax
        from ansor_explorer.backend.runtime.opening import compile_kernel
        from ansor_explorer.backend.targets.target import resolve
        from ansor_explorer.measure import local, pool, workshop
        from ansor_explorer.search.guesses import first_guesses
        from ansor_explorer.workloads.tasks import define

        pool.warm_up()
        workshop._worker_count = lambda definitions: 2
        (task,), gpu = define("matmul:16,16,8"), resolve("cuda")
        programs = first_guesses(task.graph, gpu.hardware, 2)
        measurer, folder = local.LocalMeasurer([task], gpu), os.environ["LD_LIBRARY_PATH"]
        libraries = set(os.listdir(folder))
        print(*(outcome.status for outcome in measurer.measure(task.name, programs, None, bool)))
        print(len(set(os.listdir(folder)) - libraries), "compiled")
        pathlib.Path(os.environ["PRETEND_FAULT"]).touch()
        print(*map(bool, measurer.retime(task.name, programs, 0.01, bool)))
        print(*(bool(each.latency_s) for each in measurer.baselines(task.name, 0.1, bool)))
        measurer.close()

        os.environ["PRETEND_OFFSET"] = "16"  # as in a slice of a larger tensor
        a, b = (tvm.runtime.tensor(np.ones(s, "float32"), tvm.cuda()) for s in [(16, 8), (8, 16)])
        kernel = compile_kernel(task.graph, programs[0], gpu)
        print(a.data_ptr() % 64, kernel(a, b).numpy().min())
        try:
            local.LocalMeasurer([task], gpu)
        except ax.Error as error:
            print(str(error).partition(",")[0])
    """
    assert on_pretend_gpu(code, PRETEND_EXCLUSIVE=str(tmp_path / "context")) == [
        "ok ok",
        "2 compiled",
        "False True",
        "True True",
        "16 8.0",
        "The Pretend GPU is in exclusive-process mode and this process is using it",
    ]


def test_an_old_driver_or_gpu_is_told_what_it_needs_and_not_to_install_anything(on_pretend_gpu):
    driver, gpu = on_pretend_gpu("""
        import os, ansor_explorer as ax

        for change in {"PRETEND_DRIVER": "12040"}, {"PRETEND_SM": "70"}:
            os.environ.update(change)
            try:
                ax.tune("matmul:8,8,8", target="cuda", trials=1)
            except ax.Error as error:
                print(error)
    """)
    assert "serves CUDA 12.4" in driver and "580 or later" in driver and "pip" not in driver
    assert "compute capability 7.0" in gpu and "needs 7.5" in gpu and 'target="opencl"' in gpu


def test_a_library_built_with_no_gpu_holds_machine_code_and_loads_with_tvm_alone(
    on_pretend_gpu, environment, compiler, tmp_path
):
    if not find_spec("nvidia"):
        pytest.skip("the extra `cuda` is not installed")
    workload, path = "matmul:32,32,32", tmp_path / "kernel.so"
    steps = constructed(best_sketch(space_for(workload, "default"))).steps
    export_library(graph_of(workload), steps, sm_90(), {}, path)
    assert path.read_bytes().count(b"\x7fELF") == 2 and b"__global__" not in path.read_bytes()
    code = f"""
        import tvm
        print(tvm.runtime.enabled("cuda"))
        tvm.register_global_func("tvm_callback_cuda_compile", lambda _: 1 / 0, override=True)
        print(tvm.runtime.load_module("{path}").imports[0].kind)
    """
    driver_alone = f"{environment['LD_LIBRARY_PATH']}/driver"
    loader = re.search(r"/\S*/ld-\S*", Path("/proc/self/maps").read_text())[0]
    no_toolkit = loader, "--inhibit-cache"  # through which an installed one would be found
    assert on_pretend_gpu(code, *no_toolkit, LD_LIBRARY_PATH=driver_alone) == ["False", "cuda"]


@pytest.mark.slow
def test_a_library_built_with_no_gpu_computes_on_one(on_pretend_gpu, tmp_path):
    code = f"""
        import numpy as np, tvm, tvm_ffi
        from gpu_programs import *
        from ansor_explorer.backend.runtime.exporting import export_library

        tvm_ffi.remove_global_func("ffi.Module.create.cuda")
        steps = constructed(best_sketch(space_for("matmul:8,8,8", "default"))).steps
        export_library(graph_of("matmul:8,8,8"), steps, sm_90(), dict(), "{tmp_path}/k.so")
        tvm.register_global_func("tvm_callback_cuda_compile", lambda _: 1 / 0, override=True)
        a, c = (tvm.runtime.tensor(np.ones((8, 8), "float32"), tvm.cuda()) for _ in range(2))
        tvm.runtime.load_module("{tmp_path}/k.so")["main"](a, a, c)
        print(c.numpy().sum())
    """
    assert on_pretend_gpu(code) == ["512.0"]


@pytest.mark.slow
def test_the_doctor_tunes_checks_and_times_three_workloads(on_pretend_gpu, tmp_path):
    code = """
        from ansor_explorer.cli import main
        main(["doctor", "--gpu", "--size", "16", "--trials", "2"])
    """
    printed = on_pretend_gpu(code, PRETEND_EXCLUSIVE=str(tmp_path / "context"))
    assert [line[:2] for line in printed] == ["ok"] * 8
    assert "Pretend GPU, 6 compute units, sm_86, driver for CUDA 13.0" in printed[1]
    assert all("a call from and to NumPy arrays" in line for line in printed[-3:])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_convolutional_network_matches_onnx_runtime(on_pretend_gpu):
    printed = on_pretend_gpu("""
        import numpy as np, ansor_explorer as ax
        from networks.small_networks import assert_matches, convnet

        image = np.random.default_rng(5).standard_normal((1, 3, 10, 10), "float32")
        network = ax.Network.from_onnx(convnet(), shapes={"batch": 1})
        logits = ax.tune(network, target="cuda", trials=3, progress=False).compile()(image)
        assert_matches(logits, convnet(), image)
        print(logits.shape)
    """)
    assert printed == ["(1, 5)"]


def test_each_thread_hands_tensor_cores_the_fragments_that_they_expect(on_pretend_gpu):
    code = "import cuda_checks; print(cuda_checks.tensor_core_programs_are_right('bfloat16'))"
    assert on_pretend_gpu(code) == ["None"]
