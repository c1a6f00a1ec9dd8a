"""A scan, an argmax and scalar arguments, from the search to every export."""

import runpy
import subprocess

import numpy as np
import pytest
import tvm
import tvm_ffi
from numpy.testing import assert_array_equal
from recurrent import scan
from tvm import te, topi

import ansor_explorer as ax
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve

X = te.placeholder((12, 20), name="X")
DATA = np.random.default_rng(0).integers(-8, 9, (12, 20)).astype("float32")
ALPHA, SHIFT = te.var("alpha", "float32"), te.var("shift", "int32")


def peaks(alpha, shift):
    smooth = DATA.copy()
    for t in range(1, 12):
        smooth[t] += alpha * smooth[t - 1]
    return smooth.argmax(1) + shift


def definition():
    smooth = scan(X.shape, lambda i: X[0, i], lambda s, t, i: ALPHA * s[t - 1, i] + X[t, i])
    return [X, ALPHA, SHIFT, topi.argmax(smooth, 1) + SHIFT]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "peaks.ansor"
    ax.tune(definition(), trials=2, progress=False, path=path)
    return ax.tune(definition(), trials=1, progress=False, path=path)


def test_a_resumed_run_is_loaded_and_its_kernel_takes_numbers(run):
    loaded = ax.load(run.path)
    assert list(loaded.trials.status) == ["ok"] * 3
    kernel, out = loaded.best.compile(), np.zeros(12, "int32")
    assert "alpha: float32, shift: int32) ->" in repr(kernel)
    assert_array_equal(kernel(DATA, 0.5, 3), peaks(0.5, 3))
    assert_array_equal(kernel(DATA, np.float64(-0.5), np.int64(-3)), peaks(-0.5, -3))
    assert kernel(DATA, 1.0, 0, out=out) is out
    assert_array_equal(out, peaks(1, 0))
    for wrong in (2.5, 1 << 40, "3"):
        with pytest.raises(ax.Error, match="shift must be a number that fits int32"):
            kernel(DATA, 0.5, wrong)
    with pytest.raises(ax.Error, match="S is part of a recurrence"):
        loaded.best.schedule()


def test_the_script_and_the_library_take_numbers(run, tmp_path):
    run.best.export(tmp_path / "peaks.py")
    run.best.export(tmp_path / "peaks.so")
    script = runpy.run_path(str(tmp_path / "peaks.py"))["build"]()
    for module in (script, tvm.runtime.load_module(str(tmp_path / "peaks.so"))):
        out = np.zeros(12, "int32")
        module["main"](DATA, 0.5, 7, out)
        assert_array_equal(out, peaks(0.5, 7))

    (tmp_path / "use.c").write_text(
        '#include "peaks.h"\n'
        "int use(peaks_kernel k, float* x, int32_t* y) { return peaks_run(k, x, 0.5f, 7, y); }"
    )
    headers = tvm_ffi.libinfo.find_include_path(), tvm_ffi.libinfo.find_dlpack_include_path()
    command = ["cc", "-Werror", "-fsyntax-only", *(f"-I{place}" for place in headers), "use.c"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_a_prim_funcs_scalar_parameter_is_a_number_too():
    graph = to_graph(te.create_prim_func([ALPHA, X, X * ALPHA]))
    assert_array_equal(compile_kernel(graph, (), resolve())(2, DATA), 2 * DATA)
