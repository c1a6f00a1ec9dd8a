"""The one model of a CPU, on cases that can be worked out by hand."""

from pathlib import Path

import numpy as np
import pytest
from model_programs import CPU, matmul

from ansor_explorer.ir.steps import Reorder, replay
from ansor_explorer.logs.source import Source
from ansor_explorer.model import cpu
from ansor_explorer.model.cpu_costs import traffic
from ansor_explorer.model.table import tabulate
from ansor_explorer.views import anatomy

RECORDED = Path(__file__).parents[1] / "fixtures"


def fetched(n, order):
    table, _ = tabulate([(replay(matmul(n), [Reorder("C", tuple(order))]), {})])
    return {cache: size.sum() for cache, (size, _) in traffic(table, CPU).items()}


@pytest.mark.parametrize(
    ("counts", "cycles"),
    [
        ((12, 1, 8), {"arithmetic": 6}),  # a step of BLIS's 6×16 microkernel
        ((2, 1, 3), {"arithmetic": 1, "waiting for accumulators": 3}),
        ((8, 1, 9), {"arithmetic": 4, "loads and stores": 2}),
        ((20, 1, 9, 0, 6), {"arithmetic": 10, "register spills": 4}),
    ],
)
def test_a_body_takes_as_long_as_its_tightest_limit(counts, cycles):
    assert {name: n for name, n in cpu.body_cycles(*counts).items() if n} == cycles


@pytest.mark.parametrize(
    ("pitch", "taken"),
    [
        (4096, 8 * 4096),
        (3 * 4096 + 4, 8 * 4096),
        (1024, 8 * 1024),
        (4096 + 64, 8 * 64),
        (4, 8 * 64),
    ],
)
def test_eight_rows_take_as_much_of_l1_as_the_sets_that_they_reach_allow(pitch, taken):
    assert cpu.bytes_taken(8, 64, np.array([pitch]), line=64) == taken


def test_what_fits_a_cache_is_never_fetched_again():
    assert fetched(48, "ijk") == {"L1": 0, "L2": 0, "L3": 0}  # three matrices of 9 KiB


def test_a_product_fetches_all_of_b_for_each_row_once_b_outgrows_the_cache():
    def by_rows(n):
        return n * 4 * (n * n + 2 * n)  # B, and a row each of A and C

    assert fetched(112, "ikj") == {"L1": by_rows(112), "L2": 0, "L3": 0}  # B has 49 KiB
    assert fetched(400, "ikj") == {"L1": by_rows(400), "L2": by_rows(400), "L3": 0}  # 625 KiB


def test_a_column_that_falls_into_few_sets_costs_a_line_for_each_element():
    assert fetched(256, "ijk")["L1"] == 256**2 * (256 * 64 + 256 * 4 + 64)  # of B, A and C
    assert fetched(272, "ijk")["L1"] == 272 * 4 * (272**2 + 2 * 272)


def test_the_why_tab_shows_less_traffic_for_a_recorded_best_than_for_its_slow_first_trial():
    state = Source(RECORDED / "conv-ansor.ansor.gz").state
    (track,) = state.tracks.values()
    hardware = state.search_on(track.target).hardware

    def mebibytes(trial):
        facts = anatomy.facts(state.nest_of(track.trials[trial]), hardware)
        (value,) = (value for name, value, _ in facts if name == "modelled traffic into L1")
        return float(value.removesuffix(" MiB"))

    # 672 times, 192 lines of W and 10.5 KiB of the image; then the results and the padding.
    assert mebibytes(0) == pytest.approx(672 * (12 + 10.5) / 1024, rel=0.15)
    # 28 tiles each stream all 144 KiB of W past 12 KiB of the image.
    assert mebibytes(304) == pytest.approx(28 * (144 + 12) / 1024, rel=0.15)
