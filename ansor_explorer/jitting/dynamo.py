"""`torch.compile(f, backend="ansor")`. PyTorch finds `backend` by its entry point."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import DefinitionError, Error

_MODULES = 256  # of one class that share a graph, as the layers of a model do


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Parameters and buffers are inputs of the graph. Here they are weights, laid out once."""
    import torch

    from .function import Jitted, checked_options

    if mode not in (None, "default"):
        raise Error(f'The backend "ansor" has no mode {mode!r}. Give options={{"seconds": 60}}.')
    chosen = checked_options(dict(options or {}))
    places = graph.graph.find_nodes(op="placeholder")
    fixed = [
        at for at, (x, node) in enumerate(zip(example_inputs, places)) if _is_weight(torch, x, node)
    ]
    told, also = _open_sizes(torch, places, fixed)
    varying = [at for at in range(len(places)) if at not in (*fixed, *told)]
    numbers = [
        at
        for at in varying
        if places[at].users and all(u.target == "item" for u in places[at].users)
    ]
    for at in numbers:  # a Python float that has changed, which PyTorch wraps in a tensor
        for user in list(places[at].users):
            user.replace_all_uses_with(places[at])
            graph.graph.erase_node(user)
    graph.recompile()
    variants: dict[tuple[int, ...], Callable[..., Any]] = {}

    def specialised(args: Sequence[Any]) -> Callable[..., Any]:
        weights = {at: args[at] for at in fixed}

        def compiled(*inputs: Any) -> Any:
            given = weights | dict(zip(varying, inputs))
            given |= {at: given[tensor].shape[axis] for at, (tensor, axis) in told.items()}
            return graph.forward(*(given[at] for at in range(len(given))))

        shapes = tuple(also[at] for at in varying if at in also and at not in numbers)
        return Jitted(compiled, chosen, shapes if told else None)

    def call(*args: Any) -> Any:
        key = tuple([id(args[at]) for at in fixed])
        if key not in variants:
            if len(variants) >= _MODULES:
                del variants[next(iter(variants))]
            variants[key] = specialised(args)
        inputs = [args[at].item() if at in numbers else args[at] for at in varying]
        try:
            return variants[key](*inputs)
        except DefinitionError as refusal:
            warnings.warn(f"A graph runs in PyTorch, untuned. {refusal}", stacklevel=2)
            variants[key] = variants[key].__wrapped__  # type: ignore[attr-defined]
            return variants[key](*inputs)

    return call


def _open_sizes(
    torch: Any, places: Sequence[Any], fixed: Sequence[int]
) -> tuple[dict[int, tuple[int, int]], dict[int, tuple[int, ...]]]:
    """The inputs that are just the length of an axis, and other shapes that the graph takes.

    In those, each of PyTorch's symbols has grown by an amount of its own.
    """
    values = {at: node.meta.get("example_value") for at, node in enumerate(places)}
    tensors = {at: x for at, x in values.items() if torch.is_tensor(x) and at not in fixed}
    axes, grown = dict[Any, tuple[int, int]](), dict[Any, int]()

    def other(n: Any) -> int:
        if isinstance(n, int):
            return n
        for symbol in n.node.expr.free_symbols:
            grown.setdefault(
                symbol, int(n.node.shape_env.backed_var_to_val[symbol]) + len(grown) + 1
            )
        return int(n.node.expr.subs(grown))

    for at, x in tensors.items():
        axes |= {
            n.node.expr: (at, axis) for axis, n in enumerate(x.shape) if not isinstance(n, int)
        }
    symbols = {at: x.node.expr for at, x in values.items() if isinstance(x, torch.SymInt)}
    told = {at: axes[symbol] for at, symbol in symbols.items() if symbol in axes}
    return told, {at: tuple(map(other, x.shape)) for at, x in tensors.items()}


def _is_weight(torch: Any, example: Any, node: Any) -> bool:
    marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return torch.is_tensor(example) and bool(isinstance(example, torch.nn.Parameter) or marked)
