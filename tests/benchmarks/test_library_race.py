"""The arithmetic behind the benchmarks' tables."""

import importlib
import os
import platform
from pathlib import Path
from unittest.mock import patch

import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    with patch.dict(os.environ):  # importing `cases` clears OpenBLAS's settings
        yield importlib.import_module


@pytest.mark.skipif(platform.machine() != "x86_64", reason="NCHWc is its layout on x86-64")
def test_onnx_runtime_changes_layouts_for_a_convolution_and_not_for_a_product(script):
    case, share = script("cases").Case, script("layouts").layout_share
    assert 0.05 < share(case("depthwise_conv2d:1,56,56,64,3,1,1"), seconds=0.2) < 0.95
    assert share(case("matmul:64,64,64"), seconds=0.05) == 0


def test_rmse_and_r_squared_have_their_textbook_values(script):
    pair = [1, 2, 3, 6], [1, 2, 3, 4]
    assert script("cost_model").rmse(*pair) == 1
    assert script("cost_model").r_squared(*pair) == pytest.approx(0.2)


def test_each_group_is_set_against_the_faster_library_with_and_without_layout_changes(script):
    library = script("library")

    def result(onnx, bare, winograd=False, **numpy):
        return {"ratios": {library.ONNX: onnx, library.BARE: bare, **numpy}, "winograd": winograd}

    results = {
        "matmul:8,8,8": result(3, 3, NumPy=1),
        "depthwise_conv2d:1,8,8,8": result(4, 1),
        "conv2d:1,8,8,64,64": result(2, 1.728, winograd=True),
    }
    assert library.means(results)[2:] == [
        "| All | 3 | 2.00 | 1.00 | 1.20 | 1.00 |",
        "| Plain products | 1 | 1.00 | 1.00 | 1.00 | 1.00 |",
        "| As many multiplications as the library | 2 | 2.00 | 1.00 | 1.00 | 1.00 |",
        "| Fewer multiplications, by Winograd | 1 | 2.00 | 2.00 | 1.73 | 1.73 |",
    ]
