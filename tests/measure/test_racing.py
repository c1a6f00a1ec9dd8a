"""Races and first timings on a made-up machine, which drifts and is disturbed as we say."""

from collections import Counter
from itertools import count
from math import sin
from random import Random

import pytest

from ansor_explorer.measure import timing
from ansor_explorer.measure.racing import Laps
from ansor_explorer.measure.timing import Runner, Turn, time_candidate


def raced(speeds, disturbed=lambda tick: False, most=4000):
    rng, ticks, turns = Random(0), count(), Counter()

    def turn(program):
        tick, turns[program] = next(ticks), turns[program] + 1
        seconds = speeds[program] * (1.5 + sin(tick / 200) / 2) * rng.lognormvariate(0, 0.02)
        hit = disturbed(tick)
        return Turn(seconds * (3 if hit and program == "best" else 1), hit)

    laps = Laps([*speeds])
    laps.run(turn, [*speeds], 60, over=lambda: turns.total() >= most)
    return laps, turns


def test_a_sure_loser_drops_out_and_close_rivals_go_on_until_they_are_told_apart():
    laps, turns = raced({"old": 1.0, "best": 0.985, "slow": 1.5})
    assert turns["slow"] == 5 < turns["best"] < 200 and not laps.disturbed
    ratios = [laps.latency_s(name) / laps.latency_s("old") for name in ("best", "slow")]
    assert ratios == pytest.approx([0.985, 1.5], rel=0.03) and ratios[0] < 1


def test_equal_programs_end_in_a_tie():
    laps, turns = raced({"old": 1.0, "best": 1.0})
    assert turns.total() < 1000
    assert laps.latency_s("best") == pytest.approx(laps.latency_s("old"), rel=0.02)


def test_disturbed_laps_do_not_count_unless_there_are_no_others():
    laps, _ = raced({"old": 1.0, "best": 0.9}, disturbed=lambda tick: tick < 60)
    assert laps.latency_s("best") < laps.latency_s("old") and not laps.disturbed
    laps, turns = raced({"old": 1.0, "best": 0.9}, disturbed=lambda tick: True, most=100)
    assert laps.disturbed and turns.total() == 100


def test_an_interrupted_reference_does_not_make_a_program_look_fast(monkeypatch):
    monkeypatch.setattr(timing, "watch_crowding", lambda: lambda: True)
    found = time_candidate(lambda number: 0.002, 0.002, 0.002, (Runner(lambda number: 0.02), 0.002))
    assert found.disturbed and found.latency_s / found.pace == pytest.approx(0.002)


@pytest.mark.parametrize("seconds", [0.001, 0.02])
def test_a_first_timing_knows_how_slow_the_machine_was(seconds, monkeypatch):
    monkeypatch.setattr(timing, "watch_crowding", lambda: bool)
    reference = Runner(lambda number: 2 * 0.0011), 0.0011
    found = time_candidate(lambda number: 2 * seconds, 2 * seconds, 0.0011, reference)
    assert (found.latency_s, found.pace) == pytest.approx((2 * seconds, 2))
