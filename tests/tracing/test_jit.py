"""`ax.jit`, the `torch.compile` backend and their cache, with real searches."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import ansor_explorer as ax
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.cli import main
from ansor_explorer.search.guesses import first_guesses

QUICK = {"trials": 1, "progress": False}
SCRIPT = """
import sys
import numpy as np
import ansor_explorer as ax

sys.modules["torch"] = None
double = ax.jit(lambda other: 2 * other.sum(1), trials=1, progress=False)
assert (double(np.ones((8, 16), "float32")) == 32).all()
print(len(double.run.trials), "tvm" in sys.modules)
"""


def started():
    return subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, text=True)


def test_a_numpy_function_is_searched_once_for_all_sizes_and_processes(cache):
    double = ax.jit(lambda x: 2 * x.sum(1), **QUICK)
    assert double.run is None
    for rows in 8, 13:
        x = np.arange(rows * 16, dtype="float32").reshape(16, rows).T
        np.testing.assert_array_equal(double(x), 2 * x.sum(1), strict=True)
        assert len(double.run.trials) == 1 and "NumPy" in str(double.run)
    assert started().communicate()[0].split() == ["1", "False"]

    [file] = cache.glob("*.ansor")
    assert f"{file.name}: 1 task, 1 trial, finished" in CliRunner().invoke(main, ["cache"]).output
    (cache / "mine.txt").write_text("not the cache's")
    assert "0 runs" in CliRunner().invoke(main, ["cache", "--clear"]).output
    assert [path.name for path in cache.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("files", ["*.ansor", "*/*"])
def test_a_damaged_entry_is_made_again(cache, files):
    def call():
        jitted = ax.jit(lambda x: x * x, **QUICK)
        assert jitted(np.arange(4.0)).tolist() == [0, 1, 4, 9]
        assert len(jitted.run.trials) == 1

    call()
    for path in list(cache.glob(files)):
        damaged = path.read_bytes()[:40]
        path.unlink()  # a library that is loaded keeps its pages
        path.write_bytes(damaged)
    call()


@pytest.mark.slow
def test_two_processes_at_once_share_one_search(cache):
    assert [process.communicate()[0].split()[0] for process in [started(), started()]] == ["1"] * 2
    assert len(ax.load(*cache.glob("*.ansor")).trials) == 1


def test_results_keep_their_structure_and_writes_reach_the_arguments(torch):
    @ax.jit(**QUICK)
    def step(state, *, by):
        state["x"].mul_(by)
        return {"top": state["x"].topk(2), "by": by, "tail": state["x"][1:]}

    state = {"x": torch.tensor([1.0, 3, 2])}
    for wanted in [6, 4], [12, 8]:
        result = step(state, by=2)
        assert result["top"].values.tolist() == wanted and result["by"] == 2
        assert result["top"].indices.tolist() == [1, 2]
    result["tail"].neg_()
    assert state["x"].tolist() == [4, -12, -8]
    assert "topk" in str(step.run) and "PyTorch" in str(step.run)


def test_a_kernel_follows_its_weights_and_never_drops_a_gradient(torch):
    layer, x, scale = torch.nn.Linear(8, 4), torch.randn(3, 8), 2
    fast = ax.jit(lambda x: layer(x) * scale, **QUICK)
    torch.testing.assert_close(fast(x), layer(x) * 2)
    layer.weight.add_(1)
    torch.testing.assert_close(fast(x), layer(x) * 2)
    scale = 3
    torch.testing.assert_close(fast(x), layer(x) * 3)
    assert len(fast.run.trials) == 1

    with torch.enable_grad(), pytest.warns(UserWarning, match="gradients are wanted"):
        fast(x).sum().backward()
    assert layer.bias.grad.tolist() == [9] * 4


def test_pytorch_finds_the_backend_and_a_new_batch_size_needs_no_search(torch, cache):
    nn = torch.nn
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU()).eval()
    fast = torch.compile(model, backend="ansor", options=QUICK)
    for batch in 2, 3:
        x = torch.randn(batch, 2, 9)
        torch.testing.assert_close(fast(x), model(x))
    [task] = ax.load(*cache.glob("*.ansor"))._state.tasks.values()
    assert len(task.graph.constants) == 4


def test_an_output_that_is_zero_but_for_rounding_passes_its_check(torch):
    run = ax.tune(
        lambda x: (x - x.mean(1, keepdim=True)).mean(1), inputs=[torch.randn(4, 50)], **QUICK
    )
    assert run.compile()(torch.randn(4, 50)).abs().max() < 1e-6


def test_a_network_takes_keywords_and_nests_and_can_be_pickled_and_exported(torch, tmp_path):
    def function(pair, shift):
        return {"sum": pair[0] @ pair[1] + shift, "rest": [pair[0]]}

    (a, b), shift = torch.randn(2, 4, 4), torch.randn(4)
    run = ax.tune(ax.Network.from_torch(function, {"shift": shift, "pair": (a, b)}), **QUICK)
    run.export(tmp_path / "function.so")
    kernel, wanted = run.compile(), (a @ b + shift, a)
    torch.testing.assert_close(kernel(pair=(a, b), shift=shift), wanted)
    torch.testing.assert_close(pickle.loads(pickle.dumps(kernel))(shift, a, b), wanted)
    for each in kernel, ax.load_kernel(tmp_path / "function.so"):
        total, _ = each(shift.numpy(), a.numpy(), b.numpy())
        np.testing.assert_allclose(total, wanted[0].numpy(), atol=1e-5, strict=True)


def test_every_first_program_of_a_strided_transposed_convolution_can_be_lowered(torch):
    """Its rows are read through a quotient, by tiles that overhang."""
    layer = torch.nn.ConvTranspose2d(8, 16, 3, stride=2, padding=1)
    network = ax.Network.from_torch(lambda x: layer(x).logsumexp(1), torch.randn(1, 8, 32, 32))
    [graph], hardware = network._parts.tasks.values(), resolve().hardware
    for steps in first_guesses(graph, hardware, 6):
        assert lower(graph, steps, hardware).main


def test_a_call_waits_for_the_search_that_explore_began():
    cube, x = ax.jit(lambda x: x**3, **QUICK), np.arange(4.0)
    explorer = cube.explore(x)
    assert cube(x).tolist() == [0, 1, 8, 27]
    assert cube.run is explorer.run and len(cube.run.trials) == 1


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: ax.jit(3), "takes a function"),
        (lambda: ax.jit(secnds=3), "Did you mean seconds"),
        (lambda: ax.jit(abs)(3), "None of the arguments"),
        (lambda: ax.jit(lambda x, y: x)(np.ones(2), {1}), "hashed"),
        (lambda: ax.jit(lambda x: 1)(np.ones(2)), "returns no tensor"),
        (lambda: ax.tune(np.exp), "inputs="),
    ],
)
def test_a_mistake_is_named_before_any_search(attempt, words, cache):
    with pytest.raises(ax.Error, match=words):
        attempt()
    assert not list(cache.glob("*.ansor"))


@pytest.mark.slow
def test_a_decoder_takes_its_cache_as_it_comes(torch):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=16, vocab_size=50)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.arange(6)[None]
    cache = model(ids[:, :5]).past_key_values
    result = ax.jit(model, **QUICK)(ids[:, 5:], past_key_values=cache)
    torch.testing.assert_close(result.logits, model(ids).logits[:, 5:])
    assert cache.get_seq_length() == result.past_key_values.get_seq_length() == 6
