"""One way to compute a task: its graph plus transform steps."""

from __future__ import annotations

import os
import warnings
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

from ..backend.targets.target import Machine
from ..errors import Error, StepError
from ..ir import printing
from ..ir.bounds import Bounds
from ..ir.formulas import Open
from ..ir.graph import Graph
from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..ir.steps import Step, Steps, checked
from ..ir.steps.finishing import Finishing
from ..journal.checks import checked_nest
from ..journal.events import (
    RooflineMeasured,
    SearchStarted,
    TrialMeasured,
)
from ..journal.state import RunState
from ..measure.lock import machine_lock, patience
from ..measure.profile import Profile
from ..measure.sources import source_of
from ..search.measurer import Outcome
from ..space.checks import MAX_RECOMPUTATION
from ..space.cpu import finishing
from ..space.sketch import Candidate
from ..views import anatomy, units
from .files import as_path, replacing, suffix_of
from .peaks import peaks
from .profiling import profile
from .setting import Setting

if TYPE_CHECKING:
    import pandas as pd

    from ..backend.runtime.kernel import Kernel
    from ..views.explanation import Explanation

_SOURCE_SUFFIXES = {
    ".py": "python", ".tir": "tir", ".ll": "llvm", ".s": "asm", ".cu": "cuda", ".cl": "opencl",
}  # fmt: skip


class Timing(float):
    """A latency in seconds, with the conditions under which it was measured."""

    spread: float | None  # (slowest - fastest) / median over the repeats
    threads: int
    cache: str  # "warm" or "cold"

    @property
    def latency_s(self) -> float:
        return float(self)

    def __repr__(self) -> str:
        spread = "" if self.spread is None else f"spread {self.spread:.1%}, "
        threads = units.counted(self.threads, "thread")
        return f"{units.seconds(self)} ({spread}{threads}, {self.cache} cache)"


class Program:
    """A loop nest that can be read, built and timed. `str(program)` is the nest.

    Programs come from `run.best`, `run.trials["program"]`, `sketch.sample(n)` and `ax.naive`.
    """

    def __init__(
        self,
        task: str,
        setting: Setting,
        state: RunState | None = None,
        trial: TrialMeasured | None = None,
        candidate: Candidate | None = None,
    ) -> None:
        self.task = task
        self.trial = trial.trial if trial else None  # its number in the run; None if only sampled
        self._setting, self._state, self._trial, self._candidate = setting, state, trial, candidate
        self._searched: Steps = ()  # the steps of the program that `then` started from
        self._by_hand: Steps = ()
        self._declined: frozenset[tuple[type, str]] = frozenset()  # finishing steps, by stage
        self._checked = False

    @cached_property
    def steps(self) -> Steps:
        """The transform steps that make this program of the naive one."""
        if self._candidate:
            return self._candidate.steps
        if self._state and self._trial:
            return self._state.steps_of(self._trial)
        steps = self._searched + self._by_hand
        checked_nest(self._graph, steps)
        ending = finishing.ALWAYS if self._searched else finishing.ANNOTATIONS
        finished = steps and finishing.finished(self._graph, steps, self._hardware, ending)
        added = (s for s in finished[len(steps) :] if (type(s), s.stage) not in self._declined)
        return (*steps, *added)

    def then(self, *steps: Step) -> Program:
        """A new program: this one with more steps, which come from `ax.steps`.

        On a CPU it ends in the steps that a search would add, such as the peeling of tails.
        """
        return self._derived(self._inherited, self._by_hand + checked(steps), self._declined)

    def replace(self, old: Step | int, *new: Step) -> Program:
        """A new program, with other steps or none in the place of one of `steps`.

        `old` is that step, or its index. The later steps stay, and must still fit.
        """
        steps, new = self.steps, checked(new)
        if isinstance(old, Step) and (old := checked([old])[0]) in steps:
            old = steps.index(old)
        if type(old) is not int or not -len(steps) <= old < len(steps):
            listed = "".join(f"\n  {at}: {step}" for at, step in enumerate(steps)) or " none."
            raise StepError(f"The program has no step {old!r}. Its steps are:{listed}")
        at, searched, declined = old % len(steps), self._inherited, self._declined
        if isinstance(steps[at], Finishing):
            declined |= {(type(steps[at]), steps[at].stage)}
        if at < len(searched):
            return self._derived(searched[:at] + new + searched[at + 1 :], self._by_hand, declined)
        at -= len(searched)
        return self._derived(searched, self._by_hand[:at] + new + self._by_hand[at + 1 :], declined)

    @property
    def _inherited(self) -> Steps:
        return self.steps if self._trial or self._candidate else self._searched

    def _derived(self, searched: Steps, by_hand: Steps, declined: frozenset) -> Program:
        definitions = {self.task: self._setting.definition(self.task, self._nest.graph)}
        setting = replace(self._setting, definitions=definitions, machine=self._here)
        program = Program(self.task, setting)
        program._searched, program._by_hand, program._declined = searched, by_hand, declined
        if Bounds(program._nest).ragged:
            raise StepError("An attached stage would change its size from one tile to the next.")
        for stage, times in anatomy.recomputations(program._nest).items():
            if times >= MAX_RECOMPUTATION and program._nest[stage].site:
                often = f"{stage} is computed {units.digits(times)} times over"
                warnings.warn(f"{often}. Attach it to a loop further out.", stacklevel=3)
        return program

    @property
    def loops(self) -> pd.DataFrame:
        """The loops in printed order. `depth` is the number of listed loops around each."""
        import pandas as pd

        rows = [
            (line.stage, line.loop.name, _plain(line.extent), line.loop.annotation, line.depth)
            for line in printing.listing(self._nest)
            if line.loop
        ]
        return pd.DataFrame(rows, columns=["stage", "name", "extent", "annotation", "depth"])

    def schedule(self) -> Any:
        """The program as a new `tvm.s_tir.Schedule`."""
        from ..backend.schedule.loops import scheduled

        return scheduled(self._nest.graph, self.steps, self._hardware).schedule

    def source(self, kind: str = "python") -> str:
        """Its code: "python" (a TVM script to paste), "tir", "llvm", "asm", "cuda" or "opencl"."""
        if kind not in _SOURCE_SUFFIXES.values():
            kinds = ", ".join(_SOURCE_SUFFIXES.values())
            raise Error(f"There is no source of kind {kind!r}. The kinds are: {kinds}.")
        return source_of(self._nest.graph, self.steps, self._machine, kind)

    def compile(self) -> Kernel:
        """Build a kernel for this machine: `kernel(*inputs, out=None)` returns the outputs.

        A program that no search of ours has checked is first checked in a worker process.
        """
        from ..backend.runtime.opening import compile_kernel

        constants = self._vouched_constants()
        with machine_lock(patience(5)):
            return compile_kernel(self._graph, self.steps, self._here, constants)

    def measure(self) -> Timing:
        """Build, check and time it now, in a worker process. The result is in seconds."""
        outcome = self._outcome(best_s=None)
        if outcome.latency_s is None:
            raise failure(outcome.status, outcome.error)
        timing = Timing(outcome.latency_s)
        timing.spread, timing.threads = outcome.spread, self._here.hardware.cores
        timing.cache = self._setting.measure.cache
        return timing

    def explain(self, measure: bool = False) -> Explanation:
        """Why it is as fast as it is, and what limits it. It prints, and displays in a notebook.

        A program that is no trial of a run is timed first, if it can run here. With `measure`, its
        kernel is also sampled, and raced against itself without each step, which takes seconds.
        """
        from ..views.explanation import explanation, rival_of, speed, verdicts

        nest, state, trial, rivals = self._nest, self._state, self._trial, {}
        latency_s: float | None = None
        try:
            if trial and trial.status != "ok":
                raise failure(trial.status, trial.error)
            latency_s = (state and trial and state.latency_of(trial)) or self.measure()
            opening = [speed(nest, latency_s, self._peaks())]
        except Error as error:
            opening = [f"It has no time. {error}"]
        if state and trial and trial.status == "ok":
            if said := "; ".join(verdicts(state, trial)):
                opening.append(f"That is {said}.")
            if (rival := rival_of(state, trial)) and not rival.replay_error:
                rivals[f"#{rival.trial}"] = state.nest_of(rival)
        return explanation(
            nest, self._hardware, opening, rivals, self._profile(latency_s) if measure else None
        )

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a library (.so, with a C header) or source (.py, .tir, .ll, .s, .cu, .cl)."""
        suffix = suffix_of(path, [".so", *_SOURCE_SUFFIXES])
        with replacing(path) as partial:
            if suffix == ".so":
                from ..backend.runtime.c_header import write_header
                from ..backend.runtime.exporting import export_library

                constants = self._vouched_constants()
                with machine_lock(patience(5)):
                    here, compiler = self._here, self._setting.measure.compiler
                    export_library(self._graph, self.steps, here, constants, partial, compiler)
                if here.hardware.kind == "cpu":
                    write_header(self._graph, as_path(path))
            else:
                partial.write_text(self.source(_SOURCE_SUFFIXES[suffix]), encoding="utf-8")

    def __str__(self) -> str:
        if self._trial and self._trial.replay_error:
            why = f"It cannot be replayed: {self._trial.replay_error}"
        elif self._state and self._state.tasks[self.task].graph is None:
            why = "For its loops, supply the definition: ax.load(path, workload=...)"
        else:
            return printing.text(self._nest)
        return "\n".join([f"# Only its steps are known. {why}", *map(str, self.steps)])

    def __repr__(self) -> str:
        if not (self._state and self._trial):
            return f"<Program of {self.task}, not measured>"
        latency = self._state.latency_of(self._trial) if self._trial.status == "ok" else None
        result = units.seconds(latency) if latency else self._trial.status
        return f"<Program #{self.trial}, {self._trial.sketch}, {result}>"

    def __getstate__(self) -> dict[str, Any]:
        """A sampled program keeps its steps, and leaves its sketch behind."""
        kept = {name: value for name, value in vars(self).items() if name != "_nest"}
        return kept | (
            {"_candidate": None, "_searched": self.steps, "steps": self.steps}
            if self._candidate
            else {}
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def _repr_mimebundle_(self, **_: object) -> Any:
        from ..views import listing, picture

        about, trial = [f"<b>{escape(self.task)}</b>"], self._trial
        if trial and self._state:
            latency = self._state.latency_of(trial)
            outcome = units.seconds(latency) if latency else trial.status.replace("_", " ")
            about += [f"trial {trial.trial}", escape(trial.sketch), f"<b>{outcome}</b>"]
        elif self._candidate:
            about.append(f"a sample of {self._candidate.sketch.name}")
        title, hardware = f"<p>{' · '.join(about)}</p>", None
        with suppress(Error):
            hardware = self._hardware
        try:
            nest = picture.nest_html(listing.lines(self._nest, hardware))
        except Error:  # a log without its definition
            steps = "".join(f"<li>{escape(str(step))}</li>" for step in self.steps)
            return {"text/html": f"{title}<ol>{steps}</ol>"}
        return {"text/html": title + nest, "text/plain": str(self)}

    @property
    def _identity(self) -> tuple:
        return self.task, self.trial, self.steps

    @property
    def _graph(self) -> Graph:
        if self._state:
            return self._state.graph_of(self.task)
        return self._setting.definitions[self.task].graph

    @cached_property
    def _nest(self) -> Nest:
        if self._state and self._trial:
            return self._state.nest_of(self._trial)
        return checked_nest(self._graph, self.steps)

    @property
    def _measured_in(self) -> tuple[SearchStarted | None, str]:
        if self._state and self._trial:
            return self._state.search_of(self._trial), self._trial.target
        assert self._setting.machine
        return None, self._setting.machine.label

    @property
    def _machine(self) -> Machine:
        return self._setting.measured_on(*self._measured_in)

    @property
    def _here(self) -> Machine:
        return self._setting.here(*self._measured_in)

    @property
    def _hardware(self) -> Hardware:
        search, _ = self._measured_in
        return search.hardware if search else self._machine.hardware

    def _peaks(self) -> RooflineMeasured | None:
        if self._state and (recorded := self._state.rooflines.get(self._measured_in[1])):
            return recorded
        with suppress(Error):
            if self._hardware.kind == "cpu":
                return peaks(self._setting, self._here, self._hardware, self._graph)
        return None

    def _profile(self, latency_s: float | None = None) -> Profile:
        if self._state and self._trial:
            latency_s = self._state.latency_of(self._trial)
        definition = self._setting.definition(self.task, self._nest.graph)
        return profile(self._setting, definition, self.steps, self._here, latency_s, self._peaks())

    def _vouched_constants(self) -> Any:
        """The constants to build with, once the program is known to be safe to run."""
        constants = self._setting.definition(self.task, self._nest.graph).constants
        trial = self._trial
        if not (self._checked or (trial and trial.status == "ok" and trial.origin != "imported")):
            outcome = self._outcome(best_s=1e-9)  # so that it is run just once
            if outcome.status != "ok":
                raise failure(outcome.status, outcome.error)
        return constants

    def _outcome(self, best_s: float | None) -> Outcome:

        definition = self._setting.definition(self.task, self._nest.graph)
        with closing(self._setting.measurer([definition], self._here)) as measurer, machine_lock():
            [outcome] = measurer.measure(self.task, [self.steps], best_s, lambda: False)
        self._checked = outcome.status == "ok"
        return outcome


def _plain(extent: int | None) -> int | str | None:
    return str(extent) if isinstance(extent, Open) else extent


def failure(status: str, error: str) -> Error:
    return Error(f"The program failed ({status.replace('_', ' ')}): {error}")
