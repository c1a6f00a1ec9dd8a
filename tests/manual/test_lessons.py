"""Every lesson runs from top to bottom in a real kernel, with its budget cut down."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

import ansor_explorer as ax

FOLDER = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"), key=lambda lesson: int(lesson.name.partition("-")[0]))
MARKS = {10: pytest.mark.slow, 11: [pytest.mark.slow, pytest.mark.torch]}
CHECK = re.compile(r"^(\w+)\.check\(answer.*", re.M)


@pytest.fixture(scope="module")
def kernel():
    """One for all the lessons, since importing TVM and starting workers is half of a lesson."""
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)()
    yield manager
    run_sync(manager.shutdown_kernel)()


def test_there_are_eleven_lessons_and_none_is_saved_with_outputs():
    assert [int(lesson.name.partition("-")[0]) for lesson in LESSONS] == list(range(1, 12))
    cells = [cell for lesson in LESSONS for cell in nbformat.read(lesson, 4).cells]
    assert not any(cell.get("outputs") for cell in cells)


def test_a_lesson_sets_no_task_that_it_does_not_check():
    for lesson in LESSONS:
        text = "\n".join(cell.source for cell in nbformat.read(lesson, 4).cells)
        assert "**Try" not in text and text.count("**Exercise") == len(CHECK.findall(text))


@pytest.mark.parametrize(
    "lesson",
    [pytest.param(lesson, marks=MARKS.get(n, ())) for n, lesson in enumerate(LESSONS, 1)],
    ids=lambda lesson: lesson.stem,
)
def test_a_lesson_runs_and_its_exercise_fails_as_set_and_passes_as_solved(lesson, kernel, tmp_path):
    shutil.copytree(FOLDER / "recorded", tmp_path / "recorded")
    shutil.copy(FOLDER / "exercises.py", tmp_path)
    notebook = nbformat.read(lesson, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for package in re.findall(r"^(?:import|from) (torch|transformers)", code[0].source, re.M):
        pytest.importorskip(package)
    for cell in code:  # a budget in trials gives a result however busy the machine is
        trials = 12 if re.search("network|model,", cell.source) else 3
        cell.source = re.sub(r"seconds=SECONDS[ /\d]*", f"trials={trials}", cell.source)
    [(exercise, call)] = [(cell, found) for cell in code if (found := CHECK.search(cell.source))]
    solved = nbformat.v4.new_code_cell(f"exec({call[1]}.code)\n{call[0]}")
    notebook.cells.insert(notebook.cells.index(exercise) + 1, solved)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(f"%reset -f\n%cd -q {tmp_path}"))
    client = NotebookClient(notebook, kernel, timeout=200)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    assert code[-1].outputs or "assert" in code[-1].source
    assert exercise.outputs[0].text.startswith("✗ Not yet.")
    assert solved.outputs[0].text.startswith("✓ Right.")


def test_a_wrong_answer_gets_a_hint_that_fits_it(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    import exercises as e

    target, log = {"kind": "llvm", "num-cores": 16}, FOLDER / "recorded" / "matmul-ansor-log.json"
    run = ax.load(log)
    last = ax.load(FOLDER / "recorded" / "conv-ansor.ansor.gz").trials.tail(8)
    for exercise, answer, given, words in [
        (e.slowest, run.best.trial, [run], "took longer"),
        (e.rfactor_ends, 9, [target], "still applies"),
        (e.rfactor_ends, 200, [target], "by 199 already"),
        (e.register_tile, (4, 20), [], "part of a vector"),
        (e.register_tile, (8, 16), [], "19 registers"),
        (e.register_tile, (6, 16), [], "1.50 multiply-adds"),
        (e.pairwise, 55, [last], "from 0 to 1"),
        (e.only_mine, ax.rules.Rule(), ["matmul:64,64,64"], "sketches"),
        (e.worth_most, "conv", [run], "`task` column"),
        (e.best_record, 1.0, [log], "Take the mean"),
        (e.ablation, ax.Policy(evolution=False), [], "also changes register_tile"),
    ]:
        assert words in exercise.hint(answer, *given)
