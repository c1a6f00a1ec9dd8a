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
    varying = [at for at in range(len(places)) if at not in fixed]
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
            return graph.forward(*(given[at] for at in range(len(given))))

        return Jitted(compiled, chosen)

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


def _is_weight(torch: Any, example: Any, node: Any) -> bool:
    marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return torch.is_tensor(example) and bool(isinstance(example, torch.nn.Parameter) or marked)
