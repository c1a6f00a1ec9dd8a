"""What a case is: a function that returns TE tensors, and the same computation in PyTorch.

The PyTorch function takes the `torch` module and then the inputs, in the order of the tensors, so
that a search can start before PyTorch is imported. Inputs are random, from -0.5 to 0.5.
"""

from collections.abc import Callable

CASES: dict[str, Callable[..., tuple[list, Callable]]] = {}


def case(function):
    CASES[function.__name__] = function
    return function
