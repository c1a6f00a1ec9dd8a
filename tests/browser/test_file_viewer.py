"""Run files and logs opened in JupyterLab, with no kernel."""

import gzip
import json
import re
import subprocess
import sys
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect
from screen import brush_upper_half, button, open_tab, points, region
from views import small_run

import ansor_explorer as ax


def check_why_roofline_brushing_and_replay(page, run):
    timed = run.trials.query("status == 'ok'")
    why = open_tab(page, "Program", "Why")
    expect(why).to_contain_text("faster than untuned")
    expect(why).to_contain_text(f"scored it {timed.predicted[run.best.trial]:.2f}")

    expect(open_tab(page, "Measured latency", "Roofline")).to_contain_text("of its roof")
    open_tab(page, "Measured latency", "History")

    sketch = timed.sketch.value_counts().idxmax()
    speeds = timed.confirmed_s.fillna(timed.steady_s)[timed.sketch == sketch]
    button(page, f"Sketch {sketch}").click()
    expect(region(page, "Trials").locator("[data-trial]").first).to_contain_text(sketch)
    open_tab(page, "Trials", "Decisions")
    brush_upper_half(page, "latency")
    lit = points(page).and_(page.locator('[opacity="0.85"]'))
    expect(lit.and_(page.locator(f'[data-trial="{speeds.idxmin()}"]'))).to_have_count(1)
    expect(lit.and_(page.locator(f'[data-trial="{speeds.idxmax()}"]'))).to_have_count(0)
    open_tab(page, "Trials", "Table")
    button(page, f"only {sketch}").click()

    page.get_by_label("Replay position").fill("0")
    expect(points(page)).to_have_count(0)
    page.get_by_label("Replay speed").select_option("30")
    button(page, "Replay").click()
    expect(points(page)).to_have_count(len(timed))


def test_a_run_file_follows_another_process_survives_a_reload_and_shows_every_view(lab, page):
    small_run.write(lab.root / "other.ansor")
    path = lab.root / "live.ansor"
    script = (
        "import ansor_explorer as ax; ax.tune('matmul:64,96,128', trials=16, threads=1,"
        " path='live.ansor')"
    )
    lab.open(page)
    with subprocess.Popen([sys.executable, "-c", script], cwd=lab.root) as search:
        while not (path.exists() and path.stat().st_size):
            assert search.poll() is None
            page.wait_for_timeout(50)
        page.evaluate("jupyterapp.commands.execute('filebrowser:refresh')")
        page.locator(".jp-DirListing-item", has_text="live.ansor").dblclick()
        expect(page.locator(".ax").get_by_role("status")).to_have_text("searching")
        expect(button(page, "Pause")).to_have_count(0)
    run = ax.load(path)
    working = list(run.trials.status).count("ok")
    expect(page.locator(".ax").get_by_role("status")).to_have_text("finished")
    expect(points(page)).to_have_count(working)
    page.reload()
    expect(points(page)).to_have_count(working)
    assert lab.request("/api/kernels") == []

    program = open_tab(page, "Program", "Steps")
    program.get_by_label("Step", exact=True).fill("1")
    expect(program).to_contain_text(str(run.best.steps[0]))
    open_tab(page, "Program", "Tiles")
    expect(program.locator("figcaption").last).to_contain_text("64×96")
    expect(program.locator("output")).to_have_text(re.compile("iteration [2-9]"))
    open_tab(page, "Program", "Lineage")
    expect(program.get_by_role("listitem").first).to_contain_text(f"#{run.best.trial} ")
    open_tab(page, "Program", "Code")
    expect(program.locator("pre")).to_have_text(run.best.source("python"))
    open_tab(page, "Program", "Assembly")
    expect(program.get_by_text("FMAs")).to_be_visible()
    expect(open_tab(page, "Program", "Edit")).to_contain_text("cannot measure here")
    expect(open_tab(page, "Cost model", "Accuracy").locator("circle").first).to_be_visible()
    expect(open_tab(page, "Cost model", "Funnel")).to_contain_text("measured16")

    stages = open_tab(page, "Program", "Stages").locator("tbody td:first-child")
    expect(stages).to_contain_text(["C"])
    check_why_roofline_brushing_and_replay(page, run)

    latency = open_tab(page, "Measured latency", "Compare")
    latency.get_by_label("Run to compare with").fill("missing.ansor")
    button(latency, "Add").click()
    expect(latency.get_by_role("alert")).to_contain_text("missing.ansor")
    for _ in range(2):  # the viewer goes on following its file
        page.wait_for_event("response", lambda response: response.url.count("ansor-explorer/view"))
    assert latency.get_by_role("alert").is_visible()
    latency.get_by_label("Run to compare with").fill("other.ansor")
    button(latency, "Add").click()
    expect(latency.locator(".ax-rival")).to_have_count(1)

    with page.expect_download() as download:
        button(page, "Export").click()
    download.value.save_as(lab.root / "saved.html")
    assert (lab.root / "saved.html").stat().st_size < 1_000_000
    page.goto((lab.root / "saved.html").as_uri())
    expect(points(page)).to_have_count(working)
    expect(page.locator(".ax-rival")).to_have_count(1)


def test_a_compressed_run_opens_on_a_double_click_and_fits_a_small_screen(lab, page):
    packed = gzip.compress(small_run.write(lab.root / "plain.ansor").read_bytes())
    (lab.root / "a.small.ansor.gz").write_bytes(packed)
    logs = ["a.log", "a.json.gz", "a.jsonl"]
    for name in logs:
        (lab.root / name).write_bytes(packed)
    page.set_viewport_size({"width": 1024, "height": 768})
    lab.open(page)
    page.locator(".jp-DirListing-item", has_text="a.small.ansor.gz").dblclick()
    expect(points(page)).to_have_count(6)
    expect(page.get_by_label("Replay position")).to_be_in_viewport(ratio=1)
    cut = page.locator(".ax [role=tablist]").evaluate_all(
        """all => all.filter((tabs) => tabs.scrollWidth > tabs.clientWidth
            || tabs.parentElement.scrollWidth > tabs.parentElement.clientWidth
        ).map((tabs) => tabs.innerText)"""
    )
    assert cut == []
    for name in logs:
        ways = page.evaluate(
            "name => jupyterapp.docRegistry.preferredWidgetFactories(name).map((f) => f.name)", name
        )
        assert "Ansor Explorer" in ways[1:]


def test_an_ansor_log_opens_with_the_explorer_and_a_click_opens_a_task(lab, page):
    def record(size, seconds, error=0):
        steps = [["SP", 2, 0, size, [4], 1], ["AN", 2, 0, 3]]
        task = [json.dumps(["matmul", size, size, size]), "llvm -keys=cpu"]
        return json.dumps({"i": [task, [[], steps]], "r": [[seconds], error, 1, 1], "v": "v0.2"})

    lines = [record(64, 0.001), record(64, 1e10, error=6), record(128, 0.003)]
    (lab.root / "old.json").write_text("\n".join(lines))
    lab.open(page)
    page.locator(".jp-DirListing-item", has_text="old.json").click(button="right")
    page.locator(".lm-Menu").get_by_text("Open With").click()
    page.locator(".lm-Menu").get_by_text("Ansor Explorer").click()
    tasks = region(page, "Tasks")
    expect(tasks).to_contain_text("estimated total 4 ms")
    expect(tasks.locator("[aria-selected=true]")).to_contain_text("75%")
    tasks.get_by_role("row").last.click()
    program = region(page, "Program")
    expect(program.get_by_role("heading")).to_contain_text("1 ms")
    expect(program).to_contain_text("into … × 4")
    expect(open_tab(page, "Trials", "Failures")).to_contain_text("build timeout · 1 trial")


def test_the_server_needs_the_token_and_keeps_to_its_folder(lab):
    def ask(path, token=None):
        body = {"path": path, "view": "update"}
        return lab.request("/ansor-explorer/view", "POST", body, token)

    small_run.write(lab.root / "inside.ansor")
    small_run.write(lab.root.parent / "outside.ansor")
    (lab.root / "notes.json").write_text("{}")
    assert len(ask("inside.ansor")["answer"]["trials"]["number"]) == 8
    assert "no file ../outside.ansor" in ask("../outside.ansor")["error"]
    assert "not the start of a run file" in ask("notes.json")["error"]
    with pytest.raises(HTTPError, match="403"):
        ask("inside.ansor", token="wrong")
    body = {"path": "inside.ansor", "view": "compare", "args": {"path": "../outside.ansor"}}
    assert "outside the folder" in lab.request("/ansor-explorer/view", "POST", body)["error"]
