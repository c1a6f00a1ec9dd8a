"""Kernels and programs outside their run: in a library that is loaded again, and in a pickle."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tvm import te

import ansor_explorer as ax

A = np.random.default_rng(0).random((32, 64), "float32")


@pytest.fixture(scope="module")
def product(tuned):
    """The tuned task's inputs, and their product."""
    a, b = (np.resize(A, shape) for _, shape, *_ in tuned.compile()._inputs)
    return a, b, a @ b


def test_a_library_is_loaded_with_its_constants_scalars_and_index_checks(tmp_path, tuned, product):
    table, rows = te.placeholder((32, 64), name="table"), te.placeholder((5,), "int32", name="rows")
    alpha = te.var("alpha", "float32")
    out = te.compute((5, 64), lambda i, j: alpha * table[rows[i], j], name="out")
    ax.naive([table, rows, alpha, out], constants={"table": A}).export(path := tmp_path / "k.so")
    kernel, picked = ax.load_kernel(path), np.array([3, 31, 0, 3, 7], "int32")
    for each in kernel, pickle.loads(pickle.dumps(kernel)):
        np.testing.assert_array_equal(each(picked, 2.0), 2 * A[picked])
    with pytest.raises(ax.Error, match="only 0 to 31 are valid"):
        kernel(picked + 1, 2.0)

    tuned.export(path)  # the same path, while the first library is loaded
    np.testing.assert_allclose(ax.load_kernel(path)(*product[:2]), product[2], rtol=1e-5)
    np.testing.assert_array_equal(kernel(picked, 1.0), A[picked])

    with pytest.raises(ax.Error, match=r"is a library.*ax\.load_kernel"):
        ax.load(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ax.Error, match="cut short"):
        ax.load_kernel(path)


def test_what_we_did_not_export_is_not_loaded(tmp_path, tuned):
    foreign = shutil.copy(np._core._multiarray_umath.__file__, tmp_path / "numpy.so")
    for path in foreign, tuned.path:
        with pytest.raises(ax.Error, match="not a library that Ansor Explorer exported"):
            ax.load_kernel(path)
    for path, problem in (tmp_path, "not a file"), (tmp_path / "none.so", "No such file"):
        with pytest.raises(ax.Error, match=problem):
            ax.load_kernel(path)


def test_kernels_programs_and_trials_pickle(tuned, product):
    sampled = ax.sketches("matmul:32,48,64")[0].sample(1, seed=0)[0]
    by_hand = ax.naive("matmul:32,48,64").then(ax.steps.Reorder("C", ["k", "j"]))
    for program in tuned.best, sampled, by_hand:
        copy = pickle.loads(pickle.dumps(program))
        assert (copy, str(copy), repr(copy)) == (program, str(program), repr(program))
    trials = pickle.loads(pickle.dumps(tuned.trials))
    assert trials.equals(tuned.trials)
    for kernel in trials.program[0].compile(), pickle.loads(pickle.dumps(tuned.compile())):
        np.testing.assert_allclose(kernel(*product[:2]), product[2], rtol=1e-5)


@pytest.mark.slow
def test_a_pickled_kernel_runs_in_another_process(tuned, product):
    script = (
        "import pickle, sys, numpy; kernel, best, (a, b, c) = pickle.load(sys.stdin.buffer); "
        "assert numpy.allclose(kernel(a, b), c) and best.measure() > 0"
    )
    given = pickle.dumps((tuned.compile(), tuned.best, product))
    subprocess.run([sys.executable, "-c", script], input=given, check=True)
