"""GPU programs really run, on whichever OpenCL device there is."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from gpu_programs import SMALL
from gpu_properties import check_random_graph
from tvm import relax, te, topi

import ansor_explorer as ax
from ansor_explorer.cli import main

MORE_SEEDS = *range(5, 60), *range(3002, 3020), *range(8003, 8030)
PATIENT = ax.Measure(build_seconds=60, run_seconds=60)  # PoCL compiles at the first launch


def search(workload, machine, **options):
    return ax.tune(workload, target=machine.config, measure=PATIENT, progress=False, **options)


def test_a_search_gives_a_kernel_on_numpy_arrays_and_names_its_device(opencl, tmp_path):
    run = search("matmul:32,48,24", opencl, trials=3)
    assert list(run.trials.status) == ["ok"] * 3 and set(run.trials.target) == {"opencl"}
    assert (run.trials.latency_s > 0).all()
    assert opencl.hardware.name in str(run)
    (track,) = run._state.tracks.values()
    assert {each.name for each in track.baselines.values()} == {"NumPy on the CPU", "untuned"}
    assert all(each.latency_s for each in track.baselines.values())

    a, b = (np.arange(n * m, dtype="float32").reshape(n, m) % 7 for n, m in [(32, 24), (24, 48)])
    kernel, out = ax.load(run.path).best.compile(), np.zeros((48, 32), "float32").T
    np.testing.assert_array_equal(kernel(a, b), a @ b)
    assert kernel(a[::-1], b, out=out) is out
    np.testing.assert_array_equal(out, a[::-1] @ b)
    with pytest.raises(ax.Error, match=r"as a \.cl file"):
        run.best.export(tmp_path / "kernel.so")


def test_an_argmax_that_threads_share_gives_the_first_of_a_tie_and_the_first_nan(opencl):
    x, data = te.placeholder((3, 200), name="x"), np.zeros((3, 200), "float32")
    data[0, [70, 133]], data[1, [150, 99]], data[2] = 1, np.nan, -np.inf
    sketches = ax.sketches([x, topi.argmax(x, 1)], target=opencl.config)
    program = next(s for s in sketches if str(s).count("threadIdx") > 1).sample(1)[0]
    assert program.compile()(data).tolist() == [70, 99, 0]


def test_a_constant_keeps_all_its_digits(opencl):
    x = te.placeholder((4,), name="x")
    (sketch,) = ax.sketches([x, te.compute((4,), lambda i: x[i] * (1 / 9))], target=opencl.config)
    result = sketch.sample(1)[0].compile()(np.ones(4, "float32"))
    assert result.tolist() == [np.float32(1 / 9)] * 4


@pytest.mark.parametrize(
    "seed",
    [*range(5), 3001, 8002, *(pytest.param(seed, marks=pytest.mark.slow) for seed in MORE_SEEDS)],
)
def test_programs_of_a_random_graph_are_right_and_shown_as_built(seed, opencl):
    check_random_graph(seed, opencl)


@pytest.mark.slow
@pytest.mark.parametrize("workload", SMALL)
def test_every_catalogue_entry_completes_a_checked_search(workload, opencl):
    run = search(workload, opencl, trials=3)
    assert list(run.trials.status) == ["ok"] * 3, list(run.trials.error)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")
def test_each_rule_gives_programs_that_are_free_of_races():
    script = Path(__file__).with_name("race_programs.py")
    done = subprocess.run(
        ["oclgrind", "--data-races", sys.executable, script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"PYTHONPATH": str(script.parents[1])},
        text=True,
    )
    sound, _, sabotaged = done.stdout.partition("without barriers\n")
    assert sound.splitlines() == [
        "not a GPU: Oclgrind Simulator",
        "tile, cache read: ok",
        "special location: ok",
        "cross-thread, fused: ok",
        "cross-thread, one result for each block: ok",
        "thread tile, padded: ok",
        "reduction across blocks: ok",
    ]
    assert "data race" in sabotaged


def test_a_network_runs_its_tasks_on_the_device_and_its_other_operators_between(opencl, tmp_path):
    w = np.random.default_rng(0).integers(-3, 4, (6, 6)).astype("float32")
    builder, op = relax.BlockBuilder(), relax.op
    x, y = (relax.Var(name, relax.TensorType((4, 6), "float32")) for name in "xy")
    with builder.function("main", [x, y]):
        first = builder.emit(op.matmul(x, relax.const(w)))
        second = op.matmul(op.sort(first), relax.const(2 * w))
        total = op.reshape(op.add(op.matmul(second, relax.const(-w)), y), (3, 8))
        builder.emit_func_output((total, first, op.reshape(y, (24,))))
    network = ax.Network.from_relax(builder.get())
    assert network.untuned == ("sort",) and sorted(network.tasks.values()) == [1, 2]
    run = search(network, opencl, trials=2)
    kernel, a = run.compile(), np.arange(24, dtype="float32").reshape(4, 6) % 5
    results = [kernel(a, 2 * a), kernel(-a, a)]
    for got, (x, y) in zip(results, [(a, 2 * a), (-a, a)]):
        wanted = (np.sort(x @ w) @ (2 * w) @ -w + y).reshape(3, 8), x @ w, y.ravel()
        for each, right in zip(got, wanted, strict=True):
            np.testing.assert_array_equal(each, right, strict=True)
    with pytest.raises(ax.Error, match="cannot launch OpenCL"):
        run.export(tmp_path / "network.so")


@pytest.mark.slow
def test_a_convolutional_network_matches_onnx_runtime(opencl):
    from networks.small_networks import assert_matches, convnet

    image = np.random.default_rng(5).standard_normal((1, 3, 10, 10), "float32")
    run = search(ax.Network.from_onnx(convnet(), shapes={"batch": 1}), opencl, trials=3)
    assert_matches(run.compile()(image), convnet(), image)


@pytest.mark.slow
def test_the_doctor_races_pytorch_where_it_is_installed(opencl):
    arguments = ["doctor", "--gpu", "--target", "opencl", "--size", "32", "--trials", "2"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    rival = "× as fast" if find_spec("torch") else "PyTorch is not installed"
    assert result.output.count(rival) == 3
