"""One run of a function on its example, with all that it takes to stand in for the function."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...backend.definitions.names import identifier
from ...errors import DefinitionError, Error
from ...progress import counting
from ...workloads.libraries import Library
from ..parts import Example, Parts
from ..structure import Nested, Structure, flatten, is_torch, paths, unflatten


@dataclass(frozen=True)
class Recording:
    """The network's outputs are the results, then what is `overwritten`, then the `replaced`."""

    parts: Parts
    results: Structure
    count: int  # of the tensors in them
    scalars: tuple[int, ...]  # the results that are NumPy's numbers
    views: dict[int, tuple[int, Any]]  # results that are views of inputs: of which, and how
    overwritten: tuple[int, ...]  # the inputs that the function writes in place
    replaced: bool  # whether it leaves other tensors in its arguments, as in a decoder's cache
    captured: list[Any]
    history: list[str]


def record(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    with_effects: bool = False,
    context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    progress: bool = True,
    opens: bool = False,
) -> Recording:
    """`context` is entered for each run of the function. With `opens`, it is a probe."""
    given: list[Any] = []
    arguments = flatten((tuple(args), dict(kwargs)), given)
    trace = _tracer(given)
    trace.builder.flow.opens = opens
    inputs = [trace.input(each) for each in given]
    keywords, names = _names(function, arguments)
    example = dict(zip(names, map(trace.to_numpy, inputs)))
    versions, copies = [*map(trace.version, inputs)], unflatten(arguments, iter(inputs))
    try:
        with (
            counting("Tracing", "operators", shown=progress) as trace.bar,
            context(),
            trace.watching(),
        ):
            returned = trace.watched(function)(*copies[0], **copies[1])
    except Error:
        raise
    except Exception as error:
        problem = f"The function fails on its inputs. {type(error).__name__}: {error}"
        raise trace.refusal(problem, error.__traceback__) from error

    outputs: list[Any] = []
    results = flatten(returned, outputs, trace.is_tensor)
    scalars = tuple(at for at, each in enumerate(outputs) if trace.is_scalar(each))
    views = {at: view for at, x in enumerate(outputs) if (view := trace.view_among(x, inputs))}
    count, overwritten, replaced = len(outputs), [], False
    if with_effects:
        overwritten = [at for at, x in enumerate(inputs) if trace.version(x) is not versions[at]]
        after: list[Any] = []
        if flatten(copies, after, trace.is_stand_in) != arguments:
            raise DefinitionError(
                "The function changes its arguments in other ways than by their tensors, which a "
                'kernel cannot do. torch.compile(..., backend="ansor") keeps such changes.'
            )
        replaced = any(new is not old for new, old in zip(after, inputs))
        outputs += [inputs[at] for at in overwritten] + after * replaced
    if not outputs:
        raise DefinitionError(f"The function returns no tensor, but {returned!r:.80}.")
    slots = [*map(trace.output, outputs)]
    parts = trace.parts(
        slots, Example(example, tuple(map(trace.to_numpy, outputs)), trace.framework)
    )
    dtypes = [each.dtype for each in given]
    framework = Library(trace.framework, partial(_prepared, function, arguments, dtypes, context))
    parts = replace(parts, framework=framework, script=replace(parts.script, keywords=keywords))
    return Recording(
        parts,
        results,
        count,
        scalars,
        views,
        tuple(overwritten),
        replaced,
        trace.captured,
        trace.history,
    )


@contextmanager
def evaluating(function: Any) -> Iterator[None]:
    """A module, or that of a method, in evaluation mode."""
    module = getattr(function, "__self__", function)
    training = (
        [part for part in module.modules() if part.training]
        if getattr(module, "_modules", None) is not None
        else []
    )
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True


def _tracer(inputs: list[Any]) -> Any:
    if not inputs:
        raise DefinitionError("None of the arguments is a NumPy array or a PyTorch tensor.")
    if all(map(is_torch, inputs)):
        from .pytorch.tracer import TorchTrace

        return TorchTrace()
    if any(map(is_torch, inputs)):
        raise DefinitionError("The arguments mix NumPy arrays and PyTorch tensors. Use one kind.")
    from .ndarrays import NumpyTrace

    return NumpyTrace()


def _names(function: Callable[..., Any], arguments: Nested) -> tuple[tuple[str, ...], list[str]]:
    """Those of the arguments, and those of their tensors."""
    positional, keywords = arguments.children
    known: list[str] = []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        known = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    known += [f"x{at}" for at in range(len(known), len(positional.children))]
    names: list[str] = []
    children = dict(zip(known, positional.children)) | dict(zip(keywords.keys, keywords.children))
    for name, child in children.items():
        for path in paths(child, name):
            names.append(identifier(path, names))
    return tuple(children), names


def _prepared(
    function: Callable[..., Any],
    arguments: Structure,
    dtypes: list[Any],
    context: Callable[[], AbstractContextManager[Any]],
    inputs: Sequence[np.ndarray],
    threads: int,
) -> Callable[[], Any]:
    """The function itself, on no more threads than ours. Each call gets containers of its own."""
    in_numpy = isinstance(dtypes[0], np.dtype)
    torch: Any = sys.modules.get("torch")
    tensors = inputs if in_numpy else [torch.tensor(x).to(t) for x, t in zip(inputs, dtypes)]

    @contextmanager
    def as_ours() -> Iterator[None]:
        usual = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            with torch.no_grad():
                yield
        finally:
            torch.set_num_threads(usual)

    if in_numpy:
        setting: Any = partial(np.errstate, all="ignore")
    else:
        setting = torch.no_grad if torch.get_num_threads() <= threads else as_ours

    def call() -> Any:
        args, kwargs = unflatten(arguments, iter(tensors))
        with context(), setting():
            return function(*args, **kwargs)

    return call
