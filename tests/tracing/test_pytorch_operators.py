"""PyTorch code is lowered to tasks that compute what PyTorch does."""

import itertools
import warnings

import pytest
from interpreting import traced_and_checked

import ansor_explorer as ax
from ansor_explorer.ir.expr import show

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
F, nn = torch.nn.functional, torch.nn
torch.manual_seed(0)
X, W, PICKS = torch.randn(2, 4, 6, 5), torch.randn(4, 2, 3, 3), torch.tensor([[3, -1], [0, 2]])


def in_place(x):
    y = torch.zeros(2, 4, 8, 5)
    y[:, :, 1:-1] = x
    y[0, ::2].mul_(3).relu_()
    y.transpose(1, 2)[1, 2] += 1
    y[y > 1] = -1
    return torch.add(y, 2, out=torch.empty(0))


LOWERED = [
    in_place,
    lambda x: F.conv2d(x, W, W[:, 0, 0, 0], stride=2, padding=(2, 1), dilation=(2, 1), groups=2),
    lambda x: F.conv_transpose2d(x, W, stride=(2, 3), padding=1, output_padding=(1, 0)),
    lambda x: F.conv_transpose2d(x, W, stride=2, dilation=(2, 1), groups=2),
    lambda x: F.conv_transpose3d(x[:, :, None], x.transpose(0, 1)[:, :, None, :3, :2], stride=2),
    lambda x: (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.adaptive_avg_pool2d(x, (4, 3))),
    lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    lambda x: (F.group_norm(x, 2, W[:, 0, 0, 0]), F.instance_norm(x), F.layer_norm(x, (6, 5))),
    lambda x: (x.amax((1, 3)), x.min(2), x.argmax(), x.std(1), x.logsumexp(-1), x.norm(3, 1)),
    lambda x: (x.cumsum(1), x.flip(2).cumprod(-1), (x > 0).all(0), x.log_softmax(1)),
    lambda x: (F.mish(x), F.gelu(x, approximate="tanh"), F.selu(x)),
    lambda x: (F.softplus(x, 2), F.hardswish(x), x % -0.3),
    lambda x: (x[:, PICKS], x[PICKS[1] // 2, :, PICKS[0]], x.gather(1, x.argmin(1, keepdim=True))),
    lambda x: (torch.cat([x, torch.empty(0), x.roll(2, 3)], 2), x.repeat(1, 2, 1, 1).tril(1)),
    lambda x: (torch.stack([x, x.double()], -2), torch.stack([x[0], x[1]]), x[0].tile(2, 1)),
    lambda x: (
        F.pad(x, (2, 1, 0, 3), "reflect"),
        F.pad(x, (1, -1), value=2),
        F.pixel_shuffle(x, 2),
    ),
    lambda x: x.permute(0, 2, 3, 1).reshape(15, 16).T.reshape(10, 24)[1::2] * 2,
    lambda x: torch.einsum("bcij,bdkj->cdik", x, x).diagonal(0, 2, 3).sum(-1),
    lambda x: F.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True
    ),
    lambda x: F.scaled_dot_product_attention(x, x, x, x[0, 0, :, :1] > 0),
    lambda x: (F.huber_loss(x, x.flip(0)), F.cross_entropy(x[0, 0], x[1, 0].argmax(1))),
    lambda x: ((x.half() * 3).sum(1), (x * 9).long() // 4, (x > 0) + (x < -1), x.double().erf()),
    *(
        lambda x, mode=mode: F.interpolate(x, scale_factor=(1.7, 0.6), mode=mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    ),
]


@pytest.mark.parametrize("function", LOWERED)
def test_a_function_is_lowered_whole(function):
    assert traced_and_checked(function, X).remainder.untuned == ()


def test_an_operator_with_no_lowering_runs_in_pytorch_between_the_tasks():
    def function(x):
        spectrum = torch.fft.rfft((x * 2).sort().values).abs()
        return (
            spectrum + 1,
            F.max_pool2d(x, 2, return_indices=True),
            x.to(torch.float8_e5m2).mT.float(),
        )

    left = traced_and_checked(function, X[0]).remainder.untuned
    assert {"sort", "fft_r2c", "max_pool2d_with_indices"} <= {*left}


def test_a_transformer_layer_is_a_task_for_each_product_and_one_for_attention():
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).eval()
    parts = traced_and_checked(layer, torch.randn(3, 5, 16))
    operators = [call.task.partition("-")[0] for call in parts.calls if call.task]
    assert len(operators) == 5 and operators[1] == "attention"
    assert operators[2:] == ["addmm_add_layer_norm", "addmm_gelu", "addmm_add_layer_norm"]


def test_a_constant_causal_mask_becomes_a_test_of_indices_which_tiles_can_skip():
    def attend(x):
        return (x @ x.T).masked_fill(torch.ones(24, 24).tril() == 0, -torch.inf).softmax(1) @ x

    [graph] = traced_and_checked(attend, X[0].view(24, 5)).tasks.values()
    assert not graph.constants
    assert any("if_then_else" in show(node.body) for node in graph.nodes if node.body)


def test_channels_move_last_only_where_that_pays():
    def result_of_the_first_convolution(*layers):
        parts = traced_and_checked(nn.Sequential(*layers).eval(), torch.randn(1, 2, 5, 70))
        return parts.tasks[parts.calls[0].task]["conv"].shape

    first = nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU()
    assert result_of_the_first_convolution(*first) == (8, 3, 68)
    assert result_of_the_first_convolution(*first, nn.Conv2d(8, 4, 3)) == (3, 68, 8)


COUNT = torch.zeros(1)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "depends on data"),
        (lambda x: torch.from_numpy(x.numpy()), "`numpy`"),
        (lambda x: x[x > 0], "shape of the result of index"),
        (lambda x: x + COUNT.add_(1), "not among its arguments"),
        (lambda x: x @ x, "fails on its inputs. RuntimeError"),
    ],
)
def test_a_refusal_names_the_users_line(function, words):
    with pytest.raises(ax.Error, match=words) as refusal:
        ax.Network.from_torch(function, (X,))
    assert f'{__file__}", line {function.__code__.co_firstlineno}' in str(refusal.value)
    assert COUNT == 0


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_none_of_pytorchs_own_samples_of_its_operators_is_wrong(dtype):
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    checked = 0
    for op in (
        op for op in op_db if dtype in op.supported_dtypes("cpu") and "empty" not in op.name
    ):
        samples = list(itertools.islice(op.sample_inputs("cpu", dtype), 60))
        for sample in samples[:: max(1, len(samples) // 7)]:
            try:
                with warnings.catch_warnings(action="ignore"):
                    traced_and_checked(op.op, sample.input, *sample.args, **sample.kwargs)
                checked += 1
            except ax.Error:
                pass
            except Exception as error:
                error.add_note(f"In {op.name}: {sample.summary()}")
                raise
    assert checked > 1000
