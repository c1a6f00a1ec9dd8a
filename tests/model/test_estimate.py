import pytest
from model_programs import CPU, GPU, matmul, population, tiled_matmul

from ansor_explorer.ir.steps import Annotate, Fuse, Reorder, Split, replay
from ansor_explorer.model.estimate import estimate, estimate_contributions

GOOD = {"i": (8, 4), "j": (2, 16), "k": (64,), "unroll": 16}


def causes(nest, decisions=None, hardware=CPU):
    return estimate_contributions([(nest, decisions or {})], hardware)[0]


def test_a_good_tiling_is_near_the_peak_and_the_naive_nest_far_from_it():
    good, naive = estimate([(tiled_matmul(256), GOOD), (replay(matmul(256), []), {})], CPU)
    peak = 256**3 / (4 * 2 * 8 * 3e9)  # four cores, each with two multiply-adds of eight lanes
    assert peak < good < 2 * peak
    assert naive > 30 * good


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"parallel": ()}, {}, "idle threads"),
        ({}, {"j": (2, 2), "i": (4, 8)}, "empty SIMD lanes"),
        ({}, {"j": (2, 8), "i": (8, 1)}, "waiting for accumulators"),
        ({}, {"j": (1, 32), "i": (8, 8), "k": (16,)}, "register spills"),
    ],
)
def test_a_flaw_is_slower_and_is_named(options, change, cause):
    good, flawed = (
        causes(tiled_matmul(256), GOOD),
        causes(tiled_matmul(256, **options), GOOD | change),
    )
    assert sum(flawed.values()) > 1.3 * sum(good.values())
    assert max(flawed, key=lambda name: flawed[name] - good.get(name, 0)) == cause


def test_threads_had_better_not_share_the_rows_that_they_write():
    def parallel(outer, inner):
        steps = Split("C", outer, (64,)), Reorder("C", (f"{outer}.0", inner))
        return causes(replay(matmul(256), [*steps, Annotate("C", f"{outer}.0", "parallel")]))

    assert "rows that cores share" in parallel("j", "i")
    assert "rows that cores share" not in parallel("i", "j")


def test_the_causes_add_up_to_the_estimate():
    programs = population(50)
    totals = [sum(each.values()) for each in estimate_contributions(programs, CPU)]
    assert totals == pytest.approx(estimate(programs, CPU))
    assert len(estimate([], CPU)) == len(estimate([], GPU)) == 0


def test_a_gpu_wants_neighbouring_threads_on_neighbouring_elements():
    def bound(rows, columns):
        blocks = (rows, f"{columns}.0")
        return replay(
            matmul(512),
            [
                Split("C", columns, (64,)),
                Reorder("C", (*blocks, f"{columns}.1")),
                Fuse("C", blocks),
                Annotate("C", "@".join(blocks), "blockIdx.x"),
                Annotate("C", f"{columns}.1", "threadIdx.x"),
            ],
        )

    coalesced, strided = (causes(bound(*axes), hardware=GPU) for axes in ("ij", "ji"))
    assert strided["global memory"] > 4 * coalesced["global memory"]
    assert next(iter(causes(replay(matmul(512), []), hardware=GPU))) == "low occupancy"
