"""Transformer blocks."""

from tvm import te, tirx

from .case import case


@case
def causal_attention(heads=8, tokens=1024, width=64, causal=True):
    Q, K, V = (te.placeholder((1, heads, tokens, width), name=name) for name in "QKV")
    square, rows = (1, heads, tokens, tokens), (1, heads, tokens)
    d = te.reduce_axis((0, width), "d")
    k1, k2, k3 = (te.reduce_axis((0, tokens), "k") for _ in range(3))
    S = te.compute(square, lambda b, h, i, j: te.sum(Q[b, h, i, d] * K[b, h, j, d], d), "S")

    def masked(b, h, i, j):
        score = S[b, h, i, j] * width**-0.5
        return (
            te.if_then_else(j <= i, score, tirx.const(float("-inf"), "float32"))
            if causal
            else score
        )

    M = te.compute(square, masked, "M")
    peak = te.compute(rows, lambda b, h, i: te.max(M[b, h, i, k1], k1), "peak")
    E = te.compute(square, lambda b, h, i, j: te.exp(M[b, h, i, j] - peak[b, h, i]), "E")
    total = te.compute(rows, lambda b, h, i: te.sum(E[b, h, i, k2], k2), "total")
    P = te.compute(square, lambda b, h, i, j: E[b, h, i, j] / total[b, h, i], "P")
    Y = te.compute(Q.shape, lambda b, h, i, c: te.sum(P[b, h, i, k3] * V[b, h, k3, c], k3), "Y")

    def pytorch(torch, q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return [Q, K, V, Y], pytorch


@case
def residual_rms_norm(tokens=1024, width=2048):
    X, R = (te.placeholder((tokens, width), name=name) for name in "XR")
    G, k = te.placeholder((width,), name="G"), te.reduce_axis((0, width), "k")
    H = te.compute(X.shape, lambda i, j: X[i, j] + R[i, j], "H")
    S = te.compute((tokens,), lambda i: te.sum(H[i, k] * H[i, k], k), "S")
    Y = te.compute(X.shape, lambda i, j: H[i, j] * te.rsqrt(S[i] / width + 1e-6) * G[j], "Y")

    def pytorch(torch, x, r, g):
        h = x + r
        return h, h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * g

    return [X, R, G, H, Y], pytorch


@case
def swiglu(tokens=256, width=512, hidden=1376):
    X = te.placeholder((tokens, width), name="X")
    W, U = (te.placeholder((hidden, width), name=name) for name in "WU")
    k1, k2 = (te.reduce_axis((0, width), "k") for _ in range(2))
    gate = te.compute((tokens, hidden), lambda i, j: te.sum(X[i, k1] * W[j, k1], k1), "gate")
    up = te.compute((tokens, hidden), lambda i, j: te.sum(X[i, k2] * U[j, k2], k2), "up")
    Y = te.compute(up.shape, lambda i, j: gate[i, j] * te.sigmoid(gate[i, j]) * up[i, j], "Y")
    return [X, W, U, Y], lambda torch, x, w, u: torch.nn.functional.silu(x @ w.T) * (x @ u.T)


@case
def rotary_embedding(tokens=1024, heads=16, width=128):
    half = width // 2
    X, F = te.placeholder((tokens, heads, width), name="X"), te.placeholder((half,), name="F")
    angle = te.compute((tokens, half), lambda t, d: t.astype("float32") * F[d], "angle")
    C = te.compute(angle.shape, lambda t, d: te.cos(angle[t, d]), "C")
    S = te.compute(angle.shape, lambda t, d: te.sin(angle[t, d]), "S")

    def rotated(t, h, d):
        other = te.if_then_else(d < half, -X[t, h, d + half], X[t, h, d - half])
        return X[t, h, d] * C[t, d % half] + other * S[t, d % half]

    def pytorch(torch, x, f):
        angle = torch.outer(torch.arange(tokens, dtype=torch.float32), f)
        angle = torch.cat([angle, angle], -1)[:, None]
        return x * angle.cos() + torch.cat([-x[..., half:], x[..., :half]], -1) * angle.sin()

    return [X, F, te.compute(X.shape, rotated, "Y")], pytorch


@case
def mish(tokens=1024, width=3072):
    X = te.placeholder((tokens, width), name="X")
    Y = te.compute(X.shape, lambda i, j: X[i, j] * te.tanh(te.log(1 + te.exp(X[i, j]))), "Y")
    return [X, Y], lambda torch, x: x * torch.tanh(torch.log(1 + torch.exp(x)))
