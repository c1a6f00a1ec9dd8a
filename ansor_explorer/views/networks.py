"""What is known of a whole network, in the words that the summary and the screen share."""

from collections.abc import Iterator

from ..journal.events import NetworkMeasured, Untuned
from ..journal.state import RunState
from ..model.traffic import Calls, reload_s
from .units import seconds
from .verdict import SIDE_BY_SIDE_NOISE, against


def network_lines(network: NetworkMeasured, named: bool) -> Iterator[str]:
    times = [f"{seconds(network.latency_s)} measured" if network.latency_s else "not measured"]
    if network.estimate_s:
        times.append(f"{seconds(network.estimate_s)} estimated from its parts")
    name = f" {network.network}" if named and network.network else ""
    yield f"The whole network{name} on {network.target}: {', '.join(times)}."
    if network.problem:
        yield f"  {network.problem}"
    for rival in network.rivals:
        if rival.latency_s is None:
            yield f"  {rival.name}: not timed. {rival.error}"
        elif network.latency_s is None:
            yield f"  {rival.name}: {seconds(rival.latency_s)}"
        else:
            verdict = against(network.latency_s, rival.latency_s, "that", SIDE_BY_SIDE_NOISE)
            yield f"  {rival.name}: {seconds(rival.latency_s)}; side by side, ours is {verdict}"
    if network.disturbed:
        yield "  Other work on this machine disturbed these timings."
    if checked := check_of(network):
        yield f"  {checked}"
    if network.untuned:
        yield f"  Untuned: {', '.join(map(with_share, network.untuned))}."


def reloading_s(state: RunState, target: str, calls: Calls) -> float:
    """The modelled part of an estimate. It is 0 until the memory's bandwidth has been measured."""
    search, peaks = state.search_on(target), state.rooflines.get(target)
    if not (search and peaks and peaks.bandwidth_gbs > 0 and search.cache == "warm"):
        return 0.0
    return reload_s(calls, search.hardware, peaks.bandwidth_gbs)


def check_of(network: NetworkMeasured) -> str:
    if network.output_error is None or not network.checked_against:
        return ""
    error = f"the largest error is {network.output_error:.2g} of the output's scale"
    found = error if network.output_error else "no difference"
    return f"Checked against {network.checked_against}: {found}."


def with_share(operator: Untuned) -> str:
    if operator.share is None:
        return operator.name
    share = f"{operator.share:.0%}" if operator.share >= 0.01 else "under 1%"
    return f"{operator.name} ({share} of the time)"
