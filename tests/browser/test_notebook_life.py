"""A notebook's life: cells run again, reloads, restarts, a kernel that is gone."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from lab_driver import running_lab
from playwright.sync_api import expect
from screen import button, open_tab, points, region, turn_a_knob

import ansor_explorer as ax
from ansor_explorer.measure.lock import machine_lock
from ansor_explorer.run.roster import ask_to_stop

SEARCH = """import ansor_explorer as ax
runs = globals().get("runs", [])
explorer = ax.explore("matmul:48,64,32", seconds=300, threads=1)
runs.append(explorer.run)"""


@pytest.fixture(autouse=True)
def _fresh_kernels(lab):
    yield
    lab.end_kernels()


def status(explorer):
    return explorer.locator(".ax-header").get_by_role("status")


def saved_picture(book):
    return book.save().cells[0].outputs[-1].data["text/html"]


def reload_and_restart(lab, page, book):
    """Cell 0 is searching, and cell 1 waits for it."""
    explorer = page.locator(".ax").first
    button(explorer, "Pause").click()
    expect(page.get_by_text(re.compile("· paused ·"))).to_be_attached()
    button(explorer, "Resume").click()
    expect(status(explorer)).to_have_text("searching")
    book.run(1)
    expect(page.get_by_text("waiting now", exact=True)).to_be_visible()
    book.save()

    page.reload()
    expect(points(explorer).nth(1)).to_be_attached()
    expect(region(explorer, "Program").locator(".ax-line").first).to_be_visible()
    button(explorer, "Stop").click()
    expect(status(explorer)).to_have_text("stopped")
    book.await_kernel()
    count, path = book.value("[len(explorer.run.trials), str(explorer.run.path)]")
    expect(page.get_by_text(f"· stopped · {count} trials")).to_be_attached()
    assert f"· stopped · {count} trials" in saved_picture(book)
    assert re.search(r"/matmul-48-64-32-\w+\.ansor$", path)
    expect(explorer).to_contain_text(f"Run file: {path}")

    button(explorer, "Search 30 s more").click()
    expect(explorer.locator(".ax-header")).to_contain_text("/ 5:30")
    book.restart()
    expect(status(explorer)).to_have_text("disconnected")
    expect(explorer.get_by_role("alert")).to_contain_text(f'ax.load("{path}")')
    expect(button(explorer, "Stop")).to_have_count(0)
    region(explorer, "Trials").locator("[data-trial][aria-selected=false]").first.click()
    expect(region(explorer, "Program")).to_contain_text("kernel that held this explorer is gone")
    expect(region(explorer, "Program").locator(".ax-line")).to_have_count(0)
    assert len(ax.load(path).trials) >= count

    book.save()
    lab.end_kernels()
    page.reload()
    expect(explorer.get_by_role("alert")).to_contain_text("Run the cell again")
    expect(page.get_by_text(path)).to_be_visible()
    expect(page.get_by_text(re.compile("model not found|Loading widget"))).to_have_count(0)


def searching_notebook(lab, page, name):
    wait = "print('waiting', 'now', flush=True)\nexplorer.run.wait();"
    page.set_viewport_size({"width": 1600, "height": 2200})
    book = lab.notebook(page, name, SEARCH, wait, "form = ax.explore()")
    book.run(0)
    expect(points(page).first).to_be_visible()
    return book


def test_a_search_through_a_second_run_of_its_cell_an_edit_a_reload_and_a_restart(lab, page):
    book = searching_notebook(lab, page, "life.ipynb")
    book.run(0)
    book.wait_until("len(runs) == 2")
    assert book.value("[run.state for run in runs]") == ["stopped", "running"]
    explorer, form = page.locator(".ax").first, page.locator(".ax").last
    expect(points(explorer).first).to_be_visible()
    expect(page.get_by_role("note")).to_have_count(0)

    book.run(2)
    expect(form.get_by_role("note")).to_contain_text("matmul:48,64,32 is searching in this kernel")
    form.get_by_label("Shape").fill("90000,90000,90000")
    button(form, "Start").click()
    expect(form.get_by_role("alert")).to_contain_text("GiB")
    expect(form.get_by_label("Shape")).to_have_value("90000,90000,90000")
    button(form, "Stop it").click()
    expect(status(explorer)).to_have_text("stopped")
    expect(page.get_by_role("note")).to_have_count(0)
    book.value("form.close()")
    expect(page.get_by_label("Shape")).to_have_count(0)

    program = open_tab(explorer, "Program", "Edit")
    turn_a_knob(program)
    with machine_lock():  # so that the edit is still waiting when Stop is pressed
        button(explorer, "Resume").click()
        button(program, "Measure").click()
        book.wait_until("explorer.run._driver._edits")
        button(explorer, "Stop").click()
        expect(explorer).to_contain_text("Stopping once the edit is measured")
        button(explorer, "Stop").click()
        expect(explorer.get_by_role("alert")).to_contain_text("ended before the edit was measured")
        button(program, "Measure").click()
        button(explorer, "Stop").click()
    expect(status(explorer)).to_have_text("stopped")
    assert book.value("list(explorer.run.trials.origin).count('edited')") == 1
    expect(program.get_by_role("tab", name="Diff")).to_have_attribute("aria-selected", "true")

    button(explorer, "Resume").click()
    reload_and_restart(lab, page, book)


@pytest.mark.slow
def test_focus_on_a_small_sketch_hands_the_budget_back_once_it_is_used_up(lab, page):
    cell = SEARCH.replace("matmul:48,64,32", "norm:1,64,64")
    book = lab.notebook(page, "focus.ipynb", cell)
    book.run(0)
    explorer = page.locator(".ax")
    expect(points(explorer).first).to_be_visible()
    tree = "explorer.run._state.tracks['norm:1,64,64', 'cpu'].tree"
    smallest = book.value(f"min((node.size, node.sketch) for node in {tree} if node.sketch)[1]")
    button(explorer, f"Sketch {smallest}").click()
    button(explorer, "Focus").click()
    expect(explorer).to_contain_text(f"Nothing new is left in {smallest}", timeout=200_000)
    count = book.value("len(explorer.run.trials)")
    book.wait_until(f"len(explorer.run.trials) > {count}")
    expect(status(explorer)).to_have_text("searching")


@pytest.mark.slow
def test_a_search_in_another_process_is_named_and_can_be_stopped(lab, page):
    script = "import ansor_explorer as ax; print(ax.tune('softmax:8,64', seconds=280).state)"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as other:
        try:
            searching_notebook(lab, page, "beside.ipynb")
            note = page.get_by_role("note")
            expect(note).to_contain_text("softmax:8,64 is searching in another process")
            button(note, "Stop it").click()
            assert other.communicate(timeout=60)[0] == b"stopped\n"
            expect(note).to_have_count(0)
        finally:
            other.kill()


@pytest.mark.slow
def test_the_picture_catches_up_with_a_search_that_ended_while_its_tab_was_closed(lab, page):
    book = searching_notebook(lab, page, "closed.ipynb")
    path = book.value("str(explorer.run.path)")
    assert "was searching" in saved_picture(book)
    page.goto("about:blank")
    ask_to_stop(path)
    count = len(ax.load(path).wait().trials)
    lab.open(page, "closed.ipynb")
    expect(page.get_by_text(f"· stopped · {count} trial")).to_be_attached()
    assert f"· stopped · {count} trial" in saved_picture(book)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "host"),
    [("ipykernel==6.*", {}), ("notebook==7.*", {"app": "notebook"}), ("", {"base": "/user/a"})],
    ids=["ipykernel 6", "Notebook 7", "a base URL"],
)
def test_other_hosts(page, tmp_path, package, host):
    """uv lays the other package over this environment, and leaves it as it is."""
    python = [sys.executable]
    if package:
        uv = shutil.which("uv") or os.environ.get("UV") or pytest.skip("there is no uv")
        python = [uv, "run", "--no-project", "--python", *python, "--with", package, "python"]
    with running_lab(tmp_path, python=python, **host) as lab:
        book = searching_notebook(lab, page, "host.ipynb")
        major = book.value("__import__('ipykernel').version_info[0]")
        assert major == 6 or "ipykernel" not in package
        reload_and_restart(lab, page, book)
        if "base" in host:
            shutil.copy(re.search(r"<code>(.*?)<", saved_picture(book))[1], lab.root / "a.ansor")
            lab.open(page, "a.ansor")
            expect(points(page).first).to_be_visible()
