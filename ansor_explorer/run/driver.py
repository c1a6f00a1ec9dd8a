"""The thread that drives a live search, and the controls that other threads use on it.

The search is a generator that announces each phase before it does it. Between two announcements the
driver holds the machine; at an announcement it can pause, step, stop, or let another search in.
Only this thread touches the search. The others send it commands, which it also carries out while it
waits and wherever the search polls.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..errors import Error, FileError, explain
from ..ir.sizes import Value
from ..ir.steps import Steps
from ..journal import events as ev
from ..journal.file import Writer
from ..journal.state import RunState
from ..measure.lock import machine_lock
from ..search.budget import Budget
from ..views.units import titled
from .cell import Cell, running_cell
from .clock import Clock
from .options import Options
from .roster import Entry

if TYPE_CHECKING:
    from ..search.search import Search
    from ..space.sketch import Candidate

Emit = Callable[[ev.Event], None]
_Order = Literal["run", "step", "edit", "pause", "stop"]
_Ending = tuple[ev.State, str]
_WAITING = "Waiting for another search on this machine: {}."
_NO_TASKS = "The network has nothing to tune."
_STOPPED: _Ending = "stopped", "Stopped."

_active: set[Driver] = set()


def stop_searches(path: Path | None = None) -> None:
    """End this process's searches on a file, or all of them."""
    _stop([driver for driver in list(_active) if path in (None, driver.path)])


def take_over_cell() -> Cell | None:
    """The running notebook cell, once the searches that it began in an earlier run have ended."""
    if cell := running_cell():
        _stop([driver for driver in list(_active) if cell.repeats(driver.cell)])
    return cell


def _stop(drivers: list[Driver]) -> None:
    for driver in drivers:
        driver.stop()
    for driver in drivers:
        driver.wait(30)


class Driver:
    """Controls return at once, and commands at the search's next poll; `wait` and `settle` block.

    `prepare` makes the search, in the thread, since that imports the cost model. `rest` ends the
    workers whenever the search ends; they start again if it is given more.
    """

    def __init__(
        self,
        writer: Writer,
        state: RunState,
        options: Options,
        clock: Clock,
        prepare: Callable[[Emit, Budget], Search],
        rest: Callable[[], None],
    ) -> None:
        self.path, self.state = writer.path, state
        self.failure: BaseException | None = None
        self.cell: Cell | None = None  # the notebook cell that began it
        self.finale: Callable[[Emit, Callable[[], bool]], None] | None = None  # for networks
        self.device = ""  # what it times on, if that is not the processor
        self._holder = ""  # who has the lock that it waits for
        self.budget = Budget(
            options.trials, options.seconds, clock, self._stopped, state.elapsed_s, self._attend
        )
        self._writer, self._clock, self._prepare, self._rest = writer, clock, prepare, rest
        self._changed = threading.Condition()  # guards all that follows, the writer and the state
        self._order: _Order = "run"
        self._search: Search | None = None
        self._thread: threading.Thread | None = None
        self._phase: ev.Phase = "derive"  # the one that the user sees as under way, or next
        self._held: list[ev.Event] = []  # from work that was in flight when Pause was pressed
        self._commands: deque[tuple[Callable[[Search], Any], Future]] = deque()
        self._edits = 0  # submitted and not yet measured
        self._return_to: _Ending | None = None  # if it had ended, and was woken just for those
        self._closing = False  # it was told to stop once those are measured
        self._entry = Entry(self.path)
        self._more = False  # budget or an edit has come since the phases began
        self._first_trial = len(state.trials)

    def start(self) -> None:
        with self._changed:
            self._thread = threading.Thread(target=self._work, name="ansor-search", daemon=True)
            _active.add(self)
            atexit.unregister(stop_searches)
            atexit.register(stop_searches)  # last, so that it runs before the workers are killed
            self._thread.start()

    def pause(self) -> None:
        self._give("pause")

    def step(self) -> None:
        """Finish one phase, then pause."""
        self._give("step")

    def stop(self) -> None:
        self._give("stop")

    def wind_up(self) -> None:
        """Stop, but measure the submitted edits first. Asked a second time, it does not wait."""
        with self._changed:
            self._release_held()
            if self._edits <= 0 or self._closing:
                return self.stop()
            self._closing, self._return_to = True, self._return_to or _STOPPED
            self._give("edit")

    def resume(self) -> None:
        """Go on after a pause or, with what is left of the budget, after a stop."""
        with self._changed:
            if self._thread is None and self.state.state == "stopped":
                self._wake()
            self._give("run")

    def extend(self, seconds: float | None = None, trials: int | None = None) -> None:
        """Add to the budget, and go on. Once the search has ended, this is the whole new budget."""
        with self._changed:
            self._changed.wait_for(lambda: self._thread is None or self._order != "stop")
            ended, budget = self._thread is None or self._return_to is not None, self.budget
            if self._thread is None:
                self._wake()
            self._return_to, self._closing, self._more = None, False, True
            done, now = len(self.state.trials) + len(self._held) - self._first_trial, self._clock()
            if ended or trials or budget.trials is None:
                budget.trials = trials and trials + (done if ended else budget.trials or done)
            if ended or seconds or budget.seconds is None:
                before = now if ended else budget.seconds or now
                budget.seconds = seconds and round(seconds + before, 6)
            self._record(ev.BudgetChanged(trials=budget.trials, seconds=budget.seconds))
            self._give("run")

    def steer(self, task: str, off: set[str]) -> None:
        if self._thread is None:
            raise Error("The search has ended. Give it more time first.")
        self._command(lambda search: self.note(search.steer(task, off)))

    def predict(self, task: str, sketch: str, decisions: Mapping[str, Value]) -> float | None:
        return self._command(lambda search: search.predict(task, sketch, decisions))

    def submit(self, task: str, sketch: str, decisions: Mapping[str, Value], parent: int) -> None:
        """Measure an edited program next, also if the search is paused or has ended."""
        self._queue(lambda search: search.submit(task, sketch, decisions, parent))

    def await_sketches(self) -> None:
        """Block until they have been derived, unless the search is paused or has ended."""
        self._await(lambda: (self._search and self._search.tasks) or self._order == "pause")

    def add(self, task: str, steps: Steps, decisions: Mapping[str, Value]) -> ev.TrialMeasured:
        """As `submit`, for a program made by hand. Blocks until it has been measured."""
        candidate = self._queue(lambda search: search.add(task, steps, decisions))

        def shown() -> bool:
            return candidate.trial is not None and candidate.trial < len(self.state.trials)

        self._await(lambda: shown() and self._order not in ("edit", "stop"))
        if candidate.trial is None or not shown():
            raise Error(f"The search ended before the program was measured. {self.state.message}")
        return self.state.trials[candidate.trial]

    def note(self, event: ev.Event) -> None:
        """Record an event from outside, also after the end, unless the file has moved on."""
        with self._changed:
            if self._thread is not None:
                return self._record(event)
            with suppress(FileError), closing(Writer(self.path)) as writer:
                if writer.size == self._writer.size:
                    self._writer = writer
                    return writer.append(event, self.state.apply)
            self.state.apply(event)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the search has ended and its workers are gone. False after `timeout`."""
        with self._changed:
            return self._changed.wait_for(lambda: self._thread is None, timeout)

    def settle(self) -> None:
        """Block until a step is done."""
        with self._changed:
            self._changed.wait_for(lambda: self._thread is None or self._order != "step")

    def _await(self, condition: Callable[[], object]) -> None:
        with self._changed:
            while not (self._thread is None or condition()):
                self._changed.wait(0.02)

    def _queue(self, enqueue: Callable[[Search], Candidate]) -> Candidate:
        def command(search: Search) -> Candidate:
            candidate = enqueue(search)
            if self._thread is None:
                try:
                    self._wake()
                except Error:
                    search.edits.clear()
                    raise
                self._return_to = self.state.state, self.state.message
            self._edits, self._more = self._edits + 1, True
            if self._order == "pause":
                self._give("edit")
            return candidate

        return self._command(command)

    def _command(self, command: Callable[[Search], Any]) -> Any:
        """Have the search's owner call this, and give back its answer or its error."""
        answer: Future = Future()
        with self._changed:
            self._commands.append((command, answer))
            self._changed.notify_all()
            self._attend()
        return answer.result()

    def _attend(self) -> None:
        """Carry out the commands, unless the search is winding up. Once over, it is anyone's."""
        with self._changed:
            if self._entry.asked_to_stop:
                self.stop()
            mine = threading.current_thread() if self._order != "stop" else None
            while self._commands and self._thread in (None, mine):
                command, answer = self._commands.popleft()
                try:
                    if self._search is None:
                        raise Error(f"The search did not start. {self.state.message}")
                    answer.set_result(command(self._search))
                except Exception as error:
                    answer.set_exception(error)

    def _stopped(self) -> bool:
        return self._order == "stop"

    def _wake(self) -> None:
        """Take up a search that has ended, unless its file has moved on without it."""
        if self.failure:
            raise Error(f"The search failed. A new one can go on from {self.path}.")
        writer = Writer(self.path)
        if writer.size != self._writer.size:
            writer.close()
            raise FileError(f"{self.path} has changed since this search ended. Start a new one.")
        self._writer, self._order = writer, "pause"
        self.start()

    def _give(self, order: _Order) -> None:
        with self._changed:
            if self._thread is None or self._order == "stop":
                return
            self._order = order
            self._changed.notify_all()
            if order == "pause":
                self._clock.hold("idle")
                self._announce("paused")
            else:
                self._clock.release("idle")
                self._release_held()
                if order == "stop":
                    self._entry.keep("")
                else:
                    self._announce("running")

    def _emit(self, event: ev.Event) -> None:
        with self._changed:
            if self._order == "pause":
                self._held.append(event)  # so that a paused run is still from the first instant
            else:
                self._record(event)

    def _release_held(self) -> None:
        while self._held:
            self._record(self._held.pop(0))

    def _record(self, event: ev.Event) -> None:
        """Write, then show. After a failed write nothing more is written, and the search ends."""
        if self.failure:
            return
        try:
            self._writer.append(event, self.state.apply)
        except FileError as error:
            self.failure, self._order = error, "stop"
            self._changed.notify_all()
            return
        if isinstance(event, ev.TrialMeasured) and event.origin == "edited":
            self._edits -= 1

    def _announce(self, state: ev.State, message: str = "") -> None:
        phase = self._phase if state in ("running", "paused") else None
        searching = state == "running" and self._order != "stop"
        self._entry.keep(titled(self.state.tasks) if searching else "")
        if searching and self._closing:
            message = "Stopping once the edit is measured."
        if (state, phase, message) != (self.state.state, self.state.phase, self.state.message):
            elapsed_s = self.budget.offset_s + self._clock()
            self._record(
                ev.StateChanged(state=state, phase=phase, message=message, elapsed_s=elapsed_s)
            )

    def _work(self) -> None:
        failure: BaseException | None = None
        reason = ""
        try:
            search = self._search = self._search or self._prepare(self._emit, self.budget)
            from ..search import loop

            while True:
                with closing(loop.phases(search)) as phases:
                    reason = self._drive(phases) if self.state.tasks else _NO_TASKS
                if self.finale and not (self._stopped() or self._return_to or self._more):
                    with self._changed:
                        self._announce("running", "Compiling and racing the whole network.")
                    self.finale(self._emit, self.budget.halt_when(self._stopped))
                with self._changed:
                    # It may have come too late for them, during the final timing.
                    more, self._more = self._more, False
                    if self._order == "stop" or not more:
                        self._order, stopped = "stop", self._order == "stop"
                        break
        except BaseException as error:
            failure, stopped = error, False
        with suppress(Exception):
            self._rest()
        self._end(self._return_to or ("stopped" if stopped else "finished", reason), failure)

    def _drive(self, phases: Generator[ev.Phase, None, str]) -> str:
        upcoming = self._phase
        while True:
            self._await_order(upcoming)
            note_holder = partial(setattr, self, "_holder")
            keep_waiting = self._keep_waiting(time.monotonic())
            with machine_lock(keep_waiting, self.device, note_holder) as granted:
                self._clock.release("lock")
                with self._changed:
                    if self._order == "stop" and not granted:
                        return "Stopped."
                    if self._order == "pause" or not granted:
                        continue
                    self._announce("running")
                try:
                    upcoming = next(phases)
                except StopIteration as end:
                    return end.value

    def _await_order(self, upcoming: ev.Phase) -> None:
        """Return once there is leave to do the upcoming phase, or to wind up."""
        with self._changed:
            while True:
                self._attend()
                stepped = self._order == "step" and upcoming != self._phase
                edited = self._order == "edit" and self._edits <= 0
                if not self._held:  # else the user has yet to see the end of the last phase
                    self._phase = upcoming
                if stepped or edited or (self._closing and self._edits <= 0):
                    self._give("stop" if self._return_to else "pause")
                if self._order != "pause":
                    return
                self._announce("paused")
                self._changed.wait()

    def _keep_waiting(self, since: float) -> Callable[[], bool]:
        def keep_waiting() -> bool:
            self._clock.hold("lock")
            self._attend()
            with self._changed:
                wanted = self._order not in ("pause", "stop")
                if wanted and time.monotonic() - since > 1:
                    self._announce("running", _WAITING.format(self._holder))
                return wanted

        return keep_waiting

    def _end(self, ending: _Ending, failure: BaseException | None) -> None:
        with self._changed:
            try:
                self._release_held()
                self._clock.hold("idle")
                if failure:
                    self._announce("failed", explain(failure))
                else:
                    self._announce(*ending)
            finally:
                self.failure = self.failure or failure
                if self.failure:
                    self.state.change_state("failed", why=explain(self.failure))
                self._writer.close()
                self._thread, self._edits, self._return_to, self._closing = None, 0, None, False
                if self._search:
                    self._search.edits.clear()
                _active.discard(self)
                self._attend()
                self._changed.notify_all()
