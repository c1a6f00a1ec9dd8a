"""The explorer as one HTML file: the app, and the answers to whatever it may ask."""

import base64
import gzip
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from ..errors import Error
from ..journal.state import RunState
from .questions import Json, Scene, reply, views
from .questions.code import sources
from .questions.tables import TABS
from .questions.tree import drawn
from .questions.update import title
from .units import file_stem

_MOST_INSPECTED = 250  # trials with their loops, steps, tiles and lineage; all have point and row
_MOST_WITH_SCHEDULE = 120
_MOST_WITH_ALL_CODE = 8

_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>$title · Ansor Explorer</title>
<style>html, body, main { height: 100%; margin: 0 }</style>
<main><noscript>This page needs JavaScript.</noscript></main>
<script type="module">
const unpack = (text, type) => {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip'));
  return new Response(stream, { headers: { 'content-type': type } });
};
const code = await unpack('$app', 'text/javascript').blob();
const replies = await unpack('$replies', 'application/json').json();
const app = await import(URL.createObjectURL(code));
app.mountPage(document.querySelector('main'), replies);
</script>
<template><pre>$notices</pre></template>
</html>
""")


def asset(name: str) -> str:
    """A file that `labextension/build.mjs` has put into the package."""
    try:
        return (Path(__file__).parents[1] / "static" / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise Error(
            "The explorer's app has not been built. Install the package, or run "
            "`npm ci && npm run build` in labextension/."
        ) from None


def download(scene: Scene, rivals: list[Json] | None = None) -> Json:
    """The page, as a file for the browser to save, with the runs that were added under Compare."""
    shown = replace(scene, rivals=[*scene.rivals, *(rivals or ())])
    return {"name": f"{file_stem(title(scene))}.html", "text": page(shown)}


def page(scene: Scene) -> str:
    still = RunState(list(scene.state.events))  # a live search goes on while we work
    still.notes = scene.state.notes
    if scene.state.is_live:
        still.change_state("stopped", why="This page was saved while the search went on.")
    else:
        still.change_state(scene.state.state, why=scene.state.message)
    scene = Scene(still, scene.path, with_tvm=scene.with_tvm, rivals=scene.rivals)
    replies = {}
    for name, args in _questions(scene):
        key = " ".join([name, *(str(args[key]) for key in sorted(args))])
        replies[key] = reply(partial(views()[name], scene, **args))
    return _PAGE.substitute(
        title=escape(title(scene)),
        app=_packed(asset("app.js").encode()),
        replies=_packed(msgspec.json.encode(replies)),
        notices=escape(asset("third-party-notices.txt")),
    )


def _packed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def _questions(scene: Scene) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "update", {"since": 0}
    yield "schedule", {}
    for task, track in enumerate(scene.tracks):
        for name in "tree", "rounds", "roofline", "failures", "untuned":
            yield name, {"task": task}
        for node in range(len(drawn(track))):
            yield "derivation", {"task": task, "node": node}
        for sketch in scene.sketch_names(track).values():
            yield "decisions", {"task": task, "sketch": sketch}
    bests = [track.best.trial for track in scene.tracks if track.best]
    for rank, trial in enumerate(_inspected(scene, bests)):
        for name in "program", "steps", "tiles", "why", "lineage":
            yield name, {"trial": trial}
        if scene.trial(trial).by_size_s:
            yield "sizes", {"trial": trial}
        for name in TABS:
            yield "table", {"trial": trial, "name": name}
        kinds = [each["kind"] for each in sources(scene, scene.trial(trial))]
        if rank >= min(len(bests), _MOST_WITH_ALL_CODE):
            kinds = kinds[:1] if rank < _MOST_WITH_SCHEDULE else []
        if kinds[1:]:
            yield "linked", {"trial": trial}
        for kind in kinds:
            yield "code", {"trial": trial, "kind": kind}


def _inspected(scene: Scene, bests: list[int]) -> list[int]:
    """Most wanted first: the best, each sketch's fastest, leaders, ancestors, then a sample."""
    trials = scene.state.trials
    ancestors = list(bests)
    for number in ancestors:
        if len(ancestors) < _MOST_INSPECTED:
            ancestors += [parent for parent in trials[number].parents if parent not in ancestors]
    firsts = [track.leads[0].trial for track in scene.tracks if track.leads]
    leaders = [lead.trial for track in scene.tracks for lead in reversed(track.leads)]
    working = (trial for trial in trials if trial.status == "ok")
    ranked = sorted(working, key=lambda trial: scene.state.latency_of(trial) or 0)
    champions = {
        (each.task, each.target, scene.sketch_name(scene.state.track_of(each), each)): each.trial
        for each in reversed(ranked)
    }
    promised = dict.fromkeys([*bests, *firsts, *sorted(champions.values())])
    wanted = dict.fromkeys([*promised, *leaders, *(t.trial for t in ranked[:20]), *ancestors])
    others = [number for number in range(len(trials)) if number not in wanted]
    room = min(len(others), max(0, _MOST_INSPECTED - len(wanted)))
    sample = [others[place * len(others) // room] for place in range(room)]
    return [*wanted, *sample][: max(_MOST_INSPECTED, len(promised))]
