"""Branches and loops. A loop is unrolled, so its number of steps has to be known."""

from collections.abc import Sequence
from itertools import count

import numpy as np
from tvm import relax

from ....errors import DefinitionError
from ..tensors import Results, Site, Tensor, operator

MOST_STEPS = 2048
_JOINED = 8  # TVM's concatenation is a chain of conditions, one for each part


def check_steps(steps: int) -> None:
    if steps > MOST_STEPS:
        raise DefinitionError(f"It is unrolled, and may have at most {MOST_STEPS:,} steps.")


def stacked(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    parts = [each.op("Unsqueeze", [axis]) for each in parts]
    while len(parts) > 1:
        groups = [parts[at : at + _JOINED] for at in range(0, len(parts), _JOINED)]
        parts = [first.op("Concat", *rest, axis=axis) for first, *rest in groups]
    return parts[0]


def step_of(x: Tensor, step: int, axis: int = 0) -> Tensor:
    """The step's number is data, so that all steps make the same task."""
    return x.take([step], axis % x.ndim).op("Squeeze", [axis])


@operator("If")
def branch(site: Site, condition: Tensor) -> Results:
    """With a condition that depends on the data, both branches are computed."""
    if condition.is_known:
        return site.get("then_branch" if condition.array.item() else "else_branch")()
    flag = condition.reshape()
    return [
        flag.op("Where", a, b)
        if a.is_static and b.is_static and a.shape == b.shape
        else flag.through(relax.If, a, b)
        for a, b in zip(site.get("then_branch")(), site.get("else_branch")())
    ]


@operator("Loop")
def loop(site: Site, most: Tensor | None, going: Tensor | None = None, *state: Tensor) -> Results:
    maker = next(x for x in site.inputs if x).maker
    going, rows = going or Tensor(maker, np.array(True)), []
    for step in count():
        if (most and step >= most.array.item()) or not going.array.item():
            break
        check_steps(step + 1)
        going, *results = site.get("body")(Tensor(maker, np.array(step, "int64")), going, *state)
        state, row = tuple(results[: len(state)]), results[len(state) :]
        rows.append(row)
    return [*state, *map(stacked, zip(*rows))]


@operator("Scan")
def scan(site: Site, *inputs: Tensor) -> Results:
    if site.opset < 9:
        raise DefinitionError("Its form of opset 8 is not supported.")
    held = len(inputs) - site.get("num_scan_inputs")
    state, scanned, zeros = inputs[:held], inputs[held:], [0] * (len(inputs) + len(site.outputs))
    axes, backward = (site.get(f"scan_input_{name}", zeros) for name in ("axes", "directions"))
    check_steps(steps := scanned[0].shape[axes[0]])
    rows = []
    for step in range(steps):
        places = (steps - 1 - step if back else step for back in backward)
        results = site.get("body")(*state, *map(step_of, scanned, places, axes))
        state = results[:held]
        rows.append(results[held:])
    axes, backward = (site.get(f"scan_output_{name}", zeros) for name in ("axes", "directions"))
    columns = zip(zip(*rows), axes, backward)
    return [*state, *(stacked(each[:: -1 if back else 1], axis) for each, axis, back in columns)]
