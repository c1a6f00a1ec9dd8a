"""One search gives one kernel for every size, and the files and exports that carry it."""

import pickle
import subprocess

import numpy as np
import pytest
import tvm
from ports import free_port
from tvm import te

import ansor_explorer as ax
from ansor_explorer.views.registry import answer
from ansor_explorer.views.scene import Scene

RANDOM = np.random.default_rng(0)
W = RANDOM.integers(-3, 4, (24, 40)).astype("float32")


def layer():
    n, k = te.var("n"), te.reduce_axis((0, 24), "k")
    x, w = te.placeholder((n, 24), name="X"), te.placeholder((24, 40), name="W")
    skip = te.placeholder((n, 40), name="skip")
    product = te.compute((n, 40), lambda i, j: te.sum(x[i, k] * w[k, j], k), "product")
    return [x, w, skip, te.compute((n, 40), lambda i, j: product[i, j] + skip[i, j], "Y")]


def assert_is_the_layer(kernel, *rows):
    for n in rows:
        x, skip = (RANDOM.integers(-3, 4, (n, m)).astype("float32") for m in (24, 40))
        np.testing.assert_array_equal(kernel(x, skip), x @ W + skip, strict=True)


@pytest.fixture(scope="module")
def run():
    """Its last trial has another program for up to 3 rows."""
    made = ax.tune(layer(), sizes={"n": [2, 50]}, constants={"W": W}, trials=2, progress=False)
    made.add(made.program(0).then(ax.steps.Dispatch("Y", "i", 3, made.program(1).steps)))
    return made


def test_one_kernel_takes_any_size_and_an_empty_batch(run):
    assert "if n <= 3:" in str(run.program(2))
    kernel = run.program(2).compile()
    assert_is_the_layer(kernel, 0, 1, 3, 4, 37, 101)
    assert_is_the_layer(pickle.loads(pickle.dumps(kernel)), 5)
    with pytest.raises(ax.Error, match=r"(?s)(?=.*\bn\b)(?=.*X)(?=.*skip)(?=.*5)(?=.*6)"):
        kernel(np.zeros((5, 24), "float32"), np.zeros((6, 40), "float32"))


def test_its_run_file_opens_shows_speed_against_size_and_goes_on(run, tmp_path):
    run.export(path := tmp_path / "open.ansor")
    loaded = ax.load(path, constants={"W": W})
    assert loaded.program(2).steps == run.program(2).steps
    assert "n = 50" in str(loaded) and "It takes" in str(loaded.program(2).explain())
    scene = Scene(loaded._state)
    for view in "program", "steps", "tiles", "why", "lineage", "linked":
        assert "answer" in answer(scene, view, {"trial": 2}), view
    chart = answer(scene, "sizes", {"trial": 2})["answer"]
    assert [point["at"] for point in chart["points"]] == [2, 50]
    more = ax.tune(layer(), sizes={"n": [2, 50]}, constants={"W": W}, trials=1, path=path)
    assert [*more.trials.status] == ["ok"] * 4


def test_a_library_and_a_script_read_the_sizes_off_their_tensors(run, tmp_path):
    run.program(2).export(library := tmp_path / "layer.so")
    assert_is_the_layer(ax.load_kernel(library), 0, 2, 19)
    assert "int64_t size_n" in library.with_suffix(".h").read_text()
    includes = subprocess.check_output(["tvm-ffi-config", "--cflags"], text=True).split()
    subprocess.run(["gcc", "-fsyntax-only", *includes, library.with_suffix(".h")], check=True)

    exec(run.program(2).source("python"), script := {})
    main = script["build"]()["main"]
    x, skip, y = (np.ones((7, m), "float32") for m in (24, 40, 40))
    main(x, W, skip, y)
    np.testing.assert_array_equal(y, x @ W + skip)
    with pytest.raises(ValueError, match="skip"):
        tvm.runtime.load_module(str(library))["main"](x, skip[:6], y)


def test_a_size_at_which_a_read_would_leave_its_tensor_is_refused():
    n, m = te.var("n"), te.var("m")
    x, table = te.placeholder((n,), name="X"), te.placeholder((m,), name="table")
    y = te.compute((n,), lambda i: x[i] + table[i], "Y")
    kernel = ax.naive([x, table, y], sizes={"n": [8], "m": [16]}).compile()
    assert kernel(*np.ones((2, 3), "float32")).tolist() == [2, 2, 2]
    with pytest.raises(ax.Error, match=r"(?s)(?=.*n = 5)(?=.*m = 4)(?=.*table)"):
        kernel(np.ones(5, "float32"), np.ones(4, "float32"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "sizes="),
        ({"sizes": {"n": [0]}}, "typical values"),
        ({"sizes": {"n": [4], "rows": [4]}}, "rows"),
        ({"sizes": {"n": [4]}, "target": "cuda"}, "Open sizes"),
        (
            {
                "sizes": {"n": [4]},
                "measure": ax.Measure(tracker=f"127.0.0.1:{free_port()}", key="k"),
            },
            "Open sizes",
        ),
    ],
)
def test_sizes_that_cannot_be_left_open_are_refused(options, message):
    with pytest.raises(ax.Error, match=message):
        ax.tune(layer(), trials=1, progress=False, **options)
