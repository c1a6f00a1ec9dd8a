"""The sketches that Ansor's own tests expect on a CPU with four cores."""

import pytest
from definitions import FOUR_CORES, matmul, product
from tvm import te

import ansor_explorer as ax
from ansor_explorer.steps import CacheWrite, ComputeAt, Inline, Rfactor, Split


def sketches(workload, **options):
    return ax.sketches(workload, target=FOUR_CORES, policy="ansor", **options)


def of_kind(sketch, kind):
    return [step for step in sketch.steps if isinstance(step, kind)]


def test_a_product_is_tiled_in_place_or_through_a_write_cache_at_two_levels():
    tiled, first, second = sketches(matmul(512, 512, 512))
    assert [line.split()[1] for line in str(tiled).splitlines()[:-1]] == [
        "i.0", "j.0", "i.1", "j.1", "k.0", "i.2", "j.2", "k.1", "i.3", "j.3",
    ]  # fmt: skip
    assert not of_kind(tiled, CacheWrite)
    assert of_kind(first, ComputeAt) == [ComputeAt("C.local", "C", "j.0")]
    assert of_kind(second, ComputeAt) == [ComputeAt("C.local", "C", "j.1")]


def test_a_small_deep_product_also_gets_both_rfactors():
    found = sketches(matmul(8, 8, 512))
    kept = [[step.keep for step in of_kind(sketch, Rfactor)] for sketch in found]
    assert kept == [["outer"], ["inner"], [], [], []]


def test_two_products_multiply_their_sketches():
    a, b, c = (te.placeholder((512, 512), name=name) for name in "ABC")
    assert len(sketches([a, b, c, product(product(a, b, "AB"), c, "ABC")])) == 9


def test_a_convolution_is_fused_into_its_relu_through_the_inlined_stages():
    found = sketches(ax.workloads.conv_layer(1, 56, 56, 512, 512, 3, 1, 1, layout="nchw"))
    attached = [[(step.host, step.loop) for step in of_kind(s, ComputeAt)] for s in found]
    assert attached == [[("relu", "w.0")], [("relu", "w.1")], []]
    for sketch in found:
        assert {step.stage for step in of_kind(sketch, Inline)} == {"biased", "scaled", "shifted"}
        assert "pad" not in {step.stage for step in sketch.steps}


def test_pooling_needs_no_step():
    found = sketches(ax.workloads.max_pool2d(1, 56, 56, 512, 2, 1, 1, layout="nchw"))
    assert [sketch.steps for sketch in found] == [()]


def test_a_row_minimum_has_two_rfactors_and_the_plain_loops():
    a, k = te.placeholder((10, 1024), name="A"), te.reduce_axis((0, 1024), "k")
    found = sketches([a, te.compute((10,), lambda i: te.min(a[i, k], k), "B")])
    assert [len(of_kind(sketch, Rfactor)) for sketch in found] == [1, 1, 0]
    assert found[2].steps == ()


@pytest.mark.parametrize("shape", [(1, 1024), (1, 12, 128, 128)])
def test_softmax_has_three_ways_for_each_of_its_reductions(shape):
    x = te.placeholder(shape, name="X")
    k, q = te.reduce_axis((0, shape[-1]), "k"), te.reduce_axis((0, shape[-1]), "q")
    top = te.compute(shape[:-1], lambda *i: te.max(x(*i, k), k), "top")
    e = te.compute(shape, lambda *i: te.exp(x(*i) - top(*i[:-1])), "e")
    total = te.compute(shape[:-1], lambda *i: te.sum(e(*i, q), q), "total")
    found = sketches([x, te.compute(shape, lambda *i: e(*i) / total(*i[:-1]), "Y")])
    ways = [{step.stage: step.keep for step in of_kind(s, Rfactor)} for s in found]
    assert [(way.get("total"), way.get("top")) for way in ways] == [
        (first, second) for first in ("outer", "inner", None) for second in ("outer", "inner", None)
    ]
    assert found[-1].steps == ()


def test_winograd_inlines_its_tables_and_tiles_its_transforms():
    found = sketches(ax.workloads.winograd_conv2d(1, 28, 28, 128, 128))
    assert [len(of_kind(sketch, CacheWrite)) for sketch in found] == [0, 1, 1]
    for sketch in found:
        assert len(of_kind(sketch, Inline)) == 2
        assert str(sketch).count("unroll ") == 8


def test_a_sum_to_a_scalar_has_three_sketches():
    a, k = te.placeholder((128,), name="A"), te.reduce_axis((0, 128), "k")
    assert len(sketches([a, te.compute((), lambda: te.sum(a[k], k), "s")])) == 3


def test_a_users_rule_that_stops_replaces_ours():
    class Mine(ax.rules.Rule):
        def condition(self, draft, stage):
            if stage.name == "C":
                return ax.rules.ApplyAndStop("C is mine.")
            return ax.rules.Skip("It is not C.")

        def apply(self, draft, stage):
            return [draft, draft.then(Split("C", "i", (8, 2)))]

    plain, split = sketches(matmul(512, 512, 512), rules=[Mine()])
    assert plain.steps == ()
    extents = [line.split()[-1] for line in str(split).splitlines()[:-1]]
    assert extents == ["[32]", "[8]", "[2]", "[512]", "[512]"]
