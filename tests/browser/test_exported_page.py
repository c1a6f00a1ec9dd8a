"""The exported page, opened from disk with the network switched off."""

import shutil

import pytest
from firefox import running_firefox
from playwright.sync_api import expect
from screen import brush_upper_half, button, open_tab, points, region
from views import small_run

import ansor_explorer as ax
from ansor_explorer.journal import events as ev


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    ax.load(small_run.write(folder / "small.ansor")).export(folder / "small.html")
    return folder / "small.html"


@pytest.fixture
def app(page, exported):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.context.set_offline(True)
    page.goto(exported.as_uri())
    yield page
    assert [url for url in requested if not url.startswith(("file:", "blob:", "data:"))] == []


def test_replay_shows_the_run_as_it_was_and_plays_to_the_end(app):
    heading = region(app, "Program").get_by_role("heading")
    expect(heading).to_have_text("#4 S1 2 ms")
    app.get_by_label("Replay position").fill("250")
    expect(points(app)).to_have_count(2)
    expect(heading).to_have_text("#1 S1 4 ms")
    app.get_by_label("Replay speed").select_option("30")
    button(app, "Replay").click()
    expect(points(app)).to_have_count(6)


def test_a_node_of_the_tree_filters_the_table_and_gives_its_reason(app):
    region(app, "Sketch tree").get_by_role("button", name="cache write").click()
    expect(region(app, "Trials").locator("[data-trial]")).to_have_count(2)
    expect(region(app, "Program")).to_contain_text("has no consumer to fuse its tiles into")


def test_the_keyboard_walks_the_table_and_a_pinned_program_is_diffed(app):
    program = region(app, "Program")
    button(program, "Pin").click()
    app.get_by_role("grid").focus()
    for _ in range(2):
        app.keyboard.press("ArrowDown")
    expect(program.get_by_role("heading")).to_have_text("#1 S1 4 ms")
    expect(program).to_contain_text("about 2× slower than #4")
    expect(program.locator("[data-change=added] code")).to_have_text(
        ["for k.0 in 8", "for k.1 in 8"]
    )


def test_brushing_a_decision_keeps_only_the_trials_that_made_it(app):
    open_tab(app, "Trials", "Decisions")
    brush_upper_half(app, "C.k.1")
    kept = points(app).and_(app.locator('[opacity="0.85"]'))
    expect(kept).to_have_count(2)
    assert [point.get_attribute("data-trial") for point in kept.all()] == ["1", "4"]


def test_the_screen_says_how_good_the_model_and_the_best_program_are(app):
    expect(region(app, "Cost model")).to_contain_text("orders 87% of unequal pairs right")
    expect(open_tab(app, "Measured latency", "Roofline")).to_contain_text("26% of its roof")
    why = open_tab(app, "Program", "Why")
    expect(why).to_contain_text("4× faster than #0")
    expect(why).to_contain_text("cache misses−0.250")
    expect(open_tab(app, "Program", "Stages")).to_contain_text("updates a call")


def test_markup_stays_text_and_what_a_page_cannot_do_is_not_offered(app):
    expect(app.get_by_role("heading", level=2)).to_have_text(small_run.TASK)
    expect(open_tab(app, "Cost model", "Funnel")).to_contain_text(f"7× {small_run.MARKUP}")
    failures = open_tab(app, "Trials", "Failures")
    expect(failures.locator("pre")).to_contain_text(small_run.MARKUP)
    expect(failures.locator("pre")).to_contain_text("the end")
    expect(app.locator("img")).to_have_count(0)
    expect(app.get_by_role("tab", name="Edit")).to_have_count(0)
    expect(button(app, "Pause")).to_have_count(0)
    expect(app.get_by_text("read-only")).to_be_visible()


WALK_EVERY_TAB = """async () => {
  const frame = () => new Promise((resolve) => requestAnimationFrame(resolve));
  while (!document.querySelector('.ax-line')) await frame();
  const seen = {};
  for (const panel of document.querySelectorAll('[role=region]'))
    for (const tab of panel.querySelectorAll('header [role=tab]')) {
      tab.click();
      for (let turn = 0; turn < 4; turn++) await frame();
      const body = panel.querySelector('.ax-body').cloneNode(true);
      const points = body.querySelectorAll('circle[data-trial]').length;
      // Ticks depend on the fonts, and the walk through the tiles on the clock.
      for (const part of body.querySelectorAll('svg, .ax-tiles, output')) part.remove();
      seen[tab.textContent] = [points, body.textContent];
    }
  return seen;
}"""


def test_every_tab_reads_the_same_in_firefox(app, exported, tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("there is no Firefox")
    with running_firefox(program, tmp_path) as firefox:
        firefox.open(exported.as_uri(), app.viewport_size)
        seen = firefox.evaluate(WALK_EVERY_TAB)
    assert firefox.errors == []
    assert seen["History"][0] == 6 and "4× faster than #0" in seen["Why"][1]
    assert seen == app.evaluate(WALK_EVERY_TAB)


def test_a_whole_network_is_shown_with_its_race_and_its_check(page, tmp_path):
    raced = ev.NetworkMeasured(
        target="cpu",
        latency_s=0.01,
        output_error=1e-7,
        checked_against="PyTorch",
        rivals=(ev.Rival(name="PyTorch", latency_s=0.025),),
        untuned=(ev.Untuned(name="sort", share=0.9),),
        disturbed=True,
    )
    path = small_run.write(tmp_path / "network.ansor")
    path.write_bytes(path.read_bytes() + small_run.encode(raced))
    ax.load(path).export(html := tmp_path / "network.html")
    page.goto(html.as_uri())
    whole = region(page, "Whole call")
    for words in "10 ms measured", "2.5× PyTorch (25 ms)", "against PyTorch", "sort (90%", "busy":
        expect(whole).to_contain_text(words)
