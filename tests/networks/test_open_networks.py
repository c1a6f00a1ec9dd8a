"""ONNX models and traced functions whose sizes stay open."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from small_networks import model_of, normal

import ansor_explorer as ax
from ansor_explorer.backend.lowering import build
from ansor_explorer.backend.runtime.tasks import compiled_task
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.networks.open_direct import direct
from ansor_explorer.networks.opening.fitting import Fitter

QUICK = {"trials": 1, "progress": False}


def untuned(network):
    parts, machine = network._parts, resolve()
    tasks = {name: compiled_task(graph, (), machine) for name, graph in parts.tasks.items()}
    return direct(parts, machine, tasks)


def test_an_onnx_model_takes_any_batch_height_and_width():
    lines = [
        ("Conv", "image w", "c", {"pads": [1] * 4, "strides": [2, 2]}),
        ("GlobalAveragePool", "c", "pooled", {}),
        ("Mul", "c pooled", "y", {}),
    ]
    model = model_of(
        lines, {"image": ("float32", ["b", 3, "h", "w"])}, "y", normal(0, w=(4, 3, 3, 3))
    )
    kernel = untuned(ax.Network.from_onnx(model, shapes={"b": [1, 4], "h": [16, 40], "w": 12}))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for batch, height in (1, 1), (3, 2), (2, 37):
        image = normal(1, x=(batch, 3, height, 12))["x"]
        [wanted] = session.run(None, {"image": image})
        np.testing.assert_allclose(kernel([image])[0], wanted, atol=1e-6)
    assert kernel([np.zeros((0, 3, 8, 12), "float32")])[0].shape == (0, 4, 4, 6)


def test_an_operator_that_is_in_no_task_keeps_a_model_from_opening():
    lines, inputs = [("TopK", "x k", "y at", {})], {"x": ("float32", ["n", 9])}
    with pytest.raises(ax.Error, match="cannot be left open"):
        ax.Network.from_onnx(model_of(lines, inputs, "y", {"k": [2]}), shapes={"n": [4, 16]})


def builds(monkeypatch):
    made, real = [], build.compiled
    monkeypatch.setattr(build, "compiled", lambda *args: made.append(args) or real(*args))
    return made


def test_jit_opens_a_dimension_that_changes_and_still_follows_a_branch_on_it(monkeypatch):
    def centred(x):
        return x - x.mean(0) if len(x) != 3 else 2 * x

    fast, made = ax.jit(centred, **QUICK), builds(monkeypatch)
    for rows in 8, 13, 40, 2, 1, 3:
        x = normal(rows, x=(rows, 16))["x"]
        made.clear()
        np.testing.assert_allclose(fast(x), centred(x), atol=1e-6)
        assert bool(made) == (rows in (8, 13, 3))


def test_the_backend_builds_nothing_as_a_cache_grows(torch, monkeypatch):
    def step(cache, new):
        longer = torch.cat([cache, new])
        return longer, (new @ longer.T).softmax(-1) @ longer

    fast = torch.compile(step, backend="ansor", dynamic=True, options=QUICK)
    cache, _ = fast(torch.randn(4, 16), torch.randn(1, 16))
    made = builds(monkeypatch)
    for new in torch.randn(20, 1, 16):
        wanted = step(cache, new)
        cache, mixed = fast(cache, new)
        torch.testing.assert_close((cache, mixed), wanted)
    assert made == []


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_factor_of_a_mean_is_recognised_in_every_type_of_float(dtype):
    counts = 4, 7, 13
    fitter = Fitter([{"n": n} for n in counts], [counts])
    found = fitter.real([float(dtype(1 / n)) for n in counts], np.dtype(dtype).name)
    assert (found.op, found.args[0].number) == ("/", 1)
