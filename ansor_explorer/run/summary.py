"""A run in a few lines of plain text."""

from collections import Counter
from collections.abc import Iterator

from ..ir.open_sizes import described, flops, points
from ..journal.state import RunState, Track
from ..views.networks import network_lines
from ..views.questions.sizes import by_size
from ..views.units import counted, digits, printable, seconds
from ..views.verdict import busy, is_tie, typical_sizes


def summary(state: RunState) -> str:
    took = f" in {seconds(state.elapsed_s)}" if state.elapsed_s else ""
    lines = [f"{state.state.capitalize()}: {counted(len(state.trials), 'trial')}{took}."]
    if state.message.rstrip(".").lower() not in ("", state.state):
        lines.append(state.message)
    if state.first_trials and state.first_trials[-1]:
        lines.append(f"{counted(state.first_trials[-1], 'trial')} came from earlier searches.")
    lines += [*state.notes, *state.remarks, *typical_sizes(state), *busy(state)]
    for track in list(state.tracks.values()):
        lines += _track_lines(state, track)
    for network in list(state.networks.values()):
        lines += network_lines(network, named=len(state.networks) > 1)
    return printable("\n".join(lines))


def failures(track: Track) -> str:
    """Such as "3 run timeout, 1 crash"."""
    kinds = Counter(trial.status for trial in list(track.trials) if trial.status != "ok")
    return ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in kinds.most_common())


def _track_lines(state: RunState, track: Track) -> Iterator[str]:
    failed = failures(track)
    tried = counted(len(track.trials), "trial") + (f" (failed: {failed})" if failed else "")
    yield f"{track.task} on {track.target}: {tried}"
    if track.best:
        trial, graph = state.trials[track.best.trial], state.tasks[track.task].graph
        facts = [seconds(track.best.latency_s)]
        if graph and graph.flops:
            facts.append(f"{digits(flops(graph) / track.best.latency_s / 1e9)} GFLOP/s")
        facts.append(f"trial {trial.trial}")
        if len(state.searches) > 1 and trial.origin != "imported":
            facts[-1] += f" in search {state.search_number(trial) + 1} of {len(state.searches)}"
        if trial.spread is not None:
            facts.append(f"spread {trial.spread:.1%}")
        if (search := state.search_of(trial)) and trial.origin != "imported":
            if search.hardware.kind == "cpu":
                facts.append(counted(search.hardware.cores, "thread"))
            elif search.hardware.name:
                facts.append(search.hardware.name)
            facts.append(f"{search.cache} cache")
        yield f"  best: {', '.join(facts)}"
        if graph and (latencies := by_size(state, trial)):
            each = (f"{seconds(s)} with {described(at)}" for at, s in zip(points(graph), latencies))
            yield f"  by size: {'; '.join(each)}"
        if state.is_checked(trial) is False:
            yield "  Its output was not checked: the definition has no finite value on the inputs."
        if trial.special_difference:
            yield f"  With NaN or infinite inputs it differs: {trial.special_difference}."
    for baseline in list(track.baselines.values()):
        if baseline.latency_s is None:
            yield f"  {baseline.name}: not timed. {baseline.error}"
            continue
        over = "over " if baseline.at_least else ""
        line = f"  {baseline.name}: {over}{seconds(baseline.latency_s)}"
        if track.best:
            speedup = digits(baseline.latency_s / track.best.latency_s)
            line += f"; the best is {over}{speedup}× as fast"
            tied = is_tie(track.best.latency_s, baseline.latency_s, track.noise)
            line += ", a tie within the noise" * (tied and not baseline.at_least)
        yield line + " (other work disturbed its timing)" * baseline.disturbed
