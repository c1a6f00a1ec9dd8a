"""Image processing."""

from math import exp

from tvm import te

from .case import case


@case
def harris_corners(height=1080, width=1920):
    X = te.placeholder((height, width), name="X")
    inner, shape = (height - 2, width - 2), (height - 4, width - 4)

    def gradient(at, name):
        def value(y, x):
            ahead = at(y, x, 0, 2) + 2 * at(y, x, 1, 2) + at(y, x, 2, 2)
            return (ahead - at(y, x, 0, 0) - 2 * at(y, x, 1, 0) - at(y, x, 2, 0)) * 0.125

        return te.compute(inner, value, name)

    def window(A, B, name):
        product = te.compute(inner, lambda y, x: A[y, x] * B[y, x], f"I{name}")
        r, s = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 3), "s")
        return te.compute(shape, lambda y, x: te.sum(product[y + r, x + s], [r, s]), f"S{name}")

    Ix = gradient(lambda y, x, across, along: X[y + across, x + along], "Ix")
    Iy = gradient(lambda y, x, across, along: X[y + along, x + across], "Iy")
    A, B, C = window(Ix, Ix, "xx"), window(Iy, Iy, "yy"), window(Ix, Iy, "xy")
    det = te.compute(shape, lambda y, x: A[y, x] * B[y, x] - C[y, x] * C[y, x], "det")
    trace = te.compute(shape, lambda y, x: A[y, x] + B[y, x], "trace")
    Y = te.compute(shape, lambda y, x: det[y, x] - 0.04 * trace[y, x] * trace[y, x], "Y")

    def pytorch(torch, x):
        def window(p):
            return sum(p[r : r + shape[0], s : s + shape[1]] for r in range(3) for s in range(3))

        down, across = x[:-2] + 2 * x[1:-1] + x[2:], x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
        ix, iy = (down[:, 2:] - down[:, :-2]) * 0.125, (across[2:] - across[:-2]) * 0.125
        a, b, c = window(ix * ix), window(iy * iy), window(ix * iy)
        return a * b - c * c - 0.04 * (a + b) ** 2

    return [X, Y], pytorch


@case
def unsharp_mask(height=720, width=1280, taps=7):
    X, W = te.placeholder((3, height, width), name="X"), te.placeholder((taps,), name="W")
    h, w, edge = height - taps + 1, width - taps + 1, taps // 2
    r, s = te.reduce_axis((0, taps), "r"), te.reduce_axis((0, taps), "s")
    down = te.compute((3, h, width), lambda c, y, x: te.sum(X[c, y + r, x] * W[r], r), "down")
    blur = te.compute((3, h, w), lambda c, y, x: te.sum(down[c, y, x + s] * W[s], s), "blur")

    def sharpened(c, y, x):
        pixel = X[c, y + edge, x + edge]
        return te.min(te.max(pixel + 1.5 * (pixel - blur[c, y, x]), 0.0), 1.0)

    def pytorch(torch, x, weights):
        down = sum(x[:, r : r + h] * weights[r] for r in range(taps))
        blur = sum(down[:, :, s : s + w] * weights[s] for s in range(taps))
        pixel = x[:, edge:-edge, edge:-edge]
        return (pixel + 1.5 * (pixel - blur)).clamp(0, 1)

    return [X, W, te.compute(blur.shape, sharpened, "Y")], pytorch


@case
def bilateral_filter(height=600, width=800, size=5):
    X = te.placeholder((height, width), name="X")
    h, w, edge = height - size + 1, width - size + 1, size // 2

    def weight(y, x, r, s):
        step = X[y + r, x + s] - X[y + edge, x + edge]
        distance = ((r - edge) * (r - edge) + (s - edge) * (s - edge)).astype("float32")
        return te.exp(-0.125 * distance) * te.exp(-8.0 * step * step)

    W = te.compute((h, w, size, size), weight, "W")
    r, s, u, v = (te.reduce_axis((0, size), name) for name in "rsuv")
    top = te.compute((h, w), lambda y, x: te.sum(W[y, x, r, s] * X[y + r, x + s], [r, s]), "top")
    norm = te.compute((h, w), lambda y, x: te.sum(W[y, x, u, v], [u, v]), "norm")

    def pytorch(torch, x):
        top, norm, centre = 0, 0, x[edge:-edge, edge:-edge]
        for r in range(size):
            for s in range(size):
                pixel, near = x[r : r + h, s : s + w], (r - edge) ** 2 + (s - edge) ** 2
                weight = exp(-0.125 * near) * torch.exp(-8.0 * (pixel - centre) ** 2)
                top, norm = top + weight * pixel, norm + weight
        return top / norm

    return [X, te.compute((h, w), lambda y, x: top[y, x] / norm[y, x], "Y")], pytorch
