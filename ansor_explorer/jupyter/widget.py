"""The explorer as a notebook widget. It carries questions to `views` and pushes what is new."""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import anywidget
import traitlets
from IPython import get_ipython

from ..errors import Error
from ..logs.source import Source
from ..run import roster
from ..run.files import as_path
from ..run.program import Program
from ..run.run import Run
from ..views import picture, registry
from ..views.export import asset
from ..views.listing import Json
from ..views.questions.compare import rival
from ..views.questions.update import title
from ..views.scene import Scene
from . import commands, control
from .outputs import Outputs

_PUSH_SECONDS = 0.5
_SECONDS_PER_TRIAL = 1e-4  # a long run is redrawn less often, so that its search keeps the cores
_SLOW_VIEWS = ("code", "linked", "profile", "download", "compare", "roofline", "start")
_MIME_TYPE = "application/vnd.ansor-explorer+json"  # JupyterLab's extension shows this one
_NOT_YET = "<p>Ansor Explorer. Run this cell to start a search.</p>"

_open: dict[str, Explorer] = {}
_quick, _slow = ThreadPoolExecutor(1, "ansor-view"), ThreadPoolExecutor(2, "ansor-slow-view")


class Explorer(anywidget.AnyWidget):
    """A search on screen. `run` is its `Run`, and `selected` the `Program` picked on screen.

    Both can be observed. Assigning one of the run's programs to `selected` picks it on screen.
    """

    run = traitlets.Instance(Run, allow_none=True, read_only=True)
    selected = traitlets.Instance(Program, allow_none=True)

    _esm = traitlets.Unicode().tag(sync=True)
    _key = traitlets.Unicode().tag(sync=True)
    _direct_comm = traitlets.Unicode().tag(sync=True)  # its comm, if `control` reaches it
    _trial = traitlets.Int(None, allow_none=True).tag(sync=True)

    def __init__(self, run: Run | None = None) -> None:
        super().__init__(_esm=asset("loader.js"), _key=uuid.uuid4().hex)
        self._direct_comm = self.model_id if _carrying() else ""
        self.set_trait("run", run)
        self._form: commands.Form | None = None
        self._scene: Scene | None = None
        self._pushing = threading.Lock()
        self._pushed: tuple | None = None  # what the last push was made of
        self._sent: int | None = None  # how many trials the page has; None until it has asked
        self._outputs = Outputs(self._key, self._picture)
        self.on_msg(lambda _, content, __: self._receive(content))
        _open[self._key] = self

    def compare(self, other: Run | str | os.PathLike[str]) -> None:
        """Draw another run's best-so-far curve over this one's."""
        path = other.path if isinstance(other, Run) else as_path(other)
        state = other._state if isinstance(other, Run) else Source(path).state
        self._current_scene().rivals.append(rival(state, path.name))

    def close(self) -> None:
        """Take the widget off the page. Its search goes on."""
        _open.pop(self._key, None)
        super().close()

    def __repr__(self) -> str:
        return f"<Explorer of {self.run!r}>" if self.run else "<Explorer>"

    def _ipython_display_(self) -> None:
        self._outputs.show(self._repr_mimebundle_())

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle = super()._repr_mimebundle_(**options)
        if bundle and self._direct_comm:
            bundle[0][_MIME_TYPE] = {"key": self._key, "comm": self.model_id}
        return bundle

    @traitlets.observe("_trial")
    def _picked_on_screen(self, change: Any) -> None:
        if self.run:
            self.selected = None if change.new is None else self.run.program(change.new)

    @traitlets.validate("selected")
    def _only_own_programs(self, proposal: Any) -> Program | None:
        program, trials = proposal.value, self.run._state.trials if self.run else []
        if program and (program.trial is None or program._trial not in trials[program.trial :][:1]):
            raise Error("Only a program of this explorer's run can be selected.")
        return program

    @traitlets.observe("selected")
    def _picked_in_python(self, change: Any) -> None:
        self._trial = change.new.trial if change.new else None

    def _current_scene(self) -> Scene:
        if self.run and (self._scene is None or self._scene.state is not self.run._state):
            actions = ("sample", "edit", "compare", "download", "profile")
            self._scene = Scene(self.run._state, self.run.path, None, self.run._driver, actions)
            self._scene.measure_peaks = self.run._measure_peaks
            self._scene.profile = self.run._profile
        if self._scene is None:
            raise Error("No search has been started yet.")
        return self._scene

    @property
    def _shows_form(self) -> bool:
        """Until a search has begun, and again if it failed before its first trial."""
        run = self.run
        return bool(self._form) and (not run or (run.state == "failed" and not run._state.trials))

    def _picture(self) -> str:
        return picture.run_html(self._current_scene()) if self.run else _NOT_YET

    def _receive(self, content: Mapping[str, Any]) -> None:
        """Answer on other threads, so that a slow view never holds up Pause."""
        if content.get("wants") == "app":
            return self.send({"app": asset("app.js")})
        if content.get("wants") == "selection":  # a page has just opened
            self._outputs.forget()
            return self.send_state("_trial")
        name, args = content["view"], content["args"]

        def respond() -> None:
            reply = self._answer(name, args)
            if name in commands.COMMANDS or name == "start":
                self._push()
            self.send({"id": content["id"], "reply": reply})

        if name in commands.IMMEDIATE:
            respond()
        else:
            (_slow if name in _SLOW_VIEWS else _quick).submit(respond)

    def _answer(self, name: str, args: Mapping[str, Any]) -> Json:
        if name == "update":
            with self._pushing:
                return self._update(args["since"], self._others())
        if name == "stop_other":
            return registry.reply(lambda: roster.ask_to_stop(args["path"]))
        if (form := self._form) and self._shows_form and name in ("start", "catalogue"):
            start = lambda: self.set_trait("run", form.start(**args))  # noqa: E731
            return registry.reply(start if name == "start" else form.catalogue)
        try:
            scene = self._current_scene()
        except Error as error:
            return {"error": str(error)}
        if name in commands.COMMANDS:
            return registry.reply(lambda: commands.perform(scene, name, args))
        return registry.answer(scene, name, args)

    def _others(self) -> list[Json]:
        """The searches that would share the machine with this one."""
        if not (self._form or (self.run and self.run._driver)):
            return []
        return [
            {"title": each.title, "path": each.path, "here": each.process == os.getpid()}
            for each in roster.others(self.run.path if self.run else None)
        ]

    def _update(self, since: int, others: list[Json]) -> Json:
        if self._shows_form:
            reply = {"answer": commands.form_update(self.run._state.message if self.run else "")}
        else:
            reply = registry.answer(self._current_scene(), "update", {"since": since})
        if update := reply.get("answer"):
            update["others"] = others
            self._sent = update["since"] + len(update["trials"]["number"])
        return reply

    def _push(self) -> None:
        with self._pushing:
            scene = self._current_scene() if self.run else None
            revision = scene and (scene.id, len(scene.state.events), scene.state.state)
            others = self._others()
            now = revision, others, scene and (len(scene.rivals), int(scene.elapsed_s))
            if self._sent is not None and now != self._pushed:
                self._pushed = now
                if update := self._update(self._sent, others).get("answer"):
                    self.send({"update": update})
            if scene:
                self._outputs.refresh(title(scene) if scene.state.state == "running" else revision)


def open_explorer(
    run: Run | None, start: Callable[..., Run] | None = None, defaults: Mapping[str, Any] = {}
) -> Explorer:
    """An explorer, already on show in the running cell. With no run, a form that calls `start`."""
    explorer = Explorer(run)
    explorer._form = commands.Form(start, defaults) if start else None
    explorer._outputs.show_early(explorer._repr_mimebundle_())
    return explorer


def _push_all(*_: object) -> None:
    for explorer in list(_open.values()):
        with suppress(Exception):  # such as a file that was damaged; the others go on
            explorer._push()


@cache
def _carrying() -> bool:
    """Start the thread that pushes updates, and say whether messages can pass a busy cell."""

    def push_for_ever() -> None:
        while True:
            held = max((each._sent or 0 for each in list(_open.values())), default=0)
            time.sleep(_PUSH_SECONDS + held * _SECONDS_PER_TRIAL)
            _push_all()

    def deliver(key: str, content: Mapping[str, Any]) -> None:
        if explorer := _open.get(key):
            explorer.send({"received": content["id"]})  # a page that hears none knows it is gone
            explorer._receive(content)

    threading.Thread(target=push_for_ever, name="ansor-push", daemon=True).start()
    if shell := get_ipython():  # so that a picture is in place by the end of a cell that waited
        shell.events.register("post_run_cell", _push_all)
    return control.listen(deliver)
