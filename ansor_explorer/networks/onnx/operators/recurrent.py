"""RNN, GRU and LSTM: one product for the inputs of all steps, and then the steps, unrolled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..tensors import Results, Site, Tensor, operator
from .control import check_steps, stacked, step_of

Activation = Callable[[Tensor], Tensor]

_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_BY_LOWER_CASE = {
    name.lower(): name
    for name in [
        "Relu",
        "Tanh",
        "Sigmoid",
        "Softsign",
        "Softplus",
        "LeakyRelu",
        "ThresholdedRelu",
        "Elu",
        "HardSigmoid",
    ]
}
_WITH_ALPHA = {"affine", "scaledtanh", "hardsigmoid", "leakyrelu", "thresholdedrelu", "elu"}
_WITH_BETA = {"affine", "scaledtanh", "hardsigmoid"}


@dataclass
class _Cell:
    """One direction's. `x` is a step's row of the inputs' product, with all gates side by side."""

    site: Site
    recurrence: Tensor  # hidden × gates
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]

    def __post_init__(self) -> None:
        self._size = size = self.recurrence.shape[0]
        if self.site.kind == "GRU":
            self._gating, self._mixing = (
                self.recurrence.part(1, 0, 2 * size),
                self._gate(self.recurrence, 2),
            )

    def rnn(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [self.activations[0](h @ self.recurrence + self.bias + x)]

    def gru(self, x: Tensor, h: Tensor) -> list[Tensor]:
        f, g = self.activations
        late = self.site.get("linear_before_reset", 0)
        product = h @ self.recurrence + self.bias if late else h @ self._gating
        given = x if late else x + self.bias
        update, reset = (f(self._gate(product, n) + self._gate(given, n)) for n in (0, 1))
        mixed = reset * self._gate(product, 2) if late else (reset * h) @ self._mixing
        return [(1 - update) * g(mixed + self._gate(given, 2)) + update * h]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        (f, g, last), gates = self.activations, h @ self.recurrence + self.bias + x

        def gate(number: int, seen: Tensor) -> Tensor:
            plain = self._gate(gates, number)
            return f(plain + self._gate(self.peepholes, number) * seen if self.peepholes else plain)

        taken = gate(0, c)
        kept = 1 - taken if self.site.get("input_forget", 0) else gate(2, c)
        c = kept * c + taken * g(self._gate(gates, 3))
        return [gate(1, c) * last(c), c]

    def _gate(self, x: Tensor, number: int) -> Tensor:
        return x.part(-1, number * self._size, (number + 1) * self._size)


@operator("RNN", "GRU", "LSTM")
def recurrence(site: Site, *_: Any) -> Results:
    x, w, r, b, lengths, *initial, peepholes = site.padded(8)
    initial = initial[: 2 if site.kind == "LSTM" else 1]
    if batch_first := site.get("layout", 0):
        x, *initial = (each and each.transpose(1, 0, 2) for each in (x, *initial))
    (steps, batch, _width), (directions, gates, size) = x.shape, r.shape
    check_steps(steps)
    b = b or x.like(np.zeros((directions, 2 * gates)))
    if lengths and lengths.is_known and (lengths.array == steps).all():
        lengths = None

    alive = lengths and lengths.reshape(1, batch, 1).op("Greater", _counted(lengths, steps))

    activations, sequences, finals = _activations(site), [], []
    for direction in range(directions):
        own = [each and each.take(direction, 0) for each in (w, r, b, peepholes, *initial)]
        rows = x @ own[0].transpose(1, 0) + own[2].part(0, 0, gates)
        functions = [next(activations) for _ in _USUAL[site.kind]]
        cell = _Cell(
            site, own[1].transpose(1, 0), own[2].part(0, gates, 2 * gates), own[3], functions
        )
        state = [each or x.like(np.zeros((batch, size))) for each in own[4:]]
        backward, outputs = direction == 1 or site.get("direction") == "reverse", {}
        for step in range(steps)[:: -1 if backward else 1]:
            new = getattr(cell, site.kind.lower())(step_of(rows, step), *state)
            outputs[step] = new[0]
            if lengths:
                live = step_of(alive, step)
                outputs[step] = live.op("Where", new[0], x.like(0))
                new = [live.op("Where", *pair) for pair in zip(new, state)]
            state = new
        if lengths:  # as in ONNX Runtime, an empty sequence ends in zeros
            some = lengths.op("Greater", 0).reshape(batch, 1)
            state = [some.op("Where", each, x.like(0)) for each in state]
        finals.append(state)
        if site.wants(0):
            sequences.append(stacked([outputs[step] for step in range(steps)], batch_first))
    whole = stacked(sequences, 1 + batch_first) if sequences else None
    return [whole, *(stacked(each, batch_first) for each in zip(*finals))]


def _counted(like: Tensor, steps: int) -> Tensor:
    return like.like(np.arange(steps)).along(0, 3)


def _activations(site: Site) -> Iterator[Activation]:
    """Those of the first direction, then those of the second."""
    names = [name.decode() for name in site.get("activations", ())] or 2 * _USUAL[site.kind]
    alphas, betas = (list(site.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    for place, name in enumerate(map(str.lower, names)):
        options = {"alpha": alphas.pop(0)} if name in _WITH_ALPHA and alphas else {}
        options |= {"beta": betas.pop(0)} if name in _WITH_BETA and betas else {}
        of_cell = site.kind == "LSTM" and place % 3 == 2  # which is no gate, and is not clipped
        yield _activation(name, options, None if of_cell else site.get("clip"))


def _activation(name: str, options: dict[str, float], limit: float | None) -> Activation:
    def apply(x: Tensor) -> Tensor:
        x = x if limit is None else x.op("Clip", -limit, limit)
        if name == "affine":
            return x * options.get("alpha", 1.0) + options.get("beta", 0.0)
        if name == "scaledtanh":
            return (x * options["beta"]).op("Tanh") * options["alpha"]
        return x.op(_BY_LOWER_CASE[name], **options)

    return apply
