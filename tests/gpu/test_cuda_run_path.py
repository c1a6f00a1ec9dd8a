"""From `target="cuda"` to the launch, through TVM's real runtime and a stand-in driver.

The stand-in runs the generated CUDA C on the CPU, warp shuffles included. It says nothing of speed.
"""

import subprocess
import sys
import textwrap

import pretend_gpu
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TVM has CUDA only on Linux")


@pytest.fixture(scope="module")
def on_pretend_gpu(tmp_path_factory):
    environment = pretend_gpu.environment(tmp_path_factory.mktemp("cuda"))

    def run(code):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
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
