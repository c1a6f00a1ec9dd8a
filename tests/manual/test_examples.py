"""The examples of the README and the manual run as written, with their budgets cut down.

A page's examples share a namespace and a folder. What they take for granted is provided here.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from definitions import matmul
from networks.small_networks import model_of, normal
from pages import PAGES, ROOT, blocks
from ports import free_port
from tvm import te

import ansor_explorer as ax
from ansor_explorer.backend.targets.target import resolve

QUICK = {"trials": 2, "seconds": None, "progress": False}
SMALLER = {"1024": "32", "512,512,512": "64,64,64", "224,224": "8,8", "224, 224": "8, 8"}


def cut_down(example, changes=()):
    for old, new in (SMALLER | dict(changes)).items():
        example = example.replace(old, new)
    return example


def product(size):
    (A, B, C), (a, b, c) = matmul(size, size, size), np.ones((3, size, size), "float32")
    return {"A": A, "B": B, "C": C, "a": a, "b": b, "c": c, "workload": [A, B, C]}


def with_library(name):
    ax.naive(matmul(32, 32, 32)).export(name)
    given = product(32)
    return given | {name: tvm.runtime.tensor(given[name]) for name in "abc"}


def with_pytorch():
    return {"torch": pytest.importorskip("torch")}


def for_the_logs():
    shutil.copy(ROOT / "notebooks" / "recorded" / "matmul-ansor-log.json", "matmul.json")
    return product(256)


def save_model():
    lines, image = [("Conv", "image w", "logits", {})], {"image": ("float32", ("n", 3, "h", "w"))}
    onnx.save(model_of(lines, image, "logits", normal(0, w=(4, 3, 3, 3))), "resnet18.onnx")


def for_the_networks():
    save_model()
    given = {"image": np.ones((1, 3, 8, 8), "float32")} | with_library("product.so")
    shapes = {"detector": (1, 3, 8, 8), "classifier": (1, 3, 6, 6)}
    return given | {n: ax.Network.from_onnx("resnet18.onnx", {"image": shapes[n]}) for n in shapes}


def for_the_gpu():
    try:
        ax.naive("matmul:2,2,2", target="opencl")
        __import__("pyopencl").get_platforms()
    except Exception as error:
        pytest.skip(f"there is no OpenCL device to use in place of CUDA: {error}")
    return product(32)


GIVEN = {
    "README.md": with_pytorch,
    "docs/api.md": lambda: product(32),
    "docs/explorer.md": lambda: {"other_run": ROOT / "tests" / "fixtures" / "version1.ansor"},
    "docs/fusion.md": dict,
    "docs/gpu.md": for_the_gpu,
    "docs/logs.md": for_the_logs,
    "docs/measuring.md": lambda: with_library("kernel.so"),
    "docs/narrow-types.md": dict,
    "docs/networks.md": for_the_networks,
    "docs/open-sizes.md": lambda: {"np": np},
    "docs/pytorch.md": with_pytorch,
    "docs/search.md": dict,
    "docs/workloads.md": lambda: {"centres": np.ones((512, 64), "float32")},
}
CHANGES = {
    "README.md": {"seconds=30": "trials=2"},
    "docs/pytorch.md": {"seconds=20": "trials=1", '"seconds": 20': '"trials": 1'},
    "docs/gpu.md": {'target="cuda")      #': 'target="opencl")  #'},
    "docs/workloads.md": {small: small for small in SMALLER},
}


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs, tune, explore = [], ax.tune, ax.explore

    def quick_tune(workload, **options):
        runs.append(tune(workload, **options | QUICK))
        return runs[-1]

    def quick_explore(workload, **options):
        explorer = explore(workload, **options | QUICK)
        runs.append(explorer.run.wait())
        return explorer

    def run(page, given, changes):
        names = {"ax": ax, "te": te, "tvm": tvm, **given()}
        monkeypatch.setattr(ax, "tune", quick_tune)
        monkeypatch.setattr(ax, "explore", quick_explore)
        for example in blocks(page, "python"):
            exec(cut_down(example, changes), names)
        runs.extend([names["assign"].run] if "assign" in names else [])
        assert runs and all(set(run.trials["status"]) == {"ok"} for run in runs)

    return run


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Starts a script in the test's folder. All that it leaves running ends with the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    started = []

    def start(script):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(["bash", "-ec", script], start_new_session=True, **output))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def printed(process):
    output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


def test_no_page_has_an_example_that_is_left_out():
    """The README's two commands start the browser tests' server, and are the tests themselves."""
    assert {page for page in PAGES if blocks(page, "python")} == {*GIVEN, "docs/remote.md"}
    in_a_shell = {page: len(blocks(page, "sh")) for page in PAGES if blocks(page, "sh")}
    assert in_a_shell == {"README.md": 1, "docs/networks.md": 2, "docs/remote.md": 1}
    assert blocks("README.md", "sh")[0].splitlines()[1].partition("#")[0].strip() in (
        (ROOT / ".ci" / "run").read_text().splitlines()
    )


@pytest.mark.parametrize(
    "page", [pytest.param(p, marks=[pytest.mark.torch] * (GIVEN[p] is with_pytorch)) for p in GIVEN]
)
def test_a_pages_python_runs(page, run_examples):
    run_examples(page, GIVEN[page], CHANGES.get(page, {}))


def test_the_command_line_tunes_and_exports_a_model(shell):
    save_model()
    script = cut_down(blocks("docs/networks.md", "sh")[0], {"--seconds 180": "--trials 2"})
    assert "The run is in" in printed(shell(script))
    assert Path("resnet18.so").stat().st_size > 0


def test_a_c_program_calls_an_exported_kernel_through_its_header(shell):
    shutil.copy(ROOT / "docs" / "examples" / "matmul.c", ".")
    strictly = {"--trials 20": "--trials 2", "cc ": "cc -std=c11 -Wall -Werror "}
    printed(shell(cut_down(blocks("docs/networks.md", "sh")[1], strictly)))
    a, b = np.arange(64).reshape(4, 16) % 5, np.arange(128).reshape(16, 8) % 7
    assert [*map(float, printed(shell("./a.out")).split())] == (a @ b).ravel().tolist()

    Path("product.so").unlink()
    missing = subprocess.run(["./a.out"], capture_output=True, text=True)
    assert missing.returncode == 1 and "product.so" in missing.stderr


def test_a_pool_of_devices_is_started_and_searched_on(shell, run_examples):
    """This machine plays the ARM board."""
    port = free_port()
    ours = {"--port-end 9191": f"--port-end {port + 1}", " 9190": f" {port}", ":9190": f":{port}"}
    tracker, server, query = cut_down(blocks("docs/remote.md", "sh")[0], ours).splitlines()
    assert any("bind to 127.0.0.1" in line for line in shell(tracker).stdout)
    assert any("bind to 127.0.0.1" in line for line in shell(server).stdout)
    board = re.search(r"\{.*\}", blocks("docs/remote.md", "python")[0])[0]
    run_examples("docs/remote.md", dict, ours | {board: repr(resolve().config)})
    assert "board" in printed(shell(query))
