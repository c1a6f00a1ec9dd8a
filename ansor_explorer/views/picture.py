"""Plain HTML for readers with no kernel and no scripts: a run, a program, a sketch, a tree.

Pictures are SVG inside `<img>` and colours are inline, so that they survive JupyterLab's sanitiser.
"""

import base64
from collections.abc import Iterator
from html import escape
from itertools import count
from math import ceil, floor, log10

from ..journal.state import Track
from .listing import Json
from .questions.compare import curve
from .questions.program import program
from .questions.tree import drawn, rule_name
from .questions.update import title, update
from .scene import Scene
from .units import counted, digits, seconds, size
from .verdict import is_tie

_WIDTH, _HEIGHT = 720, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 74, 700, 34, 230
_MOST_POINTS = 800  # beyond this, points that would overlap are drawn once
_MOST_TASKS = 30
_GREY = "#7d838c"
_BLUE, _GREEN, _AMBER, _VIOLET = "#2f80d0", "#0f9670", "#c47408", "#a05ad8"
_KEYWORDS = {"parallel": _BLUE, "vectorize": _GREEN, "unroll": _AMBER}
_KEYWORDS |= {"blockIdx": _BLUE, "vthread": _AMBER, "threadIdx": _VIOLET, "shared": _VIOLET}


def nest_html(lines: list[Json]) -> str:
    heads = [
        "  " * line["depth"] + " ".join(filter(None, (line["keyword"], line["text"])))
        + (f" in {line['extent']}" if "extent" in line else "")
        for line in lines
    ]  # fmt: skip
    column = max((len(head) for head, line in zip(heads, lines) if "bytes" in line), default=0)
    rows = []
    for head, line in zip(heads, lines):
        keyword = line["keyword"]
        tint = _KEYWORDS.get(keyword.split(".")[0], _GREY)
        row = escape(head).replace(keyword, _tinted(keyword, tint), 1) if keyword else escape(head)
        if "note" in line:
            row += _tinted("  " * bool(line["text"]) + f"# {line['note']}", _GREY)
        if "bytes" in line:
            note = f"{size(line['bytes']):>12}  {line['fits']}"
            row += " " * (column - len(head)) + _tinted(note, _GREY)
        rows.append(row)
    return _pre("\n".join(rows))


def derivation_html(derivation: Json) -> str:
    reasons = "".join(
        f"<li><b>{escape(edge['rule'])}</b> on <code>{escape(edge['stage'])}</code>: "
        f"{escape(edge['reason'])}</li>"
        for edge in derivation["path"]
    )
    return f"<ol>{reasons}</ol>{nest_html(derivation['lines'])}<p>{derivation['size']}</p>"


def tree_text(scene: Scene, task: int) -> str:
    nodes = drawn(scene.track(task))

    def rows(at: int, head: str, indent: str) -> Iterator[str]:
        node = nodes[at][0]
        rule = " · ".join(filter(None, (rule_name(node), node.stage, node.label)))
        yield head + rule + (node.sketch and f" → {node.sketch}")
        below = [child for child, (_, parent) in enumerate(nodes) if parent == at]
        for child in below:
            joint, rail = ("└─ ", "   ") if child == below[-1] else ("├─ ", "│  ")
            yield from rows(child, indent + joint, indent + rail)

    return "\n".join(rows(0, "", "")) if nodes else ""


def run_html(scene: Scene) -> str:
    """A line for each task, then the history and best program of the one that takes longest."""
    where = f"<p>Its run file is <code>{escape(str(scene.path))}</code>.</p>" * bool(scene.driver)
    if scene.state.state == "running":  # any figure would soon be out of date
        return f"<p><b>{escape(title(scene))}</b> was searching when this was last seen.</p>{where}"
    everything = update(scene)
    run = everything["run"]
    trials = counted(len(everything["trials"]["number"]), "trial")
    parts = [f"<p><b>{escape(run['title'])}</b> · {run['state']} · {trials}</p>", where]
    if run["state"] == "failed":
        parts.append(_pre(escape(run["message"])))
    timed = [(number, task) for number, task in enumerate(run["tasks"]) if task["bests"]]
    timed.sort(key=lambda each: -each[1]["weight"] * each[1]["bests"][-1]["seconds"])
    if not timed:
        return "".join(parts)
    lines = [escape(_headline(scene.track(number), task)) for number, task in timed[:_MOST_TASKS]]
    if timed[_MOST_TASKS:]:
        lines.append(f"and {counted(len(timed[_MOST_TASKS:]), 'other task')}")
    number, task = timed[0]
    image = base64.b64encode("".join(_history(scene, everything, number)).encode()).decode()
    best = task["bests"][-1]["trial"]
    parts += [
        f"<p>{'<br>'.join(lines)}</p>",
        f'<img src="data:image/svg+xml;base64,{image}" alt="The latency of each trial">',
    ]
    if nest := program(scene, best)["lines"]:
        parts += [f"<p>The best program, trial {best}:</p>", nest_html(nest)]
    return "".join(parts)


def _pre(html: str) -> str:
    return f'<pre style="line-height: 1.35">{html}</pre>'


def _tinted(text: str, colour: str) -> str:
    return f'<span style="color: {colour}">{escape(text)}</span>'


def _headline(track: Track, task: Json) -> str:
    best = task["bests"][-1]["seconds"]
    figures = [f"{task['name']} on {task['target']}: {seconds(best)}"]
    if task["flops"]:
        figures.append(f"{digits(task['flops'] / best / 1e9)} GFLOP/s")
    for each in track.timed_baselines:
        theirs = each.latency_s or 0
        speedup = f"{'over ' * each.at_least}{digits(theirs / best)}×"
        tied = not each.at_least and is_tie(best, theirs, track.noise)
        figures.append(f"{'a tie with' if tied else speedup} {each.name}")
    return " · ".join(figures)


def _history(scene: Scene, everything: Json, number: int) -> Iterator[str]:
    task, columns = everything["run"]["tasks"][number], everything["trials"]
    times = [t and scene.state.latency_of(scene.trial(n)) for n, t in enumerate(columns["latency"])]
    baselines = [(each.name, each.latency_s or 0) for each in scene.track(number).timed_baselines]
    rows = zip(columns["task"], columns["at"], times, columns["sketch"])
    points = [(at, s, sketch) for owner, at, s, sketch in rows if owner == number and s]
    levels = [latency for _, latency, _ in points] + [latency for _, latency in baselines]
    low, high = log10(min(levels)) - 0.1, log10(max(levels)) + 0.1
    end = max(at for at, _, _ in points) or 1

    def x(at: float) -> int:
        return round(_LEFT + (_RIGHT - _LEFT) * min(at, end) / end)

    def y(latency: float) -> int:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (log10(latency) - low) / (high - low))

    def label(left: float, top: float, words: str, anchor: str, fill: str = _GREY) -> str:
        style = f'text-anchor="{anchor}" fill="{fill}"'
        return f'<text x="{left}" y="{top}" {style}>{escape(words)}</text>'

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        'font-family="sans-serif" font-size="12" fill="none">'
    )
    leads = (1,) if high - low > 2.5 else (1, 2, 5) if high - low > 0.8 else (1, 1.5, 2, 3, 4, 5, 7)
    for tick in (lead * 10.0**power for power in range(floor(low), ceil(high)) for lead in leads):
        if low <= log10(tick) <= high:
            yield f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="{_GREY}" opacity=".25"/>'
            yield label(_LEFT - 8, y(tick) + 4, seconds(tick), "end")
    for quarter in range(5):
        yield label(x(end * quarter / 4), _BOTTOM + 16, digits(end * quarter / 4), "middle")
    yield label(_WIDTH / 2, _HEIGHT - 6, "search time (s)" if scene.timed else "trial", "middle")
    yield label(8, 16, "latency", "start")

    for grain in count(1):
        dots = {(x(at) // grain, y(t) // grain): (x(at), y(t), s) for at, t, s in points}
        if len(dots) <= _MOST_POINTS:
            break
    for place, sketch in enumerate(sorted({sketch for *_, sketch in dots.values()})):
        path = "".join(f"M{left} {top}h.1" for left, top, each in dots.values() if each == sketch)
        name, colour = task["sketches"][sketch]["name"], task["sketches"][sketch]["colour"]
        yield f'<path d="{path}" stroke="{colour}" stroke-width="6" stroke-linecap="round"/>'
        yield label(_LEFT + 50 * place, 16, f"● {name}", "start", colour)
    for name, latency in baselines:
        top = y(latency)
        yield f'<path d="M{_LEFT} {top}H{_RIGHT}" stroke="{_GREY}" stroke-dasharray="4 3"/>'
        yield label(_LEFT + 4, top - 4, name, "start")
    along = "at" if scene.timed else "count"
    first, *later = curve(scene.track(number))
    stairs = "".join(f"H{x(step[along])}V{y(step['seconds'])}" for step in later)
    start = f"M{x(first[along])} {y(first['seconds'])}"
    yield f'<path d="{start}{stairs}" stroke="{_GREY}" stroke-width="2"/></svg>'
