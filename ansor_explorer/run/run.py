"""A search and its results, live or loaded from a file."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ..errors import Error, FileError
from ..journal.events import Event, State
from ..journal.file import is_being_written
from ..journal.state import RunState, Track
from ..logs.source import Source
from ..measure.profile import Profile
from ..networks.model import Network
from ..views.scene import Scene
from ..views.units import counted
from .driver import Driver
from .export import WRITERS, write_database
from .files import as_path, replacing, suffix_of
from .options import duration, whole_number
from .peaks import peaks
from .program import Program, failure
from .setting import Setting
from .summary import failures, summary

if TYPE_CHECKING:
    import pandas as pd

    from ..backend.runtime.kernel import Kernel
    from ..networks.kernel import NetworkKernel
    from .network import WholeNetwork

_FOLLOW_SECONDS = 0.1


class Run:
    """What `ax.tune` and `ax.load` return, and what `Explorer.run` is.

    Everything can be read while the search goes on. `print(run)` gives a summary; as a cell's
    value it shows the explorer.
    """

    def __init__(self, origin: Driver | Source, setting: Setting, widget: Callable) -> None:
        self._origin, self._setting, self._widget = origin, setting, widget
        self._driver = None if isinstance(origin, Source) else origin

    @property
    def path(self) -> Path:
        """The file that holds the run."""
        return self._origin.path

    @property
    def state(self) -> State:
        """One of "running", "paused", "finished", "stopped" and "failed"."""
        return self._state.state

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each candidate tried, in order, indexed by trial number."""
        from .tables import trials_table

        return trials_table(self._state, self._setting)

    @property
    def tasks(self) -> pd.DataFrame:
        """One row for each task on each target, with its best program and its baselines."""
        from .tables import tasks_table

        return tasks_table(self._state, self._setting)

    @property
    def best(self) -> Program:
        """The fastest correct program, as decided by timing the best few again."""
        return self.best_of()

    def best_of(self, task: str | None = None, target: str | None = None) -> Program:
        """The best program of one task on one target. Leave out either if there is only one."""
        state = self._state
        tracks = list(state.tracks.values())
        tracks += [Track(name, "") for name in state.tasks.keys() - {t.task for t in tracks}]
        chosen = [t for t in tracks if task in (None, t.task) and target in (None, t.target)]
        if len(chosen) != 1 and tracks:
            choices = "".join(f"\n  run.best_of({t.task!r}, {t.target!r})" for t in tracks)
            problem = "has several tasks or targets" if chosen else "has no such task and target"
            raise Error(f"This run {problem}. Choose one, or see run.tasks:{choices}")
        if not chosen or chosen[0].best is None:
            raise Error(_why_no_best(state, chosen[0] if chosen else Track("", "")))
        return self.program(chosen[0].best.trial)

    def program(self, trial: int) -> Program:
        """The program of the trial with this number."""
        state = self._state
        if whole_number("trial", trial, least=0) >= len(state.trials):
            raise Error(f"There is no trial {trial}: the run has {len(state.trials)}.")
        return Program(state.trials[trial].task, self._setting, state, state.trials[trial])

    def add(self, program: Program) -> Program:
        """Check and time a program as a trial of this run, and return that trial's program.

        A search that is paused or has ended stays so. When it goes on, it may breed from it.
        """
        if not isinstance(program, Program):
            raise Error(
                f"add takes an ax.Program, such as ax.naive(...).then(...), not {program!r}."
            )
        driver, graph = self._controls(), program._nest.graph
        driver.await_sketches()
        task = next((name for name, each in self._state.tasks.items() if each.graph == graph), None)
        if task is None:
            raise Error(
                f"The program computes {program.task}, which is no task of this run "
                f"({', '.join(self._state.tasks)}). Give ax.naive the same workload and constants."
            )
        ours, theirs = self._state.searches[-1].hardware.kind, program._hardware.kind
        if ours != theirs:
            raise Error(
                f"The program is for a {theirs.upper()}, and this run for a {ours.upper()}."
            )
        made = program._candidate or program._trial
        trial = driver.add(task, program.steps, made.decisions if made else {})
        if trial.status != "ok":
            raise failure(trial.status, f"{trial.error}\nIt is kept as trial {trial.trial}.")
        return self.program(trial.trial)

    def compile(self, network: Network | None = None) -> Kernel | NetworkKernel:
        """The best program as a kernel to call, or the whole network, checked end to end.

        `network` chooses among several. It may also have other weights than the one tuned.
        """
        if network := self._network(network):
            return self._whole(network).kernel()
        return self.best.compile()

    def figure(self, kind: str = "latency", task: str | None = None) -> Any:
        """A Plotly figure: "latency", "model", "accuracy", "roofline", "decisions" or "tasks"."""
        from ..views.figures import figure

        return figure(Scene(self._state, measure_peaks=self._measure_peaks), kind, task)

    def export(self, path: str | os.PathLike[str], network: Network | None = None) -> None:
        """Write the run (.ansor), the explorer (.html), the trials (.csv) or the kernel (.so).

        A path with no suffix is a folder, to hold the best programs as a MetaSchedule database.
        The library of a network is what `compile(network)` makes.
        """
        final = as_path(path)
        if not final.suffix or final.is_dir():
            if not any(track.best for track in list(self._state.tracks.values())):
                _ = self.best  # which says why there is none
            return write_database(self._state, self._setting, final)
        suffix = suffix_of(path, [*WRITERS, ".so"])
        if final == self.path and suffix == ".ansor":
            return  # it is there already
        if final == self.path or is_being_written(final):
            raise FileError(f"{final} holds a run that is in use. Export to another path.")
        if suffix == ".so" and not (network := self._network(network)):
            return self.best.export(final)
        with replacing(final) as partial:
            if suffix == ".so" and network:
                self._whole(network).export(partial)
            else:
                WRITERS[suffix](self._state, self._setting, partial)

    def pause(self) -> None:
        """Hold still, from now until `step` or `resume`. The budget's clock stops too."""
        self._controls().pause()

    def step(self) -> None:
        """Do one phase (derive, sample, evolve, measure or train), and return paused."""
        self._controls().step()
        self._controls().settle()

    def resume(self, *, seconds: float | None = None, trials: int | None = None) -> None:
        """Go on in the background. `seconds` and `trials` add to the budget, even a spent one."""
        if seconds is None and trials is None:
            self._controls().resume()
        else:
            self._controls().extend(
                None if seconds is None else duration("seconds", seconds),
                None if trials is None else whole_number("trials", trials),
            )

    def stop(self) -> None:
        """End the search, keeping every finished trial."""
        if self._driver or self._state.is_live:
            self._controls().stop()
            self._controls().wait()

    def wait(self, timeout: float | None = None) -> Run:
        """Block until the search ends, or for `timeout` seconds. A paused run returns at once."""
        limit = math.inf if timeout is None else duration("timeout", timeout or 1e-9)
        deadline = time.monotonic() + limit
        if self.state == "paused":
            return self
        if self._driver:
            self._driver.wait(None if timeout is None else limit)
        else:
            while self._state.is_live and time.monotonic() < deadline:
                time.sleep(_FOLLOW_SECONDS)
        return self

    def __str__(self) -> str:
        return summary(self._state)

    def __repr__(self) -> str:
        return f"<Run {self.state}, {counted(len(self._state.trials), 'trial')}, {self.path}>"

    def _ipython_display_(self) -> None:
        from IPython import get_ipython

        if not hasattr(get_ipython(), "kernel"):  # a terminal
            return print(self)
        self._widget(self)._ipython_display_()

    @property
    def _state(self) -> RunState:
        """A loaded run follows the search that was writing its file, until that one ends."""
        if isinstance(self._origin, Source) and self._origin.state.is_live:
            self._origin.refresh()
        return self._origin.state

    def _network(self, chosen: Any) -> Network | None:
        """The one that was asked for, or else the run's own, if it has one."""
        if chosen is not None:
            if not isinstance(chosen, Network):
                raise Error(f"network must be an ax.Network, not {type(chosen).__name__}.")
            return chosen
        known = self._setting.networks
        if len(known) > 1:
            raise Error("This run has several networks. Choose one: run.compile(network).")
        if not self._setting.definitions and len(self._state.tasks) > 1:
            raise Error(
                "This run has several tasks, and its file holds no network and no weights. Supply "
                "them with ax.load(path, workload=network), or choose a task with run.best_of."
            )
        return known[0] if known else None

    def _whole(self, network: Network) -> WholeNetwork:
        from .network import WholeNetwork

        return WholeNetwork(network, self._state, self._setting, self._note)

    def _measure_peaks(self, track: Track) -> None:
        """A search that is under way measures them itself, with its first baselines."""
        state = self._state
        if state.state != "running" and (search := state.search_on(track.target)):
            here = self._setting.here(search, track.target)
            measured = peaks(self._setting, here, search.hardware, state.graph_of(track.task))
            self._note(replace(measured, target=track.target))

    def _profile(self, trial: int) -> Profile:
        return self.program(trial)._profile()

    def _note(self, event: Event) -> None:
        """A fact from outside the search. A loaded run keeps it without touching its file."""
        if self._driver:
            self._driver.note(event)
        else:
            self._state.apply(event)

    def _controls(self) -> Driver:
        if self._driver is None:
            raise Error(
                "This run was loaded from a file, so it has no search here to control. "
                f"To go on from it: ax.tune(workload, path={str(self.path)!r})."
            )
        return self._driver


def _why_no_best(state: RunState, track: Track) -> str:
    if track.trials:
        first = track.trials[0]
        return (
            f"No trial has succeeded ({failures(track)}). The first: {first.error or first.status}"
        )
    if state.is_live:
        return "Nothing has been measured yet. run.wait() waits for the search."
    return f"Nothing was measured before the search ended. {state.message}".rstrip()
