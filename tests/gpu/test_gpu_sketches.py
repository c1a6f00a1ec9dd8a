"""The GPU sketches are those that Ansor's own tests assert, and samples keep within the limits."""

import math
from collections import Counter
from random import Random

import msgspec
import pytest
from gpu_programs import SM_90, best_sketch, constructed, graph_of, sm_90, space_for
from tvm import te

import ansor_explorer as ax
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.ir.bounds import Bounds
from ansor_explorer.space.ansor.gpu_kernels import launches, reduces_across_threads
from ansor_explorer.space.gpu.tile_sizes import plan


def two_products(n=512):
    a, b, c = (te.placeholder((n, n), name=name) for name in "ABC")
    k, m = te.reduce_axis((0, n), "k"), te.reduce_axis((0, n), "m")
    d = te.compute((n, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "D")
    return [a, b, c, te.compute((n, n), lambda i, j: te.sum(d[i, m] * c[m, j], axis=m), "E")]


def row_minimum():
    a, k = te.placeholder((10, 1024), name="A"), te.reduce_axis((0, 1024), "k")
    return [a, te.compute((10,), lambda i: te.min(a[i, k], axis=k), "B")]


def total(n=128):
    a, k = te.placeholder((n,), name="A"), te.reduce_axis((0, n), "k")
    return [a, te.compute((), lambda: te.sum(a[k], axis=k), "B")]


def softmax(*shape):
    a = te.placeholder(shape, name="A")
    k, m = te.reduce_axis((0, shape[-1]), "k"), te.reduce_axis((0, shape[-1]), "m")
    top = te.compute(shape[:-1], lambda *i: te.max(a(*i, k), axis=k), "top")
    exp = te.compute(shape, lambda *i: te.exp(a(*i) - top(*i[:-1])), "exp")
    sum_ = te.compute(shape[:-1], lambda *i: te.sum(exp(*i, m), axis=m), "sum")
    return [a, te.compute(shape, lambda *i: exp(*i) / sum_(*i[:-1]), "divide")]


def nests(workload):
    return [sketch.nest for sketch in space_for(workload).sketches]


def hosts(nest):
    return {stage.name: stage.site.stage for stage in nest.stages if stage.site}


def crossing(nest):
    return [stage.name for stage in nest.stages if reduces_across_threads(stage)]


def kernels(candidate):
    return list(launches(Bounds(candidate.nest, candidate.decisions)))


def test_a_product_has_one_sketch_with_shared_operands_and_a_local_result():
    (nest,) = nests("matmul:512,512,512")
    assert [s.name for s in nest.stages] == ["A", "A.shared", "B", "B.shared", "C.local", "C"]
    assert hosts(nest) == {"A.shared": "C.local", "B.shared": "C.local", "C.local": "C"}
    order = "i.0 j.0 i.1 j.1 i.2 j.2 k.0 k.1 i.3 j.3 k.2 i.4 j.4"  # SSSRRSRS
    assert [loop.name for loop in nest["C.local"].loops] == order.split()
    assert (nest["A.shared"].site.part, nest["C.local"].site.part) == ("k.0", "j.2")


def test_a_thin_product_is_reduced_across_threads_or_tiled():
    across, tiled = nests("matmul:8,8,1024")
    assert (crossing(across), hosts(across)) == (["C"], {})
    assert (crossing(tiled), hosts(tiled)["C.local"]) == ([], "C")


def test_two_products_in_a_row_have_one_sketch():
    (nest,) = nests(two_products())
    assert (hosts(nest)["D.shared"], hosts(nest)["D.local"]) == ("E.local", "D")


def test_a_convolution_layer_pads_as_it_fetches_and_fuses_with_its_activation():
    (nest,) = nests("conv_layer:1,56,56,512,512,3,1,1,layout=nchw")
    stages = nest.stages
    assert stages[1].inlined
    assert [at for at, stage in enumerate(stages) if stage.scope == "shared"] == [2, 4]
    assert stages[5].node.reduce_axes and stages[5].site.stage == stages[-1].name
    assert [stage.name for stage in stages[6:] if stage.has_loops] == [stages[-1].name]


def test_pooling_has_one_sketch_with_no_steps():
    space = space_for("max_pool2d:1,56,56,512,2,1,0,layout=nchw")
    assert [sketch.steps for sketch in space.sketches] == [()]


@pytest.mark.parametrize("workload", [row_minimum, total])
def test_a_long_reduction_is_shared_by_a_warp_or_left_alone(workload):
    across, plain = space_for(workload()).sketches
    assert crossing(across.nest) == ["B"] and plain.steps == ()
    assert [kernel.threads for kernel in kernels(constructed(across))] == [32]


@pytest.mark.parametrize("shape", [(2, 1024), (1, 12, 128, 128)])
def test_softmax_has_two_choices_for_each_of_its_reductions(shape):
    found = nests(softmax(*shape))
    assert [crossing(nest) for nest in found] == [["top", "sum"], ["sum"], ["top"], []]
    assert all(nest["exp"].inlined for nest in found)
    assert hosts(found[0]) == {"top": "divide", "sum": "divide"}


def test_winograd_gathers_its_tiles_inside_the_input_transform():
    (nest,) = nests("winograd_conv2d:1,28,28,128,128")
    _, pad, gather, _, transform, *_ = nest.stages
    assert pad.inlined and transform.node.hints.const_tensor
    assert gather.site.stage == transform.name


@pytest.mark.parametrize("policy", ["ansor", "default"])
def test_samples_and_their_mutants_keep_within_the_limits_that_the_target_states(policy):
    small = resolve(SM_90 | {"max_num_threads": 128, "max_shared_memory_per_block": 4096})
    space, rng = space_for("matmul:256,256,256", policy, small), Random(0)
    samples = best_sketch(space).sample(10, rng)
    mutants = [mutate(c, rng) for c in samples for mutate in space.recipe.mutations]
    assert sum(map(bool, mutants)) >= 5
    for (kernel,) in map(kernels, samples + list(filter(None, mutants))):
        assert 32 <= kernel.threads <= 128 and kernel.vthreads <= 8
        assert 0 < kernel.shared_bytes <= 4096


def test_a_sample_that_breaks_a_limit_is_rejected_with_its_reason():
    (sketch,) = space_for("matmul:512,512,512").sketches
    fine = {"C.local.i": (8, 2, 8, 2, 2), "C.local.j": (8, 2, 8, 2, 2), "C.local.k": (32, 4, 4)}
    (kernel,) = kernels(sketch.candidate(fine))
    assert kernel[1:6] == (64, 64, 4, 2 * 64 * 16 * 4, 4 * 16 * 4)
    for change, reason in [
        ({"C.local.i": (1, 2, 256, 1, 1)}, "more than 1,024 threads"),
        ({"C.local.i": (8, 8, 8, 1, 1)}, "more than 8 virtual threads"),
        ({"C.local.i": (8, 2, 2, 4, 4)}, "fewer threads than a warp of 32"),
        ({"C.local.k": (2, 16, 16)}, "more than 48 KiB of shared memory"),
        ({"C.local.k": (256, 2, 1), "A.shared.vectorize": 4}, "cross from one row"),
    ]:
        with pytest.raises(ax.Error, match=reason):
            sketch.candidate(fine | change)


def test_each_kernel_of_a_sample_is_drawn_again_on_its_own():
    (sketch,) = space_for(two_products()).sketches
    rng, rejected = Random(0), Counter()
    assert all(sketch.draw(rng, rejected) for _ in range(5))
    assert "a thread has more than 8 virtual threads" in rejected


@pytest.mark.parametrize("workload", ["matmul:2048,2048,2048", "conv2d:1,56,56,64,64,3,1,1"])
def test_the_first_constructed_program_fills_the_device_with_whole_warps(workload):
    gpu = sm_90().hardware
    (kernel,) = kernels(constructed(best_sketch(space_for(workload, "default"))))
    assert kernel.blocks >= gpu.cores and kernel.threads % gpu.warp_size == 0
    assert kernel.local_bytes >= 32 and kernel.shared_bytes <= gpu.shared_bytes_per_block / 2


def test_prime_extents_are_padded_to_the_tiles_of_round_ones():
    program = constructed(best_sketch(space_for("matmul:1021,1021,1021", "default")))
    round_ = constructed(best_sketch(space_for("matmul:1024,1024,1024", "default")))
    (padded,), (plain,) = kernels(program), kernels(round_)
    assert program.nest["C.local"].padded
    assert padded.threads >= 128 and padded.local_bytes >= plain.local_bytes / 2


def test_a_sum_of_a_million_values_is_shared_among_many_blocks():
    first, second = kernels(constructed(best_sketch(space_for(total(1 << 20), "default"))))
    assert (first.blocks, first.threads, second.blocks) == (256, 256, 1)


def test_an_extent_that_no_block_can_share_still_has_programs():
    *_, tiled = space_for("matmul:1031,1,64").sketches
    assert [kernels(sample)[0].threads for sample in tiled.sample(2, Random(0))] == [1, 1]


@pytest.mark.parametrize("cores", [1, 6, 20])
@pytest.mark.parametrize("workload", ["conv2d:small", "batch_matmul:7,7,20,4", "matmul:25,28,8"])
def test_constructed_blocks_fill_a_warp_whatever_the_factors_of_the_shape(workload, cores):
    hardware = msgspec.structs.replace(sm_90().hardware, cores=cores)
    (node,) = [node for node in graph_of(workload).nodes if node.reducer]
    for variant in range(8):
        tiles = plan(node, hardware, variant)
        assert 32 <= math.prod(tiles[axis.name][1] for axis in node.axes) <= 1024
