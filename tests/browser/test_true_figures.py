"""A figure on screen is true or absent: random runs, replayed, and held against their journals."""

import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from playwright.sync_api import expect
from screen import open_tab, region
from views import small_run

import ansor_explorer as ax
from ansor_explorer.journal import events as ev
from ansor_explorer.journal.state import RunState
from ansor_explorer.views.export import asset
from ansor_explorer.views.registry import answer
from ansor_explorer.views.scene import Scene
from ansor_explorer.views.units import seconds
from ansor_explorer.views.verdict import verdict

ROUND, TRIALS = 4, 12  # trial n ends at second n + 1
END = 20.0
WHERE = small_run.WHERE
TABS = [
    ("Measured latency", "History"), ("Measured latency", "Roofline"), ("Cost model", "Funnel"),
    ("Cost model", "Accuracy"), ("Cost model", "Fit"), ("Trials", "Failures"), ("Trials", "Table"),
    ("Program", "Loops"), ("Program", "Lineage"), ("Program", "Why"),
]  # fmt: skip

MOUNT = """async (code) => {
  const app = await import(URL.createObjectURL(new Blob([code], { type: 'text/javascript' })));
  let [waiting, unmount] = [0, () => {}];
  const turn = () => new Promise((resolve) => setTimeout(resolve));
  const frame = () => new Promise((resolve) => requestAnimationFrame(resolve));
  window.settled = async () => {
    do { await frame(); await frame(); await turn(); } while (waiting);
  };
  window.show = () => {
    unmount();
    unmount = app.mountViewer(document.querySelector('main'), async (view, args) => {
      waiting++;
      const reply = await window.answer(view, args);
      turn().then(() => waiting--);
      return reply;
    });
    return window.settled();
  };
  window.read = async (tabs) => {
    const texts = [];
    for (const [panel, tab] of tabs) {
      const region = document.querySelector(`[aria-label="${panel}"][role=region]`);
      [...region.querySelectorAll('[role=tab]')].find((each) => each.innerText === tab)?.click();
      await window.settled();
      texts.push(document.querySelector('.ax').innerText);
    }
    return texts;
  };
}"""


def random_run(past, future, split):
    """Up to second `split` it is drawn from one seed, and from there on from the other."""
    template = list(small_run.events())
    measured = [event for event in template if isinstance(event, ev.TrialMeasured)]
    plan = next(event for event in template if isinstance(event, ev.RoundPlanned))
    state, chances = RunState(template[:4]), (Random(past), Random(future))
    for number in range(TRIALS):
        at = number + 1.0
        rng = chances[at > split]
        if number % ROUND == 0:
            funnel = {"round": number // ROUND, "elapsed_s": at, "sampled": rng.randrange(50, 99)}
            state.apply(replace(plan, **funnel))
        ok = rng.random() < 0.85
        fields = {
            "trial": number, "round": number // ROUND, "elapsed_s": at, "ancestors": (),
            "parents": (rng.randrange(number),) if number else (), "predicted": rng.random(),
            "status": "ok" if ok else "crash", "error": "",
            "latency_s": 1e-3 * rng.lognormvariate(0, rng.choice([0.05, 0.7])) if ok else None,
            "output_error": rng.choice([0.0, 0.0, None]),
        }  # fmt: skip
        state.apply(replace(rng.choice(measured), **fields))
        track = state.tracks[small_run.TASK, "cpu"]
        timed = [trial for trial in track.trials if trial.latency_s]
        if timed and rng.random() < 0.5:
            drift, rivals = rng.uniform(0.8, 1.3), rng.sample(timed, min(2, len(timed)))
            again = {
                trial.trial: trial.latency_s * drift * rng.uniform(0.95, 1.05)
                for trial in (state.trials[track.best.trial], *rivals)
            }
            overruled = "disturbed" * (rng.random() < 0.2)
            state.apply(
                ev.TrialsRetimed(**WHERE, latencies_s=again, elapsed_s=at, overruled=overruled)
            )
        if rng.random() < 0.4:
            kind, slow = rng.choice(["library", "untuned"]), 1e-3 * rng.lognormvariate(1, 1.5)
            state.apply(ev.BaselineMeasured(**WHERE, kind=kind, name=kind, latency_s=slow))
        if rng.random() < 0.15:
            peak = rng.uniform(1, 9)
            state.apply(ev.RooflineMeasured(target="cpu", peak_gflops=peak, bandwidth_gbs=1))
    ending = chances[1].choice(["finished", "stopped", "failed"])
    state.apply(ev.StateChanged(state=ending, message=f"It {ending}.", elapsed_s=END))
    return state


def until(state, second):
    early = RunState()
    for event in state.events:
        if getattr(event, "elapsed_s", 0) > second:
            break
        early.apply(event)
    return early


@pytest.fixture
def show(page):
    """Puts a run on the page, at some second of its replay."""
    scenes = []
    page.set_content("<main style='height: 1000px'></main>")
    page.expose_function("answer", lambda view, args: answer(scenes[-1], view, args))
    page.evaluate(MOUNT, asset("app.js"))

    def show(state, second=END):
        scenes.append(Scene(state))
        page.evaluate("show()")
        page.get_by_label("Replay position").fill(str(round(1000 * second / END)))
        page.evaluate("settled()")

    return show


def value_of(text):
    number, unit = re.search(r"([\d.,]+)\s([mµn]?s)", text).groups()
    return float(number.replace(",", "")) * {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}[unit]


def check_the_screen_agrees_with(page, state):
    track = state.tracks[small_run.TASK, "cpu"]
    times = page.locator("[data-time-of]").evaluate_all(
        "all => all.map((each) => [+each.dataset.timeOf, each.textContent])"
    )
    assert bool(times) == bool(track.best)
    for number, text in times:
        latency = state.latency_of(state.trials[number])
        assert text == "≈ " * (latency < track.best.latency_s) + seconds(latency)
    if not track.best:
        return
    best, headline = state.trials[track.best.trial], page.locator(".ax-headline").inner_text()
    assert f"{seconds(track.best.latency_s)} best, #{best.trial}" in headline
    assert ("not checked" in headline) == (best.output_error is None)
    first = next(trial for trial in track.trials if trial.latency_s)
    if first is not best:
        said = page.locator(".ax-verdict").text_content()
        assert said.startswith(verdict(state, best, first))
        assert "slower" not in said.partition(";")[0]

    chart = open_tab(page, "Measured latency", "History")
    page.evaluate("settled()")
    labels = chart.locator("svg text").all_text_contents()
    ticks = [value_of(text) for text in labels if re.fullmatch(r"[\d.,]+ [mµ]?s", text)]
    assert all(value_of(text) > max(ticks) for text in labels if text.startswith("↑"))


@pytest.mark.parametrize("examples", [6, pytest.param(80, marks=pytest.mark.slow)])
def test_replay_shows_one_time_for_each_program_and_nothing_from_later(page, show, examples):
    seeds = st.integers(0, 2**32)

    @settings(
        max_examples=examples, deadline=None, derandomize=True, database=None,
        phases=["generate"], suppress_health_check=list(HealthCheck),
    )  # fmt: skip
    @given(seeds, seeds, st.sampled_from([8.5, 1.5, 3.5, 5.5, 6.5, 10.5, 11.5]))
    def replay(past, future, second):
        screens = []
        for state in (random_run(past, future + n, second) for n in (1, 2)):
            show(state, second)
            screens.append(page.evaluate("tabs => read(tabs)", TABS))
        assert screens[0] == screens[1]
        assert "replay" in screens[0][0] and state.state not in screens[0][0].split("\n")[:6]
        check_the_screen_agrees_with(page, until(state, second))
        show(state)
        page.evaluate("tabs => read(tabs)", TABS[-1:])
        check_the_screen_agrees_with(page, state)

    replay()


def test_the_recorded_best_ties_with_the_first_trial_and_has_one_time(page, show):
    run = ax.load(Path(__file__).parents[1] / "fixtures" / "drifting.ansor.gz")
    show(run._state)
    expect(open_tab(page, "Program", "Why")).to_contain_text("a tie with #0")
    assert set(page.locator('[data-time-of="28"]').all_text_contents()) == {"89.9 µs"}
    expect(region(page, "Trials").locator("[data-trial]").first).to_contain_text("★ 89.9 µs")
    expect(page.locator(".ax-headline")).to_contain_text("tie with ONNX Runtime")
