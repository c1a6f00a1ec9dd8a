"""How runs, programs and sketches show themselves as a cell's value."""

from html import escape
from typing import Any

from ..errors import Error
from ..run.program import Program
from ..run.run import Run
from ..run.sketch import Sketch, Sketches
from ..views import listing, picture
from ..views.questions.derivation import derivation
from ..views.questions.tree import drawn
from ..views.scene import Scene
from ..views.units import seconds


def show_run(run: Run) -> None:
    from IPython import get_ipython

    if not hasattr(get_ipython(), "kernel"):  # a terminal
        return print(run)
    from .widget import Explorer

    Explorer(run)._ipython_display_()


def program_bundle(program: Program) -> dict[str, str]:
    about = [f"<b>{escape(program.task)}</b>"]
    if (trial := program._trial) and (state := program._state):
        latency = state.latency_of(trial)
        outcome = seconds(latency) if latency else trial.status.replace("_", " ")
        about += [f"trial {trial.trial}", escape(trial.sketch), f"<b>{outcome}</b>"]
    elif program._candidate:
        about.append(f"a sample of {program._candidate.sketch.name}")
    try:
        hardware = program._hardware
    except Error:
        hardware = None
    try:
        body = picture.nest_html(listing.lines(program._nest, hardware))
    except Error:  # a log without its definition
        body = f"<ol>{''.join(f'<li>{escape(str(step))}</li>' for step in program.steps)}</ol>"
        return {"text/html": f"<p>{' · '.join(about)}</p>{body}"}
    return {"text/html": f"<p>{' · '.join(about)}</p>{body}", "text/plain": str(program)}


def sketches_bundle(shown: Sketch | Sketches) -> Any:
    """One sketch is its reasons and its nest. Several are the live tree, or text."""
    scene = Scene(shown._state, actions=("sample",), searched=False)
    if isinstance(shown, Sketch):
        task = [track.task for track in scene.tracks].index(shown.task)
        node = [node.sketch for node, _ in drawn(scene.track(task))].index(shown.name)
        title = f"<p><b>{shown.name}</b> of {escape(shown.task)}</p>"
        html = title + picture.derivation_html(derivation(scene, task, node))
        return {"text/html": html, "text/plain": str(shown)}
    from .widget import Explorer

    explorer = Explorer()
    explorer._scene = scene
    data, metadata = explorer._repr_mimebundle_() or ({}, {})
    text = "\n\n".join(picture.tree_text(scene, task) for task in range(len(scene.tracks)))
    return data | {"text/html": f"<pre>{escape(text)}</pre>", "text/plain": text}, metadata
