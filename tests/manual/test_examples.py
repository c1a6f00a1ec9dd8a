"""The Python examples of the README and the manual run as written, with their budgets cut down.

A page's examples share a namespace and a folder. What they take for granted is provided here.
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tvm
from definitions import matmul
from tvm import te

import ansor_explorer as ax

ROOT = Path(__file__).parents[2]
QUICK = {"trials": 2, "seconds": None, "progress": False}


def product(size):
    (A, B, C), (a, b, c) = matmul(size, size, size), np.ones((3, size, size), "float32")
    return {"A": A, "B": B, "C": C, "a": a, "b": b, "c": c, "workload": [A, B, C]}


def for_the_logs():
    shutil.copy(ROOT / "notebooks" / "recorded" / "matmul-ansor-log.json", "matmul.json")
    return product(256)


def for_measuring():
    ax.naive(matmul(32, 32, 32)).export("kernel.so")
    given = product(32)
    return given | {name: tvm.runtime.tensor(given[name]) for name in "abc"}


PAGES = {
    "README.md": dict,
    "docs/api.md": lambda: product(32),
    "docs/logs.md": for_the_logs,
    "docs/measuring.md": for_measuring,
    "docs/search.md": dict,
    "docs/workloads.md": lambda: {"centres": np.ones((512, 64), "float32")},
}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs, tune, explore = [], ax.tune, ax.explore

    def quick_tune(workload, **options):
        runs.append(tune(workload, **options | QUICK))
        return runs[-1]

    def quick_explore(workload, **options):
        explorer = explore(workload, **options | QUICK)
        runs.append(explorer.run.wait())
        return explorer

    monkeypatch.setattr(ax, "tune", quick_tune)
    monkeypatch.setattr(ax, "explore", quick_explore)
    names = {"ax": ax, "te": te, "tvm": tvm, **PAGES[page]()}
    for example in re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        exec(example, names)
    assert runs and all(set(run.trials["status"]) == {"ok"} for run in runs)


def test_every_link_in_the_manual_leads_to_a_file():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(p, link) for p in pages for link in re.findall(r"\]\(([^)#: ]+)[#)]", p.read_text())]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
