"""Every lesson runs from top to bottom in a real kernel, with its budget cut down."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))


@pytest.fixture(scope="module")
def kernel():
    """One for all the lessons, since importing TVM and starting workers is half of a lesson."""
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)()
    yield manager
    run_sync(manager.shutdown_kernel)()


def test_there_are_eight_lessons_and_none_is_saved_with_outputs():
    assert [lesson.name[0] for lesson in LESSONS] == list("12345678")
    cells = [cell for lesson in LESSONS for cell in nbformat.read(lesson, 4).cells]
    assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.stem)
def test_a_lesson_runs_and_its_last_cell_shows_something_or_checks_a_result(
    lesson, kernel, tmp_path
):
    shutil.copytree(FOLDER / "recorded", tmp_path / "recorded")
    notebook = nbformat.read(lesson, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code:  # a budget in trials gives a result however busy the machine is
        trials = 12 if "network" in cell.source else 3
        cell.source = re.sub(r"seconds=SECONDS[ /\d]*", f"trials={trials}", cell.source)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(f"%reset -f\n%cd -q {tmp_path}"))
    client = NotebookClient(notebook, kernel, timeout=200)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert code[-1].outputs or "assert" in code[-1].source
