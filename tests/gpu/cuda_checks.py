"""What must hold on any CUDA device: checked on a stand-in, and on a GPU if there is one."""

import numpy as np
import pytest
import tvm
from checking import check
from gpu_programs import best_sketch, constructed, graph_of, space_for
from narrow_graphs import convolution, product, with_constants

import ansor_explorer as ax
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.source import source
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.search.parts import space_of
from ansor_explorer.search.policy import Policy


def product_kernel_takes_host_and_device_tensors(kernel, m, n, k):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in [(m, k), (k, n)])
    on_a, on_b, on_c = (tvm.runtime.tensor(x, tvm.cuda()) for x in (a, b, np.ones_like(a @ b)))

    np.testing.assert_array_equal(kernel(a, np.asfortranarray(b)), a @ b)
    result = kernel(on_a, b)
    assert result.__dlpack_device__() == (2, 0)
    np.testing.assert_array_equal(result.numpy(), a @ b)
    assert kernel(on_a, on_b, out=on_c) is on_c
    np.testing.assert_array_equal(on_c.numpy(), a @ b)

    longer = tvm.runtime.tensor(np.append(np.ones(16, "float32"), a), tvm.cuda())
    np.testing.assert_array_equal(kernel(longer._create_view((m, k), None, 64), b).numpy(), a @ b)

    with pytest.raises(ax.Error, match=r"input A must be float32 of shape .*, not float64"):
        kernel(tvm.runtime.tensor(a.astype("float64"), tvm.cuda()), on_b)
    with pytest.raises(ax.Error, match="`out` needs one there for each of C"):
        kernel(on_a, on_b, out=a @ b)


def an_output_that_overlaps_an_input_is_refused():
    machine, square = resolve("cuda"), "matmul:8,8,8"
    steps = constructed(best_sketch(space_for(square, "default", machine))).steps
    x = tvm.runtime.tensor(np.ones((8, 8), "float32"), tvm.cuda())
    with pytest.raises(ax.Error, match="output C overlaps another argument"):
        compile_kernel(graph_of(square), steps, machine)(x, x, out=x)


def constructed_programs_are_right(*workloads):
    machine = resolve("cuda")
    for workload in workloads:
        program = constructed(best_sketch(space_for(workload, "default", machine)))
        outcome = check(graph_of(workload), program.steps, machine)
        assert outcome.status == "ok", f"{workload}: {outcome.error}"


def tensor_core_programs_are_right(dtype):
    machine = resolve("cuda")
    for tensors in product(70, 50, 40, dtype, dtype), convolution(dtype, dtype, 9, 16, 24):
        graph = with_constants(tensors)
        steps = constructed(best_sketch(space_of(graph, machine.hardware, Policy()))).steps
        assert "ax_mma" in source(graph, steps, machine, "cuda")
        outcome = check(graph, steps, machine)
        assert outcome.status == "ok", outcome.error
