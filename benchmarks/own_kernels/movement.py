"""Data movement."""

from tvm import te

from .case import case


@case
def permutation(shape=(24, 40, 56, 72)):
    X = te.placeholder(shape, name="X")
    Y = te.compute([shape[n] for n in (2, 0, 3, 1)], lambda c, a, d, b: X[a, b, c, d], "Y")
    return [X, Y], lambda torch, x: x.permute(2, 0, 3, 1).contiguous()


@case
def pixel_shuffle(channels=16, height=180, width=320, r=2):
    X = te.placeholder((1, channels * r * r, height, width), name="X")
    Y = te.compute(
        (1, channels, height * r, width * r),
        lambda n, c, y, x: X[n, c * r * r + y % r * r + x % r, y // r, x // r],
        "Y",
    )
    return [X, Y], lambda torch, x: torch.nn.functional.pixel_shuffle(x, r)


@case
def normalised_planes(images=16, size=224):
    X = te.placeholder((images, size, size, 3), name="X")
    M, S = te.placeholder((3,), name="M"), te.placeholder((3,), name="S")
    Y = te.compute((images, 3, size, size), lambda n, c, y, x: (X[n, y, x, c] - M[c]) * S[c], "Y")
    return [X, M, S, Y], lambda torch, x, m, s: ((x - m) * s).permute(0, 3, 1, 2).contiguous()
