"""NumPy code is lowered to tasks that compute what NumPy does."""

import numpy as np
import pytest
from interpreting import traced_and_checked

import ansor_explorer as ax

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 6, 8)).astype("float32")
PICKS = np.array([[5, -1, 0], [2, 2, 3]])


def laplacian(u, _):
    out = np.zeros(u.shape, u.dtype)
    out[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    return out


def in_place(a, b):
    c = np.asarray(a).copy()
    c[::2, 1] += b[0, :3]
    c[c < 0] = 0
    c.T[3] *= 2
    np.multiply(c, b, out=c)
    return c


def softmax(a, _):
    e = np.exp(a - a.max(-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


LOWERED = [
    laplacian,
    in_place,
    softmax,
    lambda a, b: ((a[:, None] - b) ** 2).sum(-1).argmin(1),
    lambda a, b: (a @ b.T, a[0] @ b.T, a @ b[0], np.dot(a.T, b), np.outer(a[0], b[:, 0])),
    lambda a, b: (np.einsum("ij,kj", a, b), np.einsum("...j,...j->...", a, b), np.tensordot(a, b)),
    lambda a, b: {"mean": a.mean(), "std": b.std(0, ddof=1), "norm": np.linalg.norm(a, axis=1)},
    lambda a, b: (a.cumsum(1), np.cumprod(b, 0), np.diff(a), a.argmax(), (a > b).any(0)),
    lambda a, b: np.where((a > 0) & ~(b > 0), np.clip(a, -1, 1), np.hypot(a, b) % 0.7),
    lambda a, b: np.concatenate([a[::-1], np.roll(b, 3, 1), np.stack([a[0], b[1]])]),
    lambda a, b: (np.pad(a, 2), np.pad(a, ((1, 0), (2, 3)), "reflect"), np.pad(b, 1, "edge")),
    lambda a, b: (a[PICKS], b[1:, PICKS], a[PICKS, PICKS[0]], np.take(a, PICKS, 1), a[2, 3]),
    lambda a, b: np.take_along_axis(a, b.argmin(1)[:, None], 1),
    lambda a, b: (a.T.reshape(4, 12), np.tril(a, 1), a.repeat(2, 0), a.flatten()[5:29:3]),
    lambda a, b: ((a * 9).astype("int32") // 4, a * np.float64(2), np.arange(8) * b, (a > 0).sum()),
    lambda a, b: (np.subtract.outer(a[0], b), np.maximum.reduce(a), np.add.reduce(b, (0, 1))),
    lambda a, b: (np.maximum.accumulate(a, 1), np.multiply.accumulate(b), np.less.outer(a, b[0])),
    lambda a, b: (np.hstack([a, b]), np.hstack([a[0], b[1]]), np.vstack([a, b[0]])),
    lambda a, b: (np.column_stack([a, b[:, 0]]), np.tile(a, 2), np.tile(b[0], (2, 1, 3))),
    lambda a, b: [
        slide(a[0], b[0, :taps], mode)
        for slide in (np.convolve, np.correlate)
        for taps in (3, 4)
        for mode in ("full", "same", "valid")
    ],
    lambda a, b: (np.nan_to_num(np.log(a), nan=2), (a * 99).astype("int32") >> 2 << 1),
    lambda a, b: np.lib.stride_tricks.sliding_window_view(a, (2, 3)).max((-1, -2)),
]


@pytest.mark.parametrize("function", LOWERED)
def test_a_function_is_lowered_whole(function):
    assert traced_and_checked(function, A, B).remainder.untuned == ()


def test_a_function_with_no_lowering_runs_in_numpy_between_the_tasks():
    parts = traced_and_checked(lambda a, b: np.sort(a * b)[:, -3:].sum(1) + np.median(a, 1), A, B)
    assert parts.remainder.untuned == ("sort", "median")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a: a if a.sum() > 0 else -a, "depends on data"),
        (lambda a: a[a > 0], "shape of the result of a mask"),
        (lambda a: np.unique(a), "shape of the result of unique"),
        (lambda a: a + np.random.rand(8), "drawn once"),
        (lambda a: a @ a, "fails on its inputs. ValueError"),
    ],
)
def test_a_refusal_names_the_users_line(function, words):
    with pytest.raises(ax.Error, match=words) as refusal:
        ax.jit(function)(A)
    assert f'{__file__}", line {function.__code__.co_firstlineno}' in str(refusal.value)
