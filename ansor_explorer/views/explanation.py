"""The Why tab for Python: what `program.explain()` gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..ir.open_sizes import flops
from ..journal.events import RooflineMeasured, TrialMeasured
from ..journal.state import RunState
from ..measure.profile import Profile
from . import anatomy
from .limits import limit, shares
from .measured import measured
from .questions.roofline import intensity
from .units import digits, printable, seconds
from .verdict import against, verdict


@dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as text, and displays in a notebook."""

    sentences: list[str]
    tables: list[list[tuple[str, ...]]]  # the first row of each is its head

    def __repr__(self) -> str:
        parts = ["\n".join(self.sentences)]
        for rows in self.tables:
            widths = [max(map(len, column)) for column in zip(*rows)]
            cells = ([a.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for a, *rest in rows)
            parts.append("\n".join(map("  ".join, cells)))
        return printable("\n\n".join(parts))

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        tables = (
            '<table style="display: inline-table; vertical-align: top; margin: 0 2em 0 0">'
            f"<thead>{row('th', head)}</thead>{''.join(row('td', each) for each in rows)}</table>"
            for head, *rows in self.tables
        )
        return f"<p>{'<br>'.join(map(escape, self.sentences))}</p>{''.join(tables)}"


def explanation(
    nest: Nest,
    hardware: Hardware,
    opening: list[str],
    rivals: dict[str, Nest],
    profile: Profile | None,
) -> Explanation:
    causes = shares(nest, hardware)
    naive = {"untuned": Nest.naive(nest.graph)} if hardware.kind == "cpu" else {}
    columns = {
        name: {fact: value for fact, value, _ in anatomy.facts(each, hardware)}
        for name, each in (naive | rivals | {"this program": nest}).items()
    }
    names = dict.fromkeys(fact for facts in reversed(columns.values()) for fact in facts)
    rows = [(name, *(facts.get(name, "–") for facts in columns.values())) for name in names]
    differing = [row for row in rows if len(set(row[1:])) > 1]
    tables: list[list[tuple[str, ...]]] = [
        [("modelled time", "share"), *((c, f"{share:.0%}") for c, share in causes.items())],
        [("what differs" if differing else "fact", *columns), *(differing or rows)],
    ]
    if profile is None:
        return Explanation([*opening, limit(nest, causes)], tables)
    found = measured(nest, hardware, profile)
    stages = [(each["name"], f"{each['value']:.0%}") for each in found["stages"]]
    without = [(each["name"], each["value"]) for each in found["without"]]
    for head, body in (
        (("without the step", "measured"), without),
        (("measured time", "share"), stages),
    ):
        tables[:0] = [[head, *body]] if body else []
    sentences = [*opening, found["limit"], found["sampling"]]
    return Explanation(sentences, tables)


def speed(nest: Nest, latency_s: float, peaks: RooflineMeasured | None) -> str:
    """Its time, and how near that is to the roofline."""
    said, gflops = f"It takes {seconds(latency_s)}", flops(nest.graph) / latency_s / 1e9
    if gflops:
        said += f": {digits(gflops)} GFLOP/s"
    if gflops and peaks and min(peaks.peak_gflops, peaks.bandwidth_gbs) > 0:
        peak, unit = peaks.peak_for(nest.graph)
        roof = min(peak, peaks.bandwidth_gbs * intensity(nest.graph))
        setter = "memory bandwidth" if roof < peak else "arithmetic" if unit == "float32" else unit
        said += f", {gflops / roof:.0%} of the roof that this machine's {setter} sets"
        said += ", as its data stays in cache" * (roof < gflops <= peak)
        if gflops > 1.1 * peak:
            said += ", as it needs fewer operations than its definition"
    return said + "."


def rival_of(state: RunState, trial: TrialMeasured) -> TrialMeasured | None:
    """The trial to set it against: the first that worked, or else the best."""
    track = state.track_of(trial)
    leaders = (state.trials[lead.trial] for lead in track.leads[:1] + track.leads[-1:])
    return next((each for each in leaders if each is not trial), None)


def verdicts(state: RunState, trial: TrialMeasured) -> Iterator[str]:
    track, latency_s = state.track_of(trial), state.latency_of(trial) or 0
    if rival := rival_of(state, trial):
        yield verdict(state, trial, rival)
    for each in reversed(track.timed_baselines):
        theirs = each.latency_s or 0
        if not each.at_least or theirs > latency_s * (1 + track.noise):
            yield against(latency_s, theirs, each.name, track.noise, "over " * each.at_least)
