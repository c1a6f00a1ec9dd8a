"""Real searches, watched and steered in real JupyterLab."""

import json
import re
from itertools import groupby, pairwise

import pytest
from lab_driver import Notebook
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from screen import button, open_tab, points, region, turn_a_knob

import ansor_explorer as ax

IMPORT = "import time\nimport ansor_explorer as ax\n"
NOTE_MEASURING = """
from ansor_explorer.measure.local import LocalMeasurer
spans, measure = [], LocalMeasurer.measure
def noted(self, task, *rest):
    began = time.monotonic()
    for outcome in measure(self, task, *rest):
        spans.append((began, time.monotonic(), task))
        yield outcome
        began = time.monotonic()
LocalMeasurer.measure = noted
"""


@pytest.fixture(autouse=True)
def _fresh_kernels(lab):
    yield
    lab.end_kernels()


def test_a_search_is_watched_picked_from_paused_and_found_again_after_a_reload(lab, page):
    book = lab.notebook(
        page,
        "watch.ipynb",
        IMPORT + 'explorer = ax.explore("matmul:256,256,256", seconds=300, threads=1)\nexplorer',
        "while explorer.run.state == 'running':\n    time.sleep(0.05)\n"
        "print('saw', explorer.run.state)",
    )
    book.run(0)
    explorer = page.locator(".ax")
    for name in "Sketch tree", "Measured latency", "Cost model", "Program":
        expect(region(explorer, name)).to_be_visible()
    expect(points(explorer).first).to_be_visible()
    expect(explorer).to_have_count(1)

    # This cell only ends once Pause has got through to the kernel that it keeps busy.
    book.run(1)
    expect(points(explorer).nth(points(explorer).count() + 2)).to_be_attached()
    expect(page.get_by_text("saw paused")).to_have_count(0)
    button(explorer, "Pause").click()
    expect(explorer.get_by_role("status")).to_have_text("paused")
    expect(page.get_by_text("saw paused")).to_be_visible()

    assert book.value("explorer.selected") is None
    slowest = book.value("(t := explorer.run.trials).confirmed_s.fillna(t.latency_s).idxmax()")
    points(explorer).and_(page.locator(f'[data-trial="{slowest}"]')).click(force=True)
    program = region(explorer, "Program")
    expect(program.get_by_role("heading")).to_contain_text(f"#{slowest} ")
    assert book.value("explorer.selected.trial") == slowest
    loops = book.value("explorer.selected.loops[['annotation', 'name', 'extent']].values.tolist()")
    listed = [f"{annotation or 'for'} {name} in {extent}" for annotation, name, extent in loops]
    expect(program.locator(".ax-line-loop code")).to_have_text(listed)

    trials = book.value("int((explorer.run.trials.status == 'ok').sum())")
    book.save()
    page.reload()
    expect(points(explorer)).to_have_count(trials)
    expect(program.get_by_role("heading")).to_contain_text(f"#{slowest} ")
    book.await_kernel()

    book.value("setattr(explorer, 'selected', explorer.run.program(0))")
    expect(program.get_by_role("heading")).to_contain_text("#0 ")

    events = book.value("len(explorer.run._state.events)")
    button(explorer, "Step").click()
    book.wait_until(
        f"explorer.run.state == 'paused' and len(explorer.run._state.events) > {events}"
    )
    button(explorer, "Stop").click()
    expect(explorer.get_by_role("status")).to_have_text("stopped")


def test_a_search_is_started_from_the_form_steered_edited_and_given_more_time(lab, page):
    lab.open(page)
    page.locator(".jp-LauncherCard", has_text="New Ansor Explorer").click()
    explorer = page.locator(".ax")
    explorer.get_by_label("Shape").fill("64,64")
    button(explorer, "Start").click()
    expect(explorer.get_by_role("alert")).to_contain_text("matmul:m,n,k")
    explorer.get_by_label("Shape").fill("96,128,64")
    explorer.get_by_label("Budget").fill("300")
    button(explorer, "Start").click()
    expect(points(explorer).first).to_be_visible()
    book = Notebook(page, None)
    assert book.value("list(explorer.run.tasks.task)") == ["matmul:96,128,64"]

    favourite = book.value("explorer.run.trials.sketch[0]")
    button(explorer, f"Sketch {favourite}").click()
    program = region(explorer, "Program")
    expect(program.locator("mark", has_text="?").first).to_be_visible()
    button(program, "Sample").click()
    expect(program).to_contain_text("Sample 1")
    expect(program.locator("mark", has_text="?")).to_have_count(0)
    button(program, "Switch off").click()
    expect(button(program, "Switch on")).to_be_visible()
    # A program that was already being timed is still recorded.
    since = book.value("len(explorer.run.trials)") + 1
    book.wait_until(f"len(explorer.run.trials) >= {since + 5}")
    assert favourite not in book.value(f"list(explorer.run.trials.sketch[{since}:])")

    button(explorer, "Stop").click()
    expect(explorer.get_by_role("status")).to_have_text("stopped")
    count = book.value("len(explorer.run.trials)")
    region(explorer, "Trials").locator("[data-trial]").first.click()
    parent = book.value("explorer.selected.trial")
    open_tab(explorer, "Program", "Edit")
    turn_a_knob(program)
    expect(program.locator("output")).to_contain_text(re.compile(r"predicts -?\d\.\d\d → -?\d"))
    button(program, "Measure").click()
    expect(program.get_by_role("heading")).to_contain_text(f"#{count} ")
    expect(program.get_by_role("tab", name="Diff")).to_have_attribute("aria-selected", "true")
    added = book.value(
        f"explorer.run.trials[['origin', 'parents', 'status']][{count}:].values.tolist()"
    )
    assert added == [["edited", [parent], "ok"]]

    button(explorer, "Search 30 s more").click()
    book.wait_until(f"len(explorer.run.trials) > {count + 2}")
    expect(explorer.get_by_role("status")).to_have_text("searching")


def test_explorers_share_the_lock_and_leave_a_small_notebook_that_reads_without_a_kernel(lab, page):
    book = lab.notebook(
        page,
        "three.ipynb",
        IMPORT + NOTE_MEASURING + 'first = ax.explore("matmul:128,128,128", trials=6, threads=1)\n'
        'second = ax.explore("softmax:64,256", trials=6, threads=1)',
        "first.run.wait(), second.run.wait()\nax.load(first.run.path)",
        "ax.sketches('matmul:64,64,64', policy='ansor')",
    )
    page.set_viewport_size({"width": 1600, "height": 3200})
    book.command("notebook:run-all-cells")
    explorers = page.locator(".ax")
    expect(explorers).to_have_count(4, timeout=200_000)
    for position in range(3):
        expect(explorers.nth(position).get_by_role("status")).to_have_text("finished")
        expect(explorers.nth(position)).to_contain_text("6 / 6 trials")
    expect(explorers.nth(1).get_by_role("heading", level=2)).to_have_text("softmax:64,256")
    expect(explorers.nth(3).get_by_role("button", name=re.compile("Sketch S"))).to_have_count(3)
    expect(page.get_by_alt_text("The latency of each trial")).to_have_count(3)
    expect(page.get_by_alt_text("The latency of each trial").first).to_be_hidden()

    spans = book.value("sorted(spans)")
    assert all(ended <= began for (_, ended, _), (began, _, _) in pairwise(spans))
    assert len(list(groupby(task for *_, task in spans))) > 2

    best = book.value("second.run.best.trial")
    saved = book.save()
    assert len(json.dumps(saved)) < 200_000
    html, _ = HTMLExporter(template_name="basic").from_notebook_node(saved)
    assert html.count('alt="The latency of each trial"') == 3
    assert f"The best program, trial {best}:" in html

    lab.end_kernels()
    (lab.root / "clone.ipynb").write_text(json.dumps(saved))
    lab.open(page, "clone.ipynb")
    expect(page.get_by_alt_text("The latency of each trial").first).to_be_visible()


def test_an_explorer_works_after_a_kernel_restart_and_where_the_extension_is_absent(lab, page):
    book = lab.notebook(page, "restart.ipynb", IMPORT + "ax.explore()")
    book.run(0)
    expect(page.get_by_label("Shape")).to_be_visible()
    book.restart()
    expect(page.get_by_label("Shape")).to_have_count(0)
    page.evaluate("""() => {
      delete globalThis.loadAnsorExplorer;
      const { rendermime } = jupyterapp.shell.currentWidget.content;
      rendermime.removeMimeType('application/vnd.ansor-explorer+json');
    }""")
    book.run(0)
    expect(page.get_by_label("Shape")).to_be_visible()


def test_the_lab_command_and_the_launcher_open_the_tour_in_a_copy_of_the_lessons(lab, page):
    page.goto(f"{lab.url}/?token={lab.token}")
    expect(page.locator(".jp-Notebook")).to_contain_text("assign.explore(")

    lessons = lab.root / "ansor-explorer-lessons"
    (lessons / "1-tour.ipynb").unlink()
    (lessons / "8-an-old-log.ipynb").write_text("my own work")
    lab.open(page)
    page.locator(".jp-LauncherCard", has_text="Ansor Explorer Tour").click()
    expect(page.locator(".jp-Notebook")).to_contain_text("assign.explore(")
    assert len(list(lessons.glob("*.ipynb"))) == 11 and (lessons / "exercises.py").exists()
    assert (lessons / "8-an-old-log.ipynb").read_text() == "my own work"
    assert len(ax.load(lessons / "recorded" / "conv-default.ansor.gz").trials) == 96
