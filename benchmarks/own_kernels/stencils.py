"""Scientific stencils, and forces between all pairs."""

from tvm import te

from .case import case


@case
def heat_3d(n=160):
    U = te.placeholder((n, n, n), name="U")

    def step(z, y, x):
        z, y, x = z + 1, y + 1, x + 1
        around = U[z - 1, y, x] + U[z + 1, y, x] + U[z, y - 1, x] + U[z, y + 1, x]
        return 0.4 * U[z, y, x] + 0.1 * (around + U[z, y, x - 1] + U[z, y, x + 1])

    def pytorch(torch, u):
        m = slice(1, -1)
        around = u[:-2, m, m] + u[2:, m, m] + u[m, :-2, m] + u[m, 2:, m]
        return 0.4 * u[m, m, m] + 0.1 * (around + u[m, m, :-2] + u[m, m, 2:])

    return [U, te.compute((n - 2,) * 3, step, "V")], pytorch


@case
def acoustic_wave(n=1500):
    weights, m = (-205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560), n - 8
    now = te.placeholder((n, n), name="now")
    before, speed = (te.placeholder((m, m), name=name) for name in ("before", "speed"))

    def laplacian(at):
        arms = (w * (at(-k, 0) + at(k, 0) + at(0, -k) + at(0, k)) for k, w in enumerate(weights))
        return 2 * weights[0] * at(0, 0) + sum([*arms][1:])

    L = te.compute((m, m), lambda y, x: laplacian(lambda a, b: now[y + 4 + a, x + 4 + b]), "L")

    def step(y, x):
        return 2 * now[y + 4, x + 4] - before[y, x] + speed[y, x] * speed[y, x] * L[y, x]

    def pytorch(torch, now, before, speed):
        curvature = laplacian(lambda a, b: now[4 + a : 4 + a + m, 4 + b : 4 + b + m])
        return 2 * now[4:-4, 4:-4] - before + speed * speed * curvature

    return [now, before, speed, te.compute((m, m), step, "after")], pytorch


@case
def gray_scott(n=1024):
    U, V = (te.placeholder((n, n), name=name) for name in "UV")

    def laplacian(F, name):
        def value(y, x):
            around = F[(y - 1) % n, x] + F[(y + 1) % n, x] + F[y, (x - 1) % n] + F[y, (x + 1) % n]
            return around - 4 * F[y, x]

        return te.compute(F.shape, value, name)

    def step(u, v, lu, lv, reaction):
        return u + 0.16 * lu - reaction + 0.035 * (1 - u), v + 0.08 * lv + reaction - 0.1 * v

    R = te.compute(U.shape, lambda y, x: U[y, x] * V[y, x] * V[y, x], "R")
    fields = U, V, laplacian(U, "LU"), laplacian(V, "LV"), R
    U1 = te.compute(U.shape, lambda y, x: step(*(F[y, x] for F in fields))[0], "U1")
    V1 = te.compute(U.shape, lambda y, x: step(*(F[y, x] for F in fields))[1], "V1")

    def pytorch(torch, u, v):
        lu, lv = (
            f.roll(1, 0) + f.roll(-1, 0) + f.roll(1, 1) + f.roll(-1, 1) - 4 * f for f in (u, v)
        )
        return step(u, v, lu, lv, u * v * v)

    return [U, V, U1, V1], pytorch


@case
def gravity(bodies=3000):
    X, M = te.placeholder((bodies, 3), name="X"), te.placeholder((bodies,), name="M")
    c, k = te.reduce_axis((0, 3), "c"), te.reduce_axis((0, bodies), "k")
    D = te.compute((bodies, bodies, 3), lambda i, j, d: X[j, d] - X[i, d], "D")
    R = te.compute((bodies, bodies), lambda i, j: te.sum(D[i, j, c] * D[i, j, c], c), "R")
    near = te.compute(R.shape, lambda i, j: te.rsqrt(R[i, j] + 0.01), "near")
    pull = te.compute(R.shape, lambda i, j: M[j] * near[i, j] * near[i, j] * near[i, j], "pull")
    F = te.compute(X.shape, lambda i, d: te.sum(pull[i, k] * D[i, k, d], k), "F")

    def pytorch(torch, x, m):
        d = x[None] - x[:, None]
        return ((m * torch.rsqrt((d * d).sum(-1) + 0.01) ** 3)[..., None] * d).sum(1)

    return [X, M, F], pytorch
