"""The progress bar of `tune`: one line, or one widget, that updates in place."""

import sys

from tqdm.auto import tqdm

from ..journal.state import RunState
from ..views.units import counted, printable, seconds, titled
from .driver import Driver
from .roster import others

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


def show_progress(driver: Driver) -> None:
    """Block until the search ends."""
    state = driver.state
    title = printable(titled(state.tasks))
    with tqdm(desc=title, total=1.0, bar_format=_FORMAT, dynamic_ncols=True) as bar:
        in_place = hasattr(bar, "container") or sys.stderr.isatty()
        ended = False
        while not ended:
            ended = driver.wait(0.25 if in_place else 5)  # a log file gets few updates
            bar.n = 1.0 if state.state == "finished" else _fraction(driver)
            beside = [f"also searching: {printable(each.title)}" for each in others(driver.path)]
            bar.set_postfix_str(", ".join([_news(state), *beside]))


def _fraction(driver: Driver) -> float:
    budget, state = driver.budget, driver.state
    by_trials = (len(state.trials) - state.first_trials[-1]) / budget.trials if budget.trials else 0
    return min(1.0, max(by_trials, budget.clock() / budget.seconds if budget.seconds else 0))


def _news(state: RunState) -> str:
    news = [counted(len(state.trials), "trial")]
    tracks = [t for t in list(state.tracks.values()) if t.target == state.searches[-1].target]
    if len(tracks) == 1 and tracks[0].best:
        news.append(f"best {seconds(tracks[0].best.latency_s)} (#{tracks[0].best.trial})")
        library = tracks[0].baselines.get("library")
        if library and library.latency_s:
            news.append(f"{library.latency_s / tracks[0].best.latency_s:.2f}× {library.name}")
    if state.first_trials[-1]:
        news[0] += f" ({state.first_trials[-1]:,} from earlier searches)"
    if state.is_live and state.message:
        news.append(state.message)
    return ", ".join(news)
