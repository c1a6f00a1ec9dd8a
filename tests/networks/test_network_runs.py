"""A network from its model file to a deployed library, through the public interface."""

import os
import pickle
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx.defs import onnx_opset_version
from small_networks import assert_matches, convnet, model_of, normal

import ansor_explorer as ax
from ansor_explorer.cli import main
from ansor_explorer.logs.source import Source
from ansor_explorer.networks.model import Network
from ansor_explorer.networks.onnx.importing import from_onnx

IMAGE = np.random.default_rng(5).standard_normal((1, 3, 10, 10), "float32")


@pytest.fixture(scope="module")
def network():
    return ax.Network.from_onnx(convnet(), shapes={"image": IMAGE.shape})


@pytest.fixture(scope="module")
def run(network, tmp_path_factory):
    """Three trials for four tasks, so one of them is never measured."""
    path = tmp_path_factory.mktemp("network") / "net.ansor"
    return ax.tune(network, trials=3, seed=0, path=path, progress=False)


def test_equal_layers_are_one_fused_task_with_a_readable_name(network):
    assert {name.rpartition("-")[0]: weight for name, weight in network.tasks.items()} == {
        "conv2d-10x10x8-k3x3x3": 1,
        "conv2d_multiply_add_relu-10x10x8-k3x3x8": 2,
        "conv2d_multiply_add_relu-8-k3x3x8": 1,  # with the pooling
        "matmul-5-k8": 1,
    }
    assert network.untuned == ()


def test_a_budget_smaller_than_the_network_still_gives_a_checked_network(run):
    assert run.trials.task.iloc[0].startswith("conv2d_multiply_add_relu")  # the most work first
    assert run.trials.task.nunique() == 3
    assert "no program for 1 task" in str(run) and "ONNX Runtime: " in str(run)
    kernel = run.compile()
    assert_matches(kernel(IMAGE), convnet(), IMAGE)

    [measured] = Source(run.path).state.networks.values()
    assert measured.output_error < 1e-4 and measured.latency_s > 0
    assert measured.estimate_s > (run.tasks.best_s * run.tasks.weight).sum()  # plus the fourth task
    assert "The whole network on cpu" in str(run)

    out = np.zeros((1, 5), "float32")
    assert kernel(np.asfortranarray(IMAGE), out=out) is out
    assert_matches(out, convnet(), IMAGE)
    with pytest.raises(ax.Error, match=r"image must be float32 of shape \(1, 3, 10, 10\)"):
        kernel(IMAGE[:, :2])


def test_a_search_ends_in_a_race_with_the_framework_and_the_baseline(tmp_path):
    lines = [("MatMul", "x w", "y", {}), ("TopK", "y k", "top places", {})]
    weights = {"k": np.array([3]), **normal(0, w=(8, 4096))}
    model = model_of(lines, {"x": ("float32", (4, 8))}, "top", weights)
    model.ir_version, model.opset_import[0].version = onnx.IR_VERSION, onnx_opset_version()

    def by_numpy(x):
        return np.sort(x @ weights["w"])[:, :-4:-1]

    network = ax.Network(from_onnx(model.SerializeToString(), {}))
    run = ax.tune(network, trials=1, baseline=by_numpy, path=tmp_path / "a.ansor", progress=False)
    [raced] = Source(run.path).state.networks.values()
    assert [rival.name for rival in raced.rivals if rival.latency_s] == ["ONNX Runtime", "by_numpy"]
    assert [each.name for each in raced.untuned if 0 < each.share < 1] == ["topk"]
    said = str(ax.load(run.path))
    assert "Checked against ONNX Runtime" in said and re.search(r"topk \(.*% of the time", said)
    assert re.search("by_numpy: .* side by side", said)

    size = run.path.stat().st_size
    x = normal(1, x=(4, 8))["x"]
    np.testing.assert_allclose(run.compile()(x), by_numpy(x), atol=1e-5)
    assert run.path.stat().st_size == size  # it was not built and raced again


def test_a_graph_with_nothing_to_tune_compiles():
    model = model_of([("ArgMax", "x", "y", {})], {"x": ("float32", (4, 8))}, "y")
    network = ax.Network(from_onnx(model.SerializeToString(), {}))
    run, x = ax.tune(network, progress=False), normal(1, x=(4, 8))["x"]
    assert not network.tasks and run.trials.empty and "nothing to tune" in str(run)
    assert_matches(run.compile()(x), model, x)
    assert_matches(ax.load(run.path, workload=network).compile()(x), model, x)


def test_the_exported_network_runs_on_tvms_runtime_alone(run, tmp_path):
    run.export(tmp_path / "net.so")
    np.save(tmp_path / "image.npy", IMAGE)
    script = """
import sys
sys.modules["ansor_explorer"] = sys.modules["torch"] = None
import numpy as np, tvm
from tvm.runtime.vm import VirtualMachine
machine = VirtualMachine(tvm.runtime.load_module("./net.so"), tvm.cpu())
np.save("logits.npy", machine["main"](tvm.runtime.tensor(np.load("image.npy"))).numpy())
"""
    environment = os.environ | {"TVM_USE_RUNTIME_LIB": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert_matches(np.load(tmp_path / "logits.npy"), convnet(), IMAGE)

    kernel = ax.load_kernel(tmp_path / "net.so")
    assert repr(kernel) == "<network (image: float32[1, 3, 10, 10]) -> float32[1, 5]>"
    assert_matches(kernel(IMAGE), convnet(), IMAGE)


def test_a_network_its_kernel_and_its_trials_pickle(network, run):
    copy, kernel, trials = pickle.loads(pickle.dumps((network, run.compile(), run.trials)))
    assert copy.tasks == network.tasks and trials.equals(run.trials)
    assert_matches(kernel(IMAGE), convnet(), IMAGE)


def test_a_stopped_search_resumes_from_a_file_that_holds_no_weights(network, tmp_path):
    path = tmp_path / "net.ansor"
    first = ax.tune(network, trials=1, seed=0, path=path, progress=False)
    first.resume(seconds=100)
    while len(first.trials) < 2:
        first.wait(0.05)
    first.stop()
    before = len(first.trials)
    assert first.state == "stopped"

    # Other weights make the very same tasks, so the file cannot depend on them.
    retrained = ax.Network.from_onnx(convnet(seed=1), shapes={"batch": 1})
    second = ax.tune(retrained, trials=3, path=path, progress=False)
    assert len(second.trials) == before + 3
    programs = [(program.task, program.steps) for program in second.trials.program]
    assert len(set(programs)) == len(programs)
    assert not {str(p) for p in first.trials.program} & {
        str(p) for p in second.trials.program[before:]
    }
    assert_matches(ax.load(path, workload=retrained).compile()(IMAGE), convnet(seed=1), IMAGE)
    with pytest.raises(ax.Error, match=r"ax.load\(path, workload=network\)"):
        ax.load(path).compile()


def test_a_network_that_disagrees_with_its_model_is_not_handed_out(run, network):
    parts = network._parts
    weights = {name: array + 1 for name, array in parts.weights.items()}
    broken = Network(type(parts)(**{**vars(parts), "weights": weights}))
    with pytest.raises(ax.Error, match="differs from that of ONNX Runtime"):
        run.compile(broken)


def test_the_command_line_tunes_a_model_with_an_operator_that_is_no_task(tmp_path):
    lines = [("MatMul", "x w", "y", {}), ("ArgMax", "y", "best", {"axis": 1})]
    model = model_of(lines, {"x": ("float32", ("rows", 8))}, "best", normal(0, w=(8, 16)))
    onnx.save(model, path := tmp_path / "my model.onnx")
    arguments = ["tune", str(path), "--shape", "x=4,8", "--trials", "1"]
    result = CliRunner().invoke(main, [*arguments, "--out", str(tmp_path / "run.ansor")])
    assert result.exit_code == 0, result.output
    assert "matmul-4x16-k8" in result.output and "The whole network on cpu" in result.output


def test_a_crash_in_the_importer_is_an_error_here(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ax.Error, match=r"crashed TVM's importer \(Abort"):
        ax.Network.from_onnx(convnet(), shapes={"batch": 1})


def test_a_torch_module_becomes_a_network_and_is_left_as_it_was(torch):
    layers = torch.nn.Linear(8, 16), torch.nn.Dropout(), torch.nn.GELU(), torch.nn.LayerNorm(16)
    module, x = torch.nn.Sequential(*layers), torch.randn(4, 8)
    run = ax.tune(ax.Network.from_torch(module, (x,)), trials=2, progress=False)
    assert module.training and len(run.tasks) == 1
    np.testing.assert_allclose(run.compile()(2 * x), module.eval()(2 * x).detach(), atol=1e-4)
