"""What is said of a whole network."""

import msgspec
import pytest
from journal.made_up_runs import product
from views.small_run import HARDWARE

from ansor_explorer.journal import events as ev
from ansor_explorer.model.traffic import reload_s
from ansor_explorer.views.networks import network_lines


def test_the_summary_has_the_race_the_check_and_what_is_untuned():
    raced = ev.NetworkMeasured(
        target="cpu",
        latency_s=0.01,
        estimate_s=0.009,
        output_error=2e-7,
        checked_against="PyTorch",
        rivals=(
            ev.Rival(name="PyTorch", latency_s=0.025),
            ev.Rival(name="mine", latency_s=0.0102),
            ev.Rival(name="broken", error="It raised."),
        ),
        untuned=(ev.Untuned(name="sort", share=0.9), ev.Untuned(name="topk", share=0.001)),
    )
    assert list(network_lines(raced, named=False)) == [
        "The whole network on cpu: 10 ms measured, 9 ms estimated from its parts.",
        "  PyTorch: 25 ms; side by side, ours is 2.5× faster than that",
        "  mine: 10.2 ms; side by side, ours is a tie with that",
        "  broken: not timed. It raised.",
        "  Checked against PyTorch: the largest error is 2e-07 of the output's scale.",
        "  Untuned: sort (90% of the time), topk (under 1% of the time).",
    ]


def test_the_event_of_an_earlier_release_claims_no_rival_and_no_reference():
    line = (
        '{"event":"network_measured","target":"cpu",'
        '"latency_s":0.02,"estimate_s":0.015,"output_error":1e-6}'
    )
    assert list(network_lines(msgspec.json.decode(line, type=ev.Event), named=False)) == [
        "The whole network on cpu: 20 ms measured, 15 ms estimated from its parts."
    ]


def test_weights_that_overflow_the_cache_together_are_fetched_beside_the_work():
    graph = msgspec.structs.replace(product(), constants=("B",))
    size = 4 * graph["B"].size

    def seconds(calls, cache, alone_s=0.0):
        hardware = msgspec.structs.replace(HARDWARE, l3_bytes=cache)
        return reload_s([(graph, calls, alone_s)], hardware, 1.5)

    assert seconds(2, 2 * size) == 0
    assert seconds(5, 2 * size) == pytest.approx(5 * size / 1e9)
    assert seconds(5, 2 * size, alone_s=10 * size / 1e9) < size / 1e9
    assert seconds(5, size - 1) == 0  # its own timing has paid for that
