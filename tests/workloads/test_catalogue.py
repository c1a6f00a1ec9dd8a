import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ansor_explorer import workloads
from ansor_explorer.backend.definitions.importing import to_graph
from ansor_explorer.backend.runtime.opening import compile_kernel
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.errors import DefinitionError
from ansor_explorer.workloads.catalogue import operators, parse


def windows(x, kernel, stride, padding, dilation=1, fill=0.0, rank=2):
    """For each tap of the kernel, the pixels that it sees. Channels are last."""
    widths = [(0, 0), *[(padding, padding)] * rank, *[(0, 0)] * (x.ndim - rank - 1)]
    x = np.pad(x, widths, constant_values=fill)
    for tap in itertools.product(range(kernel), repeat=rank):
        ends = [n - dilation * (kernel - 1 - t) for n, t in zip(x.shape[1:], tap)]
        yield tap, x[:, *(slice(t * dilation, end, stride) for t, end in zip(tap, ends))]


def conv(x, w, kernel=3, stride=1, padding=0, dilation=1, groups=1, layout="nhwc", **_):
    if layout == "nchw":
        last = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0)
        return conv(*last, kernel, stride, padding, dilation, groups).transpose(0, 3, 1, 2)
    parts = [
        sum(
            seen @ wg[tap]
            for tap, seen in windows(xg, kernel, stride, padding, dilation, rank=x.ndim - 2)
        )
        for xg, wg in zip(np.split(x, groups, -1), np.split(w, groups, -1))
    ]
    return np.concatenate(parts, -1)


def transposed(x, w, kernel, stride, padding, **_):
    n, height, width, _ = x.shape
    y = np.zeros((n, (height - 1) * stride + kernel, (width - 1) * stride + kernel, w.shape[-1]))
    for r, s in itertools.product(range(kernel), repeat=2):
        y[:, r : r + height * stride : stride, s : s + width * stride : stride] += x @ w[r, s]
    return y[:, padding : y.shape[1] - padding, padding : y.shape[2] - padding]


def pool(fold, fill):
    def reference(x, kernel, stride, padding, layout, **_):
        x = x if layout == "nhwc" else x.transpose(0, 2, 3, 1)
        y = fold([seen for _, seen in windows(x, kernel, stride, padding, fill=fill)], axis=0)
        return y if layout == "nhwc" else y.transpose(0, 3, 1, 2)

    return reference


def softmax(x, **_):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def dense(x, w, offset=0, *, relu, **_):
    return np.maximum(x @ w.T + offset, 0 if relu else -np.inf)


def causal_attention(q, k, v, sequence, head_size, **_):
    return softmax(np.where(np.tri(sequence), q @ k.mT / np.sqrt(head_size), -np.inf)) @ v


def correlated(x, weights):
    seen = np.lib.stride_tricks.sliding_window_view(x, weights.shape)
    return np.tensordot(seen, weights, weights.ndim)


def harris(x, **_):
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 8
    slopes = correlated(x, sobel), correlated(x, sobel.T)
    sums = [[correlated(a * b, np.ones((3, 3))) for a in slopes] for b in slopes]
    return np.linalg.det(np.transpose(sums, (2, 3, 0, 1))) - 0.04 * np.trace(sums) ** 2


def heat(u, **_):
    steps_away = abs(np.indices((3, 3, 3)) - 1).sum(0)
    return correlated(u, np.choose(steps_away, [0.4, 0.1, 0, 0]))


def forces(x, mass, **_):
    return np.array([(mass / (((x - at) ** 2).sum(1) + 0.01) ** 1.5) @ (x - at) for at in x])


def weight_gradient(x, g, kernel, stride, padding, **_):
    taps = [np.einsum("nhwc,nhwf->cf", seen, g) for _, seen in windows(x, kernel, stride, padding)]
    return np.reshape(taps, (kernel, kernel, *taps[0].shape))


REFERENCES = {
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "group_conv2d", "dilated_conv2d"], conv),
    **dict.fromkeys(["matmul", "batch_matmul"], lambda a, b, **_: a @ b),
    "dense": dense,
    "depthwise_conv2d": lambda x, w, kernel, stride, padding, **_: sum(
        seen * w[tap] for tap, seen in windows(x, kernel, stride, padding)
    ),
    "transposed_conv2d": transposed,
    "capsule_conv2d": lambda x, w, kernel, stride, padding, **_: sum(
        np.einsum("nhwikc,kjcf->nhwijf", seen, w[tap])
        for tap, seen in windows(x, kernel, stride, padding)
    ),
    "conv_layer": lambda x, w, bias, scale, offset, **sizes: np.maximum(
        (conv(x, w, **sizes) + bias) * scale + offset, 0
    ),
    "winograd_conv2d": conv,
    "max_pool2d": pool(np.max, -np.inf),
    "avg_pool2d": pool(np.mean, 0.0),
    "norm": lambda a, **_: np.linalg.norm(a, axis=(1, 2)),
    "softmax": softmax,
    "layer_norm": lambda x, gamma, beta, **_: (
        (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gamma + beta
    ),
    "attention": lambda q, k, v, head_size, **_: softmax(q @ k.mT / np.sqrt(head_size)) @ v,
    "transpose_matmul_softmax": lambda q, k, **_: softmax(np.einsum("bihd,bjhd->bhij", q, k)),
    "causal_attention": causal_attention,
    "residual_rms_norm": lambda x, r, gamma, **_: (
        (x + r) / np.sqrt(((x + r) ** 2).mean(1, keepdims=True) + 1e-5) * gamma
    ),
    "harris_corners": harris,
    "heat3d": heat,
    "nbody_forces": forces,
    "pairwise_distances": lambda x, y, **_: np.linalg.norm(x[:, None] - y, axis=2),
    "nearest_centre": lambda x, c, **_: np.linalg.norm(x[:, None] - c, axis=2).argmin(1),
    "permute": lambda x, order, **_: x.transpose([*map("abcd".index, order)]),
    "conv2d_weight_gradient": weight_gradient,
    "contraction": lambda x, y, **_: np.tensordot(x, y, ((1, 3), (3, 1))).swapaxes(2, 3),
}
VARIANTS = [
    "conv2d:2,9,8,6,4,3,2,2,dilation=2,groups=2,layout=nchw",
    "conv2d:1,5,5,3,4,1",
    "dense:small,bias=false,relu=false",
    "transposed_conv2d:2,3,4,2,3,5,3,0",
    "max_pool2d:1,7,6,3,layout=nchw",
    "winograd_conv2d:2,7,9,3,4,padding=0",
    "permute:2,3,4,5,order=adbc",
    "conv2d_weight_gradient:2,8,9,3,4,2,2",
]


@pytest.mark.parametrize("text", [f"{op.name}:small" for op in operators()] + VARIANTS)
def test_each_entry_and_its_library_call_compute_what_numpy_does(text):
    entry, random = parse(text), np.random.default_rng(0)
    graph = to_graph(entry.tensors())
    inputs = [random.standard_normal(graph[name].shape, "float32") for name in graph.inputs]
    plain = list(inputs)
    if entry.name == "winograd_conv2d":
        plain[1] = random.standard_normal((3, 3, *inputs[1].shape[:1:-1]), "float32")
        inputs[1] = workloads.winograd_weights(plain[1])
    expected = REFERENCES[entry.name](*(a.astype(float) for a in plain), **entry.arguments)

    assert_allclose(compile_kernel(graph, (), resolve())(*inputs), expected, atol=5e-4)
    assert set(entry.weights) < set(graph.inputs)
    if library := entry._library():
        assert_allclose(library.prepare(inputs, 1)(), expected, atol=5e-4)


def test_the_papers_twelve_workloads_have_four_presets_each_and_all_are_valid():
    papers = {op.paper_name: op for op in operators() if op.paper_name}
    assert " ".join(sorted(papers)) == "C1D C2D C3D CAP ConvLayer DEP DIL GMM GRP NRM T2D TBS"
    for op in papers.values():
        graphs = [to_graph(parse(op.presets[f"paper{n}"]).tensors()) for n in (1, 2, 3, 4)]
        assert len(set(graphs)) == 4
    stem = to_graph(parse("C2D:paper1,batch=16").tensors())
    assert stem["conv"].shape == (16, 112, 112, 64)
    assert stem.flops == 2 * 16 * 112 * 112 * 64 * 7 * 7 * 3


def test_winograd_has_ansors_stages_and_hints():
    graph = to_graph(parse("winograd_conv2d:typical").tensors())
    assert [node.name for node in graph.nodes] == [
        "X",
        "pad",
        "tile",
        "B",
        "transform",
        "U",
        "product",
        "A",
        "inverse",
        "conv",
    ]
    assert graph["transform"].hints.const_tensor == ("a", "b", "ra", "rb")
    assert graph["inverse"].shape == (4, 4, 49, 128)


def test_text_and_function_name_the_same_entry_and_text_round_trips():
    assert parse(" MatMul: 64, 32,k=16") == workloads.matmul(64, 32, np.int64(16))
    entry = workloads.conv2d(1, 56, 56, 64, 64, 3, padding=1, layout="nchw")
    assert entry.text == "conv2d:1,56,56,64,64,padding=1,layout=nchw"
    assert parse(entry.text) == entry


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("matmull:4,4,4", "Did you mean matmul?"),
        ("matmul", "matmul:m,n,k"),
        ("matmul:4,4", "missing a required argument: 'k'"),
        ("matmul:4,0,4", "n of matmul must be a whole number, 1 or more, not 0"),
        ("matmul:4,4,1.5", "not '1.5'"),
        ("matmul:4,4,4,dtype=int3", "float32 or float16 or bfloat16 or float64"),
        ("matmul:huge", "neither a size nor a preset"),
        ("matmul:small,7", "needs a name"),
        ("conv2d:1,2,2,3,4,5", "spans 5 does not fit an image of 2×2"),
        ("harris_corners:4,9", "spans 5 does not fit a grid of 4×9"),
        ("group_conv2d:1,8,8,3,8", "4 groups must divide both the 3 input channels"),
    ],
)
def test_bad_text_is_refused_with_what_would_work(text, words):
    with pytest.raises(DefinitionError) as refusal:
        parse(text).tensors()
    assert words in str(refusal.value)


def test_listing_and_parsing_import_no_tvm():
    script = (
        "import sys; from ansor_explorer.workloads import catalogue, tasks;"
        "[op.presets for op in catalogue.operators()]; catalogue.parse('matmul:64,64,64');"
        "sys.exit('tvm' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    "text",
    ["matmul:64x32x16", "matmul:64 × 32 × 16", "matmul: 64 32 16", "MatMul 64, 32, 16",
     "matmul:M=64,N=32,K = 16"],
)  # fmt: skip
def test_sizes_are_read_as_people_type_them(text):
    assert parse(text).text == "matmul:64,32,16"


def test_a_preset_may_be_in_capitals_and_a_thousands_comma_is_refused():
    assert parse("matmul:SMALL") == parse("matmul:small")
    with pytest.raises(DefinitionError, match="1024"):
        parse("matmul:1,024,64")
