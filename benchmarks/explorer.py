"""The explorer in real JupyterLab: a very long run, and what watching costs a live search.

    python benchmarks/explorer.py [starting] [long_run] [watching]

It needs the `test` extra and Chromium, and takes about 100 seconds.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

import ansor_explorer as ax
from ansor_explorer.journal import events as ev
from ansor_explorer.journal.file import encode

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "browser"))
from lab_driver import launch_chromium, running_lab

TRIALS = 50_000
WINDOWS, WINDOW_SECONDS = 8, 2.0

# Every trial of this search times one program, so only the conditions differ.
SEARCH = """
import ansor_explorer as ax
from ansor_explorer.measure.local import LocalMeasurer
fixed, measure = ax.load("short.ansor").best.steps, LocalMeasurer.measure
LocalMeasurer.measure = lambda self, task, programs, *rest: measure(
    self, task, [fixed] * len(programs), *rest
)
explorer = ax.explore("matmul:512,512,512", seconds=600)
run = explorer.run
"""

# From a click on a point to the frame after the one that holds its loop nest.
SELECT = """async (share) => {
  const chart = document.querySelector('[aria-label="Measured latency"] svg[role=img]');
  const program = document.querySelector('[aria-label="Program"]');
  const star = chart.querySelector('.ax-star').getBoundingClientRect();
  const box = chart.getBoundingClientRect();
  const at = { clientX: box.x + box.width * share, clientY: star.y, bubbles: true };
  const frame = () => new Promise(requestAnimationFrame);
  const before = program.querySelector('h3').textContent;
  const began = performance.now();
  for (const type of ['pointerdown', 'pointerup']) chart.dispatchEvent(new PointerEvent(type, at));
  const waiting = () => program.querySelector('[aria-busy=true]');
  do {
    await frame();
    if (performance.now() - began > 5000) throw new Error('the click selected nothing');
  } while (program.querySelector('h3').textContent === before || waiting());
  await frame();
  return performance.now() - began;
}"""


def lengthen(run: ax.Run, path: Path) -> None:
    """A real run's trials and rounds over and over, with noise on their latencies."""
    events, chance = run._state.events, random.Random(0)
    trials = [trial for trial in run._state.trials if trial.status == "ok"]
    planned = next(event for event in events if isinstance(event, ev.RoundPlanned))
    with path.open("wb") as file:
        file.writelines(map(encode, events[: events.index(planned)]))
        for number in range(TRIALS):
            when = {"round": number // 16, "elapsed_s": number / 4}
            if number % 16 == 0:
                file.write(encode(replace(planned, **when)))
            trial = trials[number % len(trials)]
            latency = trial.latency_s * chance.lognormvariate(0, 0.3)
            file.write(encode(replace(trial, trial=number, parents=(), latency_s=latency, **when)))
        file.write(encode(ev.StateChanged(state="finished", elapsed_s=TRIALS / 4)))


def long_run(lab, page) -> None:
    lab.open(page, "short.ansor")  # the server has imported the package, as after any first file
    page.wait_for_selector(".ax-nest")
    page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    began = time.monotonic()
    page.evaluate("void jupyterapp.commands.execute('docmanager:open', { path: 'long.ansor' })")
    canvas = page.wait_for_selector('[aria-label="Measured latency"] canvas')
    page.wait_for_selector(".ax-nest")
    opened = time.monotonic() - began
    drawn = int(canvas.get_attribute("data-points"))
    listed = int(page.get_by_role("grid").get_attribute("aria-rowcount")) - 1
    megabytes = (lab.root / "long.ansor").stat().st_size / 1e6
    print(f"{TRIALS:,} trials ({megabytes:.0f} MB) open in {opened:.2f} s")
    print(f"  {drawn:,} are drawn and {listed:,} listed")
    page.wait_for_timeout(2000)
    times = [page.evaluate(SELECT, 0.25 + 0.03 * place) for place in range(20)]
    print(f"  a selection shows in {statistics.median(times):.0f} ms, at worst {max(times):.0f} ms")


def starting(lab, page) -> None:
    explore = 'import ansor_explorer as ax\nax.explore("matmul:1024,1024,1024")'
    book = lab.notebook(page, "start.ipynb", explore, "print('bu' + 'sy')\nwhile True: pass")

    def seconds_until(selector: str) -> str:
        page.wait_for_selector(selector)
        return f"{time.monotonic() - began:.2f} s"

    began = time.monotonic()
    book.run(0)
    shown, measured = seconds_until(".ax-panel"), seconds_until("circle[data-trial]")
    print(f"In a new kernel the explorer shows after {shown}, its first point after {measured}")
    book.run(1)
    page.get_by_text("busy", exact=True).wait_for()
    pause = page.get_by_role("button", name="Pause")
    pause.hover()
    began = time.monotonic()
    pause.click()
    print(f"  Pause takes {seconds_until('[data-state=paused]')} while another cell spins")
    lab.end_kernels()


def watching(lab, page) -> None:
    book = lab.notebook(page, "watch.ipynb", SEARCH, "explorer = ax.Explorer(run)\nexplorer")
    book.run(0)
    book.wait_until("'run' in globals() and len(run._state.trials) > 3")

    def window() -> list[float]:
        page.wait_for_timeout(300)
        first = book.value("len(run._state.trials)")
        page.wait_for_timeout(WINDOW_SECONDS * 1000)
        return book.value(f"[t.latency_s for t in run._state.trials[{first}:] if t.latency_s]")

    watched, alone = [], []
    for _ in range(WINDOWS):
        page.wait_for_selector("circle[data-trial]")
        watched += window()
        book.value("explorer.close()")
        page.wait_for_selector(".ax", state="detached")
        alone += window()
        book.run(1)
    book.value("run.stop()")
    with_it, without = statistics.median(watched), statistics.median(alone)
    print(
        f"One program's median latency: {with_it * 1e3:.3f} ms with an explorer open "
        f"({len(watched)} timings), {without * 1e3:.3f} ms without ({len(alone)}): "
        f"{with_it / without:.3f}×"
    )


PARTS = {"starting": starting, "long_run": long_run, "watching": watching}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        run = ax.tune(
            "matmul:512,512,512", trials=12, path=lab.root / "short.ansor", progress=False
        )
        lengthen(run, lab.root / "long.ansor")
        with sync_playwright() as playwright:
            browser = launch_chromium(playwright)
            for name in sys.argv[1:] or PARTS:
                page = browser.new_page(viewport={"width": 1600, "height": 1200})
                PARTS[name](lab, page)
                page.close()


if __name__ == "__main__":
    main()
