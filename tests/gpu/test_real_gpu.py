"""These need an NVIDIA GPU: `pytest -m gpu -rs -s`. Elsewhere they skip, and say why."""

import subprocess
import sys

import cuda_checks
import numpy as np
import pytest
from gpu_programs import SMALL
from gpu_properties import check_random_graph

import ansor_explorer as ax

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch(cuda):
    torch = pytest.importorskip("torch", reason="cuBLAS is called through PyTorch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return torch


def test_a_search_races_cublas_and_its_kernel_takes_torch_tensors(torch):
    held = []

    def cuBLAS(a, b):
        import torch

        if not held:  # the operands go to the device once, as our kernels' do
            held.extend(torch.from_numpy(x).cuda() for x in (a, b, a @ b))
        torch.matmul(held[0], held[1], out=held[2])

    run = ax.tune("matmul:1024,1024,1024", target="cuda", trials=96, baseline=cuBLAS)
    print(run)
    (track,) = run._state.tracks.values()
    assert (run.trials.status == "ok").mean() >= 0.9
    assert track.baselines["library"].name == "cuBLAS"
    assert 0 < track.baselines["library"].latency_s < 0.01  # its first call takes seconds

    kernel = run.compile()
    cuda_checks.product_kernel_takes_host_and_device_tensors(kernel, 1024, 1024, 1024)
    a, b = (torch.randint(-3, 4, (1024, 1024), device="cuda").float() for _ in range(2))
    np.testing.assert_array_equal(torch.from_dlpack(kernel(a, b)).cpu(), (a @ b).cpu())
    with pytest.raises(ax.Error, match="contiguous"):
        kernel(a.T, b)


@pytest.mark.parametrize("policy", ["ansor", "default"])
def test_no_trial_of_the_catalogue_is_wrong(cuda, policy):
    run = ax.tune(SMALL, target="cuda", trials=8 * len(SMALL), policy=policy)
    assert set(run.trials.status) == {"ok"}, set(run.trials.error)


def test_the_checks_of_the_stand_in_hold_on_the_real_device(cuda):
    cuda_checks.an_output_that_overlaps_an_input_is_refused()
    cuda_checks.tensor_core_programs_are_right("float16")
    cuda_checks.constructed_programs_are_right(*SMALL, "norm:1,1024,1024", "matmul:509,1021,257")


@pytest.mark.parametrize("seed", [*range(30), *range(3000, 3030)])
def test_programs_of_a_random_graph_are_right(cuda, seed):
    check_random_graph(seed, cuda)


def test_the_doctor_finds_nothing_wrong(cuda):
    command = [sys.executable, "-m", "ansor_explorer", "doctor", "--gpu", "--target", "cuda"]
    assert subprocess.run(command).returncode == 0
